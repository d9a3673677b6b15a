"""The supervisor's graph, and the class that runs it for one user at a time in each conversation.

discover -> plan -> dispatch -> delegate (several at once) -> dispatch -> ... -> the outcome
"""

import asyncio
import threading
import time
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from dataclasses import dataclass, field, replace
from typing import Any, cast
from uuid import uuid4
from weakref import WeakValueDictionary

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langgraph.graph import END, START, StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.runtime import Runtime
from langgraph.types import Command, Overwrite, Send, StreamMode, interrupt

from lib import tracing
from lib.a2a_framework.client import AgentClient
from lib.a2a_framework.executor import CHECK_FIRST, decision_in
from lib.a2a_framework.replies import Report, ToolUse
from lib.errors import WorkshopError
from lib.figures import Doubt, Source
from lib.identity import Caller, SessionToken, redact
from lib.identity.client import claims_of
from lib.runs import Change, OnProgress, Progress
from lib.runs.approvals import reporting
from lib.runs.asking import check_decision, check_text
from lib.runs.checkpoints import LatestCheckpoints
from lib.runs.guardrails import last_turns
from lib.runs.progress import listener_for, notify, streamed_text
from lib.settings import load_settings
from lib.state import Database
from lib.supervisor.answer import Outcome, outcome_of
from lib.supervisor.delegation import Context, DelegatedPart, Order, delegate
from lib.supervisor.plan import (
    Offer,
    State,
    in_state,
    needs_another_plan,
    offers_for,
    orders_ready,
    plan,
    replies_in,
    with_results,
)

MAX_REQUEST_CHARACTERS = 100_000
MAX_THREAD_CHARACTERS = 200
KEPT_RESULTS = 10
KEPT_CONVERSATIONS = 2000
# Time is counted in the setting MODEL_TIMEOUT, so one change makes room for a slow model everywhere.
MODEL_TIMEOUTS_PER_DELEGATION = 5
DELEGATIONS_PER_REQUEST = 3
CANCEL_SECONDS = 1.5
PASSED_ON = "The user has seen these results."

Graph = CompiledStateGraph[State, Context, State, State]
User = SessionToken | Caller


def build_graph(database: Database) -> Graph:
    graph = StateGraph(State, context_schema=Context)
    graph.add_node(discover)
    graph.add_node(plan)
    graph.add_node(dispatch)
    graph.add_node(delegate)
    graph.add_node(ask_user)
    graph.add_edge(START, "discover")
    graph.add_conditional_edges("discover", _after_discovery, ["plan", END])
    graph.add_conditional_edges("plan", _after_plan, ["dispatch", END])
    graph.add_conditional_edges("dispatch", _next_work, ["delegate", "ask_user", "plan", END])
    graph.add_edge("delegate", "dispatch")
    graph.add_edge("ask_user", "dispatch")
    types = [Change, DelegatedPart, Doubt, Offer, Order, Report, Source, ToolUse]
    return graph.compile(LatestCheckpoints(database, types, KEPT_CONVERSATIONS), name="supervisor")


async def discover(state: State, runtime: Runtime[Context]) -> dict[str, object]:
    """Begin a request. The cards are fetched each time, so a new agent or grant counts at once."""
    client, session = runtime.context.client, runtime.context.session
    began = time.time()
    granted, others = await asyncio.gather(client.cards(session), client.cards(session, granted=False))
    results = [replace(part, answer=part.findings, report=None) for part in in_state(state, "completed")]
    earlier = [*state.get("earlier", []), results] if results else state.get("earlier", [])
    messages = with_results(state)
    if messages and isinstance(messages[-1], ToolMessage):
        messages.append(AIMessage(PASSED_ON))  # Some endpoints refuse a user's message right after a tool's.
    return {
        "context_id": state.get("context_id") or uuid4().hex,
        "messages": last_turns([*messages, HumanMessage(state["question"])]),
        "earlier": earlier[-KEPT_RESULTS:],
        "began": began,
        "offers": offers_for(state["question"], granted, others) if granted else [],
        "delegations": Overwrite([]),
        "stopped": "",
    }


async def dispatch(state: State) -> None:
    """Where parallel delegations meet again, before the next step is chosen."""


async def ask_user(state: State) -> State:
    """Pause for the user's answer to an agent's question. The model has no tool with which to give one."""
    waiting = in_state(state, "input-required")[0]
    answer = interrupt(waiting.answer)
    approved = waiting.approved or decision_in(answer) is not False
    return {"delegations": [replace(waiting, state="answered", answer=answer, approved=approved)]}


async def _after_discovery(state: State) -> str:
    return "plan" if state["offers"] else END


async def _after_plan(state: State) -> str:
    return END if state["stopped"] or not replies_in(state)[-1].tool_calls else "dispatch"


async def _next_work(state: State) -> list[Send] | str:
    orders = orders_ready(state)
    if orders:
        return [Send("delegate", order) for order in orders]
    if in_state(state, "input-required"):
        return "ask_user"
    return "plan" if needs_another_plan(state) else END


@dataclass
class _Turn:
    """One message of the user's, on its way through the graph."""

    thread: str
    text: str
    must_answer: bool = False
    question_id: str | None = None
    on_progress: OnProgress | None = None
    changes: dict[str, Change] = field(default_factory=dict)
    ended: threading.Event = field(default_factory=threading.Event)


class Supervisor:
    """Splits requests among agents. It remembers each user's conversations in `database`, or in memory."""

    def __init__(
        self,
        client: AgentClient,
        chat_model: Callable[[], BaseChatModel],
        *,
        delegation_seconds: float | None = None,
        request_seconds: float | None = None,
        database: Database | None = None,
    ) -> None:
        self.graph = build_graph(database or Database())
        self.delegation_seconds = delegation_seconds
        self.request_seconds = request_seconds
        self._client = client
        self._chat_model = chat_model
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def ask(
        self,
        session: User,
        text: str,
        *,
        thread: str = "main",
        on_progress: OnProgress | None = None,
        question_id: str | None = None,
    ) -> Outcome:
        """Make a request. While an approval waits, a plain yes or no answers it, and all else withdraws it.

        With `question_id`, from `outcome.approval`, the text answers that question or does nothing.
        """
        check_text(text, "A request", MAX_REQUEST_CHARACTERS)
        turn = _Turn(thread, redact(text), must_answer=bool(question_id), question_id=question_id)
        return await self._from_any_loop(session, turn, on_progress)

    async def approve(
        self,
        session: User,
        yes: bool = True,
        *,
        thread: str = "main",
        on_progress: OnProgress | None = None,
        question_id: str | None = None,
    ) -> Outcome:
        """Answer `outcome.approval`, and go on with the request."""
        check_decision(yes)
        turn = _Turn(thread, "yes" if yes else "no", must_answer=True, question_id=question_id)
        return await self._from_any_loop(session, turn, on_progress)

    async def withdraw(self, session: User, *, thread: str = "main", question_id: str | None = None) -> None:
        """Cancel the tasks that wait for an answer; with `question_id`, only if that question still waits."""

        async def on_the_stack() -> None:
            user = await self._verified(session)
            config = _config(user, thread)
            async with self._lock(config):
                state = cast(State, (await self.graph.aget_state(config)).values)
                if question_id in (None, *(part.question_id for part in in_state(state, "input-required"))):
                    await self._withdraw(user, config)

        await self._client.loop.call(on_the_stack())

    async def _from_any_loop(self, session: User, turn: _Turn, on_progress: OnProgress | None) -> Outcome:
        """Take the turn on the stack's event loop, and tell its progress on the caller's."""
        check_text(str(turn.thread), "A thread's name", MAX_THREAD_CHARACTERS)
        if not isinstance(session, User):
            raise WorkshopError(
                "The supervisor needs a session. Get one with stack.login(user_id, password)."
            )
        with listener_for(session.user_id, turn.text, on_progress) as listener, reporting(turn.changes):
            turn.on_progress = _on_this_loop(listener) if listener else None
            try:
                return await self._client.loop.call(self._take_turn(session, turn))
            except asyncio.CancelledError:
                # The tasks are being cancelled over there, and may yet report a change.
                await asyncio.to_thread(turn.ended.wait, CANCEL_SECONDS)
                raise

    async def _take_turn(self, session: User, turn: _Turn) -> Outcome:
        try:
            session = await self._verified(session)
            config = _config(session, turn.thread)
            lock = self._lock(config)
            # Queued behind another, a yes would answer a question that the user has not seen yet.
            if lock.locked() and decision_in(turn.text) is not None:
                raise WorkshopError("This conversation is still at work. Wait for its outcome, then answer.")
            async with lock:
                outcome = await self._answer_or_begin(turn, config, self._context(session, turn))
            await self._verified(session)  # A logout while the model wrote counts too.
            return outcome
        finally:
            turn.ended.set()

    async def _answer_or_begin(self, turn: _Turn, config: RunnableConfig, context: Context) -> Outcome:
        """Take the user's text as the answer to a question that waits, or else as a new request."""
        snapshot = await self.graph.aget_state(config)
        state = cast(State, snapshot.values)
        waiting = in_state(state, "input-required")[:1] if snapshot.interrupts else []
        is_decision = decision_in(turn.text) is not None
        if waiting and turn.question_id not in (None, waiting[0].question_id):
            raise WorkshopError("That question is no longer the one that waits, so nothing was done.")
        if waiting and (is_decision or not waiting[0].needs_approval):
            turn.changes.update(
                {change.id: change for part in state["delegations"] for change in part.changes}
            )
            return await self._run(Command(resume=turn.text), [], turn, config, context)
        user_id = context.session.user_id
        nothing_waits = f"Nothing waits for {user_id}'s approval in this conversation."
        if turn.must_answer and not waiting:
            raise WorkshopError(nothing_waits)
        if is_decision and not _ended_with_a_question(state):
            return Outcome(user_id, turn.text, f"{nothing_waits} Nothing was done.")
        notes = await self._withdraw(context.session, config) if in_state(state, "input-required") else []
        return await self._run({"question": turn.text}, notes, turn, config, context)

    async def _run(
        self, start: Any, notes: list[str], turn: _Turn, config: RunnableConfig, context: Context
    ) -> Outcome:
        """Run the graph to its answer or its question, as one trace."""
        user_id = context.session.user_id
        with tracing.span(
            "supervisor", user_id=user_id, thread=turn.thread, kind="agent", input=turn.text
        ) as span:
            try:
                state = await self._follow(start, {**config, "callbacks": tracing.callbacks()}, context)
            except asyncio.CancelledError:
                await self._withdraw(context.session, config)
                raise
            outcome = outcome_of(state, user_id, context.model, notes)
            span.update(output=outcome.answer)
        return outcome

    async def _follow(self, start: Any, config: RunnableConfig, context: Context) -> State:
        """Run the graph, tell what its model writes, and return its last state."""
        modes: list[StreamMode] = ["values", "messages"] if context.on_progress else ["values"]
        events = self.graph.astream(start, config, context=context, stream_mode=modes, durability="exit")
        state: State = {}
        async with aclosing(cast(AsyncGenerator[tuple[str, Any]], events)) as stream:
            async for mode, event in stream:
                if mode == "values":
                    state.update(event)
                elif streamed_text(*event):
                    await context.tell(Progress("text", streamed_text(*event)))
        return state

    async def _withdraw(self, session: User, config: RunnableConfig) -> list[str]:
        """Cancel the tasks that wait for an answer, and return a note on each."""
        state = cast(State, (await self.graph.aget_state(config)).values)
        waiting = in_state(state, "input-required")
        if not waiting:
            return []
        await asyncio.gather(
            *(self._client.withdraw(session, part.agent_id, str(part.task_id)) for part in waiting)
        )
        withdrawn = [replace(part, state="canceled", answer="It was withdrawn.") for part in waiting]
        await self.graph.aupdate_state(
            config, {"delegations": withdrawn, "stopped": "Withdrawn."}, as_node="plan"
        )
        return [_note_on_withdrawal(part) for part in waiting]

    async def _verified(self, session: User) -> User:
        """The session, if the stack accepts it. Memory is kept by user, and only a token says who that is."""
        await self._client.cards(session)
        return (
            session
            if isinstance(session, Caller)
            else SessionToken.of(session.token, claims_of(session.token))
        )

    def _lock(self, config: RunnableConfig) -> asyncio.Lock:
        return self._locks.setdefault(config["configurable"]["thread_id"], asyncio.Lock())

    def _context(self, session: User, turn: _Turn) -> Context:
        each = self.delegation_seconds or MODEL_TIMEOUTS_PER_DELEGATION * load_settings().model_timeout
        deadline = time.monotonic() + (self.request_seconds or DELEGATIONS_PER_REQUEST * each)
        return Context(
            session, self._client, self._chat_model(), each, deadline, turn.on_progress, turn.changes
        )


def _config(session: User, thread: str) -> RunnableConfig:
    return {"configurable": {"thread_id": f"{session.user_id}/{thread}"}}


def _on_this_loop(listener: OnProgress) -> OnProgress:
    """A listener that any event loop may await, and that calls `listener` on the one that runs now."""
    loop = asyncio.get_running_loop()

    async def relay(progress: Progress) -> None:
        if not loop.is_closed():
            await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(notify(listener, progress), loop))

    return relay


def _ended_with_a_question(state: State) -> bool:
    """Whether the last answer asked the user something, such as "Shall I split that by region?"."""
    texts = [part.answer for part in in_state(state, "completed")] + [
        reply.text for reply in replies_in(state)
    ]
    return any(text.rstrip(" \n*_").endswith("?") for text in texts)


def _note_on_withdrawal(part: DelegatedPart) -> str:
    if part.changes:
        return " ".join([f"The rest of “{part.request}” was withdrawn.", *map(str, part.changes)])
    if part.approved:
        return f"The rest of “{part.request}” was withdrawn. {CHECK_FIRST}"
    return f"“{part.request}” was not approved, so it was withdrawn."
