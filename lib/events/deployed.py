"""A processor as a web app, to which a subscription pushes events."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from pydantic import BaseModel
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp

from lib.errors import WorkshopError
from lib.events.allow_list import TIMEOUT_SECONDS
from lib.events.client import EventsClient
from lib.events.contract import Event
from lib.events.crew import Crew
from lib.events.processor import Processor, State
from lib.events.signing import SHORTEST_SECRET, require_signature
from lib.web.problems import Problem, app_of
from lib.web.site import MAX_BODY_BYTES


class Push(BaseModel):
    project: str
    event: Event


@asynccontextmanager
async def deployed_processor(
    client: EventsClient, processor: Processor[State], secret: str
) -> AsyncIterator[ASGIApp]:
    """Give an ASGI app. It keeps nothing on disk: after a restart it rebuilds its state through `client`."""
    if len(secret) < SHORTEST_SECRET:
        raise WorkshopError(
            f"The secret needs {SHORTEST_SECRET} characters or more. Try secrets.token_hex()."
        )
    crew = Crew(client, processor)

    async def receive(request: Request) -> Response:
        body = await request.body()
        require_signature(secret, request.headers, body)
        push = Push.model_validate_json(body)
        if push.project != client.connection.project:
            raise Problem(f"This processor works in {client.connection.project}, not in {push.project}.")
        worker = crew.worker(push.event.stream_path)
        worker.inbox.offer(push.event)
        try:
            await asyncio.wait_for(worker.reach(push.event.offset), TIMEOUT_SECONDS / 2)
        except TimeoutError:
            raise Problem("The hook is still at work. Ask again.", status=503, code="busy") from None
        return Response(status_code=204)

    async with crew.working():
        yield app_of(Route("/{anywhere:path}", receive, methods=["POST"], max_body_size=MAX_BODY_BYTES))
