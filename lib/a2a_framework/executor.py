"""A function, or a LangGraph agent, as an A2A executor. It reads the user's yes or no to an approval."""

import asyncio
import inspect
import json
import re
import unicodedata
from collections.abc import Callable
from typing import Any

from a2a.helpers import new_data_part, new_text_part
from a2a.server.agent_execution import AgentExecutor, RequestContext
from a2a.server.events import EventQueue
from a2a.server.tasks import TaskUpdater
from a2a.types import Message, Part, Role, Task
from langgraph.graph.state import CompiledStateGraph
from pydantic_core import to_jsonable_python

from lib.a2a_framework.replies import REPORT, Report, ToolUse, text_in
from lib.a2a_framework.server import AFTER_A_FAILURE, STATUS_ON_ARRIVAL, task_for, updater_for
from lib.errors import WorkshopError
from lib.identity import current_caller
from lib.runs import Agent, Run, Step, ask, resume
from lib.runs.checkpoints import LatestCheckpoints

YES = {
    *("yes", "y", "yeah", "yep", "yup", "sure", "ok", "okay", "of course", "that's fine", "sounds good"),
    *("approve", "approved", "confirm", "confirmed", "proceed", "go ahead", "do it", "please do"),
    *("có", "vâng", "đồng ý"),
}
NO = {"no", "n", "nope", "reject", "rejected", "decline", "deny", "cancel", "stop", "don't do it", "không"}
COURTESY = {"please", "thanks", "thank you", "i", "it"}
# Told only that a task failed after their yes, a user would ask for the same change a second time.
CHECK_FIRST = "The agent had your go-ahead by then: check what it did before you ask again."

_PHRASE = re.compile(rf"(?:{'|'.join(sorted(YES | NO | COURTESY, key=len, reverse=True))})(?!\S)|\S+")


def decision_in(text: str) -> bool | None:
    """None unless that is all it says: "yes, but only 5" and "yes?" approve nothing."""
    plain = unicodedata.normalize("NFC", text).lower().replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
    said = set(_PHRASE.findall(re.sub(r"[\s,.!\N{EM DASH}-]+", " ", plain))) - COURTESY
    if said and (said <= YES or said <= NO):
        return said <= YES
    return None


ASK_AGAIN = "Answer yes or no."
NO_FILES = "This agent reads text and data, but no files. Send what the file says as text."

Handler = Callable[[str], Any]


def as_executor(agent: object, memory: LatestCheckpoints) -> AgentExecutor:
    if isinstance(agent, AgentExecutor):
        return agent
    return HandlerExecutor(agent if callable(agent) else lambda _text: agent, memory)


class HandlerExecutor(AgentExecutor):
    """`handler` takes the request's text. It gives the answer, as text or data, or an agent to ask."""

    def __init__(self, handler: Handler, memory: LatestCheckpoints) -> None:
        self._handler = handler
        self._memory = memory

    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        updater = updater_for(context, event_queue)
        if context.current_task:
            await self._go_on(context, context.current_task, updater)
        else:
            await event_queue.enqueue_event(task_for(context))
            await self._begin(context.message or Message(), updater)

    async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
        """There is nothing to undo: a graph changes nothing until it is approved."""

    async def _begin(self, message: Message, updater: TaskUpdater) -> None:
        if any(part.WhichOneof("content") in ("raw", "url") for part in message.parts):
            await updater.reject(_saying(updater, NO_FILES))
            return
        if not (text := text_in(message)).strip():
            await updater.reject(_saying(updater, "The message holds no text. Say what you want done."))
            return
        await updater.start_work()
        result = await self._handle(text)
        if isinstance(result, CompiledStateGraph):
            await _GraphTask(result, self._memory, updater).ask(text)
        else:
            await updater.add_artifact(_parts_of(result), name="answer")
            await updater.complete()

    async def _go_on(self, context: RequestContext, task: Task, updater: TaskUpdater) -> None:
        # A yes that was sent before the question was asked, such as a second click, does not answer it.
        is_answer = context.call_context.state.get(STATUS_ON_ARRIVAL) == task.status
        approve = decision_in(text_in(context.message or Message())) if is_answer else None
        if approve is None:
            question = task.status.message.parts[0]
            await updater.requires_input(updater.new_agent_message([question, new_text_part(ASK_AGAIN)]))
            return
        await updater.start_work()
        agent = await self._handle(text_in(task.history[0]))
        await _GraphTask(agent, self._memory, updater).resume(approve, _Approved(context, task, approve))

    async def _handle(self, text: str) -> Any:
        if inspect.iscoroutinefunction(self._handler):
            return await self._handler(text)
        # A plain function may block, and would hold up the whole stack.
        result = await asyncio.to_thread(self._handler, text)
        return await result if inspect.isawaitable(result) else result


class _Approved:
    """Keeps ready what a failure must say of the calls that the user has approved."""

    def __init__(self, context: RequestContext, task: Task, approve: bool) -> None:
        self._state = context.call_context.state
        self._state[AFTER_A_FAILURE] = CHECK_FIRST if approve else ""
        said = [*task.history, task.status.message]
        self._questions = "\n".join(text_in(each) for each in said if each.role == Role.ROLE_AGENT)
        self._ran: list[str] = []

    def note(self, step: Step) -> None:
        if not step.failed and f" {step.call}" in self._questions:
            self._ran.append(step.call)
            ran = " and ".join(self._ran)
            self._state[AFTER_A_FAILURE] = f"What you approved had already run: {ran}. {CHECK_FIRST}"


class _GraphTask:
    """A task works on its own copy of the conversation, which replaces the conversation when it completes.

    So tasks of one context can run side by side, and an approval can only ever resume the task that asked.
    """

    def __init__(self, agent: Agent, memory: LatestCheckpoints, updater: TaskUpdater) -> None:
        caller = current_caller()
        self._agent = agent.copy({"checkpointer": memory})
        self._memory = memory
        self._updater = updater
        self._user_id = caller.user_id
        self._thread = f"{caller.target}/task/{updater.task_id}"
        # Callers choose context ids, and the SDK does not keep them apart: the user must be in the key.
        self._conversation = f"{caller.user_id}/{caller.target}/context/{updater.context_id}"
        self._copy = f"{caller.user_id}/{self._thread}"

    async def ask(self, text: str) -> None:
        await self._memory.acopy_thread(self._conversation, self._copy)
        await self._deliver(
            await ask(self._agent, text, self._user_id, thread=self._thread, on_step=self._tell)
        )

    async def resume(self, approve: bool, approved: _Approved) -> None:
        async def tell(step: Step) -> None:
            approved.note(step)
            await self._tell(step)

        await self._deliver(
            await resume(self._agent, approve, self._user_id, thread=self._thread, on_step=tell)
        )

    async def _tell(self, step: Step) -> None:
        progress = f"{step.tool} {'failed' if step.failed else 'answered'}."
        await self._updater.start_work(_saying(self._updater, progress))

    async def _deliver(self, run: Run) -> None:
        updater = self._updater
        await updater.add_artifact([new_data_part(_report_of(run).model_dump())], REPORT, name=REPORT)
        if run.approval:
            await updater.requires_input(_saying(updater, run.answer))
        elif run.cut_short:
            raise WorkshopError(run.answer)
        else:
            await self._memory.acopy_thread(self._copy, self._conversation)
            await self._memory.adelete_thread(self._copy)
            await updater.add_artifact(
                [new_text_part("\n\n".join([*run.refusals, run.answer]))], name="answer"
            )
            await updater.complete(_saying(updater, " ".join(run.caveats)) if run.caveats else None)


def _saying(updater: TaskUpdater, text: str) -> Message:
    return updater.new_agent_message([new_text_part(text)])


def _parts_of(result: object) -> list[Part]:
    if isinstance(result, str):
        return [new_text_part(result)]
    if result is None:
        raise WorkshopError("The agent's function returned nothing. Return a text, a dict or an agent.")
    data = to_jsonable_python(result, inf_nan_mode="null")
    return [new_text_part(json.dumps(data, ensure_ascii=False)), new_data_part(data)]


def _report_of(run: Run) -> Report:
    return Report(
        steps=[
            ToolUse(
                tool=step.tool, arguments=step.arguments, result=_as_data(step.result), failed=step.failed
            )
            for step in run.steps
        ],
        **{name: getattr(run, name) for name in Report.model_fields if name != "steps"},
    )


def _as_data(result: str) -> Any:
    try:
        return json.loads(result, parse_constant=str)
    except ValueError:
        return result
