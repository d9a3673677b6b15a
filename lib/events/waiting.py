"""Waiting for one event, for a limited time."""

import asyncio
from collections.abc import Callable
from contextlib import aclosing

from lib.errors import WorkshopError
from lib.events.client import EventsClient
from lib.events.contract import Event

WAIT_SECONDS = 30


class NoSuchEvent(WorkshopError, TimeoutError):
    """The event did not come in time."""


async def wait_for_event(
    client: EventsClient,
    path: str,
    wanted: str | Callable[[Event], bool],
    *,
    after: int = 0,
    timeout: float = WAIT_SECONDS,
) -> Event:
    """The first event, past or future, that has the type `wanted` or passes it as a test."""
    seen: dict[str, None] = {}
    try:
        async with asyncio.timeout(timeout), aclosing(client.follow(path, after)) as events:
            while True:
                event = await anext(events)
                if event.type == wanted if isinstance(wanted, str) else wanted(event):
                    return event
                seen[event.type] = None
    except TimeoutError:
        what = wanted if isinstance(wanted, str) else "matching event"
        raise NoSuchEvent(
            f"No {what} came to {path} in {timeout:g} s. It has: {', '.join(seen) or 'nothing'}."
        ) from None
