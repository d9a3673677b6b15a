"""Refusals over HTTP, all in OAuth's shape: `{"error": ..., "error_description": ...}`."""

import math
import sqlite3
import time
from collections.abc import Callable, Mapping
from typing import TypeVar

from pydantic import BaseModel, ValidationError
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import BaseRoute

from lib.errors import LoneSurrogate, WorkshopError, field_faults, valid_unicode

Model = TypeVar("Model", bound=BaseModel)


class Problem(WorkshopError):
    """An HTTP error. Raise it anywhere under a `Site`, and it becomes the response."""

    status = 400
    code = "invalid_request"

    def __init__(
        self,
        reason: str,
        *,
        status: int | None = None,
        code: str | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(reason)
        self.status = status or self.status
        self.code = code or self.code
        self.headers = dict(headers or {})

    def response(self) -> JSONResponse:
        reason = valid_unicode(str(self))
        return JSONResponse({"error": self.code, "error_description": reason}, self.status, self.headers)


EXPECTED = (Problem, HTTPException, LoneSurrogate, sqlite3.OperationalError)


class Refused(Problem):
    """A refusal, with the user and the acting agent when the credential proved who they are."""

    user_id: str | None = None
    actor: str | None = None

    def about(self, user_id: str | None, actor: str | None = None) -> "Refused":
        self.user_id, self.actor = user_id, actor
        return self


class NotAuthenticated(Refused):
    """We do not know who this is."""

    status = 401
    code = "invalid_token"


class SessionEnded(NotAuthenticated):
    """We knew who this was. No renewal helps: they must log in again."""


class AccessDenied(Refused):
    """We know who this is, and they may not."""

    status = 403
    code = "insufficient_scope"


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


async def read_json(request: Request, model: type[Model]) -> Model:
    try:
        return model.model_validate_json(await request.body())
    except ValidationError as error:
        raise Problem(f"The request's JSON body is not right. {field_faults(error)}.") from None


def app_of(*routes: BaseRoute) -> Starlette:
    """Make an app of `routes` whose expected failures all answer in this shape."""
    return Starlette(routes=routes, exception_handlers=dict.fromkeys(EXPECTED, _explain))


def as_problem(error: Exception) -> Problem:
    """Restate one of the `EXPECTED` errors as the answer that it should get."""
    if isinstance(error, Problem):
        return error
    if isinstance(error, HTTPException):
        code = "not_found" if error.status_code == 404 else None
        return Problem(f"{error.detail}.", status=error.status_code, code=code, headers=error.headers)
    if isinstance(error, WorkshopError) and not isinstance(error, sqlite3.OperationalError):
        return Problem(str(error))
    reason = str(error) if isinstance(error, WorkshopError) else f"The stack cannot write its state: {error}."
    return Problem(reason, status=507, code="not_stored")


async def _explain(request: Request, error: Exception) -> Response:
    return as_problem(error).response()
