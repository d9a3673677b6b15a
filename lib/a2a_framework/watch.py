"""What the SDK leaves to us while an executor runs: rights that may end, a deadline, and safe errors."""

import asyncio
import logging
import sys
import time
import traceback
from collections import Counter

from a2a.helpers import new_task, new_text_part
from a2a.server.agent_execution import AgentExecutor, RequestContext
from a2a.server.events import Event, EventQueue
from a2a.server.tasks import TaskUpdater
from a2a.types import Message, Task, TaskState, TaskStatusUpdateEvent
from a2a.utils.constants import INTERRUPTED_TASK_STATES, TERMINAL_TASK_STATES
from a2a.utils.errors import UnsupportedOperationError

from lib.errors import WorkshopError
from lib.identity import Identity, Refused, current_caller, redact
from lib.identity.guard import RECHECK_SECONDS

TASK_SECONDS = 3600
TASKS_PER_USER = 256
OWN_FAULT = "The agent failed on an error of its own. The server's log has the details."
NO_ENDING = "The agent returned without finishing its task. It must end with complete() or the like."
# The key in a request's state under which an executor may leave words to add if the task fails.
AFTER_A_FAILURE = "after a failure"

logger = logging.getLogger(__name__)


class Watched(AgentExecutor):
    """However `executor` ends, its task is not left working, and its exception's text stays on the server.

    `executor` may be replaced. Work that has begun stays with the one that began it.
    """

    def __init__(self, executor: AgentExecutor, identity: Identity) -> None:
        self.executor = executor
        self._at_work: dict[str | None, AgentExecutor] = {}
        self._identity = identity
        self._running: Counter[str] = Counter()

    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        if context.current_task and context.current_task.status.state in TERMINAL_TASK_STATES:
            return  # This message waited behind the one that ended the task.
        events = _CheckedEvents(event_queue, context, self._identity)
        try:
            await self._run(context, events)
        except WorkshopError as error:
            await events.fail(redact(str(error)))
        except Exception:
            _log_failure()
            await events.fail(OWN_FAULT)
        else:
            if not events.settled:
                await events.fail(NO_ENDING)

    async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
        """Every task can be cancelled: the SDK stops `execute` whatever the executor does here."""
        executor = self._at_work.get(context.task_id, self.executor)
        try:
            await executor.cancel(context, event_queue)
        except (NotImplementedError, UnsupportedOperationError):
            logger.debug("The executor has nothing to do on a cancel.")
        except (Exception, asyncio.CancelledError, SystemExit):
            _log_failure()
        await updater_for(context, event_queue).cancel()

    async def _run(self, context: RequestContext, events: "_CheckedEvents") -> None:
        user_id = current_caller().user_id
        if self._running[user_id] >= TASKS_PER_USER:
            raise WorkshopError(f"{user_id} has {TASKS_PER_USER} tasks running here. Wait, or cancel some.")
        self._running[user_id] += 1
        deadline = time.monotonic() + TASK_SECONDS
        executor = self._at_work[context.task_id] = self.executor
        work = asyncio.create_task(executor.execute(context, events))
        try:
            while not (await asyncio.wait([work], timeout=RECHECK_SECONDS))[0]:
                events.recheck()
                if time.monotonic() > deadline:
                    raise WorkshopError(f"The task ran past the limit of {TASK_SECONDS:g} s.")
        finally:
            self._running[user_id] -= 1
            del self._at_work[context.task_id]
            work.cancel()
        try:
            work.result()
        except asyncio.CancelledError as error:
            raise RuntimeError("The agent cancelled its own work.") from error


class _CheckedEvents(EventQueue):
    """Lets an event out only while the caller still has their rights."""

    def __init__(self, queue: EventQueue, context: RequestContext, identity: Identity) -> None:
        self.settled = False
        self._queue = queue
        self._context = context
        self._identity = identity
        self._caller = current_caller()
        self._has_task = context.current_task is not None

    def recheck(self) -> None:
        try:
            self._identity.verifier.recheck(self._caller)
        except Refused as refusal:
            self._identity.audit.deny(self._caller, f"go on with task {self._context.task_id}", str(refusal))
            raise

    async def enqueue_event(self, event: Event) -> None:
        self.recheck()
        await self._queue.enqueue_event(event)
        self._has_task |= isinstance(event, Task)
        if isinstance(event, Task | TaskStatusUpdateEvent):
            self.settled = event.status.state in TERMINAL_TASK_STATES | INTERRUPTED_TASK_STATES
        self.settled |= isinstance(event, Message)

    async def fail(self, reason: str) -> None:
        if self.settled:
            return
        if not self._has_task:
            await self._queue.enqueue_event(task_for(self._context))
        reason = f"{reason} {self._context.call_context.state.get(AFTER_A_FAILURE, '')}".strip()
        updater = updater_for(self._context, self._queue)
        await updater.failed(updater.new_agent_message([new_text_part(reason)]))


def task_for(context: RequestContext) -> Task:
    history = [context.message] if context.message else []
    submitted = TaskState.TASK_STATE_SUBMITTED
    return new_task(str(context.task_id), str(context.context_id), submitted, history=history)


def updater_for(context: RequestContext, queue: EventQueue) -> TaskUpdater:
    return TaskUpdater(queue, str(context.task_id), str(context.context_id))


def _log_failure() -> None:
    details = redact(traceback.format_exc())
    logger.error("%s failed.\n%s", current_caller().target, details, extra={"error": sys.exception()})
