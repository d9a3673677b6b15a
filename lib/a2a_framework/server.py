"""One agent as an ASGI app: JSON-RPC and REST, in protocol 1.0 and 0.3.

The SDK does not enforce a card's security schemes, so the app goes behind a `Guard`.
"""

import json
import logging
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager, suppress
from typing import Any

from a2a.plugins import SequentialPluginManager
from a2a.plugins.otel import OpenTelemetryPlugin
from a2a.server.agent_execution import AgentExecutor, RequestContext, RequestContextBuilder
from a2a.server.context import ServerCallContext
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_jsonrpc_routes, create_rest_routes
from a2a.server.tasks import TaskStore
from a2a.types import AgentCard, SendMessageRequest, Task
from a2a.utils.errors import InvalidParamsError
from starlette.requests import Request
from starlette.routing import Route
from starlette.types import ASGIApp

from lib.a2a_framework.text import HALF_A_CHARACTER
from lib.a2a_framework.watch import Watched
from lib.identity import Identity
from lib.web.problems import Problem
from lib.web.routing import app_of

MAX_MESSAGE_BYTES = 512 * 1024
MAX_CONTEXT_ID = 200
# A task that waits for its user longer than this leaves memory. The answer finds it in the store.
WAITING_SECONDS = 10
STATUS_ON_ARRIVAL = "status on arrival"

# It warns of its own shutdown, twice for each task that is open when a stack stops.
logging.getLogger("a2a.server.events.event_queue_v2").setLevel(logging.ERROR)
# These log a traceback for a caller's malformed request, which the caller is told about anyway.
for name in ("a2a.server.routes.jsonrpc_dispatcher", "a2a.compat.v0_3.jsonrpc_adapter"):
    logging.getLogger(name).addFilter(
        lambda record: not str(record.msg).startswith(("Failed to validate", "Failed to parse"))
    )


class AgentServer(DefaultRequestHandler):
    """All that is served under one name. It outlives a replaced agent, whose tasks it can still cancel."""

    def __init__(
        self, card: AgentCard, path: str, executor: AgentExecutor, store: TaskStore, identity: Identity
    ) -> None:
        self._watched = Watched(executor, identity)
        super().__init__(
            self._watched,
            store,
            card,
            request_context_builder=_Arrivals(store),
            interrupted_task_timeout=WAITING_SECONDS,
            plugins=SequentialPluginManager(OpenTelemetryPlugin()),
        )
        routes = [
            *create_jsonrpc_routes(self, path, enable_v0_3_compat=True),
            *create_rest_routes(self, path_prefix=path, enable_v0_3_compat=True),
        ]
        # The one that is no Route serves tenants, of which we have none.
        self.app = app_of(*(_with_whole_characters(route) for route in routes if isinstance(route, Route)))

    def replace(self, card: AgentCard, executor: AgentExecutor) -> None:
        self._agent_card, self._watched.executor = card, executor

    @asynccontextmanager
    async def running(self) -> AsyncIterator[ASGIApp]:
        async with aclosing(self):
            yield self.app


def _with_whole_characters(route: Route) -> Route:
    """JSON can spell half of a character. The SDK can neither store one, nor repeat one in its error."""

    async def endpoint(request: Request) -> Any:
        with suppress(ValueError):  # What is no JSON at all, the SDK refuses in its own words.
            try:
                json.dumps(await request.json(), ensure_ascii=False).encode()
            except UnicodeEncodeError:
                raise Problem(HALF_A_CHARACTER) from None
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
