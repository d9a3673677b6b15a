import asyncio

import pytest

from lib.events import define_processor
from lib.events.errors import RunawayLoop
from lib.events.service.loop_guard import MAX_CHAIN

PATIENCE = 60
PING = {"type": "ping"}


async def until(condition):
    async with asyncio.timeout(PATIENCE):
        while not condition():
            await asyncio.sleep(0.01)


async def of_type(client, path, wanted):
    return [event for event in await client.read(path) if event.type == wanted]


async def pause(client, path):
    with pytest.raises(RunawayLoop):
        await client.append(path, PING | {"cause": {"origin": f"{path}@2", "types": {"ping": MAX_CHAIN}}})


def count_pings(event, pings):
    return pings + (event.type == "ping")


def on_ping(act, slug="test", **more):
    """A processor that counts pings, and awaits `act` for each."""

    async def after_append(event, pings, append):
        if event.type == "ping":
            await act(event, pings, append)

    return define_processor(slug=slug, initial_state=0, reduce=count_pings, after_append=after_append, **more)


def ping_pong(calls=None, slug="test"):
    async def pong(event, pings, append):
        if calls is not None:
            calls.append((event.offset, pings))
        await append(event={"type": "pong", "payload": {"to": event.offset, "pings": pings}})

    return on_ping(pong, slug)
