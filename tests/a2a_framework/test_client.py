import asyncio
from contextlib import aclosing

import pytest

from lib.a2a_framework.client import A2ARequestFailed
from lib.errors import WorkshopError
from lib.identity import NotAuthenticated, current_caller
from tests.support.agents import PATIENCE, serve, until


async def test_a_running_task_can_be_fetched_listed_and_cancelled(client, duc, gate):
    task = await client.send(duc, "slow", "go", wait=False)
    await until(gate.entered.is_set)
    assert (await client.get(duc, "slow", task.task_id)).is_running
    assert (await client.cancel(duc, "slow", task.task_id)).state == "canceled"
    await until(gate.left.is_set)
    assert [(each.task_id, each.state) for each in await client.tasks(duc, "slow")] == [
        (task.task_id, "canceled")
    ]
    with pytest.raises(A2ARequestFailed, match="cannot be canceled"):
        await client.cancel(duc, "slow", task.task_id)


async def test_a_task_goes_on_when_its_caller_stops_listening(client, duc, gate):
    replies = client.stream(duc, "slow", "go")
    task = await anext(replies)
    await replies.aclose()
    gate.opened.set()
    async with asyncio.timeout(PATIENCE):
        while (task := await client.get(duc, "slow", task.task_id)).is_running:
            await asyncio.sleep(0.01)
    assert task.text == gate.answer


async def test_users_who_share_the_client_are_each_served_as_themselves(stack, client, login):
    async def whoami(text):
        await asyncio.sleep(0)
        return f"{current_caller().user_id} {text}"

    users = ["analyst_duc", "analyst_mai"]
    serve(stack, "whoami", whoami, users=users, scheme="oauth2")
    asked = list(enumerate([login(user_id) for user_id in users] * 15))
    replies = await asyncio.gather(*(client.send(session, "whoami", str(n)) for n, session in asked))
    assert [reply.text for reply in replies] == [f"{session.user_id} {n}" for n, session in asked]


def test_one_client_serves_one_event_loop_after_another(client, duc, echo):
    assert [asyncio.run(client.send(duc, "echo", text)).text for text in "ab"] == [
        "You said: a",
        "You said: b",
    ]


async def test_credentials_are_derived_once_and_never_shown_whole(stack, client, duc):
    for agent_id in ("analytics_agent", "writer_agent"):
        headers = await client.headers(duc, agent_id)
        assert await client.headers(duc, agent_id) == headers
        assert not any(secret[-20:] in repr(headers) for secret in headers.values())


async def test_an_expired_token_is_replaced_and_an_ended_session_says_so(stack, client, duc):
    serve(stack, "upper", str.upper, scheme="oauth2")
    await client.send(duc, "upper", "a")
    clock = stack.provider.clock
    stack.provider.clock = lambda: clock() + 700
    assert (await client.send(duc, "upper", "b")).text == "B"
    stack.logout(duc)
    with pytest.raises(NotAuthenticated, match=r"(?i)log in again"):
        await client.send(duc, "upper", "c")


@pytest.mark.parametrize("streaming", [False, True])
async def test_a_stack_that_stops_during_a_call_gives_one_readable_error(stack, client, duc, gate, streaming):
    async def stream():
        return [reply async for reply in client.stream(duc, "slow", "go")]

    call = asyncio.create_task(stream() if streaming else client.send(duc, "slow", "go"))
    await until(gate.entered.is_set)
    await asyncio.to_thread(stack.stop)
    with pytest.raises(WorkshopError, match="stack has stopped"):
        await asyncio.wait_for(call, PATIENCE)


async def test_half_a_character_is_refused_before_it_is_sent(client, duc, echo):
    half = "\ud83d"
    for call in [
        client.send(duc, "echo", half),
        client.send(duc, "echo", "hi", context_id=half),
        anext(client.stream(duc, "echo", half)),
        client.get(duc, "echo", half),
        client.cancel(duc, "echo", half),
        client.tasks(duc, "echo", half),
    ]:
        with pytest.raises(WorkshopError, match="half of a character"):
            await call


@pytest.mark.parametrize("how", ["send", "stream", "between two replies"])
async def test_cancelling_the_caller_cancels_its_task(client, duc, gate, how):
    async def call():
        if how == "send":
            await client.send(duc, "slow", "go")
        async with aclosing(client.stream(duc, "slow", "go")) as replies:
            async for _ in replies:
                await asyncio.sleep(PATIENCE if how == "between two replies" else 0)

    caller = asyncio.create_task(call())
    await until(gate.entered.is_set)
    caller.cancel()
    with pytest.raises(asyncio.CancelledError):
        await caller
    await until(gate.left.is_set)
    assert [task.state for task in await client.tasks(duc, "slow")] == ["canceled"]


async def test_withdrawing_gives_a_task_as_it_ended(client, duc, gate, echo):
    running, done = await client.send(duc, "slow", "go", wait=False), await client.send(duc, "echo", "hi")
    assert (await client.withdraw(duc, "slow", running.task_id)).state == "canceled"
    assert (await client.withdraw(duc, "echo", done.task_id)).state == "completed"
    assert await client.withdraw(duc, "echo", "no such task") is None
