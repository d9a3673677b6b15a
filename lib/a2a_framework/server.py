"""One agent as an ASGI app: JSON-RPC and REST, in protocol 1.0 and 0.3.

The SDK does not enforce a card's security schemes, so the app goes behind a `Guard`.
"""

import hashlib
import logging
import time
from collections.abc import AsyncGenerator, Hashable
from contextlib import aclosing, suppress
from copy import deepcopy
from typing import Any
from uuid import UUID, uuid4

from a2a.compat.v0_3 import a2a_v0_3_pb2
from a2a.compat.v0_3.proto_utils import FromProto
from a2a.plugins import SequentialPluginManager
from a2a.plugins.otel import OpenTelemetryPlugin
from a2a.server.agent_execution import AgentExecutor, RequestContext, RequestContextBuilder
from a2a.server.context import ServerCallContext
from a2a.server.events import Event
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.request_handlers.response_helpers import build_error_response
from a2a.server.routes import create_jsonrpc_routes, create_rest_routes
from a2a.server.tasks import TaskStore
from a2a.types import (
    AgentCard,
    CancelTaskRequest,
    Message,
    Role,
    SendMessageRequest,
    SubscribeToTaskRequest,
    Task,
    TaskState,
)
from a2a.utils.error_handlers import build_rest_error_payload
from a2a.utils.errors import A2AError, ContentTypeNotSupportedError, InvalidParamsError
from a2a.utils.input_mode_validator import validate_input_modes
from a2a.utils.proto_utils import parse_lenient
from a2a.utils.task import apply_history_length
from google.protobuf.json_format import ParseError
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route

from lib.a2a_framework.cards import path_of
from lib.a2a_framework.replies import QUESTION, content_of, metadata_of, new_task_id, question_id
from lib.a2a_framework.store import RUNNING, ChangeLog, Recent
from lib.a2a_framework.watch import ANSWERS, BEGINS, Watched, holds
from lib.errors import require_unicode
from lib.identity import Identity
from lib.web.problems import app_of

MAX_MESSAGE_BYTES = 512 * 1024
MAX_CONTEXT_ID = 200
# A task that waits for its user longer than this leaves memory. The answer finds it in the store.
WAITING_SECONDS = 10
# How long after its answer a first message counts as a repeat, if its id is no UUID.
RETRY_SECONDS = 60
ANSWERED = (TaskState.TASK_STATE_COMPLETED, TaskState.TASK_STATE_INPUT_REQUIRED)
# A key in a request's state: its caller listens to each event.
STREAMED = "streamed"
# The last is what `curl -d` calls JSON.
JSON_TYPES = ("", "application/json", "application/a2a+json", "application/x-www-form-urlencoded")
EMPTY_PART = "A part of the message is empty. Give each part a text, data or a file."

# It warns of its own shutdown, twice for each task that is open when a stack stops.
logging.getLogger("a2a.server.events.event_queue_v2").setLevel(logging.ERROR)
# These log each malformed request, and nothing that the caller is not told as well.
logging.getLogger("a2a.server.routes.jsonrpc_dispatcher").setLevel(logging.CRITICAL)
logging.getLogger("a2a.compat.v0_3.jsonrpc_adapter").setLevel(logging.CRITICAL)
logging.getLogger("a2a.utils.error_handlers").setLevel(logging.ERROR)


class AgentServer(DefaultRequestHandler):
    """All that is served under one name. It outlives a replaced agent, whose tasks it can still cancel."""

    def __init__(
        self,
        card: AgentCard,
        executor: AgentExecutor,
        store: TaskStore,
        changes: ChangeLog,
        identity: Identity,
    ) -> None:
        self._watched = Watched(executor, identity, changes)
        self._store = store
        self._begun_by_hand: Recent[Hashable, str] = Recent()
        super().__init__(
            self._watched,
            store,
            deepcopy(card),
            request_context_builder=_Contexts(),
            interrupted_task_timeout=WAITING_SECONDS,
            plugins=SequentialPluginManager(OpenTelemetryPlugin()),
        )
        path = path_of(card)
        (json_rpc,) = create_jsonrpc_routes(self, path, enable_v0_3_compat=True)
        rest = create_rest_routes(self, path_prefix=path, enable_v0_3_compat=True)
        # The one that is no Route serves tenants, of which we have none.
        checked = [_checked(route, is_rest=True) for route in rest if isinstance(route, Route)]
        self.app = app_of(_checked(json_rpc, is_rest=False), *checked)

    def replace(self, card: AgentCard, executor: AgentExecutor) -> None:
        self.agent_card.CopyFrom(card)
        self._watched.executor = executor

    async def on_message_send(self, params: SendMessageRequest, context: ServerCallContext) -> Message | Task:
        task = await self._admit(params.message, context)
        if task and (task.status.state not in RUNNING or params.configuration.return_immediately):
            return apply_history_length(task, params.configuration)
        result: Message | Task = await super().on_message_send(params, context)
        return result

    async def on_message_send_stream(
        self, params: SendMessageRequest, context: ServerCallContext
    ) -> AsyncGenerator[Event, None]:
        context.state[STREAMED] = True
        task = await self._admit(params.message, context)
        if task and task.status.state not in RUNNING:
            yield apply_history_length(task, params.configuration)
            return
        if task:
            events = self.on_subscribe_to_task(SubscribeToTaskRequest(id=task.id), context)
        else:
            events = super().on_message_send_stream(params, context)
        async with aclosing(events):
            async for event in events:
                yield event
                if task and hasattr(event, "status") and event.status.state not in RUNNING:
                    return  # A subscription would go on past a question.

    async def on_cancel_task(self, params: CancelTaskRequest, context: ServerCallContext) -> Task | None:
        # The SDK cancels a task that has left memory without telling its executor. This brings it back.
        with suppress(A2AError):
            events = self.on_subscribe_to_task(SubscribeToTaskRequest(id=params.id), context)
            async with aclosing(events):
                await anext(events, None)
        task: Task | None = await super().on_cancel_task(params, context)
        return task

    async def _admit(self, message: Message, context: ServerCallContext) -> Task | None:
        """Check a message, and note what it is for. If it has come before, return its task."""
        _check_message(message, self.agent_card)
        if not message.task_id:
            context.state[BEGINS] = await self._task_id_for(message, context)
            return await self._store.get(context.state[BEGINS], context)
        task = await self._store.get(message.task_id, context)
        if not task:
            return None
        context.state[ANSWERS] = metadata_of(message).get(QUESTION) or question_id(task.status)
        _make_id_unique(message, task)
        return task if holds(task, message) else None

    async def _task_id_for(self, message: Message, context: ServerCallContext) -> str:
        """Choose the id of the task that `message` begins, or has begun already.

        A UUID names one message for good. People who write requests by hand use "1" again and again, and
        must not get yesterday's answer: such a message is a repeat only while it looks like a retry.
        """
        task_id = new_task_id(context.user.user_name, self.agent_card.name, message)
        if _is_uuid(message.message_id):
            return task_id
        key = task_id, context.state.get("method"), STREAMED in context.state
        latest = self._begun_by_hand.pop(key, None)
        task = await self._store.get(latest, context) if latest else None
        if not latest or (task and not _may_be_retried(task)):
            latest = str(uuid4())
        self._begun_by_hand[key] = latest
        return latest


class _Contexts(RequestContextBuilder):
    """Gives a new task the id that `AgentServer` has chosen for it."""

    async def build(
        self,
        context: ServerCallContext,
        params: SendMessageRequest | None = None,
        task_id: str | None = None,
        context_id: str | None = None,
        task: Task | None = None,
    ) -> RequestContext:
        return RequestContext(context, params, task_id or context.state[BEGINS], context_id, task)


def _is_uuid(text: str) -> bool:
    try:
        UUID(text)
    except ValueError:
        return False
    return True


def _may_be_retried(task: Task) -> bool:
    """Whether the user may still be waiting to hear of a task: it runs, or has just answered or asked."""
    if sum(message.role == Role.ROLE_USER for message in task.history) > 1:
        return False
    is_fresh = time.time() - task.status.timestamp.ToSeconds() < RETRY_SECONDS
    return task.status.state in RUNNING or (is_fresh and task.status.state in ANSWERED)


def _make_id_unique(message: Message, task: Task) -> None:
    """Rename a message that has the id of another one. The SDK would keep it out of the task's history."""
    for earlier in task.history:
        if earlier.message_id == message.message_id and earlier.parts != message.parts:
            message.message_id += f"-{hashlib.sha256(content_of(message).encode()).hexdigest()[:16]}"
            return


def _check_message(message: Message, card: AgentCard) -> None:
    if message.ByteSize() > MAX_MESSAGE_BYTES:
        raise InvalidParamsError(f"The message is larger than the limit of {MAX_MESSAGE_BYTES >> 10} KB.")
    if len(message.context_id) > MAX_CONTEXT_ID:
        raise InvalidParamsError(f"The context id is longer than the limit of {MAX_CONTEXT_ID}.")
    for part in message.parts:
        kind, media_type = part.WhichOneof("content"), part.media_type.lower()
        if kind is None:
            raise InvalidParamsError(EMPTY_PART)
        # Every agent reads text and JSON, whether or not its card lists each kind.
        if kind in ("raw", "url") or not media_type.startswith(("text/", "application/json")):
            validate_input_modes(Message(parts=[part]), card)


def _checked(route: Route, is_rest: bool) -> Route:
    """Wrap one of the SDK's routes, to refuse a body that it would misread or answer with a 500."""

    async def endpoint(request: Request) -> Any:
        try:
            await _check_body(request)
        except A2AError as error:
            if not is_rest:
                return JSONResponse(build_error_response(None, error))
            payload = build_rest_error_payload(error)
            return JSONResponse(payload, payload["error"]["code"])
        return await route.endpoint(request)

    return Route(route.path, endpoint, methods=route.methods)


async def _check_body(request: Request) -> None:
    body = await request.body()
    media_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    if body and media_type not in JSON_TYPES:
        raise ContentTypeNotSupportedError("Send the request with the header Content-Type: application/json.")
    with suppress(ValueError):  # What is no JSON at all, the SDK refuses in its own words.
        require_unicode(await request.json())
    if request.scope["path"].endswith(("/v1/message:send", "/v1/message:stream")):
        try:
            FromProto.message_send_params(parse_lenient(body, a2a_v0_3_pb2.SendMessageRequest()))
        except ParseError:
            return  # The SDK says why.
        except ValueError as error:
            raise InvalidParamsError(
                f"The message has an empty or a malformed part. {error!s:.200}"
            ) from None
