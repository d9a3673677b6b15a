"""Yours to change: a small processor on a fresh stream."""

from lib.events import Append, Event, ProcessorRuntime, Workshop, define_processor, run_workshop_main
from lib.events.testing import fresh_path, wait_for_event


def reduce(event: Event, guests: int) -> int:
    return guests + (event.type == "guest-arrived")


async def after_append(event: Event, guests: int, append: Append) -> None:
    if event.type == "guest-arrived":
        await append(event={"type": "guest-greeted", "payload": {"text": f"Welcome, guest {guests}!"}})


greeter = define_processor(slug="scratch", initial_state=0, reduce=reduce, after_append=after_append)


async def main(workshop: Workshop) -> None:
    client, path = workshop.client, fresh_path("/scratch")

    async with ProcessorRuntime(client, greeter, path):
        await client.append(path, {"type": "guest-arrived"})
        await wait_for_event(client, path, "guest-greeted")
        # To stay and append from the browser page, end with: async for event in client.follow(path): ...
        for event in await client.read(path):
            print(event.stream_path, event.offset, event.type, event.payload)


if __name__ == "__main__":
    run_workshop_main(main)
