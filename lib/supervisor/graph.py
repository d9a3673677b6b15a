"""The graph: discover the agents, then plan and delegate in turn until the model has its answer."""

import asyncio
import time
from dataclasses import replace
from uuid import uuid4

from langchain_core.messages import HumanMessage
from langgraph.graph import END, START, StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.runtime import Runtime
from langgraph.types import Overwrite, Send, interrupt

from lib.a2a_framework.approval import decision_in
from lib.a2a_framework.checkpoints import LatestCheckpoints
from lib.a2a_framework.replies import Report, ToolUse
from lib.runs.guardrails import last_turns
from lib.state import Database
from lib.supervisor.delegating import Order, delegate, orders_ready
from lib.supervisor.offers import Offer, offers_for
from lib.supervisor.outcome import DelegatedPart
from lib.supervisor.planning import plan
from lib.supervisor.state import Context, State, in_state

KEPT_RESULTS = 10
KEPT_CONVERSATIONS = 2000

Graph = CompiledStateGraph[State, Context, State, State]


def build_graph() -> Graph:
    graph = StateGraph(State, context_schema=Context)
    graph.add_node(discover)
    graph.add_node(plan)
    graph.add_node(dispatch)
    graph.add_node(delegate)
    graph.add_node(ask_user)
    graph.add_edge(START, "discover")
    graph.add_conditional_edges("discover", _after_discovery, ["plan", END])
    graph.add_conditional_edges("plan", _after_plan, ["dispatch", END])
    graph.add_conditional_edges("dispatch", _next_work, ["delegate", "ask_user", "plan"])
    graph.add_edge("delegate", "dispatch")
    graph.add_edge("ask_user", "dispatch")
    types = [DelegatedPart, Offer, Order, Report, ToolUse]
    return graph.compile(LatestCheckpoints(Database(), types, KEPT_CONVERSATIONS), name="supervisor")


async def discover(state: State, runtime: Runtime[Context]) -> dict[str, object]:
    """Begin a request. The cards are fetched each time, so a new agent or grant counts at once."""
    client, session = runtime.context.client, runtime.context.session
    began = time.time()
    granted, others = await asyncio.gather(client.cards(session), client.cards(session, granted=False))
    earlier = [results for results in [*state.get("earlier", []), in_state(state, "completed")] if results]
    return {
        "context_id": state.get("context_id") or uuid4().hex,
        "messages": last_turns([*state.get("messages", []), HumanMessage(state["question"])]),
        "earlier": earlier[-KEPT_RESULTS:],
        "began": began,
        "offers": offers_for(state["question"], granted, others) if granted else [],
        "delegations": Overwrite([]),
        "stopped": "",
    }


async def dispatch(state: State) -> None:
    """Where parallel delegations meet again, before the next step is chosen."""


async def ask_user(state: State) -> State:
    """Only the user answers an agent's question. The model has no tool with which it could."""
    waiting = in_state(state, "input-required")[0]
    answer = interrupt(waiting.answer)
    approved = waiting.approved or decision_in(answer) is not False
    return {"delegations": [replace(waiting, state="answered", answer=answer, approved=approved)]}


async def _after_discovery(state: State) -> str:
    return "plan" if state["offers"] else END


async def _after_plan(state: State) -> str:
    last = state["messages"][-1]
    has_answered = last.type == "ai" and not last.tool_calls
    return END if state["stopped"] or has_answered else "dispatch"


async def _next_work(state: State) -> list[Send] | str:
    if orders := orders_ready(state):
        return [Send("delegate", order) for order in orders]
    return "ask_user" if in_state(state, "input-required") else "plan"
