"""Event streams: durable appends, the way to a live hook, a long stream, and many streams."""

import asyncio
import itertools
import json
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from uuid import uuid4

import psutil
from eventsourcing.persistence import StoredEvent
from eventsourcing.sqlite import SQLiteApplicationRecorder, SQLiteDatastore

from benchmarks.processes import in_new_process, workshop_serve
from benchmarks.tables import Figure, comparison, faster, under, within
from benchmarks.timing import expect, medians, timed
from lib.events import (
    Append,
    Event,
    EventInput,
    PatternProcessorRuntime,
    ProcessorRuntime,
    create_events_client,
    define_processor,
)
from lib.events.service.store import EventStore
from lib.state import StateFolder

PAYLOAD = {"text": "Xin chào, " * 10, "number": 42}
APPENDS = 640
SHORT = 1000
SAME = within(1.25)


async def measure(quick: bool) -> str:
    rounds, length, streams = (1, 2 * SHORT, 2) if quick else (9, 1_000_000, 1000)
    figures = [
        (await durable_appends(1, rounds))._replace(target=faster(1)),
        (await durable_appends(32, rounds))._replace(target=faster(2)),
        *await long_stream(length, 25 * rounds),
    ]
    with workshop_serve() as server:
        figures += [await append_to_hook(server.url, 50 * rounds), *many_streams(server.url, streams)]
    return comparison(figures)


@contextmanager
def new_store() -> Iterator[tuple[EventStore, Path]]:
    with tempfile.TemporaryDirectory() as folder, closing(StateFolder(Path(folder))) as state:
        yield EventStore(state), Path(folder)


async def append(store: EventStore, path: str) -> bytes:
    return await store.append("bench", path, EventInput(type="said", payload=PAYLOAD), "bench")


async def durable_appends(writers: int, rounds: int) -> Figure:
    """Each writer has a stream and waits for each acknowledgement. Both use WAL with synchronous=FULL."""
    with new_store() as (store, folder), closing(SQLiteDatastore(str(folder / "other.db"))) as datastore:
        recorder = SQLiteApplicationRecorder(datastore)
        recorder.create_table()
        with datastore.transaction(commit=False) as cursor:
            cursor.execute("PRAGMA synchronous")
            assert cursor.fetchone()[0] == store.writer.one("PRAGMA synchronous")[0] == 2
        aggregates = [(uuid4(), itertools.count(1)) for _ in range(writers)]
        for writer in range(writers):
            await append(store, f"/writer-{writer}")  # A stream's first event brings others with it.

        async def our_writer(writer: int) -> None:
            for _ in range(APPENDS // writers):
                await append(store, f"/writer-{writer}")

        async def our_writers() -> int:
            before = store.position()
            await asyncio.gather(*map(our_writer, range(writers)))
            return store.position() - before

        def their_writer(writer: int) -> None:
            aggregate, versions = aggregates[writer]
            for _ in range(APPENDS // writers):
                state = json.dumps(PAYLOAD).encode()
                recorder.insert_events([StoredEvent(aggregate, next(versions), "said", state)])

        def their_writers() -> int:
            before = recorder.max_notification_id() or 0
            with ThreadPoolExecutor(writers) as threads:
                list(threads.map(their_writer, range(writers)))
            return int(recorder.max_notification_id() or 0) - before

        times = await medians(rounds, timed(our_writers, APPENDS), timed(their_writers, APPENDS))
    return Figure(f"{APPENDS} durable appends, {writers} at a time", "`eventsourcing`", times)


async def long_stream(length: int, rounds: int) -> list[Figure]:
    """Each stream has a database to itself. Pages hold 100 events, from places all over the stream."""
    with ExitStack() as stores:
        large, small = (stores.enter_context(new_store())[0] for _ in range(2))
        for store, size in ((large, length), (small, SHORT)):
            for _ in range(size // SHORT):
                await asyncio.gather(*(append(store, "/log") for _ in range(SHORT)))
            # A write-ahead log that still grows is slower to sync than one that is being reused.
            store.writer.one("PRAGMA wal_checkpoint(TRUNCATE)")
        places = itertools.count(step=7919)

        def page(store: EventStore, size: int) -> int:
            return len(store.read("bench", "/log", next(places) % (size - 100), 100))

        appends = await medians(
            rounds, timed(lambda: append(large, "/log"), "said"), timed(lambda: append(small, "/log"), "said")
        )
        reads = await medians(
            rounds, timed(lambda: page(large, length), 100), timed(lambda: page(small, SHORT), 100)
        )
    return [
        Figure(f"An append to {length:,} events", f"to {SHORT:,}", appends, SAME),
        Figure(f"A page out of {length:,} events", f"out of {SHORT:,}", reads, SAME),
    ]


async def append_to_hook(url: str, rounds: int) -> Figure:
    """From before the append is sent until the hook begins, against reading an empty stream."""
    arrivals: asyncio.Queue[tuple[float, Event]] = asyncio.Queue()

    async def note(event: Event, state: None, append: Append) -> None:
        if event.type == "said":
            arrivals.put_nowait((time.perf_counter(), event))

    processor = define_processor(slug="bench", after_append=note)
    async with create_events_client(url) as client, ProcessorRuntime(client, processor, "/live"):

        async def until_hook() -> float:
            started = time.perf_counter()
            sent = await client.append("/live", {"type": "said", "payload": PAYLOAD})
            arrived, event = await asyncio.wait_for(arrivals.get(), 60)
            expect(sent, event)
            return 1000 * (arrived - started)

        async def round_trip() -> float:
            # Without a pause, these two would run into the stack's rate limit.
            await asyncio.sleep(0.002)
            await client.page("/empty")
            return await timed(lambda: client.page("/empty"), "[]")()

        times = await medians(rounds, until_hook, round_trip)
    return Figure("From an append to a live hook", "an authenticated round trip", times, within(2))


def many_streams(url: str, streams: int) -> list[Figure]:
    """A new process runs the runtime, and is measured once every stream has had its ping answered."""
    memory, connections = zip(*(in_new_process(follow, url, count) for count in (streams, 1)), strict=True)
    return [
        Figure(f"Memory, following {streams:,} streams", "one stream", memory, under(300), "MB"),
        Figure(f"Connections, following {streams:,} streams", "one stream", connections, unit="open"),
    ]


async def follow(url: str, streams: int) -> tuple[float, int]:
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
        expect("pong", await client.read(ping.stream_path))
        me = psutil.Process()
        return me.memory_info().rss / 1e6, len(me.net_connections("tcp"))
