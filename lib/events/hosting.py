"""The track's three apps, as a stack mounts them."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from starlette.types import ASGIApp

from lib.events.page import page_routes
from lib.events.service import StreamsService
from lib.events.store import EventStore
from lib.host import Host
from lib.web.routing import app_of


def store_of(host: Host) -> EventStore:
    """The host's one store. Use it on `host.loop` only."""
    return host.shared(_open_store)


def _open_store(host: Host) -> EventStore:
    return EventStore(host.state)


@asynccontextmanager
async def streams_app(host: Host) -> AsyncIterator[ASGIApp]:
    service = StreamsService(store_of(host), host.identity)
    async with service.subscriptions.running():
        yield service.app


def page_app(host: Host) -> ASGIApp:
    return app_of(*page_routes())


def slack_app(host: Host) -> ASGIApp:
    from lib.events.slack import intake

    return intake.slack_app(store_of(host))
