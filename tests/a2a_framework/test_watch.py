import asyncio
import sys

import pytest
from a2a.server.agent_execution import AgentExecutor

from lib.a2a_framework import watch
from lib.errors import WorkshopError
from lib.identity import AccessDenied, current_caller
from tests.support.agents import PATIENCE, serve, until


class Forgetful(AgentExecutor):
    async def execute(self, context, event_queue):
        await event_queue.enqueue_event(watch.task_for(context))

    async def cancel(self, context, event_queue):
        pass


class Broken(Forgetful):
    async def execute(self, context, event_queue):
        raise KeyError(f"/srv/private/path {current_caller().credential}")


@pytest.mark.parametrize("finishes_at_once", [False, True])
@pytest.mark.parametrize("ending", ["logout", "withdrawal"])
async def test_a_task_fails_when_its_rights_end(stack, client, duc, gate, ending, finishes_at_once):
    call = asyncio.create_task(client.send(duc, "slow", "go"))
    await until(gate.entered.is_set)
    if ending == "logout":
        stack.logout(duc)
    else:
        stack.grants.withdraw_agent("analyst_duc", "slow")
    if finishes_at_once:
        gate.opened.set()
    reply = await asyncio.wait_for(call, PATIENCE)
    await until(gate.left.is_set)
    assert reply.state == "failed"
    assert gate.answer not in str(reply.task)
    assert any(reply.task_id in entry.action for entry in stack.audit.entries(allowed=False))


async def test_a_stream_whose_rights_end_raises_the_reason(stack, client, duc, gate):
    with pytest.raises(AccessDenied, match="analyst_duc may not call slow"):
        async for _ in client.stream(duc, "slow", "go"):
            stack.grants.withdraw_agent("analyst_duc", "slow")


async def test_so_does_a_stream_that_is_cut_before_its_first_event(stack, client, duc):
    class Quitter(Forgetful):
        async def execute(self, context, event_queue):
            stack.grants.withdraw_agent("analyst_duc", "quitter")

    serve(stack, "quitter", Quitter())
    with pytest.raises(AccessDenied, match="analyst_duc may not call quitter"):
        await anext(client.stream(duc, "quitter", "go"))


async def test_an_exceptions_text_goes_to_the_log_and_not_to_the_caller(stack, client, duc, caplog):
    serve(stack, "broken", Broken())
    replies = [await client.send(duc, "broken", "go"), *[r async for r in client.stream(duc, "broken", "go")]]
    assert (replies[0].state, replies[-1].text) == ("failed", watch.OWN_FAULT)
    assert not any("private" in str(reply.task) for reply in replies)
    assert "/srv/private/path" in caplog.text
    assert (await client.headers(duc, "broken"))["X-API-Key"] not in caplog.text


async def test_a_failure_meant_for_users_reaches_them(stack, client, duc):
    def picky(text):
        raise WorkshopError("Name a city.")

    serve(stack, "picky", picky)
    reply = await client.send(duc, "picky", "go")
    assert (reply.state, reply.text) == ("failed", "Name a city.")


async def test_no_task_is_left_working(stack, client, duc, gate, monkeypatch):
    serve(stack, "forgetful", Forgetful())
    assert (await client.send(duc, "forgetful", "go")).text == watch.NO_ENDING
    monkeypatch.setattr(watch, "TASK_SECONDS", 0.1)
    assert "past the limit of 0.1 s" in (await client.send(duc, "slow", "go")).text


async def test_one_user_cannot_start_tasks_without_end(client, duc, login, gate, monkeypatch):
    monkeypatch.setattr(watch, "TASKS_PER_USER", 1)
    first = await client.send(duc, "slow", "go", wait=False)
    await until(gate.entered.is_set)
    assert "has 1 tasks running" in (await client.send(duc, "slow", "go")).text
    assert (await client.send(login("analyst_mai"), "slow", "go", wait=False)).is_running
    await client.cancel(duc, "slow", first.task_id)
    gate.opened.set()
    assert (await client.send(duc, "slow", "go")).text == gate.answer


async def gives_up(text):
    raise asyncio.CancelledError


async def exits(text):
    sys.exit(text)


@pytest.mark.parametrize(
    ("agent", "said"), [(gives_up, watch.OWN_FAULT), (exits, "sys.exit()"), (sys.exit, "sys.exit()")]
)
async def test_an_agent_that_cancels_itself_or_exits_fails_its_task_alone(
    stack, client, duc, echo, agent, said
):
    serve(stack, "quitter", agent)
    reply = await asyncio.wait_for(client.send(duc, "quitter", "go"), PATIENCE)
    assert (reply.state, said in reply.text) == ("failed", True)
    assert (await client.send(duc, "echo", "hi")).state == "completed"


@pytest.mark.parametrize("error", [asyncio.CancelledError, SystemExit])
async def test_a_task_is_cancelled_whatever_its_executor_raises_on_the_cancel(stack, client, duc, error):
    class Stubborn(Forgetful):
        async def execute(self, context, event_queue):
            await super().execute(context, event_queue)
            await asyncio.Event().wait()

        async def cancel(self, context, event_queue):
            raise error

    serve(stack, "stubborn", Stubborn())
    task = await client.send(duc, "stubborn", "go", wait=False)
    cancelled = await asyncio.wait_for(client.cancel(duc, "stubborn", task.task_id), PATIENCE)
    assert cancelled.state == "canceled"
