import asyncio
import secrets
import threading

import psutil
import pytest

from lib.errors import WorkshopError
from lib.events import PatternProcessorRuntime, ProcessorRuntime, create_events_client, define_processor
from lib.events.testing import wait_for_event
from lib.identity import AccessDenied, NotAuthenticated
from tests.events.support import PATIENCE, PING, of_type, on_ping, ping_pong, until


@pytest.fixture(autouse=True)
def short_back_off(monkeypatch):
    monkeypatch.setattr("lib.events.retry.FIRST_SECONDS", 0.01)


async def handled(runtime, event):
    return await asyncio.wait_for(runtime.handled(event), PATIENCE)


async def test_a_restart_rebuilds_state_and_handles_exactly_what_is_new(client):
    calls = []
    async with ProcessorRuntime(client, ping_pong(calls), "/a") as runtime:
        first = await client.append("/a", PING)
        await handled(runtime, first)
    meanwhile = await client.append("/a", PING)
    async with ProcessorRuntime(client, ping_pong(calls), "/a") as runtime:
        await handled(runtime, meanwhile)
        assert runtime.state == 2
    assert calls == [(first.offset, 1), (meanwhile.offset, 2)]


async def test_progress_is_saved_while_running_and_not_past_a_hook_that_was_cut_off(client):
    async def hang_on_second(event, pings, append):
        await asyncio.sleep(0 if pings == 1 else PATIENCE)

    first, second = [await client.append("/a", PING) for _ in range(2)]
    async with asyncio.timeout(PATIENCE), ProcessorRuntime(client, on_ping(hang_on_second), "/a"):
        while await client.progress("test") != {"/a": first.offset}:
            await asyncio.sleep(0.02)
    calls = []
    async with ProcessorRuntime(client, ping_pong(calls), "/a") as runtime:
        await handled(runtime, second)
    assert calls == [(second.offset, 2)]


async def test_append_reaches_the_same_an_absolute_a_child_and_the_parent_stream_but_not_above(client):
    async def spread(event, pings, append):
        for path in ("./", "/far", "./child", "../", "../../../"):
            await append(event={"type": "pong"}, path=path)

    async with ProcessorRuntime(client, on_ping(spread), "/a/b") as runtime:
        await handled(runtime, await client.append("/a/b", PING))
    assert [len(await of_type(client, path, "pong")) for path in ("/a/b", "/far", "/a/b/child", "/a")] == [
        1
    ] * 4
    assert "above the root" in (await of_type(client, "/a/b", "error-occurred"))[0].payload["error"]


async def test_two_runners_add_no_duplicates_even_when_their_content_differs(client_of, client):
    async def two_pongs(event, pings, append):
        for _ in range(2):
            await append(event={"type": "pong", "payload": {"luck": secrets.token_hex()}})

    async with (
        ProcessorRuntime(client, on_ping(two_pongs), "/a") as one,
        ProcessorRuntime(client_of("analyst_duc"), on_ping(two_pongs), "/a") as other,
    ):
        pings = [await client.append("/a", PING) for _ in range(20)]
        assert await handled(one, pings[-1]) == await handled(other, pings[-1]) == 20
    assert len(await of_type(client, "/a", "pong")) == 40
    assert not await of_type(client, "/a", "error-occurred")


async def test_another_slug_or_user_is_another_processor(client_of):
    duc, mai = client_of("analyst_duc", "public"), client_of("analyst_mai", "public")
    ping = await duc.append("/a", PING)
    for client, slug in ((duc, "one"), (duc, "two"), (mai, "one")):
        async with ProcessorRuntime(client, ping_pong(slug=slug), "/a") as runtime:
            await handled(runtime, ping)
    assert len(await of_type(duc, "/a", "pong")) == 3


async def test_a_hook_that_fails_once_is_retried_and_repeats_no_append(client):
    runs = []

    async def flaky(event, pings, append):
        runs.append(await append(event={"type": "pong"}))
        if len(runs) == 1:
            raise OSError("once")

    async with ProcessorRuntime(client, on_ping(flaky), "/a") as runtime:
        await handled(runtime, await client.append("/a", PING))
    assert runs == (await client.read("/a", after=2)) * 2


async def test_a_hook_that_keeps_failing_is_recorded_without_credentials_and_the_stream_goes_on(
    client, login
):
    token, runs = login("analyst_duc").token, []

    async def broken(event, state, append):
        runs.append(event.offset)
        if event.offset > 1:
            raise ValueError(f"bad {token}")

    async with ProcessorRuntime(
        client, define_processor(slug="broken", after_append=broken), "/a"
    ) as runtime:
        await client.append("/a", PING)
        error = await wait_for_event(client, "/a", "error-occurred")
        await handled(runtime, error)
    assert runs == [1] + [2] * 4 + [3] * 4
    assert await client.read("/a", after=2) == [error]
    assert (error.payload["processor"], error.payload["offset"]) == ("broken", 2)
    assert error.payload["error"].startswith("ValueError: bad") and token not in error.payload["error"]


async def test_a_failure_is_logged_with_its_file_and_line_and_without_credentials(client, login, caplog):
    token = login("analyst_duc").token

    async def broken(event, pings, append):
        raise ValueError(f"bad {token}")

    async with ProcessorRuntime(client, on_ping(broken), "/a") as runtime:
        await handled(runtime, await client.append("/a", PING))
    assert f'test_runtime.py", line {broken.__code__.co_firstlineno + 1}, in broken' in caplog.text
    assert token not in caplog.text


async def test_a_reader_who_cannot_record_a_failure_goes_on(client_of, caplog):
    async def look(event, pings, append):
        return event.payload["absent"]

    duc, nam = client_of("analyst_duc", "public"), client_of("viewer_nam", "public")
    async with ProcessorRuntime(nam, on_ping(look), "/a") as runtime:
        await duc.append("/a", PING)
        assert await handled(runtime, await duc.append("/a", PING)) == 2
    assert "needs streams:write" in caplog.text


async def test_a_hook_that_may_not_append_stops_the_runtime_and_its_event_stays_unhandled(client_of):
    duc, nam = client_of("analyst_duc", "public"), client_of("viewer_nam", "public")
    ping = await duc.append("/a", PING)
    with pytest.raises(AccessDenied, match="needs streams:write"):
        await asyncio.wait_for(ProcessorRuntime(nam, ping_pong(), "/a").run(), PATIENCE)
    assert (await nam.progress("test"))["/a"] < ping.offset


async def test_another_user_cannot_take_a_key_that_a_processor_will_derive(client_of):
    duc, mai = client_of("analyst_duc", "public"), client_of("analyst_mai", "public")
    async with ProcessorRuntime(duc, ping_pong(), "/a"):
        await duc.append("/a", PING)
        key = (await wait_for_event(duc, "/a", "pong")).idempotency_key
    with pytest.raises(WorkshopError, match="analyst_mai may not use"):
        await mai.append("/a", PING | {"idempotency_key": key.replace("@2", "@4")})
    assert await mai.append("/a", PING | {"idempotency_key": "order:17"})


async def test_a_hook_that_is_not_async_is_not_tried_again(client):
    runs = []
    processor = define_processor(slug="plain", after_append=lambda event, *_: runs.append(event.offset))
    ping = await client.append("/a", PING)
    async with ProcessorRuntime(client, processor, "/a") as runtime:
        await handled(runtime, ping)
    assert runs.count(ping.offset) == 1


@pytest.mark.parametrize("pattern", ["/a", "/*"])
async def test_two_processors_cannot_share_a_slug_on_one_stream(client, pattern):
    other = on_ping(lambda event, pings, append: append({"type": "other"}))
    await client.append("/a", PING)
    async with ProcessorRuntime(client, ping_pong(), "/a"):
        with pytest.raises(WorkshopError, match="slug test on /a"):
            await asyncio.wait_for(PatternProcessorRuntime(client, other, pattern).run(), PATIENCE)
        async with ProcessorRuntime(client, other, "/b") as elsewhere:
            await handled(elsewhere, await client.append("/b", PING))


async def test_one_processor_may_run_twice_on_one_client(client):
    processor = ping_pong()
    async with (
        ProcessorRuntime(client, processor, "/a") as one,
        PatternProcessorRuntime(client, processor, "/*") as other,
    ):
        ping = await client.append("/a", PING)
        assert await handled(one, ping) == await handled(other, ping) == 1
    assert len(await of_type(client, "/a", "pong")) == 1


async def test_waiting_for_a_runtime_that_is_not_running_is_an_error(client):
    runtime = ProcessorRuntime(client, on_ping(lambda *_: asyncio.Event().wait()), "/a")
    ping = await client.append("/a", PING)
    with pytest.raises(WorkshopError, match="not running"):
        await handled(runtime, ping)
    async with runtime:
        waiting = asyncio.create_task(handled(runtime, ping))
        await until(lambda: runtime.state)
    for late in (waiting, handled(runtime, ping)):
        with pytest.raises(WorkshopError, match="not running"):
            await late


async def cancelled(event, state, append):
    raise asyncio.CancelledError


@pytest.mark.parametrize(
    ("parts", "reason"),
    [
        ({"reduce": lambda event, state: event.payload["absent"]}, "KeyError"),
        ({"after_append": lambda event, state, append: None}, "async def"),
        ({"after_append": cancelled}, "CancelledError"),
    ],
)
async def test_a_beginners_slip_is_recorded_and_does_not_end_the_runtime(client, parts, reason):
    async with ProcessorRuntime(
        client, define_processor(slug="slip", initial_state=7, **parts), "/a"
    ) as runtime:
        assert await handled(runtime, await client.append("/a", PING)) == 7
    assert reason in (await of_type(client, "/a", "error-occurred"))[0].payload["error"]


def test_a_processor_needs_a_plain_slug_and_a_plain_reduce():
    with pytest.raises(WorkshopError, match="cannot name a processor"):
        define_processor(slug="My Processor")
    with pytest.raises(WorkshopError, match="plain function"):
        define_processor(slug="p", reduce=cancelled)


async def test_a_stuck_stream_holds_up_no_other_and_later_misses_nothing(client, fill):
    release, seen = asyncio.Event(), []

    async def stick(event, pings, append):
        if event.stream_path == "/s/stuck":
            await release.wait()
            seen.append(event.offset)

    async with PatternProcessorRuntime(client, on_ping(stick), "/s/*") as runtime:
        await client.append("/s/stuck", PING)
        await until(lambda: runtime.states.get("/s/stuck"))
        fill("/s/stuck", 1500)
        assert await handled(runtime, await client.append("/s/free", PING)) == 1
        release.set()
        await until(lambda: len(seen) >= 1501)
    assert seen == list(range(2, 1503))


async def test_the_pattern_runtime_finds_old_and_new_streams_each_with_its_own_state(client):
    def remember(event, types):
        types.append(event.type)
        return types

    await client.append("/team/old", PING)
    processor = define_processor(slug="memory", initial_state=[], reduce=remember)
    async with PatternProcessorRuntime(client, processor, "/team/*") as runtime:
        new = [f"/team/{n}" for n in range(30)]
        await asyncio.gather(*(client.append(path, PING) for path in ["/team", "/other/x", *new]))
        await until(
            lambda: runtime.states == {path: ["stream-initialized", "ping"] for path in [*new, "/team/old"]}
        )
    assert processor.initial_state == []


async def test_a_double_star_at_the_top_takes_in_the_root(client):
    async with PatternProcessorRuntime(client, ping_pong(), "/**"):
        await client.append("/", PING)
        assert (await wait_for_event(client, "/", "pong")).payload["pings"] == 1


async def test_many_streams_share_a_few_connections(stack, client):
    async with PatternProcessorRuntime(client, ping_pong(), "/many/*") as runtime:
        await asyncio.gather(*(client.append(f"/many/{n}", PING) for n in range(100)))
        await until(lambda: sum(runtime.states.values()) == 100)
        ends = [each.raddr.port for each in psutil.Process().net_connections("tcp") if each.raddr]
    assert 1 < ends.count(int(stack.url.rpartition(":")[2])) <= 10


async def test_a_runtime_and_its_hook_outlast_a_restart_of_the_service(restartable):
    stack, start_again = restartable
    runs, go, down = [], asyncio.Event(), asyncio.Event()

    async def pong_while_down(event, pings, append):
        runs.append(pings)
        if pings == 1:
            await go.wait()
            await asyncio.to_thread(stack.stop)
            down.set()
        await append(event={"type": "pong"})

    async with (
        create_events_client(stack.url) as client,
        PatternProcessorRuntime(client, on_ping(pong_while_down), "/s/*") as runtime,
    ):
        await client.append("/s/a", PING)
        go.set()
        await until(down.is_set)
        await asyncio.to_thread(start_again)
        await handled(runtime, await client.append("/s/a", PING))
        assert (runs, len(await of_type(client, "/s/a", "pong"))) == ([1, 2], 2)


async def test_a_logout_ends_the_runtime_with_one_plain_error(stack, client):
    await client.read("/")
    running = asyncio.create_task(ProcessorRuntime(client, ping_pong(), "/a").run())
    await client.append("/a", PING)
    await wait_for_event(client, "/a", "pong")
    stack.logout(await client.connection.session())
    with pytest.raises(NotAuthenticated, match="Log in again"):
        await asyncio.wait_for(running, PATIENCE)


async def test_an_error_in_the_block_comes_out_as_itself(client):
    with pytest.raises(ZeroDivisionError):
        async with ProcessorRuntime(client, ping_pong(), "/a"):
            raise ZeroDivisionError


async def test_a_job_runs_beside_later_events_gives_way_to_the_next_and_ends_with_the_runtime(client):
    log = []

    async def work(number):
        log.append(f"start {number}")
        try:
            await asyncio.sleep(PATIENCE)
        finally:
            log.append(f"end {number}")

    processor = on_ping(lambda event, pings, append: append.start_job(work(pings)))
    async with ProcessorRuntime(client, processor, "/a"):
        for number in (1, 2):
            await client.append("/a", PING)
            await until(lambda: f"start {number}" in log)  # noqa: B023
    assert log == ["start 1", "end 1", "start 2", "end 2"]


async def test_a_job_that_fails_is_recorded(client):
    async def work():
        raise OSError("no luck")

    async with ProcessorRuntime(client, on_ping(lambda event, n, append: append.start_job(work())), "/a"):
        await client.append("/a", PING)
        assert "no luck" in (await wait_for_event(client, "/a", "error-occurred")).payload["error"]


async def test_caught_up_runs_once_for_each_start_after_the_backlog(client):
    seen = []

    async def caught_up(event, pings, append):
        seen.append((event.offset, pings, append.job_running))

    processor = on_ping(lambda *_: asyncio.sleep(0), caught_up=caught_up)
    last = [await client.append("/a", PING) for _ in range(3)][-1]
    for _ in range(2):
        async with ProcessorRuntime(client, processor, "/a") as runtime:
            await handled(runtime, last)
            await handled(runtime, last := await client.append("/a", PING))
    assert seen == [(4, 3, False), (5, 4, False)]


async def test_an_event_that_a_retry_could_not_store_is_put_on_record_whole(client):
    queue, failures = ["A", "B", "C"], [OSError("once")]

    async def drain(event, pings, append):
        while queue:
            if queue[0] == "B" and failures:
                raise failures.pop()
            await append({"type": "item", "payload": {"name": queue.pop(0), "tags": ("x",)}})

    async with ProcessorRuntime(client, on_ping(drain), "/a") as runtime:
        await handled(runtime, await client.append("/a", PING))
    assert [event.payload["name"] for event in await of_type(client, "/a", "item")] == ["A", "C"]
    (error,) = await of_type(client, "/a", "error-occurred")
    assert error.payload["dropped"] == {"type": "item", "payload": {"name": "B", "tags": ["x"]}}
    assert "idempotency_key" in error.payload["error"]


async def test_an_event_that_a_restarted_hook_could_not_store_is_put_on_record(client):
    queue = ["A", "B"]

    async def take_one(event, pings, append):
        await append({"type": "item", "payload": {"name": queue.pop(0)}})
        await asyncio.sleep(PATIENCE)

    await client.append("/a", PING)
    for wanted in ("item", "error-occurred"):
        async with ProcessorRuntime(client, on_ping(take_one), "/a"):
            last = await wait_for_event(client, "/a", wanted)
    assert last.payload["dropped"]["payload"] == {"name": "B"}


def transfer(event, accounts):
    """Changes the state that it is given, and fails half way for an unknown account."""
    if event.type == "transfer":
        accounts["a"] -= event.payload["amount"]
        accounts[event.payload["to"]] += event.payload["amount"]
    return accounts


def transfer_with_a_lock(event, accounts):
    return transfer(event, accounts) | {"lock": threading.Lock()}


@pytest.mark.parametrize("reduce", [transfer, transfer_with_a_lock])
@pytest.mark.parametrize("targets", ["x", "bx", "xxb", "bxbbxxbx"])
async def test_a_reducer_that_raises_leaves_no_half_made_change_also_after_a_restart(client, reduce, targets):
    processor = define_processor(slug="bank", initial_state={"a": 100, "b": 0}, reduce=reduce)
    for target in targets:
        last = await client.append("/a", {"type": "transfer", "payload": {"to": target, "amount": 10}})
    moved = 10 * targets.count("b")
    for _ in range(2):
        async with ProcessorRuntime(client, processor, "/a") as runtime:
            state = await handled(runtime, last)
        assert (state["a"], state["b"]) == (100 - moved, moved)
    assert len(await of_type(client, "/a", "error-occurred")) == targets.count("x")
