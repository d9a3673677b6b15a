"""One agent as an ASGI app: JSON-RPC and REST, in protocol 1.0 and 0.3.

The SDK does not enforce a card's security schemes, so the app goes behind a `Guard`. `Watched` adds what else
the SDK leaves to us while an executor runs: rights that may end, a deadline, and safe errors.
"""

import asyncio
import logging
import sys
import time
import traceback
from collections import Counter
from contextlib import suppress
from copy import deepcopy
from typing import Any

from a2a.helpers import new_task, new_text_part
from a2a.plugins import SequentialPluginManager
from a2a.plugins.otel import OpenTelemetryPlugin
from a2a.server.agent_execution import AgentExecutor, RequestContext, RequestContextBuilder
from a2a.server.context import ServerCallContext
from a2a.server.events import Event, EventQueue
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_jsonrpc_routes, create_rest_routes
from a2a.server.tasks import TaskStore, TaskUpdater
from a2a.types import AgentCard, Message, SendMessageRequest, Task, TaskState, TaskStatusUpdateEvent
from a2a.utils.constants import INTERRUPTED_TASK_STATES, TERMINAL_TASK_STATES
from a2a.utils.errors import InvalidParamsError, UnsupportedOperationError
from starlette.requests import Request
from starlette.routing import Route

from lib.a2a_framework.cards import path_of
from lib.errors import WorkshopError, require_unicode
from lib.identity import Identity, Refused, current_caller, redact
from lib.identity.guard import RECHECK_SECONDS
from lib.web.problems import app_of

MAX_MESSAGE_BYTES = 512 * 1024
MAX_CONTEXT_ID = 200
# A task that waits for its user longer than this leaves memory. The answer finds it in the store.
WAITING_SECONDS = 10
STATUS_ON_ARRIVAL = "status on arrival"
TASK_SECONDS = 3600
TASKS_PER_USER = 256
OWN_FAULT = "The agent failed on an error of its own. The server's log has the details."
NO_ENDING = "The agent returned without finishing its task. It must end with complete() or the like."
# The key in a request's state under which an executor may leave words to add if the task fails.
AFTER_A_FAILURE = "after a failure"

logger = logging.getLogger(__name__)
# It warns of its own shutdown, twice for each task that is open when a stack stops.
logging.getLogger("a2a.server.events.event_queue_v2").setLevel(logging.ERROR)
# These log a traceback for each malformed request, and nothing that the caller is not told as well.
logging.getLogger("a2a.server.routes.jsonrpc_dispatcher").setLevel(logging.CRITICAL)
logging.getLogger("a2a.compat.v0_3.jsonrpc_adapter").setLevel(logging.CRITICAL)


class AgentServer(DefaultRequestHandler):
    """All that is served under one name. It outlives a replaced agent, whose tasks it can still cancel."""

    def __init__(
        self, card: AgentCard, executor: AgentExecutor, store: TaskStore, identity: Identity
    ) -> None:
        self._watched = Watched(executor, identity)
        super().__init__(
            self._watched,
            store,
            deepcopy(card),
            request_context_builder=_Arrivals(store),
            interrupted_task_timeout=WAITING_SECONDS,
            plugins=SequentialPluginManager(OpenTelemetryPlugin()),
        )
        path = path_of(card)
        routes = [
            *create_jsonrpc_routes(self, path, enable_v0_3_compat=True),
            *create_rest_routes(self, path_prefix=path, enable_v0_3_compat=True),
        ]
        # The one that is no Route serves tenants, of which we have none.
        self.app = app_of(*(_refusing_lone_surrogates(route) for route in routes if isinstance(route, Route)))

    def replace(self, card: AgentCard, executor: AgentExecutor) -> None:
        self.agent_card.CopyFrom(card)
        self._watched.executor = executor


def _refusing_lone_surrogates(route: Route) -> Route:
    """Wrap a route: JSON can spell a lone surrogate, which the SDK can neither store nor quote."""

    async def endpoint(request: Request) -> Any:
        with suppress(ValueError):  # What is no JSON at all, the SDK refuses in its own words.
            require_unicode(await request.json())
        return await route.endpoint(request)

    return Route(route.path, endpoint, methods=route.methods)


class _Arrivals(RequestContextBuilder):
    """Refuses a message past the limits, and notes what its task was saying when it came."""

    def __init__(self, store: TaskStore) -> None:
        self._store = store

    async def build(
        self,
        context: ServerCallContext,
        params: SendMessageRequest | None = None,
        task_id: str | None = None,
        context_id: str | None = None,
        task: Task | None = None,
    ) -> RequestContext:
        if params and params.message.ByteSize() > MAX_MESSAGE_BYTES:
            raise InvalidParamsError(f"The message is larger than the limit of {MAX_MESSAGE_BYTES >> 10} KB.")
        if context_id and len(context_id) > MAX_CONTEXT_ID:
            raise InvalidParamsError(f"The context id is longer than the limit of {MAX_CONTEXT_ID}.")
        if task_id and (stored := await self._store.get(task_id, context)):
            context.state[STATUS_ON_ARRIVAL] = stored.status
        return RequestContext(context, params, task_id, context_id, task)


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
