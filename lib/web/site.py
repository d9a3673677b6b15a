"""Many ASGI apps on one port."""

import re
import sqlite3

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from lib.web.limits import read_body
from lib.web.loopback import is_loopback
from lib.web.problems import Problem

LONGEST_PREFIX = 200

_HOST_AND_PORT = re.compile(r"([\w.]+|\[::1\])(:\d{1,5})?", re.ASCII)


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
        except Problem as problem:
            await problem.response()(scope, receive, send)
        except sqlite3.OperationalError as error:
            reason = f"The stack cannot write its state: {error}. Check the disk."
            await Problem(reason, status=507, code="not_stored").response()(scope, receive, send)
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
