"""What the SDK leaves to us while an executor runs.

A repeated message does nothing, and an answer reaches only the question that it was given for. Rights may
end, and there is a deadline. However the task ends, it says what became of the changes that were approved.
"""

import asyncio
import logging
import sys
import time
import traceback
from collections import Counter

from a2a.helpers import new_task
from a2a.server.agent_execution import AgentExecutor, RequestContext
from a2a.server.events import Event, EventQueue
from a2a.server.tasks import TaskUpdater
from a2a.types import Message, Task, TaskState, TaskStatusUpdateEvent
from a2a.utils.constants import INTERRUPTED_TASK_STATES, TERMINAL_TASK_STATES
from a2a.utils.errors import UnsupportedOperationError

from lib.a2a_framework.replies import (
    QUESTION,
    added_part,
    ending_message,
    metadata_of,
    own_parts,
    question_id,
)
from lib.a2a_framework.store import ChangeLog
from lib.errors import WorkshopError
from lib.identity import Identity, Refused, current_caller, redact
from lib.identity.guard import RECHECK_SECONDS

TASK_SECONDS = 3600
TASKS_PER_USER = 256
# Work that is cancelled has this long to learn what became of a change that was on its way.
WIND_DOWN_SECONDS = 3
OWN_FAULT = "The agent failed on an error of its own. The server's log has the details."
NO_ENDING = "The agent returned without finishing its task. Its author must have it complete or reject it."
CANCELLED = "The task was cancelled."
UNANSWERED = "The task was cancelled while it waited for an answer, so what it asked about was not done."
NOT_THIS_QUESTION = "Your last message was not an answer to this question. Answer it now."
# Keys in a request's state: the question that its message answers, and whether it begins a task.
ANSWERS = "answers"
BEGINS = "begins"

logger = logging.getLogger(__name__)


class Rejected(WorkshopError):
    """Raise it in an agent to turn a request down. The task ends as rejected, and the caller reads why."""


class Watched(AgentExecutor):
    """Runs `executor` so that no task is left working, and an exception's text stays on the server.

    `executor` may be replaced. Work that has begun stays with the one that began it.
    """

    def __init__(self, executor: AgentExecutor, identity: Identity, changes: ChangeLog) -> None:
        self.executor = executor
        self._identity = identity
        self._changes = changes
        self._jobs: dict[str | None, _Job] = {}
        self._running: Counter[str] = Counter()

    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        task = context.current_task
        if task and _waited_in_vain(context, task):
            return
        if task and question_id(task.status) not in (None, context.call_context.state.get(ANSWERS)):
            await ask_again(task, event_queue, NOT_THIS_QUESTION)
            return
        job = _Job(self.executor, context, event_queue, self._identity, self._changes)
        user_id = current_caller().user_id
        if self._running[user_id] >= TASKS_PER_USER:
            reason = f"{user_id} has {TASKS_PER_USER} tasks running here. Wait, or cancel some."
            await job.end(TaskState.TASK_STATE_FAILED, reason)
            return
        self._running[user_id] += 1
        self._jobs[context.task_id] = job
        try:
            await job.run()
        finally:
            self._running[user_id] -= 1
            del self._jobs[context.task_id]

    async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
        """Cancel the task, whatever its executor does when it is told."""
        job = self._jobs.get(context.task_id)
        try:
            await (job.executor if job else self.executor).cancel(context, event_queue)
        except (NotImplementedError, UnsupportedOperationError):
            logger.debug("The executor has nothing to do on a cancel.")
        except (Exception, asyncio.CancelledError, SystemExit):
            _log_failure()
        if job:
            await job.cancel()
        # The SDK drops this if the task has ended by now.
        updater = updater_for(context, event_queue)
        is_waiting = not job and context.current_task and question_id(context.current_task.status)
        reason, changes = UNANSWERED if is_waiting else CANCELLED, self._changes.of(updater.task_id)
        await updater.cancel(ending_message(updater.task_id, updater.context_id, reason, changes))


class _Job(EventQueue):
    """One call of an executor, and its queue: an event gets out only while the caller has their rights."""

    def __init__(
        self,
        executor: AgentExecutor,
        context: RequestContext,
        queue: EventQueue,
        identity: Identity,
        changes: ChangeLog,
    ) -> None:
        self.executor = executor
        self._context = context
        self._queue = queue
        self._identity = identity
        self._changes = changes
        self._caller = current_caller()
        self._has_task = context.current_task is not None
        self._settled = False
        self._work: asyncio.Task[None] | None = None
        self._cancelled = False

    async def enqueue_event(self, event: Event) -> None:
        self._recheck()
        await self._queue.enqueue_event(event)
        self._has_task |= isinstance(event, Task)
        if isinstance(event, Task | TaskStatusUpdateEvent):
            self._settled = event.status.state in TERMINAL_TASK_STATES | INTERRUPTED_TASK_STATES
        self._settled |= isinstance(event, Message)

    async def run(self) -> None:
        state = TaskState.TASK_STATE_FAILED
        try:
            await self._watch()
            state, reason = (
                (TaskState.TASK_STATE_CANCELED, CANCELLED) if self._cancelled else (state, NO_ENDING)
            )
        except Rejected as rejection:
            state, reason = TaskState.TASK_STATE_REJECTED, str(rejection)
        except WorkshopError as error:
            reason = str(error)
        except Exception:
            _log_failure()
            reason = OWN_FAULT
        await self.end(state, redact(reason))

    async def cancel(self) -> None:
        self._cancelled = True
        await self._stop_work()

    async def end(self, state: TaskState, reason: str) -> None:
        """End the task, unless the executor has ended it or made it wait."""
        if self._settled:
            return
        if not self._has_task:
            await self._queue.enqueue_event(task_for(self._context))
        updater = updater_for(self._context, self._queue)
        changes = self._changes.of(updater.task_id)
        await updater.update_status(
            state, ending_message(updater.task_id, updater.context_id, reason, changes)
        )

    async def _watch(self) -> None:
        deadline = time.monotonic() + TASK_SECONDS
        work = self._work = asyncio.create_task(self.executor.execute(self._context, self))
        try:
            await asyncio.wait([work], timeout=RECHECK_SECONDS)
            while not work.done():
                self._recheck()
                if time.monotonic() > deadline:
                    raise WorkshopError(f"The task ran past the limit of {TASK_SECONDS:g} s.")
                await asyncio.wait([work], timeout=RECHECK_SECONDS)
        finally:
            await self._stop_work()
        if not work.cancelled():
            work.result()
        elif not self._cancelled:
            raise RuntimeError("The agent cancelled its own work.")

    async def _stop_work(self) -> None:
        if self._work and not self._work.done() and not self._work.cancelling():
            self._work.cancel()
            await asyncio.wait([self._work], timeout=WIND_DOWN_SECONDS)

    def _recheck(self) -> None:
        try:
            self._identity.verifier.recheck(self._caller)
        except Refused as refusal:
            self._identity.audit.deny(self._caller, f"go on with task {self._context.task_id}", str(refusal))
            raise


def task_for(context: RequestContext) -> Task:
    history = [context.message] if context.message else []
    submitted = TaskState.TASK_STATE_SUBMITTED
    return new_task(str(context.task_id), str(context.context_id), submitted, history=history)


def updater_for(context: RequestContext, queue: EventQueue) -> TaskUpdater:
    return TaskUpdater(queue, str(context.task_id), str(context.context_id))


async def ask_again(task: Task, queue: EventQueue, hint: str) -> None:
    """Repeat a waiting task's question, under the same name, with `hint` after it."""
    updater, asked = TaskUpdater(queue, task.id, task.context_id), task.status.message
    metadata = {**metadata_of(asked), QUESTION: question_id(task.status)}
    parts = [*own_parts(asked.parts), added_part(hint)]
    await updater.requires_input(updater.new_agent_message(parts, metadata))


def holds(task: Task, message: Message) -> bool:
    return any(earlier.message_id == message.message_id for earlier in task.history)


def _waited_in_vain(context: RequestContext, task: Task) -> bool:
    """Whether this message waited behind a copy of itself, or behind the one that ended its task."""
    is_copy = BEGINS in context.call_context.state or holds(task, context.message or Message())
    return is_copy or task.status.state in TERMINAL_TASK_STATES


def _log_failure() -> None:
    details = redact(traceback.format_exc())
    logger.error("%s failed.\n%s", current_caller().target, details, extra={"error": sys.exception()})
