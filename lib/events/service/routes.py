"""The streams and their page over HTTP. The guard has verified the caller; here scopes are checked."""

from collections.abc import AsyncIterator, Callable
from contextlib import aclosing
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic_core import from_json, to_json
from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from lib.errors import field_faults, listing
from lib.events.contract import (
    HEAD_HEADER,
    MAX_PAGE_EVENTS,
    READ,
    ROOT,
    WRITABLE_HEADER,
    WRITE,
    Offset,
    Pattern,
    event_from_outside,
    normalize_path,
    require_usable_key,
)
from lib.events.errors import BadPath
from lib.events.service.store import EventStore, Pages, Progress
from lib.events.service.subscriptions import Key, SubscriptionInput, Subscriptions
from lib.identity import AccessDenied, Identity, current_caller
from lib.identity.directory import BadName, checked_name
from lib.web.problems import Problem, app_of, read_json

PREFIX = "/api/streams"
JSON = "application/json"

PAGE_FOLDER = Path(__file__).parent.parent / "page"
PAGE_FILES = {
    "/streams": ("index.html", "text/html"),
    "/streams/page.css": ("page.css", "text/css"),
    "/streams/page.js": ("page.js", "text/javascript"),
    "/streams/views.js": ("views.js", "text/javascript"),
    "/streams/api.js": ("api.js", "text/javascript"),
}
PAGE_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; base-uri 'none'; "
        "form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


class Query(BaseModel):
    model_config = ConfigDict(extra="forbid")

    after: Offset = 0
    limit: int = Field(default=MAX_PAGE_EVENTS, ge=1)
    live: bool = False
    pattern: str = "/**"


class Offsets(BaseModel):
    offsets: dict[str, Offset] = Field(max_length=MAX_PAGE_EVENTS)


class Access(NamedTuple):
    project: str
    user_id: str


class StreamsService:
    """The routes below `/api/streams`, as `app`, and the subscriptions that push from the same store."""

    def __init__(self, store: EventStore, identity: Identity) -> None:
        self._store = store
        self._audit = identity.audit
        self._progress = Progress(store)
        self.subscriptions = Subscriptions(store, identity)
        # No stream's path holds a dot, so these names can never hide one.
        self.app = app_of(
            Route(PREFIX + "/.feed", self._feed),
            Route(PREFIX + "/.progress/{name}", self._read_progress),
            Route(PREFIX + "/.progress/{name}", self._save_progress, methods=["POST"]),
            Route(PREFIX + "/.subscriptions", self._list_subscriptions),
            Route(PREFIX + "/.subscriptions/{name}", self._subscribe, methods=["PUT"]),
            Route(PREFIX + "/.subscriptions/{name}", self._unsubscribe, methods=["DELETE"]),
            Route(PREFIX + "{path:path}", self._append, methods=["POST"]),
            Route(PREFIX + "{path:path}", self._read),
        )
        self.app.router.default = _no_route

    async def _append(self, request: Request) -> Response:
        project, author = self._require(WRITE, request)
        path, event = _path(request), event_from_outside(_json(await request.body()))
        require_usable_key(event.idempotency_key, author)
        keep_first = request.query_params.get("keep_first") == "true"
        stored = await self._store.append(project, path, event, author, keep_first=keep_first)
        return Response(b'{"event":%b}' % stored, media_type=JSON)

    async def _read(self, request: Request) -> Response:
        project, _ = self._require(READ, request)
        path, query = _path(request), _query(request)
        if query.live:
            return _live(lambda: self._store.follow(project, path, query.after))
        page = self._store.read(project, path, query.after, min(query.limit, MAX_PAGE_EVENTS))
        headers = {
            HEAD_HEADER: str(self._store.head(project, path)),
            WRITABLE_HEADER: "true" if WRITE in current_caller().scopes else "false",
        }
        return Response(
            b'{"events":[%b]}' % b",".join(body for _, body in page), headers=headers, media_type=JSON
        )

    async def _feed(self, request: Request) -> Response:
        project, _ = self._require(READ, request)
        query = _query(request)
        if not query.live:
            return JSONResponse({"position": self._store.position()})
        pattern = Pattern(query.pattern)
        patterns = [pattern] if pattern.is_exact else [pattern, Pattern(ROOT)]
        return _live(lambda: self._store.feed(project, patterns, query.after))

    async def _read_progress(self, request: Request) -> Response:
        return JSONResponse({"offsets": self._progress.of(*self._require(READ, request), _name(request))})

    async def _save_progress(self, request: Request) -> Response:
        access, handled = self._require(READ, request), await read_json(request, Offsets)
        await self._progress.advance(*access, _name(request), handled.offsets)
        return Response(status_code=204)

    async def _list_subscriptions(self, request: Request) -> Response:
        mine = self.subscriptions.of(*self._require(READ, request))
        return Response(to_json({"subscriptions": mine}), media_type=JSON)

    async def _subscribe(self, request: Request) -> Response:
        key = Key(*self._require(READ, request), _name(request))
        await self.subscriptions.put(key, await read_json(request, SubscriptionInput))
        return Response(status_code=204)

    async def _unsubscribe(self, request: Request) -> Response:
        await self.subscriptions.delete(Key(*self._require(READ, request), _name(request)))
        return Response(status_code=204)

    def _require(self, scope: str, request: Request) -> Access:
        caller = current_caller()
        assert caller.project
        if scope not in caller.scopes:
            reason = (
                f"{caller.user_id} needs {scope} in the project {caller.project}, and holds "
                f"{listing(caller.scopes)}. An admin can add it with grants.grant_project(...)."
            )
            self._audit.deny(caller, f"{request.method} {request.scope['path']}", reason)
            raise AccessDenied(reason)
        return Access(caller.project, caller.user_id)


def page_app() -> ASGIApp:
    """Serve the page on which a user browses their streams. Its files have no rights of their own."""
    routes = []
    for path, (name, media_type) in PAGE_FILES.items():
        file = Response((PAGE_FOLDER / name).read_bytes(), headers=PAGE_HEADERS, media_type=media_type)
        routes.append(Route(path, file, methods=["GET"]))
    return app_of(*routes)


async def _no_route(scope: Scope, receive: Receive, send: Send) -> None:
    raise BadPath("A path cannot hold a line break. Make each segment of a-z, 0-9, _ and -.")


def _path(request: Request) -> str:
    return normalize_path(request.scope["path"].removeprefix(PREFIX))


def _name(request: Request) -> str:
    try:
        return checked_name(request.path_params["name"], "a processor or a subscription")
    except BadName as error:
        raise Problem(str(error)) from None


def _query(request: Request) -> Query:
    values = dict(request.query_params)
    if last_seen := request.headers.get("last-event-id"):
        values["after"] = last_seen
    try:
        return Query.model_validate(values)
    except ValidationError as error:
        raise Problem(f"The query or Last-Event-ID is not right. {field_faults(error)}.") from None


def _json(body: bytes) -> Any:
    try:
        return from_json(body.decode("utf-8-sig"), allow_inf_nan=False)
    except ValueError as error:
        raise Problem(f"The body is not JSON in UTF-8: {error}.", code="invalid_json") from None


def _live(open_pages: Callable[[], Pages]) -> Response:
    async def frames() -> AsyncIterator[bytes]:
        async with aclosing(open_pages()) as pages:
            async for page in pages:
                yield b"".join(b"id: %d\ndata: %b\n\n" % entry for entry in page) or b": still here\n\n"

    return StreamingResponse(frames(), media_type="text/event-stream", headers={"Cache-Control": "no-store"})
