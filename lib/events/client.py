"""A client for the streams of one project."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from contextvars import ContextVar
from typing import Any, NamedTuple, Self

import httpx2
from pydantic import BaseModel

from lib.errors import WorkshopError
from lib.events.connection import Connection, Login
from lib.events.contract import (
    HEAD_HEADER,
    MAX_EVENT_BYTES,
    MAX_PAGE_EVENTS,
    Cause,
    Event,
    EventLike,
    checked_event,
)
from lib.events.paths import normalize_path
from lib.events.retry import FIRST_SECONDS, patiently
from lib.events.subscriptions import Subscription
from lib.identity import SessionToken
from lib.identity.directory import checked_name
from lib.settings import load_settings

# A runtime sets this around each hook, so that even an append made straight on a client names its cause.
current_cause: ContextVar[Cause | None] = ContextVar("cause", default=None)


class Page(NamedTuple):
    """`head` is the offset of the stream's last event, which may lie beyond this page."""

    events: list[Event]
    head: int


class _One(BaseModel):
    event: Event


class _Many(BaseModel):
    events: list[Event]


class EventsClient:
    """Use it from one event loop, inside `async with`."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        await self.connection.aclose()

    async def append(self, path: str, event: EventLike, *, keep_first: bool = False) -> Event:
        """With `keep_first`, a repeated key gives the stored event even if the content differs."""
        checked = checked_event(event)
        body = checked.model_copy(update={"cause": checked.cause or current_cause.get()})
        return await self._append(path, body.model_dump(exclude_none=True), "?keep_first=true" * keep_first)

    async def append_raw(self, path: str, body: Any) -> Event:
        """Post any JSON, as a webhook would."""
        return await self._append(path, body)

    async def page(self, path: str, after: int = 0, limit: int = MAX_PAGE_EVENTS) -> Page:
        response = await self.connection.request(
            "GET", f"{normalize_path(path)}?after={after:d}&limit={limit:d}"
        )
        return Page(_Many.model_validate_json(response.content).events, int(response.headers[HEAD_HEADER]))

    async def read(self, path: str, after: int = 0) -> list[Event]:
        """All that a stream holds after an offset."""
        events, head = await self.page(path, after)
        while events and events[-1].offset < head:
            events += (await self.page(path, events[-1].offset)).events
        return events

    def follow(self, path: str, after: int = 0) -> AsyncGenerator[Event, None]:
        """A stream's history, then each new event, across lost connections. Close it with `aclosing`."""
        return self._live(normalize_path(path), after, proven=False)

    async def position(self) -> int:
        """A bookmark for `feed`: now."""
        return int((await self.connection.request("GET", "/.feed")).json()["position"])

    def feed(self, pattern: str, after: int) -> AsyncGenerator[Event, None]:
        """The events of all matching streams, and of `/` if the pattern has wildcards, on one connection."""
        return self._live("/.feed", after, proven=True, pattern=pattern)

    async def progress(self, slug: str) -> dict[str, int]:
        """The last offset that this user's processor has handled, by stream."""
        return dict((await self.connection.request("GET", _named(".progress", slug))).json()["offsets"])

    async def save_progress(self, slug: str, offsets: dict[str, int]) -> None:
        await self.connection.request("POST", _named(".progress", slug), json={"offsets": offsets})

    async def subscribe(self, name: str, *, path: str, url: str, secret: str) -> None:
        """Have a stream's events pushed to `url`. Doing it again under one name changes that subscription."""
        wanted = {"path": path, "url": url, "secret": secret}
        await self.connection.request("PUT", _named(".subscriptions", name), json=wanted)

    async def unsubscribe(self, name: str) -> None:
        await self.connection.request("DELETE", _named(".subscriptions", name))

    async def subscriptions(self) -> list[Subscription]:
        listed = (await self.connection.request("GET", "/.subscriptions")).json()["subscriptions"]
        return [Subscription.model_validate(each) for each in listed]

    async def _append(self, path: str, body: Any, query: str = "") -> Event:
        response = await self.connection.request("POST", normalize_path(path) + query, json=body)
        return _One.model_validate_json(response.content).event

    async def _live(self, path: str, after: int, proven: bool, **query: str) -> AsyncGenerator[Event, None]:
        async def connect() -> httpx2.Response:
            params = {"live": "true", "after": after, **query}
            return await self.connection.request("GET", path, stream=True, params=params)

        # Only a service that has answered before is worth waiting for: a wrong URL should fail at once.
        response = await (patiently(connect) if proven else connect())
        while True:
            with suppress(httpx2.TransportError):
                async with aclosing(response):
                    async for message in httpx2.EventSource(response, max_event_size=2 * MAX_EVENT_BYTES):
                        after = int(message.id)
                        yield Event.model_validate_json(message.data)
            await asyncio.sleep(FIRST_SECONDS)
            response = await patiently(connect)


def _named(collection: str, name: str) -> str:
    return f"/{collection}/{checked_name(name, 'a processor or a subscription')}"


def create_events_client(
    base_url: str | None = None, login: SessionToken | Login | None = None, *, project: str | None = None
) -> EventsClient:
    """What is left out comes from the settings: `BASE_URL`, `WORKSHOP_USER` and `PROJECT_SLUG`."""
    settings = load_settings()
    if not (base_url := base_url or settings.base_url):
        raise WorkshopError("Set BASE_URL to a running stack, or let run_workshop_main start one.")
    return EventsClient(Connection(base_url, login or Login.of(settings), project or settings.project_slug))
