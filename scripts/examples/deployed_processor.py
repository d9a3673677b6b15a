"""A deployed processor: the service pushes events to a web app, which may be down for a while."""

import os
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from lib.events import (
    Append,
    Event,
    EventsClient,
    Workshop,
    define_processor,
    deployed_processor,
    run_workshop_main,
)
from lib.events.testing import fresh_path, wait_for_event
from lib.web.server import listen, serving


def count_pings(event: Event, pings: int) -> int:
    return pings + (event.type == "ping")


async def answer(event: Event, pings: int, append: Append) -> None:
    if event.type == "ping":
        await append(event={"type": "pong", "payload": {"pings": pings}})


ping_pong = define_processor(slug="pushed-pong", initial_state=0, reduce=count_pings, after_append=answer)


@asynccontextmanager
async def deployment(client: EventsClient, secret: str, port: int = 0) -> AsyncIterator[int]:
    """Any ASGI server would do, on any host that the allow-list names."""
    with listen(port) as listener:
        async with deployed_processor(client, ping_pong, secret) as app, serving(app, listener):
            yield listener.getsockname()[1]


async def show_pong(client: EventsClient, ping: Event) -> None:
    pong = await wait_for_event(client, ping.stream_path, "pong", after=ping.offset)
    print(f"The ping at offset {ping.offset} got {pong.type} {pong.payload}")


async def main(workshop: Workshop) -> None:
    client, path, secret = workshop.client, fresh_path("/deployed"), secrets.token_hex()

    try:
        async with deployment(client, secret) as port:
            await client.subscribe("example", path=path, url=f"http://127.0.0.1:{port}", secret=secret)
            await show_pong(client, await client.append(path, {"type": "ping"}))

        print("The app is down. The service keeps trying to push the next ping.")
        ping = await client.append(path, {"type": "ping"})

        async with deployment(client, secret, port):
            print("The app is back, and rebuilds its count from the stream.")
            await show_pong(client, ping)
    finally:
        await client.unsubscribe("example")


if __name__ == "__main__":
    # This reaches only a stack that the script starts. The list of one at BASE_URL is its operator's.
    os.environ["ALLOWED_HOSTS"] = "127.0.0.1"
    run_workshop_main(main)
