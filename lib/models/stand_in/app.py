"""The stand-in's routes."""

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp

from lib.errors import listing
from lib.models.endpoint import STAND_INS
from lib.models.stand_in.planner import next_reply
from lib.models.stand_in.wire import ChatRequest, chunks, completion, server_sent_events
from lib.web.problems import Problem, read_json
from lib.web.routing import app_of


def stand_in_app(prefix: str) -> ASGIApp:
    """It asks for no credential: it knows nothing but what each request brings."""
    return app_of(Route(f"{prefix}/chat/completions", _complete, methods=["POST"]))


async def _complete(http_request: Request) -> Response:
    request = await read_json(http_request, ChatRequest)
    if request.model not in STAND_INS:
        raise Problem(f"The models here are: {listing(STAND_INS)}.", status=404, code="model_not_found")
    if (request.response_format or {}).get("type", "text") != "text":
        raise Problem("The stand-in gives no structured output. Set OPENAI_API_KEY to use a real model.")
    reply = next_reply(request)
    if request.stream:
        return Response("".join(server_sent_events(chunks(request, reply))), media_type="text/event-stream")
    return JSONResponse(completion(request, reply))
