"""A graph's task: its text as it comes, its questions, and what each ending says of approved changes."""

import asyncio
import json
import threading

import pytest
from langchain.agents import create_agent
from starlette.responses import JSONResponse

from lib.a2a_framework import server, watch
from lib.a2a_framework.executor import CHECK_FIRST, Rejected
from lib.errors import WorkshopError
from lib.mcp_framework import ScopedServer
from lib.mcp_framework.tools import langchain_tools
from lib.stack import INVENTORY
from tests.support.agents import RESTOCK, message, restocks, rpc, serve, until
from tests.support.model_server import Call, ModelServer, Reply, Slow, calls

AGENT = "inventory_agent"
FIFTY, MANY = (calls("request_restock", product="Lotus Air Laptop", quantity=n) for n in (50, 9000))
WORDS = " ".join(f"word{'abcdefghij'[n % 10]}" for n in range(60))


@pytest.fixture
def admin(login):
    return login("admin_thiem")


@pytest.fixture
def model(monkeypatch):
    with ModelServer() as running:
        yield running.configure(monkeypatch)


async def quantities(stack, admin):
    return [each["quantity"] for each in await restocks(stack, admin)]


def states(reply):
    return [change.state for change in reply.changes]


async def test_steps_and_text_arrive_while_the_model_writes(client, admin, model):
    model.script = [Reply("Let me look.", [Call("stock_summary", {})]), Slow(WORDS, between_chunks=0.01)]
    replies = [reply async for reply in client.stream(admin, AGENT, "Stock?")]
    told = [reply.progress for reply in replies if reply.progress]
    kinds = [each.kind for each in told]
    pieces = [each.text for each in told[kinds.index("step") + 1 :]]
    assert (kinds[0], [kind for kind in kinds if kind != "text"]) == ("text", ["call", "step"])
    assert "".join(pieces) == replies[-1].answer == replies[-1].text == WORDS
    assert len(pieces) > 2
    assert any(reply.is_running and reply.answer and reply.answer != WORDS for reply in replies[-4::-1])
    stored = await client.get(admin, AGENT, replies[-1].task_id)
    assert [part.text for part in stored.task.artifacts[0].parts] == [WORDS]


async def test_a_call_that_does_not_stream_does_not_stream_the_model(client, admin, model):
    await client.send(admin, AGENT, "Stock?")
    assert not model.requests[0].get("stream")


@pytest.mark.parametrize(
    ("reason", "said", "word"),
    [
        ("length", {"content": "Revenue was"}, "cut off"),
        ("content_filter", {"content": "Revenue was"}, "filter"),
        ("stop", {"content": None, "refusal": "I will not."}, "refused"),
    ],
)
async def test_an_unfinished_answer_fails_its_task_and_says_why(client, admin, model, reason, said, word):
    choice = {"index": 0, "finish_reason": reason, "message": {"role": "assistant", **said}}
    model.script = [JSONResponse({"id": "1", "object": "chat.completion", "model": "m", "choices": [choice]})]
    reply = await client.send(admin, "writer_agent", "Write a memo.")
    assert (reply.state, reply.answer) == ("failed", said["content"] or "")
    assert word in reply.text


async def test_a_doubt_stands_beside_the_answer_and_the_report_has_the_rows(client, admin, model):
    answer = "Revenue in March 2026 was 123,456,789 VND."
    model.script = [calls("query_revenue", month="2026-03"), answer]
    reply = await client.send(admin, "analytics_agent", "Revenue in March 2026?")
    (doubt,) = reply.report.doubts
    assert (reply.text, "123,456,789" in answer[doubt.start : doubt.end]) == (answer, True)
    assert reply.caveats == [doubt.message] == [reply.note]
    assert len(json.loads(reply.report.steps[0].source.result)["rows"]) == 3


async def test_a_function_rejects_a_request_with_a_reason(stack, client, duc):
    def picky(text):
        raise Rejected("Name a laptop.")

    serve(stack, "picky", picky)
    reply = await client.send(duc, "picky", "go")
    assert (reply.state, reply.text) == ("rejected", "Name a laptop.")


async def test_both_of_two_tasks_side_by_side_are_remembered(client, admin, model):
    model.script = ["Noted.", Slow("Noted.", 0.3), "Noted."]

    async def say(text):
        return await client.send(admin, "writer_agent", text, context_id="shared")

    await say("First apple.")
    await asyncio.gather(say("Then mango."), say("Then lychee."))
    await say("Which fruits?")
    said = [each["content"] for each in model.requests[-1]["messages"] if each["role"] == "user"]
    assert sorted(said) == ["First apple.", "Then lychee.", "Then mango.", "Which fruits?"]


async def test_a_long_conversation_stops_growing(stack, client, admin, model, monkeypatch):
    monkeypatch.setattr("lib.runs.guardrails.REMEMBERED_TURNS", 2)
    for text in "abcd":
        await client.send(admin, "writer_agent", text, context_id="long")
    thread = {"configurable": {"thread_id": "admin_thiem/writer_agent/context/long"}}
    kept = (await stack.agents._registry._memory.aget_tuple(thread)).checkpoint["channel_values"]["messages"]
    assert [each.text for each in kept] == ["c", "Hello.", "d", "Hello."]


async def test_any_graph_that_is_served_asks_before_a_change(stack, client, admin, model):
    async def bare(text):
        return create_agent(stack.chat_model(), await langchain_tools(stack.agents.connect(INVENTORY)))

    model.script = [FIFTY, "Ordered."]
    serve(stack, "bare", bare, users=["admin_thiem"], servers=INVENTORY)
    asking = await client.send(admin, "bare", RESTOCK)
    assert (asking.needs_approval, await quantities(stack, admin)) == (True, [])
    done = await client.answer(admin, asking, "yes")
    assert (states(done), await quantities(stack, admin)) == (["made"], [50])
    assert str(done.changes[0]) in done.note


@pytest.mark.parametrize("same_id_as_the_request", [False, True])
async def test_a_yes_that_is_sent_again_approves_nothing_more(
    stack, http, client, admin, model, same_id_as_the_request
):
    model.script = [FIFTY, MANY, "Done."]
    headers, fields = await client.headers(admin, AGENT), {"messageId": "1"} if same_id_as_the_request else {}

    def send(params, method="SendMessage"):
        return rpc(http, AGENT, headers, method, params)

    task_id = send(message(RESTOCK, **fields)).json()["result"]["task"]["id"]
    yes = message("yes", taskId=task_id, **fields)
    assert send(yes).json() == send(yes).json()
    assert "INPUT_REQUIRED" in send(yes, "SendStreamingMessage").text
    assert await quantities(stack, admin) == [50]
    no = message("no", taskId=task_id, **fields)
    assert send(no).json()["result"] == send(no).json()["result"]
    assert states(await client.get(admin, AGENT, task_id)) == ["made", "declined"]


async def test_a_yes_answers_only_the_question_it_was_given_for(stack, client, admin, model):
    model.script = [FIFTY, MANY, "Done."]
    first = await client.send(admin, AGENT, RESTOCK)
    await client.answer(admin, first, "hm?")
    second = await client.answer(admin, first, "yes")
    again = await client.answer(admin, first, "yes")
    assert again.text == f"{second.text}\n{watch.NOT_THIS_QUESTION}"
    assert (again.question_id, await quantities(stack, admin)) == (second.question_id, [50])
    assert states(await client.answer(admin, second, "yes")) == ["made", "made"]


@pytest.mark.parametrize("streams", [False, True])
async def test_a_yes_to_a_task_never_approves_a_question_that_its_sender_did_not_get(
    stack, http, client, admin, model, streams
):
    async def say_yes():
        if streams:
            return [each async for each in client.stream(admin, AGENT, "yes", task_id=task_id)][-1]
        return await client.send(admin, AGENT, "yes", task_id=task_id)

    model.script = [FIFTY, MANY, "Done."]
    task_id = (await client.send(admin, AGENT, RESTOCK)).task_id
    rpc(http, AGENT, await client.headers(admin, AGENT), "SendMessage", message("yes", taskId=task_id))
    assert watch.NOT_THIS_QUESTION in (await say_yes()).text
    assert await quantities(stack, admin) == [50]
    assert states(await say_yes()) == ["made", "made"]


async def test_an_id_written_by_hand_begins_a_new_task_once_the_user_has_gone_on(http, client, admin, model):
    model.script = [FIFTY]
    headers = await client.headers(admin, AGENT)

    def begin():
        return rpc(http, AGENT, headers, "SendMessage", message(RESTOCK, messageId="1")).json()["result"][
            "task"
        ]["id"]

    first = begin()
    assert begin() == first
    await client.send(admin, AGENT, "hm?", task_id=first)
    second = begin()
    await client.cancel(admin, AGENT, second)
    assert len({first, second, begin()}) == 3


@pytest.mark.parametrize("how", ["cancel the task", "cancel the caller"])
async def test_a_cancel_after_the_change_says_that_it_was_made(client, admin, model, how):
    model.script = [FIFTY, Slow("Never sent.", 600)]
    asking = await client.send(admin, AGENT, RESTOCK)
    caller = asyncio.create_task(client.answer(admin, asking, "yes"))
    await until(lambda: len(model.requests) == 2)
    if how == "cancel the task":
        assert (await client.cancel(admin, AGENT, asking.task_id)).task.status == (await caller).task.status
    else:
        caller.cancel()
        with pytest.raises(asyncio.CancelledError):
            await caller
    ended = await client.withdraw(admin, AGENT, asking.task_id)
    assert (ended.state, states(ended)) == ("canceled", ["made"])
    assert ended.text == f"{watch.CANCELLED} {ended.changes[0]}"


@pytest.mark.parametrize(("tool_ends", "state"), [(True, "made"), (False, "approved")])
async def test_a_cancel_during_the_change_says_what_is_known(stack, client, admin, model, tool_ends, state):
    doors, begun, finish = ScopedServer("doors"), threading.Event(), threading.Event()

    @doors.tool(scope="doors:open")
    async def open_door() -> str:
        """Open the door."""
        begun.set()
        await until(finish.is_set)
        return "Open."

    async def porter(text):
        return create_agent(stack.chat_model(), await langchain_tools(stack.agents.connect("doors")))

    stack.serve_mcp(doors)
    stack.grants.grant_mcp("admin_thiem", "doors", "doors:open")
    serve(stack, "porter", porter, users=["admin_thiem"], servers="doors")
    model.script = [calls("open_door"), Slow("Never sent.", 600)]
    asking = await client.send(admin, "porter", "Open up.")
    await client.send(admin, "porter", "yes", task_id=asking.task_id, wait=False)
    await until(begun.is_set)
    asyncio.get_running_loop().call_later(0.1 if tool_ends else 600, finish.set)
    ended = await client.cancel(admin, "porter", asking.task_id)
    finish.set()
    assert (ended.state, states(ended)) == ("canceled", [state])


@pytest.mark.parametrize(("streams", "how"), [(False, "stop"), (True, "stop"), (True, "logout")])
async def test_a_caller_who_is_cut_off_after_a_yes_is_told_to_check(
    stack, client, admin, model, streams, how
):
    async def say_yes():
        if streams:
            return [each async for each in client.stream(admin, AGENT, "yes", task_id=asking.task_id)]
        return await client.answer(admin, asking, "yes")

    model.script = [FIFTY, Slow("Never sent.", 600)]
    asking = await client.send(admin, AGENT, RESTOCK)
    caller = asyncio.create_task(say_yes())
    await until(lambda: len(model.requests) == 2)
    await asyncio.to_thread(stack.stop if how == "stop" else lambda: stack.logout(admin))
    with pytest.raises(WorkshopError, match=CHECK_FIRST):
        await caller


async def test_a_declined_call_is_not_told_as_a_failure(client, admin, model):
    model.script = [FIFTY, "Fine."]
    asking = await client.send(admin, AGENT, RESTOCK)
    notes = [each.note async for each in client.stream(admin, AGENT, "no", task_id=asking.task_id)]
    assert "request_restock was declined." in notes


async def test_a_cancel_at_the_second_question_names_the_first_change(
    stack, client, admin, model, monkeypatch
):
    monkeypatch.setattr(server, "WAITING_SECONDS", 0.01)

    async def inventory(text):
        return create_agent(stack.chat_model(), await langchain_tools(stack.agents.connect(INVENTORY)))

    serve(stack, "forgetful", inventory, users=["admin_thiem"], servers=INVENTORY)
    model.script = [FIFTY, MANY]
    asking = await client.answer(admin, await client.send(admin, "forgetful", RESTOCK), "yes")
    await asyncio.sleep(0.1)  # By now the task has left memory.
    ended = await client.cancel(admin, "forgetful", asking.task_id)
    assert (ended.text, states(ended)) == (f"{watch.UNANSWERED} {asking.changes[0]}", ["made"])


async def test_a_change_that_failed_is_said_to_have_failed_whatever_the_model_says(
    stack, client, admin, model
):
    model.script = [FIFTY, "I ordered 50 laptops."]
    asking = await client.send(admin, AGENT, RESTOCK)
    stack.grants.withdraw_mcp("admin_thiem", INVENTORY, "stock:write")
    reply = await client.answer(admin, asking, "yes")
    assert (states(reply), reply.answer) == (["failed"], "I ordered 50 laptops.")
    assert reply.text == f"{reply.changes[0]}\n\nI ordered 50 laptops."


def fill_the_disk(stack, full=True):
    for database in stack.host.state._databases:
        database.execute(f"PRAGMA query_only = {full}")


@pytest.mark.parametrize("streamed", [False, True])
async def test_a_disk_that_fills_after_the_change_does_not_hide_it(stack, client, admin, model, streamed):
    model.script = [FIFTY, lambda body: fill_the_disk(stack) or "Ordered."]
    asking = await client.send(admin, AGENT, RESTOCK)
    if streamed:
        reply = [each async for each in client.stream(admin, AGENT, "yes", task_id=asking.task_id)][-1]
    else:
        reply = await client.answer(admin, asking, "yes")
    assert (reply.state, states(reply), str(reply.changes[0]) in reply.text) == ("failed", ["made"], True)
    fill_the_disk(stack, full=False)
    assert (await client.get(admin, AGENT, asking.task_id)).changes == reply.changes


async def test_a_change_whose_approval_cannot_be_stored_is_not_made(stack, client, admin, model):
    model.script = [FIFTY, "Ordered."]
    asking = await client.send(admin, AGENT, RESTOCK)
    stack.agents._registry.changes._database.execute("PRAGMA query_only = ON")
    reply = await client.answer(admin, asking, "yes")
    assert (reply.state, states(reply), await quantities(stack, admin)) == ("failed", ["failed"], [])
