"""The offline stand-in: a rule-based planner behind the Chat Completions wire. It is no language model.

It answers only when it has a place for every word of a question. No lab needs you to read it.
If you want to, start at `planner.py`, and follow one question:

    it arrives          wire
    it is cut up        words
    a tool is picked    tools, planner
    and filled in       arguments
    it is answered      answers
"""

import httpx2
from pydantic import ValidationError
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp

from lib.errors import field_faults, listing
from lib.models.endpoint import STAND_INS
from lib.models.stand_in.planner import next_reply
from lib.models.stand_in.wire import ChatRequest, chunks, completion, server_sent_events
from lib.web.problems import Problem, app_of


def stand_in_app(prefix: str) -> ASGIApp:
    """The stand-in's route. It asks for no credential: it knows only what each request brings."""
    return app_of(Route(f"{prefix}/chat/completions", _complete, methods=["POST"]))


class StandInTransport(httpx2.BaseTransport):
    """Answers an HTTP client's requests within this process, for when no stack is running."""

    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        response = _respond(request.read())
        return httpx2.Response(
            response.status_code, headers=response.raw_headers, content=bytes(response.body)
        )


async def _complete(request: Request) -> Response:
    return _respond(await request.body())


def _respond(body: bytes) -> Response:
    try:
        request = ChatRequest.model_validate_json(body)
    except ValidationError as error:
        return Problem(f"The request's JSON body is not right. {field_faults(error)}.").response()
    if request.model not in STAND_INS:
        return Problem(
            f"The models here are: {listing(STAND_INS)}.", status=404, code="model_not_found"
        ).response()
    if (request.response_format or {}).get("type", "text") != "text":
        return Problem(
            "The stand-in gives no structured output. Set OPENAI_API_KEY to use a real model."
        ).response()
    reply = next_reply(request)
    if request.stream:
        return Response("".join(server_sent_events(chunks(request, reply))), media_type="text/event-stream")
    return JSONResponse(completion(request, reply))
