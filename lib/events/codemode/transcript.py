"""Watching an agent from a script."""

import textwrap

from lib import console
from lib.errors import WorkshopError
from lib.events.agent_events import CHUNK_ADDED, REQUEST_COMPLETED, REQUEST_FAILED
from lib.events.client import EventsClient
from lib.events.codemode.blocks import python_blocks
from lib.events.contract import ERROR_OCCURRED, INVALID_EVENT_APPENDED, STREAM_PAUSED, Event
from lib.events.waiting import wait_for_event

TURN_SECONDS = 600
SHOWN_FIELDS = ("model", "content", "text", "reason", "name", "output", "error")


async def show_turn(client: EventsClient, path: str, after: int = 0) -> int:
    """Print events up to an answer that holds no code, and return its offset."""

    def show(event: Event) -> bool:
        if event.type != CHUNK_ADDED:
            console.say(f"{path} {event.offset} {event.type}")
        if event.type not in (CHUNK_ADDED, INVALID_EVENT_APPENDED):
            for name in filter(event.payload.get, SHOWN_FIELDS):
                console.say(textwrap.indent(str(event.payload[name]).strip(), "    "))
        if event.type in (REQUEST_FAILED, ERROR_OCCURRED, STREAM_PAUSED):
            raise WorkshopError(f"The turn on {path} ended with {event.type}, as shown above.")
        return event.type == REQUEST_COMPLETED and not python_blocks(event.payload["text"])

    return (await wait_for_event(client, path, show, after=after, timeout=TURN_SECONDS)).offset
