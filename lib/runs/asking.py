"""Running any `create_agent` graph for one user: traced, step-limited, and with its figures checked."""

import inspect
import json
from collections.abc import AsyncGenerator, Callable, Iterator, Sequence
from contextlib import aclosing
from typing import Any, cast
from uuid import uuid4

from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, RemoveMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langgraph.errors import GraphRecursionError
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import Command, Interrupt

from lib import tracing
from lib.errors import WorkshopError, require_unicode
from lib.figures import figures_in, unsupported
from lib.identity import SessionToken, redact
from lib.identity.directory import checked_name
from lib.models.endpoint import STAND_INS
from lib.runs.guardrails import (
    STEP_LIMIT,
    last_turns,
    out_of_steps,
    this_turn,
    with_broken_calls_answered,
    with_every_call_answered,
)
from lib.runs.record import EMPTY, NOT_APPROVED, PendingCall, Recorder, Run, Step


def check_text(text: object, what: str, limit: int) -> None:
    if not isinstance(text, str) or not text.strip() or len(text) > limit:
        raise WorkshopError(f"{what} is a text of 1 to {limit:,} characters.")
    require_unicode(text, what)


def check_decision(approve: object) -> None:
    if not isinstance(approve, bool):
        raise WorkshopError(f"Approve with True or refuse with False, not with {approve!r:.40}.")


MAX_QUESTION_CHARACTERS = 1_000_000
# A smaller number in both a call and its result, such as a LIMIT, is more likely chance than an echo.
SMALLEST_ECHO = 10_000

Agent = CompiledStateGraph[Any, Any, Any, Any]
OnStep = Callable[[Step], object]
StepId = tuple[str | None, str]


async def ask(
    agent: Agent,
    question: str,
    user: SessionToken | str,
    *,
    thread: str | None = None,
    on_step: OnStep | None = None,
) -> Run:
    """`user` labels the trace and owns the thread. What may be read was settled by the agent's connection.

    `on_step`, plain or async, hears of each tool call when its result is in.
    """
    check_text(question, "A question", MAX_QUESTION_CHARACTERS)
    question = redact(question)
    turn = _Turn(agent, user, thread, on_step)
    if thread is not None:
        await turn.recall()
    return await turn.run(question, _replacing(turn.messages, HumanMessage(question)))


async def resume(
    agent: Agent,
    approve: bool,
    user: SessionToken | str,
    *,
    thread: str | None,
    on_step: OnStep | None = None,
) -> Run:
    """Say yes or no to all of `run.approval`, on `run.thread`. The new run holds the whole turn's steps."""
    check_decision(approve)
    turn = _Turn(agent, user, thread, on_step)
    pauses = await turn.recall()
    if not pauses:
        raise WorkshopError(f"Nothing waits for {turn.user_id}'s approval in this conversation. Ask again.")
    question = next(message.text for message in reversed(turn.messages) if message.type == "human")
    return await turn.run(question, Command(resume={pause.id: _decision(pause, approve) for pause in pauses}))


class _Turn:
    """One stretch of a conversation: from the user's word to the agent's answer or question."""

    def __init__(
        self, agent: Agent, user: SessionToken | str, thread: str | None, on_step: OnStep | None
    ) -> None:
        if not isinstance(agent, CompiledStateGraph):
            raise WorkshopError("That is not an agent. Make one with `agent = await build_…_agent(…)`.")
        self.user_id = checked_name(user.user_id if isinstance(user, SessionToken) else user, "a user")
        self.messages: list[AnyMessage] = []
        self._agent = agent
        self._thread = uuid4().hex if thread is None and agent.checkpointer else thread
        self._config: RunnableConfig = {"configurable": {"thread_id": f"{self.user_id}/{self._thread}"}}
        self._on_step = on_step
        self._told: set[StepId] = set()
        self._pauses: dict[str, Interrupt] = {}
        self._cut_short = False

    async def recall(self) -> Sequence[Interrupt]:
        """Load the conversation so far, and return the approvals that it waits for."""
        if not self._agent.checkpointer:
            raise WorkshopError("This agent remembers nothing. Build it with checkpointer=InMemorySaver().")
        state = await self._agent.aget_state(self._config)
        self.messages = state.values.get("messages", [])
        return state.interrupts

    async def run(self, question: str, start: Any) -> Run:
        with tracing.span(
            "agent", user_id=self.user_id, thread=self._thread, kind="agent", input=question
        ) as span:
            recorder = Recorder()
            self._config["callbacks"] = [recorder, *tracing.callbacks()]
            await self._follow(start)
            # A graph without our Guardrails ends at a call with broken arguments: tell the model, and go on.
            while not self._cut_short and getattr(self.messages[-1], "invalid_tool_calls", None):
                *earlier, reply = self.messages
                await self._follow({"messages": [*earlier, *with_broken_calls_answered(reply)]})
            run = self._record(question, recorder)
            span.update(output=run.answer)
        return run

    async def _follow(self, start: Any) -> None:
        # One checkpoint will do, unless a crash could make an approved call look as if it still waited.
        once = self._agent.checkpointer and not isinstance(start, Command)
        stream = self._agent.astream(
            start, self._config, stream_mode="values", durability="exit" if once else None
        )
        try:
            async with aclosing(cast(AsyncGenerator[dict[str, Any]], stream)) as states:
                async for state in states:
                    self.messages = state.get("messages", self.messages)
                    self._pauses |= {pause.id: pause for pause in state.get("__interrupt__", ())}
                    await self._tell_new_steps()
                    if out_of_steps(self.messages) and not self._pauses:
                        self._cut_short = True
                        return
        except GraphRecursionError:
            self._cut_short = True

    async def _tell_new_steps(self) -> None:
        if self._on_step:
            steps = _steps(self.messages)
            for step in [step for step_id, step in steps.items() if step_id not in self._told]:
                if inspect.isawaitable(telling := self._on_step(step)):
                    await telling
            self._told.update(steps)

    def _record(self, question: str, recorder: Recorder) -> Run:
        pending = [call for pause in self._pauses.values() for call in _pending_calls(pause)]
        written = "" if pending or self._cut_short else str(self.messages[-1].text)
        said = [message.text for message in self.messages if message.type == "human"]
        results = [message for message in self.messages if isinstance(message, ToolMessage)]
        sources = [*said, *recorder.system_prompts, *_vouched_for(self.messages)]
        has_data = any(result.status == "success" for result in results)
        return Run(
            user_id=self.user_id,
            question=question,
            answer=written or _in_place_of_an_answer(pending, self._cut_short),
            steps=list(_steps(self.messages).values()),
            spans=recorder.spans(),
            model=STAND_INS.get(recorder.model_name, recorder.model_name),
            by_stand_in=recorder.model_name in STAND_INS,
            unsupported=unsupported(written, sources),
            without_data=not has_data and bool(unsupported(written, said)),
            cut_short=self._cut_short,
            approval=pending or None,
            thread=self._thread,
        )


def _replacing(history: list[AnyMessage], question: HumanMessage) -> dict[str, Any]:
    """The graph's input. The history is written afresh, in case the last turn was cut off."""
    afresh = (
        [RemoveMessage(REMOVE_ALL_MESSAGES), *with_every_call_answered(last_turns(history))]
        if history
        else []
    )
    return {"messages": [*afresh, question]}


def _steps(messages: Sequence[AnyMessage]) -> dict[StepId, Step]:
    """This turn's steps, by reply and call: some models give every reply's call the same id."""
    steps = {}
    reply_id, calls = None, {}
    for message in this_turn(messages):
        if isinstance(message, AIMessage):
            reply_id = message.id
            calls = {call["id"]: (call["name"], call["args"]) for call in message.tool_calls}
        elif isinstance(message, ToolMessage):
            tool, arguments = calls.get(message.tool_call_id, (message.name or "", {}))
            failed = message.status == "error"
            steps[reply_id, message.tool_call_id] = Step(tool, arguments, str(message.text), failed)
    return steps


def _vouched_for(messages: Sequence[AnyMessage]) -> Iterator[str]:
    """The tools' results, less what they only repeat: a made-up argument does not come back as data."""
    arguments: dict[str | None, str] = {}
    for message in messages:
        if isinstance(message, AIMessage):
            arguments = {call["id"]: json.dumps(call["args"]) for call in message.tool_calls}
        elif isinstance(message, ToolMessage):
            sent = figures_in(arguments.get(message.tool_call_id, ""))
            smallest = SMALLEST_ECHO if message.status == "success" else 0
            echoes = [figure.text for figure in sent if abs(figure.value) >= smallest]
            yield from unsupported(message.text, echoes) if echoes else [message.text]


def _in_place_of_an_answer(pending: list[PendingCall], cut_short: bool) -> str:
    if pending:
        return f"Do you approve {' and '.join(map(str, pending))}?"
    return STEP_LIMIT if cut_short else EMPTY


# HumanInTheLoopMiddleware pauses once for each call or, by default, once for a batch of them.
def _pending_calls(pause: Interrupt) -> list[PendingCall]:
    try:
        requests = pause.value.get("action_requests", [pause.value])
        return [PendingCall(request["name"], request["args"]) for request in requests]
    except (AttributeError, KeyError):
        raise WorkshopError(
            "This agent paused for something other than an approval. Use its ainvoke."
        ) from None


def _decision(pause: Interrupt, approve: bool) -> dict[str, Any]:
    decision = {"type": "approve"} if approve else {"type": "reject", "message": NOT_APPROVED}
    batch = pause.value.get("action_requests")
    return {"decisions": [decision] * len(batch)} if batch else decision
