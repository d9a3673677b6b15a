"""The web server: uvicorn on a loopback port, and the `Site` that puts many apps behind it."""

import asyncio
import os
import re
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from itertools import accumulate

import uvicorn
from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from lib.errors import WorkshopError
from lib.web.loopback import is_loopback
from lib.web.problems import EXPECTED, Problem, as_problem

# Longer than any client keeps an idle connection, so that none is closed just as it is reused.
KEEP_ALIVE_SECONDS = 600
MAX_BODY_BYTES = 4 * 1024 * 1024
MAX_NESTING = 64
LONGEST_PREFIX = 200

_HOST_AND_PORT = re.compile(r"([\w.]+|\[::1\])(:\d{1,5})?", re.ASCII)
_JSON_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_NOT_A_BRACKET = bytes(set(range(256)) - set(b"[]{}"))


def listen(port: int = 0) -> socket.socket:
    """Bind to loopback, and never wider: the lab passwords are public. Port 0 takes a free one."""
    # asyncio turns off Nagle's 40 ms delay only on sockets that name TCP as their protocol.
    listener = socket.socket(socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    try:
        if os.name == "posix":
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(("127.0.0.1", port))
    except (OSError, OverflowError) as error:
        listener.close()
        raise WorkshopError(f"Cannot listen on port {port} ({error}). Choose another port.") from None
    return listener


@asynccontextmanager
async def serving(app: ASGIApp, listener: socket.socket) -> AsyncIterator[None]:
    """Serve `app` inside the block. Leaving it cuts every connection at once, live streams included."""
    stopping = False

    async def until_stopped(scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await app(scope, receive, send)
        except asyncio.CancelledError:
            if not stopping:
                raise

    config = uvicorn.Config(
        until_stopped,
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
        # Otherwise a request can inherit the caller of an earlier one on its connection.
        reset_contextvars=True,
    )
    server = uvicorn.Server(config)
    running = asyncio.create_task(server.serve([listener]))
    while not server.started:
        if running.done():
            await running
        await asyncio.sleep(0)
    try:
        yield
    finally:
        stopping = True
        await _cut_off(server, running)


async def _cut_off(server: uvicorn.Server, running: asyncio.Task[None]) -> None:
    """Stop a server now, by way of two attributes that uvicorn does not document.

    Its own `should_exit` waits for live streams to end, or else answers 500 and logs an error for each.
    """
    for accepting in server.servers:
        accepting.close()
    for connection in list(server.server_state.connections):
        connection.transport.abort()
    await asyncio.sleep(0)
    tasks = [running, *server.server_state.tasks]
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)


class Site:
    """Checks a request's `Host`, `Origin` and size, then hands it to the app with the longest prefix."""

    def __init__(self) -> None:
        self._apps: dict[str, ASGIApp] = {}

    def mount(self, prefix: str, app: ASGIApp) -> None:
        """Serve `prefix` and all below it, in place of what was there. The app sees whole paths."""
        self._apps[prefix.rstrip("/")] = app

    def unmount(self, prefix: str) -> None:
        del self._apps[prefix.rstrip("/")]

    def _app_for(self, path: str) -> ASGIApp:
        prefix = path[:LONGEST_PREFIX]
        while prefix and prefix not in self._apps:
            prefix = prefix.rpartition("/")[0]
        if prefix not in self._apps:
            raise Problem("Nothing is served at this path.", status=404, code="not_found")
        return self._apps[prefix]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            _check_source(Headers(scope=scope))
            body = await read_body(scope, receive)
            await self._app_for(scope["path"])(scope, _replay(body, receive), send)
        except EXPECTED as error:
            await as_problem(error).response()(scope, receive, send)
        except ClientDisconnect:
            return


def _check_source(headers: Headers) -> None:
    """Keep web pages out: one could reach this port by DNS rebinding or a cross-site request."""
    host = headers.get("host", "")
    if not _HOST_AND_PORT.fullmatch(host) or not is_loopback(f"//{host}"):
        raise Problem(
            "The Host header must name this machine, as 127.0.0.1 does.", status=421, code="bad_host"
        )
    if "origin" in headers and not is_loopback(headers["origin"]):
        raise Problem("Pages from other sites may not call this stack.", status=403, code="bad_origin")


def _replay(body: bytes, receive: Receive) -> Receive:
    unread: list[Message] = [{"type": "http.request", "body": body, "more_body": False}]

    async def replay() -> Message:
        return unread.pop() if unread else await receive()

    return replay


def nests_too_deep(body: bytes) -> bool:
    """Whether JSON nests past the limit. It counts brackets, since deep nesting breaks a parser."""
    if body.count(b"[") + body.count(b"{") <= MAX_NESTING:
        return False
    brackets = _JSON_STRING.sub(b"", body).translate(None, _NOT_A_BRACKET)
    depths = accumulate(1 if bracket in b"[{" else -1 for bracket in brackets)
    return any(depth > MAX_NESTING for depth in depths)


async def read_body(scope: Scope, receive: Receive) -> bytes:
    _check_size(int(Headers(scope=scope).get("content-length", 0)))
    body = bytearray()
    async for chunk in Request(scope, receive).stream():
        body += chunk
        _check_size(len(body))
    if nests_too_deep(bytes(body)):
        raise Problem(f"The body nests deeper than the limit of {MAX_NESTING} levels.")
    return bytes(body)


def _check_size(size: int) -> None:
    if size > MAX_BODY_BYTES:
        reason = f"The body is larger than the limit of {MAX_BODY_BYTES >> 20} MB."
        raise Problem(reason, status=413, code="body_too_large")
