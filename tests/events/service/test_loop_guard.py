import asyncio

import pytest

from lib.events import (
    EventInput,
    PatternProcessorRuntime,
    ProcessorRuntime,
    create_events_client,
    define_processor,
)
from lib.events.contract import Cause
from lib.events.errors import LoopEnded, RunawayLoop, StreamPaused
from lib.events.service.loop_guard import MAX_ALTERNATIONS, MAX_CHAIN, LoopGuard
from lib.events.testing import wait_for_event
from tests.events.support import PATIENCE, PING, of_type, on_ping, ping_pong, until

RESUME = {"type": "stream-resumed"}
END = RESUME | {"payload": {"end_loop": True}}
FIRST_PAGE = {"type": "page", "payload": {"number": 1}}
DONE = {"type": "done"}
TOO_LONG = Cause(origin="/a@2", types={"ping": MAX_CHAIN})


async def test_two_processors_that_answer_each_other_are_paused_until_the_loop_is_ended(client):
    async def ping_back(event, state, append):
        if event.type == "pong":
            await append(event=PING)

    async with (
        ProcessorRuntime(client, ping_pong(), "/a"),
        ProcessorRuntime(client, define_processor(slug="back", after_append=ping_back), "/a") as back,
    ):
        await client.append("/a", PING)
        pause = await wait_for_event(client, "/a", "stream-paused", timeout=PATIENCE)
        assert "/a@2 led to a chain of 100" in pause.payload["reason"]
        with pytest.raises(StreamPaused, match="stream-resumed"):
            await client.append("/a", {"type": "note"})
        await asyncio.wait_for(back.handled(await client.append("/a", END)), PATIENCE)
        await client.append("/a", {"type": "note"})
    assert [event.type for event in await client.read("/a", pause.offset)] == ["stream-resumed", "note"]


async def test_a_loop_that_branches_is_paused_long_before_it_grows_deep(client, monkeypatch):
    monkeypatch.setattr("lib.events.service.loop_guard.MAX_REPEATS", 30)

    async def double(event, pings, append):
        await append(event=PING)
        await append(event=PING)

    async with ProcessorRuntime(client, on_ping(double), "/a"):
        await client.append("/a", PING)
        assert (await wait_for_event(client, "/a", "stream-paused")).offset < 40


async def test_a_loop_through_ever_new_streams_and_the_bare_client_is_stopped(client, monkeypatch):
    monkeypatch.setattr("lib.events.service.loop_guard.MAX_CHAIN", 5)

    async def move_on(event, pings, append):
        await client.append(event.stream_path + "x", PING)

    async with PatternProcessorRuntime(client, on_ping(move_on), "/*"):
        await client.append("/x", PING)
        assert (await wait_for_event(client, "/xxxxxx", "stream-paused")).offset == 2


@pytest.mark.parametrize("trigger", ["ping", "stream-initialized"])
async def test_a_loop_that_branches_into_new_streams_pauses_the_one_where_it_began(
    client, monkeypatch, trigger
):
    monkeypatch.setattr("lib.events.service.loop_guard.MAX_NEW_STREAMS", 10)

    async def split(event, state, append):
        if event.type == trigger and event.stream_path.count("/") < 6:
            await append(PING, "./left")
            await append(PING, "./right")

    async with PatternProcessorRuntime(client, define_processor(slug="split", after_append=split), "/a/**"):
        await client.append("/a", PING)
        assert (
            "over 10 new streams" in (await wait_for_event(client, "/a", "stream-paused")).payload["reason"]
        )
    assert len(await of_type(client, "/a", "child-stream-created")) <= 2 + 10


async def test_one_event_may_fan_out_to_many_streams_that_each_take_a_few_turns(client, monkeypatch):
    monkeypatch.setattr("lib.events.service.loop_guard.MAX_NEW_STREAMS", 3)
    monkeypatch.setattr("lib.events.service.loop_guard.MAX_REPEATS", 5)
    shops = [f"/a/{number}" for number in range(10)]

    async def work(event, pings, append):
        for path in shops if event.stream_path == "/a" else ["./"]:
            await append(PING if pings < 5 else {"type": "done"}, path)

    async with PatternProcessorRuntime(client, on_ping(work), "/a/**"):
        await client.append("/a", PING)
        for shop in shops:
            await wait_for_event(client, shop, "done")


def test_a_slow_loop_is_caught_whatever_the_clock_says():
    days = iter(range(0, 10**9, 86_400))
    assert LoopGuard(lambda: next(days)).judge(1, EventInput(type="ping", cause=TOO_LONG))


def test_programs_that_name_no_cause_are_caught_taking_turns_fast_but_a_chat_or_an_import_is_not():
    def caught(types, seconds_apart):
        clock = iter(n * seconds_apart for n in range(10**6))
        guard = LoopGuard(lambda: next(clock))
        return any(guard.judge(1, EventInput(type=each)) for each in types * 2 * MAX_ALTERNATIONS)

    assert caught(["ping", "pong"], 0.01)
    assert not caught(["question", "answer"], 5)
    assert not caught(["row"], 0)


def test_streamed_output_trips_nothing_however_long_or_deep_in_a_conversation():
    guard, cause = LoopGuard(), Cause(origin="/a@2", types={"input": 20, "request": 20, "result": 19})
    assert not any(guard.judge(1, EventInput(type=each, cause=cause)) for each in ["text", "tool"] * 20_000)


async def test_a_job_that_streams_quickly_is_not_paused(client, monkeypatch):
    monkeypatch.setattr("lib.events.service.loop_guard.MAX_REPEATS", 10)

    async def stream(append):
        for kind in ["chunk"] * 2 * MAX_CHAIN + ["done"]:
            await append(event={"type": kind})

    async with ProcessorRuntime(
        client, on_ping(lambda event, n, append: append.start_job(stream(append))), "/a"
    ):
        await client.append("/a", PING)
        assert (await wait_for_event(client, "/a", "done")).offset == 2 * MAX_CHAIN + 3


async def test_honest_work_waits_out_a_pause_and_a_straggler_does_not_pause_again(client):
    calls, runaway = [], EventInput(type="other", cause=TOO_LONG)
    await client.append("/a", PING)
    with pytest.raises(RunawayLoop):
        await client.append("/a", runaway)
    async with ProcessorRuntime(client, ping_pong(calls), "/a"):
        await until(lambda: calls)
        await client.append("/a", END)
        await wait_for_event(client, "/a", "pong")
    with pytest.raises(LoopEnded):
        await client.append("/a", runaway)
    assert (len(calls), len(await of_type(client, "/a", "stream-paused"))) == (1, 1)


def pager(last, send):
    """A processor that asks for one page after another, up to `last`."""

    async def turn(event, state, append):
        if event.type == "page":
            number = event.payload["number"]
            await send(append, {"type": "page", "payload": {"number": number + 1}} if number < last else DONE)

    return define_processor(slug="pager", after_append=turn)


async def pages_in(client):
    return [event.payload["number"] for event in await of_type(client, "/a", "page")]


@pytest.mark.parametrize(
    "send", [lambda append, event: append(event), lambda append, event: append.client.append("/a", event)]
)
async def test_a_resume_continues_a_finite_chain_with_nothing_lost_or_doubled(client, send):
    async with ProcessorRuntime(client, pager(150, send), "/a"):
        await client.append("/a", FIRST_PAGE)
        await wait_for_event(client, "/a", "stream-paused")
        await client.append("/a", RESUME)
        await wait_for_event(client, "/a", "done")
    assert await pages_in(client) == list(range(1, 151))
    assert len(await of_type(client, "/a", "stream-paused")) == 1
    assert not await of_type(client, "/a", "error-occurred")


async def test_a_chain_goes_on_after_a_restart_of_service_and_runner_and_is_still_guarded(
    restartable, monkeypatch
):
    monkeypatch.setattr("lib.events.service.loop_guard.MAX_CHAIN", 5)
    stack, start_again = restartable
    endless = pager(10**6, lambda append, event: append(event))
    async with create_events_client(stack.url) as client:
        async with ProcessorRuntime(client, endless, "/a"):
            await client.append("/a", FIRST_PAGE)
            await wait_for_event(client, "/a", "stream-paused")
        resumed = await client.append("/a", RESUME)
    await asyncio.to_thread(start_again)
    async with create_events_client(stack.url) as client, ProcessorRuntime(client, endless, "/a"):
        await wait_for_event(client, "/a", "stream-paused", after=resumed.offset)
        assert await pages_in(client) == list(range(1, 10))


async def test_a_resume_continues_a_finite_tree_of_new_streams(client, monkeypatch):
    monkeypatch.setattr("lib.events.service.loop_guard.MAX_NEW_STREAMS", 10)

    async def split(event, pings, append):
        if event.stream_path.count("/") < 4:
            await append(PING, "./left")
            await append(PING, "./right")

    async with PatternProcessorRuntime(client, on_ping(split), "/a/**") as runtime:
        await client.append("/a", PING)
        await wait_for_event(client, "/a", "stream-paused")
        await client.append("/a", RESUME)
        await until(lambda: sum(runtime.states.values()) == 15)
