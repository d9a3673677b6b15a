import asyncio
import json
import tracemalloc
from contextlib import aclosing, closing

import pytest

from lib.events import EventInput
from lib.events.contract import Pattern
from lib.events.errors import NotStored, WrongOffset
from lib.events.service.store import EventStore
from lib.state import StateFolder
from tests.events.support import PATIENCE, PING


@pytest.fixture(params=["quick disk", "slow disk"])
def store(request, tmp_path, monkeypatch):
    monkeypatch.setattr("lib.events.service.store.QUICK_SECONDS", 1e9 if request.param == "quick disk" else 0)
    with closing(StateFolder(tmp_path)) as state:
        yield EventStore(state)


async def append(store, path="/a", **fields):
    return json.loads(await store.append("p", path, EventInput(type="ping", **fields), "me"))


def fill_the_disk(store):
    """SQLite fails with SQLITE_FULL past this size, as it does when the disk has no room."""
    store.writer.one("PRAGMA max_page_count = 1")


async def test_writers_share_one_synced_commit_and_offsets_have_no_gap(store):
    statements = []
    store.writer._connection.set_trace_callback(statements.append)
    stored = await asyncio.gather(*(append(store) for _ in range(32)))
    assert [event["offset"] for event in stored] == list(range(2, 34))
    assert statements.count("COMMIT") == 1
    assert store.writer.one("PRAGMA synchronous") == (2,)


async def test_of_writers_that_expect_one_offset_one_wins_and_the_others_in_the_commit_are_unharmed(store):
    racers = [append(store, offset=2) for _ in range(3)]
    outcomes = await asyncio.gather(*racers, append(store), return_exceptions=True)
    assert [type(outcome) for outcome in outcomes] == [dict, WrongOffset, WrongOffset, dict]


async def test_a_writer_that_leaves_harms_nobody(store):
    leaver, stayer = (asyncio.create_task(append(store)) for _ in range(2))
    await asyncio.sleep(0)
    leaver.cancel()
    assert (await asyncio.wait_for(stayer, PATIENCE))["offset"] == 3


async def test_a_full_disk_acknowledges_nothing_and_leaves_no_half_made_stream(store):
    await append(store)
    fill_the_disk(store)
    large = append(store, "/new/child", payload={"text": "x" * 100_000})
    outcomes = await asyncio.gather(append(store), large, return_exceptions=True)
    assert [type(outcome) for outcome in outcomes] == [NotStored, NotStored]
    assert [store.head("p", path) for path in ("/", "/a", "/new")] == [2, 2, 0]
    store.writer.one("PRAGMA max_page_count = 100000")
    assert (await append(store))["offset"] == 3


def test_a_full_disk_is_a_507_over_http(api, stack):
    api.post("/a", json=PING)
    fill_the_disk(stack.events)
    refused = api.post("/a", json=PING | {"payload": {"text": "x" * 100_000}})
    assert (refused.status_code, "disk is full" in refused.text) == (507, True)
    assert len(api.get("/a").json()["events"]) == 2


@pytest.mark.parametrize("way", ["follow", "feed"])
async def test_a_live_reader_sees_no_gap_while_writers_race_with_its_history(store, way):
    async def write():
        for _ in range(5):
            await asyncio.gather(*(append(store, path) for path in ["/a", "/b", "/b"] * 400))

    writing, offsets = asyncio.create_task(write()), []
    pages = store.follow("p", "/a", 0) if way == "follow" else store.feed("p", [Pattern("/a")], 0)
    async with asyncio.timeout(PATIENCE), aclosing(pages):
        while len(offsets) < 2001:
            offsets += [json.loads(body)["offset"] for _, body in await anext(pages)]
        await writing
    assert offsets == list(range(1, 2002))


def test_a_reader_that_stops_reading_holds_up_no_writer_and_costs_no_memory(api, fill):
    with api.stream("GET", "/a?live=true") as stalled:
        tracemalloc.start()
        try:
            for _ in range(40):
                fill("/a", 10, text="x" * 100_000)
            held, _ = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
        assert held < 5_000_000
        assert "id: 401" in stalled.iter_lines()
