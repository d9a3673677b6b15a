"""A function, or a LangGraph agent, as an A2A executor: its progress, its questions and its answer."""

import asyncio
import inspect
import json
import re
import time
import unicodedata
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from itertools import takewhile
from typing import Any

from a2a.helpers import new_data_part, new_text_part
from a2a.server.agent_execution import AgentExecutor, RequestContext
from a2a.server.events import EventQueue
from a2a.types import Message, Part, Task
from langchain_core.runnables import RunnableConfig
from langgraph.graph.state import CompiledStateGraph
from pydantic_core import to_jsonable_python

from lib.a2a_framework.replies import (
    ANSWER,
    REPORT,
    Report,
    ToolUse,
    added_part,
    ending_message,
    status_message,
    text_in,
)
from lib.a2a_framework.server import STREAMED
from lib.a2a_framework.store import ChangeLog
from lib.a2a_framework.watch import Rejected, ask_again, task_for, updater_for
from lib.errors import WorkshopError
from lib.identity import Refused, current_caller
from lib.runs import BY_STAND_IN, Agent, Progress, Run, ask, resume
from lib.runs.checkpoints import LatestCheckpoints
from lib.runs.guardrails import last_turns

__all__ = ["CHECK_FIRST", "HandlerExecutor", "Rejected", "Reporter", "decision_in", "request_in"]

# Text goes out in pieces, at most this often. The SDK copies the task for each, so later ones are larger.
PIECE_SECONDS = 0.05
PIECES_AT_FULL_RATE = 200
# A step's whole result is in the report. As progress, it would stay in the task's history a second time.
RESULT_PREVIEW = 500
ASK_AGAIN = "Answer yes or no."
UNDER_WAY = "The approved change is under way."
NO_FILES = "This agent reads text and data, but no files. Send what the file says as text."
NO_RESULT = "The agent's function returned nothing. Its author must have it return an answer."
YES = {
    *("yes", "y", "yeah", "yep", "yup", "sure", "ok", "okay", "of course", "that's fine", "sounds good"),
    *("approve", "approved", "confirm", "confirmed", "proceed", "go ahead", "do it", "please do"),
    *("có", "vâng", "đồng ý"),
}
NO = {"no", "n", "nope", "reject", "rejected", "decline", "deny", "cancel", "stop", "don't do it", "không"}
COURTESY = {"please", "thanks", "thank you", "i", "it"}
# Told only that a task failed after their yes, a user would ask for the same change a second time.
CHECK_FIRST = "The agent may have acted on your go-ahead: check what it did before you ask again."

_PHRASE = re.compile(rf"(?:{'|'.join(sorted(YES | NO | COURTESY, key=len, reverse=True))})(?!\S)|\S+")

Handler = Callable[[str], Any]


class HandlerExecutor(AgentExecutor):
    """`handler` takes the request's text. It gives the answer, as text or data, or an agent to ask."""

    def __init__(self, handler: Handler, memory: LatestCheckpoints, changes: ChangeLog) -> None:
        self._handler = handler
        self._memory = memory
        self._changes = changes

    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        reporter = Reporter(context, event_queue, self._changes)
        message = context.message or Message()
        if not context.current_task:
            await event_queue.enqueue_event(task_for(context))
            await self._begin(request_in(message), reporter)
            return
        approve = decision_in(text_in(message))
        if approve is None:
            await ask_again(context.current_task, event_queue, ASK_AGAIN)
        else:
            await self._go_on(context.current_task, approve, reporter)

    async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
        """Do nothing: a graph changes nothing until it is approved, and a change cannot be undone."""

    async def _begin(self, text: str, reporter: "Reporter") -> None:
        await reporter.updater.start_work()
        result = await self._handle(text)
        if isinstance(result, CompiledStateGraph):
            await _GraphTask(result, self._memory, reporter).ask(text)
        else:
            await reporter.updater.add_artifact(_parts_of(result), name=ANSWER)
            await reporter.updater.complete()

    async def _go_on(self, task: Task, approve: bool, reporter: "Reporter") -> None:
        await reporter.updater.start_work()
        agent = await self._handle(text_in(task.history[0]))
        if not isinstance(agent, CompiledStateGraph):
            raise WorkshopError("The agent was replaced while this task waited. Send the request again.")
        await _GraphTask(agent, self._memory, reporter).resume(approve)

    async def _handle(self, text: str) -> Any:
        if inspect.iscoroutinefunction(self._handler):
            return await self._handler(text)
        # A plain function may block, and would hold up the whole stack.
        result = await asyncio.to_thread(self._handler, text)
        return await result if inspect.isawaitable(result) else result


class _GraphTask:
    """A task works on its own copy of the conversation, and adds its turn to the conversation at the end.

    So tasks of one context can run side by side, and an approval can only ever resume the task that asked.
    """

    def __init__(self, agent: Agent, memory: LatestCheckpoints, reporter: "Reporter") -> None:
        caller, updater = current_caller(), reporter.updater
        self._agent = agent.copy({"checkpointer": memory})
        self._memory = memory
        self._reporter = reporter
        self._user_id = caller.user_id
        thread = f"{caller.target}/task/{updater.task_id}"
        self._options: dict[str, Any] = {
            "thread": thread,
            "on_progress": reporter.tell,
            "stream": reporter.is_streamed,
        }
        # Callers choose context ids, and the SDK does not keep them apart: the user must be in the key.
        self._conversation = f"{caller.user_id}/{caller.target}/context/{updater.context_id}"
        self._copy = f"{caller.user_id}/{thread}"

    async def ask(self, text: str) -> None:
        await self._memory.acopy_thread(self._conversation, self._copy)
        await self._finish(await ask(self._agent, text, self._user_id, **self._options))

    async def resume(self, approve: bool) -> None:
        await self._finish(await resume(self._agent, approve, self._user_id, **self._options))

    async def _finish(self, run: Run) -> None:
        report = _report_of(run)
        if run.approval:
            await self._reporter.send_report(report)
            await self._reporter.ask_user(run.answer)
        elif run.cut_short:
            await self._reporter.send_report(report)
            raise WorkshopError(run.answer)
        else:
            if not run.incomplete:
                await self._remember()
            await self._reporter.deliver(run.answer, report)

    async def _remember(self) -> None:
        """Make the copy the conversation, with the turns that other tasks have added since it was made.

        The checkpointer never yields to the event loop, so no other task comes between reading and writing.
        """
        theirs = await self._memory.aget_tuple(_config(self._conversation))
        mine = await self._memory.aget_tuple(_config(self._copy))
        if theirs and mine:
            state = mine.checkpoint["channel_values"]
            earlier = theirs.checkpoint["channel_values"].get("messages", [])
            known = {message.id for message in earlier}
            turn = list(takewhile(lambda message: message.id not in known, reversed(state["messages"])))
            state["messages"] = last_turns([*earlier, *reversed(turn)])
            await self._memory.aput(_config(self._copy), mine.checkpoint, mine.metadata, {})
        await self._memory.acopy_thread(self._copy, self._conversation)
        await self._memory.adelete_thread(self._copy)


class Reporter:
    """Turns a run's progress and its result into the events of one task."""

    def __init__(self, context: RequestContext, queue: EventQueue, changes: ChangeLog) -> None:
        self.updater = updater_for(context, queue)
        self.is_streamed = STREAMED in context.call_context.state
        self._ids = self.updater.task_id, self.updater.context_id
        self._changes = changes
        self._unsent = ""
        self._pieces = 0
        self._next_piece = 0.0

    async def tell(self, progress: Progress) -> None:
        if progress.change:
            self._changes.record(self.updater.task_id, progress.change)
            is_under_way = progress.change.state == "approved"
            with suppress(Refused):  # Whoever has lost their rights hears no more, but the record goes on.
                await self._say(UNDER_WAY if is_under_way else str(progress.change), progress)
        elif progress.step:
            step = replace(progress.step, result=progress.step.result[:RESULT_PREVIEW])
            outcome = "failed" if step.failed else "answered"
            if step.declined:
                outcome = "was declined"
            await self._say(f"{step.tool} {outcome}.", replace(progress, step=step))
        elif not self.is_streamed:
            return
        elif progress.kind == "text":
            self._unsent += progress.text
            if time.monotonic() >= self._next_piece:
                await self._send_text()
        else:
            if progress.kind == "call" and progress.part is None:
                await self._withdraw_text()
            await self._say(progress.text, progress)

    async def deliver(self, answer: str, report: Report) -> None:
        """End the task with `answer`. It fails if the report says that the answer is not whole."""
        await self.send_report(report)
        changes = self._changes.of(self.updater.task_id)
        # A client that shows only the artifact must not have to take the model's word for what was done.
        record = [added_part(f"{change}\n\n") for change in changes if str(change) not in answer]
        await self.send_answer([*record, new_text_part(answer)])
        if report.incomplete:
            raise WorkshopError(report.incomplete)
        sentences = [*map(str, changes), *report.caveats, BY_STAND_IN if report.by_stand_in else ""]
        note = " ".join(dict.fromkeys(sentences)).strip()
        await self.updater.complete(ending_message(*self._ids, note, changes) if note else None)

    async def ask_user(self, text: str, **metadata: object) -> None:
        await self._withdraw_text()
        changes = self._changes.of(self.updater.task_id)
        await self.updater.requires_input(
            status_message(self.updater.task_id, self.updater.context_id, text, changes=changes, **metadata)
        )

    async def send_report(self, report: Report) -> None:
        data = json.loads(report.model_dump_json())
        await self.updater.add_artifact([new_data_part(data)], REPORT, name=REPORT)

    async def send_answer(self, parts: list[Part]) -> None:
        """Send the whole answer, in place of its pieces."""
        if self._pieces:
            await self._send_text()
        await self.updater.add_artifact(parts, ANSWER, name=ANSWER, last_chunk=True)

    async def _say(self, text: str, progress: Progress) -> None:
        await self.updater.start_work(status_message(*self._ids, text, progress=progress))

    async def _send_text(self) -> None:
        text, self._unsent = self._unsent, ""
        if text:
            is_first, self._pieces = self._pieces == 0, self._pieces + 1
            self._next_piece = time.monotonic() + PIECE_SECONDS * max(1, self._pieces / PIECES_AT_FULL_RATE)
            await self.updater.add_artifact([new_text_part(text)], ANSWER, name=ANSWER, append=not is_first)

    async def _withdraw_text(self) -> None:
        """Empty the answer: what was written before a tool call or a question is no part of it."""
        had_pieces, self._pieces, self._unsent, self._next_piece = self._pieces > 0, 0, "", 0
        if had_pieces:
            await self.updater.add_artifact([new_text_part("")], ANSWER, name=ANSWER)


def request_in(message: Message) -> str:
    """Return what a message asks for, as text, or reject it."""
    if any(part.WhichOneof("content") in ("raw", "url") for part in message.parts):
        raise Rejected(NO_FILES)
    text = text_in(message)
    if not text.strip():
        raise Rejected("The message holds no text. Say what you want done.")
    return text


def decision_in(text: str) -> bool | None:
    """Read a yes or a no, if that is all that `text` says. "yes, but only 5" and "yes?" give None."""
    plain = unicodedata.normalize("NFC", text).lower().replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
    said = set(_PHRASE.findall(re.sub(r"[\s,.!\N{EM DASH}-]+", " ", plain))) - COURTESY
    if said and (said <= YES or said <= NO):
        return said <= YES
    return None


def _config(thread_id: str) -> RunnableConfig:
    return {"configurable": {"thread_id": thread_id}}


def _parts_of(result: object) -> list[Part]:
    if isinstance(result, str):
        return [new_text_part(result)]
    if result is None:
        raise WorkshopError(NO_RESULT)
    data = to_jsonable_python(result, inf_nan_mode="null")
    return [new_text_part(json.dumps(data, ensure_ascii=False)), new_data_part(data)]


def _report_of(run: Run) -> Report:
    steps = []
    for step in run.steps:
        result = step.result
        with suppress(ValueError):
            result = json.loads(result, parse_constant=str)
        steps.append(
            ToolUse(
                tool=step.tool,
                arguments=step.arguments,
                result=result,
                failed=step.failed,
                declined=step.declined,
            )
        )
    shared = {name: getattr(run, name) for name in Report.model_fields if name != "steps"}
    return Report(steps=steps, **shared)
