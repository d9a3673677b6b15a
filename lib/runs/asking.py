"""Running any `create_agent` graph for one user: traced, step-limited, and with its figures checked."""

import asyncio
import re
from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import aclosing, contextmanager, suppress
from typing import Any, cast
from uuid import uuid4
from weakref import WeakKeyDictionary

from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, RemoveMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.errors import GraphRecursionError
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import Command, Interrupt, StreamMode

from lib import tracing
from lib.errors import WorkshopError, require_unicode
from lib.figures import Source, check_figures
from lib.identity import Refused, SessionToken, checked_user_id, redact
from lib.models.endpoint import STAND_INS, UnfinishedReply
from lib.runs.approvals import (
    Change,
    changes_in,
    in_order_of,
    is_approved,
    pending_calls,
    question_about,
    reporting,
    resume_values,
    with_decisions,
)
from lib.runs.checkpoints import scratch_checkpoints
from lib.runs.guardrails import (
    STEP_LIMIT,
    last_turns,
    out_of_steps,
    this_turn,
    with_broken_calls_answered,
    with_every_call_answered,
)
from lib.runs.progress import Narrator, OnProgress, OnStep, streamed_text
from lib.runs.record import EMPTY, Recorder, Run, steps_in

MAX_QUESTION_CHARACTERS = 1_000_000
# After a cancel, an approved call that is under way gets this long to end, so that its outcome is known.
GRACE_SECONDS = 1
NO_MEMORY = "This agent remembers nothing. Build it with checkpointer=InMemorySaver()."

Agent = CompiledStateGraph[Any, Any, Any, Any]

_MATERIAL = re.compile(r"^<material\b.*", re.MULTILINE | re.DOTALL)
_lent_checkpoints: WeakKeyDictionary[Agent, InMemorySaver] = WeakKeyDictionary()
_being_resumed: set[str] = set()


async def ask(
    agent: Agent,
    question: str,
    user: SessionToken | str,
    *,
    thread: str | None = None,
    on_step: OnStep | None = None,
    on_progress: OnProgress | None = None,
    stream: bool = True,
) -> Run:
    """Put a question to an agent, and return its answer or its request for approval.

    `user` labels the trace and owns the thread. What may be read was settled by the agent's connection.
    `on_step` hears of each tool result, and `on_progress` of everything; either may be async.
    With `stream=False`, it does not hear the text.
    """
    check_text(question, "A question", MAX_QUESTION_CHARACTERS)
    question = redact(question)
    narrator = Narrator(on_step, on_progress, stream)
    turn = _Turn(agent, user, thread, narrator)
    messages: list[Any] = [HumanMessage(question)]
    if thread is not None:
        if not agent.checkpointer:
            raise WorkshopError(NO_MEMORY)
        await turn.recall()
    if turn.messages:
        # The history is written afresh, in case the last turn was cut off.
        history = with_every_call_answered(last_turns(turn.messages))
        messages = [RemoveMessage(REMOVE_ALL_MESSAGES), *history, *messages]
    with narrator.on_display(turn.user_id, question):
        return await turn.run(question, {"messages": messages})


async def resume(
    agent: Agent,
    approve: bool,
    user: SessionToken | str,
    *,
    thread: str | None,
    on_step: OnStep | None = None,
    on_progress: OnProgress | None = None,
    stream: bool = True,
) -> Run:
    """Say yes or no to all of `run.approval`, on `run.thread`. The new run holds the whole turn's steps."""
    check_decision(approve)
    narrator = Narrator(on_step, on_progress, stream)
    turn = _Turn(agent, user, thread, narrator)
    with turn.only_answer():
        pauses = await turn.recall()
        if not pauses:
            nothing = f"Nothing waits for {turn.user_id}'s approval in this conversation."
            raise WorkshopError(" ".join([nothing, *map(str, changes_in(this_turn(turn.messages)))]))
        question = next(message.text for message in reversed(turn.messages) if message.type == "human")
        with narrator.on_display(turn.user_id, question), reporting(turn.changes):
            command = await turn.decide(pauses, approve)
            return await turn.run_with_grace(question, command)


def check_text(text: object, what: str, limit: int) -> None:
    if not isinstance(text, str) or not text.strip() or len(text) > limit:
        raise WorkshopError(f"{what} is a text of 1 to {limit:,} characters.")
    require_unicode(text, what)


def check_decision(approve: object) -> None:
    if not isinstance(approve, bool):
        raise WorkshopError(f"Approve with True or refuse with False, not with {approve!r:.40}.")


class _Turn:
    """One stretch of a conversation: from the user's word to the agent's answer or question."""

    def __init__(
        self, agent: Agent, user: SessionToken | str, thread: str | None, narrator: Narrator
    ) -> None:
        if not isinstance(agent, CompiledStateGraph):
            raise WorkshopError("That is not an agent. Make one with `agent = await build_…_agent(…)`.")
        self.user_id = checked_user_id(user.user_id if isinstance(user, SessionToken) else user)
        self.messages: list[AnyMessage] = []
        self.changes: dict[str, Change] = {}
        self._lent: InMemorySaver | None = None
        if not agent.checkpointer:
            self._lent = _lent_checkpoints.setdefault(agent, scratch_checkpoints())
            agent = agent.copy({"checkpointer": self._lent})
        self._agent = agent
        self._narrator = narrator
        self._thread = uuid4().hex if thread is None else thread
        self._thread_id = f"{self.user_id}/{self._thread}"
        self._config: RunnableConfig = {"configurable": {"thread_id": self._thread_id}}
        self._recorder = Recorder()
        self._answered_for_user: set[str] = set()
        self._all_settled = asyncio.Event()
        self._pauses: dict[str, Interrupt] = {}
        self._cut_short = False
        self._unfinished: UnfinishedReply | None = None

    async def recall(self) -> Sequence[Interrupt]:
        """Load the conversation so far, and return the approvals that it waits for."""
        state = await self._agent.aget_state(self._config)
        self.messages = state.values.get("messages", [])
        return state.interrupts

    @contextmanager
    def only_answer(self) -> Iterator[None]:
        """Refuse a second answer to the same question. Both would find it waiting, and make the change."""
        key = f"{id(self._agent.checkpointer)}/{self._thread_id}"
        if key in _being_resumed:
            raise WorkshopError("That question has just been answered. Wait for the outcome.")
        _being_resumed.add(key)
        try:
            yield
        finally:
            _being_resumed.discard(key)

    async def decide(self, pauses: Sequence[Interrupt], approve: bool) -> Command[Any]:
        """Note the user's answer, and return the graph's input.

        The listener hears first. If it keeps a record and cannot write to it, no change is made.
        """
        asked = self._last_reply()
        self._narrator.skip_calls_of(asked)
        decided = with_decisions(asked, pending_calls(pauses), approve)
        self.messages = [decided if message is asked else message for message in self.messages]
        changes = changes_in(this_turn(self.messages))
        for change in changes:
            await self._narrator.tell_change(change)
        self.changes.update({change.id: change for change in changes})
        return Command(resume=resume_values(pauses, approve), update={"messages": [decided]})

    async def run_with_grace(self, question: str, start: Command[Any]) -> Run:
        """Like `run`, but a cancel first lets the approved calls end."""
        running = asyncio.create_task(self.run(question, start))
        running.add_done_callback(lambda _: self._all_settled.set())
        try:
            return await asyncio.shield(running)
        except asyncio.CancelledError:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._all_settled.wait(), GRACE_SECONDS)
            raise
        finally:
            running.cancel()
            await asyncio.gather(running, return_exceptions=True)

    async def run(self, question: str, start: Any) -> Run:
        thread = None if self._lent else self._thread
        with tracing.span("agent", user_id=self.user_id, thread=thread, kind="agent", input=question) as span:
            self._config["callbacks"] = [self._recorder, *tracing.callbacks()]
            try:
                while start:
                    await self._follow(start)
                    start = self._next_input()
            finally:
                if self._lent and not self._pauses:
                    self._lent.delete_thread(self._thread_id)
            run = await self._record(question)
            span.update(output=run.answer)
        return run

    async def _follow(self, start: Any) -> None:
        """Run the graph until it ends, pauses, or must be stopped."""
        modes: list[StreamMode] = (
            ["values", "updates", "messages"] if self._narrator.streams else ["values", "updates"]
        )
        # One checkpoint will do, unless a crash could make an approved call look as if it still waited.
        events = self._agent.astream(
            start, self._config, stream_mode=modes, durability="sync" if self.changes else "exit"
        )
        self._pauses = {}
        try:
            async with aclosing(cast(AsyncGenerator[tuple[str, Any]], events)) as stream:
                async for mode, event in stream:
                    await self._hear(mode, event)
                    if mode == "values" and out_of_steps(self.messages) and not self._pauses:
                        self._cut_short = True
                        return
        except GraphRecursionError:
            self._cut_short = True
        except UnfinishedReply as error:
            if not error.text:
                raise
            self._unfinished = error
        except Refused as refusal:
            await self._note_refusal(refusal)
            raise

    def _next_input(self) -> Any:
        """What the graph needs to go on without the user, or None if the turn is over."""
        if self._cut_short or self._unfinished:
            return None
        if self._pauses:
            answered = [pause for pause in self._pauses.values() if is_approved(pause, self._last_reply())]
            answered = [pause for pause in answered if pause.id not in self._answered_for_user]
            self._answered_for_user.update(pause.id for pause in answered)
            return Command(resume=resume_values(answered, True)) if answered else None
        # A graph without our Guardrails ends at a call with broken arguments: tell the model, and go on.
        *earlier, reply = self.messages
        if getattr(reply, "invalid_tool_calls", None):
            return {"messages": [*earlier, *with_broken_calls_answered(reply)]}
        return None

    async def _hear(self, mode: str, event: Any) -> None:
        if mode == "messages":
            await self._narrator.tell_text(streamed_text(*event))
            return
        if mode == "values":
            self.messages = event.get("messages", self.messages)
            self._pauses |= {pause.id: pause for pause in event.get("__interrupt__", ())}
        else:
            # Of several calls at once, each result comes here before the state has them all.
            self.messages = [*self.messages, *_tool_results_in(event)]
        await self._settle(changes_in(this_turn(self.messages)) if self.changes else [])
        await self._narrator.tell_steps(this_turn(self.messages))

    async def _settle(self, changes: list[Change]) -> None:
        """Record the changes whose outcome has just become known."""
        unknown = [change.id for change in self.changes.values() if change.state == "approved"]
        settled = [change for change in changes if change.id in unknown and change.state != "approved"]
        self.changes.update({change.id: change for change in settled})
        for change in settled:
            await self._narrator.tell_change(change)
        if len(settled) == len(unknown):
            self._all_settled.set()

    async def _note_refusal(self, refusal: Refused) -> None:
        """A refused request did nothing. With one call under way, it is clear which request that was."""
        unknown = [change for change in self.changes.values() if change.state == "approved"]
        if len(unknown) == 1 and len(with_every_call_answered(self.messages)) == len(self.messages) + 1:
            await self._settle([unknown[0].failed("")])

    def _last_reply(self) -> AIMessage:
        replies = [message for message in self.messages if isinstance(message, AIMessage)]
        return replies[-1] if replies else AIMessage("")

    async def _record(self, question: str) -> Run:
        pending = in_order_of(self._last_reply(), pending_calls(self._pauses.values()))
        written, incomplete = ("", "") if pending or self._cut_short else self._written()
        await self._narrator.tell_answer(written)
        said, data = self._said_and_data()
        prompts = [Source(prompt) for prompt in self._recorder.system_prompts]
        doubts = await asyncio.to_thread(check_figures, written, [*prompts, *data], said)
        model = self._recorder.model_name
        return Run(
            user_id=self.user_id,
            question=question,
            answer=question_about(pending) if pending else written or incomplete or STEP_LIMIT,
            steps=list(steps_in(this_turn(self.messages)).values()),
            spans=self._recorder.spans(),
            model=STAND_INS.get(model, model),
            by_stand_in=model in STAND_INS,
            doubts=doubts,
            without_data=bool(doubts) and all(source.failed for source in data),
            cut_short=self._cut_short,
            incomplete=incomplete,
            approval=pending or None,
            changes=list(self.changes.values()),
            thread=None if self._lent and not pending else self._thread,
        )

    def _written(self) -> tuple[str, str]:
        """The model's last words, and the reason if they are no whole answer."""
        if self._unfinished:
            return self._unfinished.text, str(self._unfinished)
        text = str(self.messages[-1].text)
        return (text, "") if text.strip() else ("", EMPTY)

    def _said_and_data(self) -> tuple[str, list[Source]]:
        """The user's words, and what a figure may rest on: the tools' results, and material handed in.

        To an agent without tools, such as a writer, the whole request is material.
        """
        said = [str(message.text) for message in self.messages if message.type == "human"]
        results = [step.source for step in steps_in(self.messages).values()]
        if results or self._recorder.offered_tools:
            material = [found for text in said for found in _MATERIAL.findall(text)]
        else:
            material = said
        return "\n".join(said), [*map(Source, material), *results]


def _tool_results_in(update: dict[str, Any]) -> list[ToolMessage]:
    """The results in an event of LangGraph's "updates" stream, if it comes from the tools."""
    written = update.get("tools")
    messages = written.get("messages", []) if isinstance(written, dict) else []
    return [message for message in messages if isinstance(message, ToolMessage)]
