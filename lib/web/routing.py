"""Starlette routes whose failures are `Problem`s."""

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute

from lib.web.problems import Problem


def app_of(*routes: BaseRoute) -> Starlette:
    return Starlette(routes=routes, exception_handlers={Problem: _explain, HTTPException: _explain})


async def _explain(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        code = "not_found" if error.status_code == 404 else None
        error = Problem(f"{error.detail}.", status=error.status_code, code=code, headers=error.headers)
    assert isinstance(error, Problem)
    return error.response()
