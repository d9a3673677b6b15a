"""Refusals over HTTP, all in OAuth's shape: `{"error": ..., "error_description": ...}`."""

from collections.abc import Mapping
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
    """Raise it anywhere under a `Site`, and it becomes the response."""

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


async def read_json(request: Request, model: type[Model]) -> Model:
    try:
        return model.model_validate_json(await request.body())
    except ValidationError as error:
        raise Problem(f"The request's JSON body is not right. {field_faults(error)}.") from None


def app_of(*routes: BaseRoute) -> Starlette:
    """Make an app of `routes` whose expected failures all answer in this shape."""
    expected = (Problem, HTTPException, LoneSurrogate)
    return Starlette(routes=routes, exception_handlers=dict.fromkeys(expected, _explain))


async def _explain(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        code = "not_found" if error.status_code == 404 else None
        error = Problem(f"{error.detail}.", status=error.status_code, code=code, headers=error.headers)
    problem = error if isinstance(error, Problem) else Problem(str(error))
    return problem.response()
