"""The graph: discover the agents, then plan and delegate in turn until the model has its answer."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any
from uuid import uuid4
from weakref import WeakValueDictionary

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import HumanMessage
from langchain_core.runnables import RunnableConfig
from langgraph.graph import END, START, StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.runtime import Runtime
from langgraph.types import Command, Overwrite, Send, interrupt

from lib import tracing
from lib.a2a_framework.client import AgentClient
from lib.a2a_framework.executor import CHECK_FIRST, decision_in
from lib.a2a_framework.replies import Report, ToolUse
from lib.errors import WorkshopError
from lib.identity import NotAuthenticated, SessionToken
from lib.identity.client import claims_of
from lib.runs.asking import check_decision, check_text
from lib.runs.checkpoints import LatestCheckpoints
from lib.runs.guardrails import last_turns
from lib.settings import load_settings
from lib.state import Database
from lib.supervisor.answer import Outcome, outcome_of, without_agents
from lib.supervisor.delegation import Context, DelegatedPart, Order, delegate, withdraw
from lib.supervisor.plan import Offer, State, in_state, offers_for, orders_ready, plan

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


MAX_REQUEST_CHARACTERS = 100_000
MAX_THREAD_CHARACTERS = 200
# Time is counted in the setting MODEL_TIMEOUT, so one change makes room for a slow model everywhere.
MODEL_TIMEOUTS_PER_DELEGATION = 5
DELEGATIONS_PER_REQUEST = 3


class Supervisor:
    """It remembers each user's conversations for as long as it lives."""

    def __init__(
        self,
        client: AgentClient,
        chat_model: Callable[[], BaseChatModel],
        *,
        delegation_seconds: float | None = None,
        request_seconds: float | None = None,
    ) -> None:
        self.graph = build_graph()
        self.delegation_seconds = delegation_seconds
        self.request_seconds = request_seconds
        self._client = client
        self._chat_model = chat_model
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def ask(self, session: SessionToken, text: str, *, thread: str = "main") -> Outcome:
        """While an approval waits, a plain yes or no answers it, and any other request withdraws it."""
        check_text(text, "A request", MAX_REQUEST_CHARACTERS)
        return await self._client.loop.call(self._take_turn(session, thread, text, only_answers=False))

    async def approve(self, session: SessionToken, yes: bool = True, *, thread: str = "main") -> Outcome:
        """Answer `outcome.approval`, and go on with the request."""
        check_decision(yes)
        answer = "yes" if yes else "no"
        return await self._client.loop.call(self._take_turn(session, thread, answer, only_answers=True))

    async def _take_turn(self, session: SessionToken, thread: str, text: str, only_answers: bool) -> Outcome:
        check_text(str(thread), "A thread's name", MAX_THREAD_CHARACTERS)
        session = await self._verified(session)
        thread_id = f"{session.user_id}/{thread}"
        config: RunnableConfig = {"configurable": {"thread_id": thread_id}}
        turn = self._turns.setdefault(thread_id, asyncio.Lock())
        # Queued behind another, a yes would answer a question that the user has not seen yet.
        if turn.locked() and decision_in(text) is not None:
            raise WorkshopError("This conversation is still at work. Wait for its outcome, then answer.")
        async with turn:
            context = self._context(session)
            start, notes = await self._opening(text, only_answers, config, context)
            try:
                outcome = await self._run(start, text, thread, config, context, notes)
                await self._verified(session)  # A logout while the model wrote its answer counts too.
            except NotAuthenticated as ended:
                if isinstance(start, Command) and decision_in(text) is not False:
                    raise NotAuthenticated(f"{ended} {CHECK_FIRST}", code=ended.code) from None
                raise
        return outcome

    async def _run(
        self, start: Any, text: str, thread: str, config: RunnableConfig, context: Context, notes: list[str]
    ) -> Outcome:
        """Run the graph to its answer or its question, as one trace."""
        user_id = context.session.user_id
        with tracing.span("supervisor", user_id=user_id, thread=thread, kind="agent", input=text) as span:
            config["callbacks"] = tracing.callbacks()
            state: Any = await self.graph.ainvoke(start, config, context=context, durability="exit")
            if state["offers"]:
                outcome = outcome_of(state, user_id, context.model, notes)
            else:
                outcome = without_agents(user_id, text)
            span.update(output=outcome.answer)
        return outcome

    async def _verified(self, session: SessionToken) -> SessionToken:
        """Memory is kept by user, and only a token that the stack has accepted says who the user is."""
        if not isinstance(session, SessionToken):
            raise WorkshopError(
                "The supervisor needs a session. Get one with stack.login(user_id, password)."
            )
        await self._client.cards(session)
        return SessionToken.of(session.token, claims_of(session.token))

    async def _opening(
        self, text: str, only_answers: bool, config: RunnableConfig, context: Context
    ) -> tuple[State | Command[Any], list[str]]:
        """The graph's input, and a note on each approval that a new request withdraws."""
        snapshot = await self.graph.aget_state(config)
        state: Any = snapshot.values
        waiting = in_state(state, "input-required") if snapshot.interrupts else []
        # An agent that sends no report may have asked anything, so whatever the user says is its answer.
        if waiting and (decision_in(text) is not None or not waiting[0].report):
            return Command(resume=text), []
        if only_answers:
            raise WorkshopError(
                f"Nothing waits for {context.session.user_id}'s approval in this conversation."
            )
        await asyncio.gather(*(withdraw(part, context) for part in waiting))
        return {"question": text}, [
            f"The rest of “{part.request}” was withdrawn. {CHECK_FIRST}"
            if part.approved
            else f"“{part.request}” was not approved, so it was withdrawn."
            for part in waiting
        ]

    def _context(self, session: SessionToken) -> Context:
        each = self.delegation_seconds or MODEL_TIMEOUTS_PER_DELEGATION * load_settings().model_timeout
        deadline = time.monotonic() + (self.request_seconds or DELEGATIONS_PER_REQUEST * each)
        return Context(session, self._client, self._chat_model(), each, deadline)
