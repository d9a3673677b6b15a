"""Many ASGI apps on one port."""

import math
import re
import sqlite3
import time
from collections.abc import Callable
from itertools import accumulate

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from lib.web.loopback import is_loopback
from lib.web.problems import Problem

MAX_BODY_BYTES = 4 * 1024 * 1024
MAX_NESTING = 64

_JSON_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_NOT_A_BRACKET = bytes(set(range(256)) - set(b"[]{}"))


def nests_too_deep(body: bytes) -> bool:
    """Judge by the brackets alone: parsing is the very thing that deep nesting breaks."""
    if body.count(b"[") + body.count(b"{") <= MAX_NESTING:
        return False
    brackets = _JSON_STRING.sub(b"", body).translate(None, _NOT_A_BRACKET)
    return any(depth > MAX_NESTING for depth in accumulate(1 if each in b"[{" else -1 for each in brackets))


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


class TooManyRequests(Problem):
    status = 429
    code = "too_many_requests"

    def __init__(self, reason: str, wait: float = 1) -> None:
        seconds = math.ceil(wait)
        super().__init__(f"{reason} Try again in {seconds} s.", headers={"Retry-After": str(seconds)})


class RateLimit:
    """A token bucket for each key: `per_second` on average, and two seconds' worth at once."""

    def __init__(self, per_second: float, clock: Callable[[], float] = time.monotonic) -> None:
        self._rate = per_second
        self._burst = max(1, 2 * per_second)
        self._clock = clock
        self._buckets: dict[str, tuple[float, float]] = {}

    def spend(self, key: str) -> None:
        now = self._clock()
        tokens, then = self._buckets.get(key, (self._burst, now))
        tokens = min(self._burst, tokens + (now - then) * self._rate)
        if tokens < 1:
            reason = f"More than {self._rate:g} requests a second came from {key}."
            raise TooManyRequests(reason, (1 - tokens) / self._rate)
        self._buckets[key] = (tokens - 1, now)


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
