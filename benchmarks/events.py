"""Event streams, each figure beside its baseline: `python -m benchmarks.events`."""

import asyncio
import itertools
import json
import multiprocessing
import tempfile
import time
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from multiprocessing.connection import Connection
from pathlib import Path
from statistics import median
from typing import NamedTuple
from uuid import uuid4

import psutil

from lib.events import (
    Append,
    Event,
    EventInput,
    PatternProcessorRuntime,
    ProcessorRuntime,
    create_events_client,
    define_processor,
)
from lib.events.store import EventStore
from lib.stack import Stack
from lib.state import StateFolder

PAYLOAD = {"text": "Xin chào, " * 10, "number": 42}
ROUNDS = 9

Trial = Callable[[], Awaitable[float]]


class Figure(NamedTuple):
    work: str
    unit: str
    ours: float
    baseline: float
    baseline_name: str


async def side_by_side(ours: Trial, baseline: Trial, rounds: int) -> tuple[float, float]:
    """Medians of trials that take turns, so that a busy moment hits both."""
    pairs = [(await ours(), await baseline()) for _ in range(rounds)]
    return median(first for first, _ in pairs), median(second for _, second in pairs)


async def milliseconds(work: Callable[[], Awaitable[object]]) -> float:
    started = time.perf_counter()
    await work()
    return 1000 * (time.perf_counter() - started)


@contextmanager
def new_store() -> Iterator[tuple[EventStore, Path]]:
    with tempfile.TemporaryDirectory() as folder, closing(StateFolder(Path(folder))) as state:
        yield EventStore(state), Path(folder)


async def append(store: EventStore, path: str) -> None:
    await store.append("bench", path, EventInput(type="said", payload=PAYLOAD), "bench")


async def durable_appends(writers: int, events: int = 640, rounds: int = ROUNDS) -> Figure:
    """Each writer has a stream and waits for each acknowledgement. Both use WAL with synchronous=FULL."""
    from eventsourcing.persistence import StoredEvent
    from eventsourcing.sqlite import SQLiteApplicationRecorder, SQLiteDatastore

    each = events // writers
    with new_store() as (store, folder), closing(SQLiteDatastore(str(folder / "other.db"))) as datastore:
        recorder = SQLiteApplicationRecorder(datastore)
        recorder.create_table()
        with datastore.transaction(commit=False) as cursor:
            cursor.execute("PRAGMA synchronous")
            assert cursor.fetchone()[0] == store.writer.one("PRAGMA synchronous")[0] == 2
        aggregates = [(uuid4(), itertools.count(1)) for _ in range(writers)]

        async def our_writer(writer: int) -> None:
            for _ in range(each):
                await append(store, f"/writer-{writer}")

        def their_writer(writer: int) -> None:
            aggregate, versions = aggregates[writer]
            for _ in range(each):
                state = json.dumps(PAYLOAD).encode()
                recorder.insert_events([StoredEvent(aggregate, next(versions), "said", state)])

        async def their_writers() -> None:
            with ThreadPoolExecutor(writers) as threads:
                list(threads.map(their_writer, range(writers)))

        times = await side_by_side(
            lambda: milliseconds(lambda: asyncio.gather(*map(our_writer, range(writers)))),
            lambda: milliseconds(their_writers),
            rounds,
        )
    ours, theirs = (1000 * each * writers / spent for spent in times)
    return Figure(f"Durable appends, {writers} at a time", "a second", ours, theirs, "eventsourcing")


def _serve(pipe: Connection) -> None:
    with Stack() as stack:
        pipe.send(stack.url)
        pipe.recv()


@contextmanager
def stack_in_another_process() -> Iterator[str]:
    here, there = multiprocessing.Pipe()
    process = multiprocessing.get_context("spawn").Process(target=_serve, args=(there,))
    process.start()
    try:
        yield here.recv()
    finally:
        here.send("stop")
        process.join()


async def append_to_hook(rounds: int = 500) -> Figure:
    """From before the append is sent until the hook begins, against reading an empty stream."""
    arrivals: asyncio.Queue[float] = asyncio.Queue()

    async def note(event: Event, state: None, append: Append) -> None:
        if event.type == "said":
            arrivals.put_nowait(time.perf_counter())

    with stack_in_another_process() as url:
        processor = define_processor(slug="bench", after_append=note)
        async with create_events_client(url) as client, ProcessorRuntime(client, processor, "/live"):

            async def until_hook() -> float:
                started = time.perf_counter()
                await client.append("/live", {"type": "said", "payload": PAYLOAD})
                return 1000 * (await arrivals.get() - started)

            async def round_trip() -> float:
                # Without a pause, these two would run into the stack's rate limit.
                await asyncio.sleep(0.002)
                await client.page("/empty")
                return await milliseconds(lambda: client.page("/empty"))

            times = await side_by_side(until_hook, round_trip, rounds)
    return Figure("From append to a live hook", "ms", *times, "an authenticated round trip")


async def long_stream(length: int = 1_000_000, short: int = 1000, rounds: int = 200) -> list[Figure]:
    """Each stream has a database to itself. Pages hold 100 events, from places all over the stream."""
    with ExitStack() as stores:
        large, small = (stores.enter_context(new_store())[0] for _ in range(2))
        for store, size in ((large, length), (small, short)):
            for _ in range(size // short):
                await asyncio.gather(*(append(store, "/log") for _ in range(short)))
            # A write-ahead log that still grows is slower to sync than one that is being reused.
            store.writer.one("PRAGMA wal_checkpoint(TRUNCATE)")
        places = itertools.count(step=7919)

        async def read(store: EventStore, size: int) -> None:
            assert len(store.read("bench", "/log", next(places) % (size - 100), 100)) == 100

        appends = await side_by_side(
            lambda: milliseconds(lambda: append(large, "/log")),
            lambda: milliseconds(lambda: append(small, "/log")),
            rounds,
        )
        reads = await side_by_side(
            lambda: milliseconds(lambda: read(large, length)),
            lambda: milliseconds(lambda: read(small, short)),
            rounds,
        )
    return [
        Figure(f"An append to {length:,} events", "ms", *appends, f"to {short:,}"),
        Figure(f"A page out of {length:,} events", "ms", *reads, f"out of {short:,}"),
    ]


async def _follow(url: str, streams: int) -> tuple[float, int]:
    async def answer(event: Event, state: None, append: Append) -> None:
        if event.type == "ping":
            await append(event={"type": "pong"})

    processor = define_processor(slug="bench", after_append=answer)
    async with (
        create_events_client(url) as client,
        PatternProcessorRuntime(client, processor, f"/of-{streams}/*") as runtime,
    ):
        for ping in [await client.append(f"/of-{streams}/{n}", {"type": "ping"}) for n in range(streams)]:
            await runtime.handled(ping)
        me = psutil.Process()
        return me.memory_info().rss / 1e6, len(me.net_connections("tcp"))


def _follow_alone(url: str, streams: int) -> tuple[float, int]:
    return asyncio.run(_follow(url, streams))


def many_streams(streams: int = 1000) -> list[Figure]:
    """A new process runs the runtime, and is measured once every stream has had its ping answered."""
    with (
        stack_in_another_process() as url,
        multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool,
    ):
        many, one = (pool.apply(_follow_alone, (url, count)) for count in (streams, 1))
    return [
        Figure(f"Memory, following {streams:,} streams", "MB", many[0], one[0], "one stream"),
        Figure(f"Connections, following {streams:,} streams", "open", many[1], one[1], "one stream"),
    ]


def figures() -> Iterator[Figure]:
    yield asyncio.run(durable_appends(1))
    yield asyncio.run(durable_appends(32))
    yield asyncio.run(append_to_hook())
    yield from asyncio.run(long_stream())
    yield from many_streams()


def main() -> None:
    for work, unit, ours, baseline, name in figures():
        print(
            f"{work:38} {ours:9,.2f} {unit:9} {ours / baseline:5.2f} x {name} ({baseline:,.2f})", flush=True
        )


if __name__ == "__main__":
    main()
