import asyncio
from contextlib import aclosing
from dataclasses import replace
from datetime import UTC, date, datetime

import pytest

from lib.errors import WorkshopError
from lib.events import Login, create_events_client
from lib.events.errors import KeyConflict, WrongOffset
from lib.events.testing import NoSuchEvent, fresh_path, wait_for_event
from lib.identity import AccessDenied, NotAuthenticated
from lib.identity.client import Unreachable
from lib.web.problems import RateLimit
from tests.events.support import PATIENCE, PING


async def next_of(events):
    return await asyncio.wait_for(anext(events), PATIENCE)


async def test_read_gives_everything_across_pages_cut_by_count_or_size(client, fill):
    fill("/many", 2100)
    fill("/large", 12, text="x" * 900_000)
    assert [event.offset for event in await client.read("many/")] == list(range(1, 2102))
    assert len((await client.page("/large")).events) < len(await client.read("/large")) == 13


async def test_refusals_arrive_as_their_own_classes(client):
    await client.append("/a", PING | {"idempotency_key": "k"})
    with pytest.raises(WrongOffset):
        await client.append("/a", PING | {"offset": 9})
    with pytest.raises(KeyConflict):
        await client.append("/a", {"type": "other", "idempotency_key": "k"})


@pytest.mark.parametrize(
    "wrong", [{"paylod": {}}, {"payload": {"n": float("nan")}}, {"payload": {"day": date(2026, 1, 1)}}]
)
async def test_a_programs_mistake_raises_where_a_webhook_would_be_kept(client, wrong):
    with pytest.raises(WorkshopError, match="not an event"):
        await client.append("/a", PING | wrong)
    assert (await client.append_raw("/a", {"hello": 1})).type == "invalid-event-appended"


async def test_any_text_survives_a_live_stream(client):
    payload = {"text": "a\r\n\ndata: b\u2028\x00 Đức 🙂", "none": None, "big": 2**70}
    await client.append("/a", {"type": "said", "payload": payload})
    assert (await wait_for_event(client, "/a", "said")).payload == payload


async def test_follow_resumes_after_a_restart_with_nothing_lost_or_repeated(restartable):
    stack, start_again = restartable
    async with create_events_client(stack.url) as client, aclosing(client.follow("/a", after=1)) as events:
        assert await client.append("/a", PING) == await next_of(events)
        await asyncio.to_thread(start_again)
        assert await client.append("/a", PING) == await next_of(events)


async def test_follow_outlives_its_token(stack, client):
    async with aclosing(client.follow("/a", after=1)) as events:
        assert await client.append("/a", PING) == await next_of(events)
        clock = stack.provider.clock
        stack.provider.clock = lambda: clock() + 700
        assert await client.append("/a", PING) == await next_of(events)
    assert any("Stream closed" in entry.reason for entry in stack.audit.entries(allowed=False))


async def test_follow_ends_with_the_reason_when_the_grant_is_withdrawn(stack, client):
    async with aclosing(client.follow("/a", after=1)) as events:
        assert await client.append("/a", PING) == await next_of(events)
        stack.grants.withdraw_project("analyst_duc", "analyst_duc")
        with pytest.raises(AccessDenied, match="may not use the project"):
            await next_of(events)


async def test_a_password_opens_a_new_session_after_the_hour_but_not_after_a_logout(stack):
    async with create_events_client(stack.url, Login("analyst_mai", "mai123")) as client:
        first = await client.connection.session()
        client.connection._session = replace(first, expires_at=datetime.now(UTC))
        second = await client.connection.session()
        assert second.session_id != first.session_id
        stack.logout(second)
        with pytest.raises(NotAuthenticated, match="Log in again"):
            await client.read("/")


async def test_the_rate_limit_slows_a_client_and_does_not_fail_it(stack, client):
    await client.read("/")
    stack.identity.rate = RateLimit(3)
    assert len(await asyncio.gather(*(client.append("/a", PING) for _ in range(8)))) == 8


async def test_a_stack_that_is_not_there_is_said_at_once(stack, client):
    await asyncio.to_thread(stack.stop)
    with pytest.raises(Unreachable):
        await wait_for_event(client, "/a", "ping")


def test_a_client_needs_a_url_and_keeps_its_password_out_of_sight():
    for url in (None, "localhost:8765"):
        with pytest.raises(WorkshopError, match="URL"):
            create_events_client(url)
    assert "duc123" not in repr(Login("analyst_duc", "duc123"))


async def test_a_wait_that_fails_says_what_it_waited_for(client):
    path = fresh_path()
    assert path != fresh_path()
    with pytest.raises(NoSuchEvent, match=f"No pong came to {path}"):
        await wait_for_event(client, path, "pong", timeout=0.2)
