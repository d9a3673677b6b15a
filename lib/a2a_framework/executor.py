"""A function, or a LangGraph agent, as an A2A executor."""

import asyncio
import inspect
import json
from collections.abc import Callable
from typing import Any

from a2a.helpers import get_message_text, new_data_part, new_text_part
from a2a.server.agent_execution import AgentExecutor, RequestContext
from a2a.server.events import EventQueue
from a2a.server.tasks import TaskUpdater
from a2a.types import Message, Part, Task
from langgraph.graph.state import CompiledStateGraph
from pydantic_core import to_jsonable_python

from lib.a2a_framework.approval import decision_in
from lib.a2a_framework.checkpoints import LatestCheckpoints
from lib.a2a_framework.replies import REPORT, Report, ToolUse
from lib.a2a_framework.server import STATUS_ON_ARRIVAL
from lib.a2a_framework.watch import task_for, updater_for
from lib.errors import WorkshopError, listing
from lib.identity import current_caller
from lib.runs import Agent, Run, Step, ask, resume

ASK_AGAIN = "Answer yes or no."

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
            await self._begin(context.get_user_input(), updater)

    async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
        """There is nothing to undo: a graph changes nothing until it is approved."""

    async def _begin(self, text: str, updater: TaskUpdater) -> None:
        if not text.strip():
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
        approve = decision_in(context.get_user_input()) if is_answer else None
        if approve is None:
            question = task.status.message.parts[0]
            await updater.requires_input(updater.new_agent_message([question, new_text_part(ASK_AGAIN)]))
            return
        await updater.start_work()
        agent = await self._handle(get_message_text(task.history[0]))
        await _GraphTask(agent, self._memory, updater).resume(approve)

    async def _handle(self, text: str) -> Any:
        if inspect.iscoroutinefunction(self._handler):
            return await self._handler(text)
        # A plain function may block, and would hold up the whole stack.
        result = await asyncio.to_thread(self._handler, text)
        return await result if inspect.isawaitable(result) else result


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
        self._done: set[str] = set()
        self._thread = f"{caller.target}/task/{updater.task_id}"
        # Callers choose context ids, and the SDK does not keep them apart: the user must be in the key.
        self._conversation = f"{caller.user_id}/{caller.target}/context/{updater.context_id}"
        self._copy = f"{caller.user_id}/{self._thread}"

    async def ask(self, text: str) -> None:
        await self._memory.acopy_thread(self._conversation, self._copy)
        await self._deliver(
            await ask(self._agent, text, self._user_id, thread=self._thread, on_step=self._tell)
        )

    async def resume(self, approve: bool) -> None:
        try:
            run = await resume(self._agent, approve, self._user_id, thread=self._thread, on_step=self._tell)
        except WorkshopError as error:
            if not self._done:
                raise
            # Told only that it failed, the user would ask for the same change a second time.
            raise WorkshopError(f"{error} By then it had already run: {listing(self._done)}.") from None
        await self._deliver(run)

    async def _tell(self, step: Step) -> None:
        if not step.failed:
            self._done.add(step.tool)
        progress = f"{step.tool} {'failed' if step.failed else 'answered'}."
        await self._updater.start_work(_saying(self._updater, progress))

    async def _deliver(self, run: Run) -> None:
        updater = self._updater
        await updater.add_artifact([new_data_part(_report_of(run).model_dump())], REPORT, name=REPORT)
        if run.approval:
            await updater.requires_input(_saying(updater, run.answer))
        elif run.cut_short:
            await updater.failed(_saying(updater, run.answer))
        else:
            await self._memory.acopy_thread(self._copy, self._conversation)
            await self._memory.adelete_thread(self._copy)
            await updater.add_artifact([new_text_part(run.answer)], name="answer")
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
