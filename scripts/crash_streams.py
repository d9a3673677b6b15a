"""Kill the streams service, and then a runner, at random moments under load. Then check that nothing broke.

python scripts/crash_streams.py --kills 50
"""

import asyncio
import itertools
import logging
import multiprocessing
import random
import sys
import tempfile
import threading
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path

import typer

from lib.events import (
    Append,
    Event,
    EventsClient,
    PatternProcessorRuntime,
    create_events_client,
    define_processor,
)
from lib.events.retry import with_retry
from lib.events.testing import wait_for_event
from lib.stack import Stack
from lib.web.server import listen

WRITERS = 4
PINGS_PER_STREAM = 40
PATIENCE_SECONDS = 120


class Victim:
    """A function in a process of its own. Its first argument is a pipe, on which it says that it is ready."""

    def __init__(self, role: Callable[..., None], *arguments: object) -> None:
        self._role = role
        self._arguments = arguments
        self.start()

    def start(self) -> None:
        hear, tell = multiprocessing.Pipe(duplex=False)
        self._process = multiprocessing.Process(target=self._role, args=(tell, *self._arguments))
        self._process.start()
        tell.close()
        try:
            hear.recv()
        except EOFError:
            raise SystemExit(f"{self._role.__name__} did not start.") from None

    def kill(self) -> None:
        self._process.kill()
        self._process.join()


def serve(ready: Connection, port: int, state: Path) -> None:
    with Stack(state=state, port=port):
        ready.send(True)
        threading.Event().wait()


async def answer(event: Event, pings: int, append: Append) -> None:
    if event.type == "ping":
        await append(event={"type": "pong", "payload": {"to": event.offset, "pings": pings}})


def run_processor(ready: Connection, url: str) -> None:
    logging.getLogger("lib.events.retry").setLevel(logging.ERROR)
    processor = define_processor(
        slug="crash", initial_state=0, reduce=lambda event, n: n + (event.type == "ping"), after_append=answer
    )

    async def run() -> None:
        async with create_events_client(url) as client, PatternProcessorRuntime(client, processor, "/load/*"):
            ready.send(True)
            await asyncio.Event().wait()

    asyncio.run(run())


async def write(client: EventsClient, writer: int, acknowledged: list[Event], stop: asyncio.Event) -> None:
    """Each writer moves on to a new stream now and then, so that some kills hit a stream's creation."""
    for number in itertools.takewhile(lambda _: not stop.is_set(), itertools.count()):
        path = f"/load/{writer}-{number // PINGS_PER_STREAM}"
        ping = {"type": "ping", "payload": {"n": number}, "idempotency_key": str(number)}
        acknowledged.append(await with_retry(partial(client.append, path, ping)))
        await asyncio.sleep(0.01)


async def kill_often(victim: Victim, kills: int, acknowledged: list[Event], chance: random.Random) -> None:
    for _ in range(kills):
        before = len(acknowledged)
        async with asyncio.timeout(PATIENCE_SECONDS):
            while len(acknowledged) < before + WRITERS:
                await asyncio.sleep(0.01)
        await asyncio.sleep(chance.uniform(0, 0.6))
        victim.kill()
        await asyncio.to_thread(victim.start)


def faults_in(events: list[Event], acknowledged: list[Event]) -> list[str]:
    pings = [event for event in events if event.type == "ping"]
    pongs = Counter((event.payload["to"], event.payload["pings"]) for event in events if event.type == "pong")
    holds = {
        "an offset is skipped": [event.offset for event in events] == list(range(1, len(events) + 1)),
        "the stored pings are not the acknowledged ones": pings == acknowledged,
        "a ping has not exactly one pong": pongs
        == Counter((ping.offset, n) for n, ping in enumerate(pings, 1)),
    }
    return [fault for fault, sound in holds.items() if not sound]


async def inspect(client: EventsClient, acknowledged: list[Event]) -> list[str]:
    streams: dict[str, list[Event]] = {}
    for ping in acknowledged:
        streams.setdefault(ping.stream_path, []).append(ping)
    faults = []
    for path, pings in streams.items():
        await wait_for_pong(client, pings[-1])
        faults += [f"{path}: {fault}" for fault in faults_in(await client.read(path), pings)]
    announced = [event.payload["child_path"] for event in await client.read("/load", after=1)]
    return faults + ["a stream is not announced exactly once"] * (sorted(announced) != sorted(streams))


async def wait_for_pong(client: EventsClient, ping: Event) -> None:
    def answers(event: Event) -> bool:
        return event.payload.get("to") == ping.offset

    await wait_for_event(client, ping.stream_path, answers, timeout=PATIENCE_SECONDS)


async def crash(kills: int, seed: int, port: int, state: str) -> list[str]:
    acknowledged: list[Event] = []
    chance, stop = random.Random(seed), asyncio.Event()
    with ExitStack() as victims:
        service = Victim(serve, port, Path(state))
        victims.callback(service.kill)
        runner = Victim(run_processor, f"http://127.0.0.1:{port}")
        victims.callback(runner.kill)
        async with create_events_client(f"http://127.0.0.1:{port}") as client:
            writing = asyncio.gather(*(write(client, n, acknowledged, stop) for n in range(WRITERS)))
            await kill_often(service, kills, acknowledged, chance)
            await kill_often(runner, kills, acknowledged, chance)
            stop.set()
            await writing
            print(f"{kills} kills of the service, {kills} of the runner, {len(acknowledged)} pings.")
            return await inspect(client, acknowledged)


def main(kills: int = 50, seed: int = 0) -> None:
    logging.getLogger("lib.events.retry").setLevel(logging.ERROR)
    if sys.platform != "win32":
        # Each new process then finds the SDKs imported, which saves seconds at every restart.
        multiprocessing.set_start_method("forkserver")
        multiprocessing.set_forkserver_preload(["lib.stack"])
    with listen() as free:
        port = free.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:
        if faults := asyncio.run(crash(kills, seed, port, folder)):
            raise SystemExit("\n".join(faults))
    print("No acknowledged event was lost, no offset was skipped, and every ping has exactly one pong.")


if __name__ == "__main__":
    typer.run(main)
