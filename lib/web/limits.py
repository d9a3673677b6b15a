"""How large, how deep and how often: what every request must stay within."""

import math
import re
import time
from collections.abc import Callable
from itertools import accumulate

from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.types import Receive, Scope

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
