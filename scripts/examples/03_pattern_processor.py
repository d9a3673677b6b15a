"""One processor on many streams: every ping gets a pong, where the pattern matches."""

from lib.events import Append, Event, PatternProcessorRuntime, Workshop, define_processor, run_workshop_main
from lib.events.testing import fresh_path, wait_for_event


def count_pings(event: Event, pings: int) -> int:
    return pings + (event.type == "ping")


async def answer(event: Event, pings: int, append: Append) -> None:
    if event.type == "ping":
        await append(event={"type": "pong", "payload": {"pings_here": pings}})


ping_pong = define_processor(slug="ping-pong", initial_state=0, reduce=count_pings, after_append=answer)


async def main(workshop: Workshop) -> None:
    client, team = workshop.client, fresh_path("/team")

    # `/**/*` is everything below the team's stream. `/**` would take in that stream as well.
    async with PatternProcessorRuntime(client, ping_pong, f"{team}/**/*"):
        await client.append(team, {"type": "ping"})
        for path in (f"{team}/mai", f"{team}/duc/notes", f"{team}/mai"):
            ping = await client.append(path, {"type": "ping"})
            await wait_for_event(client, path, "pong", after=ping.offset)

    for path in (team, f"{team}/mai", f"{team}/duc/notes"):
        print(f"\n{path}")
        for event in await client.read(path):
            if event.type in ("ping", "pong"):
                print(event.offset, event.type, event.payload)


if __name__ == "__main__":
    run_workshop_main(main)
