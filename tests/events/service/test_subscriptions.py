import asyncio
import hmac
import json
import time
from contextlib import asynccontextmanager
from types import SimpleNamespace

import httpx2
import pytest
from starlette.responses import Response
from starlette.routing import Route

from lib.errors import WorkshopError
from lib.events import create_events_client, deployed_processor
from lib.events.contract import signed_headers
from lib.events.errors import HostNotAllowed
from lib.events.testing import wait_for_event
from lib.web.problems import app_of
from lib.web.server import listen, serving
from tests.events.support import PATIENCE, PING, of_type, ping_pong, until
from tests.support.commands import served

SECRET = "a secret that is long enough"


@pytest.fixture(autouse=True)
def loopback_allowed(monkeypatch):
    monkeypatch.setenv("ALLOWED_HOSTS", "127.0.0.1")


@asynccontextmanager
async def on_port(app, port=0):
    with listen(port) as listener:
        async with serving(app, listener):
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"


@pytest.fixture
async def receiver():
    """Answers with each of `statuses` in turn, and then with 200."""
    seen = SimpleNamespace(offsets=[], requests=[], statuses=[])

    async def receive(request):
        seen.requests.append((request.headers, await request.body()))
        seen.offsets.append((await request.json())["event"]["offset"])
        return Response(status_code=seen.statuses.pop(0) if seen.statuses else 200, headers={"Location": "/"})

    async with on_port(app_of(Route("/", receive, methods=["POST"]))) as seen.url:
        yield seen


async def subscription_once(client, condition):
    async with asyncio.timeout(PATIENCE):
        while not condition(found := (await client.subscriptions())[0]):
            await asyncio.sleep(0.02)
    return found


async def test_events_are_pushed_signed_in_order_and_again_until_acknowledged(client, receiver):
    receiver.statuses += [200, 500, 307]
    await client.append("/a", PING)
    await client.subscribe("s", path="/a", url=receiver.url, secret=SECRET)
    await client.append("/a", PING)
    await subscription_once(client, lambda found: found.delivered == 3)
    assert receiver.offsets == [1, 2, 2, 2, 3]
    for headers, body in receiver.requests:
        signed = headers["Stream-Timestamp"].encode() + b"." + body
        assert headers["Stream-Signature"] == "v1=" + hmac.new(SECRET.encode(), signed, "sha256").hexdigest()
        assert "authorization" not in headers


async def test_subscribing_again_goes_on_and_unsubscribing_ends_it(client, receiver):
    for delivered in (2, 3):
        await client.subscribe("s", path="/a", url=receiver.url, secret=SECRET)
        await client.append("/a", PING)
        await subscription_once(client, lambda found: found.delivered == delivered)  # noqa: B023
    await client.unsubscribe("s")
    await client.append("/a", PING)
    assert (await client.subscriptions(), receiver.offsets) == ([], [1, 2, 3])


async def test_the_allow_list_counts_when_subscribing_and_at_each_push(client, receiver, monkeypatch):
    await client.subscribe("s", path="/a", url=receiver.url, secret=SECRET)
    monkeypatch.delenv("ALLOWED_HOSTS")
    with pytest.raises(HostNotAllowed):
        await client.subscribe("t", path="/a", url=receiver.url, secret=SECRET)
    await client.append("/a", PING)
    assert "allow-list" in (await subscription_once(client, lambda found: found.failure)).failure
    assert receiver.offsets == []


@pytest.mark.parametrize(
    "withdraw",
    [
        lambda stack: stack.grants.withdraw_project("viewer_nam", "public"),
        lambda stack: stack.provider.remove_user("viewer_nam"),
    ],
)
async def test_a_withdrawn_grant_or_a_removed_user_ends_a_subscription(stack, client_of, receiver, withdraw):
    viewer, writer = client_of("viewer_nam", "public"), client_of("analyst_duc", "public")
    await viewer.subscribe("s", path="/a", url=receiver.url, secret=SECRET)
    assert await writer.subscriptions() == []
    withdraw(stack)
    await writer.append("/a", PING)
    await until(lambda: [each for each in stack.audit.entries(allowed=False) if each.action == "push /a"])
    assert receiver.offsets == []


async def test_secrets_are_long_and_never_shown_and_subscriptions_are_few(client, receiver, monkeypatch):
    monkeypatch.setattr("lib.events.service.subscriptions.MAX_PER_USER", 1)
    with pytest.raises(WorkshopError, match="secret"):
        await client.subscribe("s", path="/a", url=receiver.url, secret="short")
    await client.subscribe("s", path="/a", url=receiver.url, secret=SECRET)
    assert SECRET not in (await client.connection.request("GET", "/.subscriptions")).text
    with pytest.raises(WorkshopError, match="limit"):
        await client.subscribe("t", path="/a", url=receiver.url, secret=SECRET)


async def test_a_deployed_processor_refuses_what_is_unsigned_changed_old_or_for_another_project(client):
    event = (await client.append("/a", PING)).model_dump(mode="json")
    body, foreign = (
        json.dumps({"project": each, "event": event}).encode() for each in ("analyst_duc", "public")
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("lib.events.contract.time", SimpleNamespace(time=lambda: time.time() - 400))
        old = signed_headers(SECRET, body)
    async with (
        deployed_processor(client, ping_pong(), SECRET) as app,
        httpx2.AsyncClient(transport=httpx2.ASGITransport(app), base_url="http://127.0.0.1") as http,
    ):
        for content, headers, status in [
            (body, {}, 401),
            (body, old, 401),
            (body, signed_headers("another secret", body), 401),
            (body + b" ", signed_headers(SECRET, body), 401),
            (foreign, signed_headers(SECRET, foreign), 400),
        ]:
            assert (await http.post("/", content=content, headers=headers)).status_code == status
        assert not await of_type(client, "/a", "pong")
        for _ in range(2):
            assert (
                await http.post("/", content=body, headers=signed_headers(SECRET, body))
            ).status_code == 204
    assert len(await of_type(client, "/a", "pong")) == 1


async def test_the_deepest_event_that_the_service_takes_can_be_pushed(client):
    async with deployed_processor(client, ping_pong(), SECRET) as app, on_port(app) as url:
        await client.append_raw("/a", json.loads("[" * 64 + "]" * 64))
        await client.subscribe("s", path="/a", url=url, secret=SECRET)
        await subscription_once(client, lambda found: found.delivered == 2)


async def test_a_deployed_processor_survives_a_restart_of_either_side(tmp_path):
    """The service is killed with a ping undelivered, and pushes it before any request reaches it."""
    calls, pushed = [], asyncio.Event()
    with served(tmp_path) as first:
        async with (
            create_events_client(first.url) as client,
            deployed_processor(client, ping_pong(calls), SECRET) as app,
            on_port(app) as url,
        ):
            await client.subscribe("s", path="/a", url=url, secret=SECRET)
            await client.append("/a", PING)
            await subscription_once(client, lambda found: found.delivered == 3)
        async with create_events_client(first.url) as client:
            await client.append("/a", PING)

    async def not_ready(scope, receive, send):
        pushed.set()
        await Response(status_code=503)(scope, receive, send)

    port = int(url.rpartition(":")[2])
    with served(tmp_path, first.url.rpartition(":")[2]):
        async with on_port(not_ready, port):
            await asyncio.wait_for(pushed.wait(), PATIENCE)
        async with (
            create_events_client(first.url) as client,
            deployed_processor(client, ping_pong(calls), SECRET) as app,
            on_port(app, port),
        ):
            await wait_for_event(client, "/a", "pong", after=4)
    assert calls == [(2, 1), (4, 2)]
