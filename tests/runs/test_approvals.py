"""No agent changes anything unasked, and every ending says what was changed."""

import asyncio

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langgraph.checkpoint.memory import InMemorySaver

from lib.agent_builder import build_analytics_agent, build_inventory_agent
from lib.errors import WorkshopError
from lib.mcp_framework.tools import NOT_APPROVED, NOT_CHANGED, langchain_tools
from lib.runs import PendingCall, ask, resume
from lib.runs.checkpoints import LatestCheckpoints
from lib.stack import INVENTORY
from lib.state import Database
from tests.support.agents import restocks
from tests.support.model_server import Call, Reply, Slow, calls, failure, raw

ORDER = calls("order", quantity=2)
DONE = "order(quantity=2) was approved, and it was done."


@pytest.fixture(params=["ours", "bare", "batched", "per_call"])
def build_careful(request, stack, shop):
    """Our agent, a student's with no thought of approval, and two with LangChain's middleware as well."""
    memory = InMemorySaver()

    async def built():
        if request.param == "ours":
            return await build_inventory_agent(shop.connection, stack.chat_model(), checkpointer=memory)
        middleware = []
        if request.param != "bare":
            middleware.append(HumanInTheLoopMiddleware({"order": True}, interrupt_mode=request.param))
        tools = await langchain_tools(shop.connection)
        return create_agent(stack.chat_model(), tools, middleware=middleware, checkpointer=memory)

    return built


@pytest.fixture
def asked(stack, shop, script):
    """Have an agent without a checkpointer ask for approval. Gives the function that answers it."""

    async def ask_first(*replies):
        script(*replies)
        agent = await build_analytics_agent(shop.connection, stack.chat_model())
        run = await ask(agent, "Order.", shop.session)
        assert run.approval
        return lambda approve, **options: resume(agent, approve, shop.session, thread=run.thread, **options)

    return ask_first


@pytest.mark.parametrize(("approve", "ordered"), [(True, [2, 3]), (False, [])])
async def test_a_change_waits_for_the_same_users_word(build_careful, script, shop, approve, ordered):
    script(Reply(calls=[Call("sales", {}), *(Call("order", {"quantity": n}) for n in (2, 3))]), "Done.")
    run = await ask(await build_careful(), "Order.", shop.session)
    assert run.approval == [PendingCall("order", {"quantity": n}) for n in (2, 3)] and shop.ordered == []
    assert run.answer == "Do you approve order(quantity=2) and order(quantity=3)?"
    agent = await build_careful()
    with pytest.raises(WorkshopError, match="Nothing waits for viewer_nam"):
        await resume(agent, True, "viewer_nam", thread=run.thread)
    done = await resume(agent, approve, shop.session, thread=run.thread)
    assert (done.question, done.answer, done.approval, len(done.steps)) == ("Order.", "Done.", None, 3)
    assert ("order(quantity=2) was not approved, so it was not done." in done.caveats) != approve
    with pytest.raises(WorkshopError, match="Nothing waits"):
        await resume(agent, True, shop.session, thread=run.thread)
    assert sorted(shop.ordered) == ordered


async def test_a_new_question_drops_the_call_that_waited(build_careful, script, shop):
    model = script(calls("order", quantity=2), "Hello.")
    agent = await build_careful()
    await ask(agent, "Order.", shop.session, thread="t")
    with pytest.raises(WorkshopError, match="True or refuse with False"):
        await resume(agent, "no", shop.session, thread="t")
    assert (await ask(agent, "Never mind.", shop.session, thread="t")).approval is None
    assert [message["role"] for message in model.requests[1]["messages"][-2:]] == ["tool", "user"]
    with pytest.raises(WorkshopError, match="Nothing waits"):
        await resume(agent, True, shop.session, thread="t")
    assert shop.ordered == []


async def test_a_plain_invoke_changes_nothing_either(build, script, shop):
    script(ORDER, "Done.")
    agent = await build()
    assert "__interrupt__" in await agent.ainvoke({"messages": "Order."})
    assert shop.ordered == []


async def test_each_change_of_a_turn_is_asked_for_and_stays_on_record(build_careful, script, shop):
    same_id = raw(
        {"tool_calls": [{"id": "1", "function": {"name": "order", "arguments": '{"quantity": 2}'}}]}
    )
    script(same_id, same_id, same_id, "I ordered them all.")
    agent = await build_careful()
    run = await ask(agent, "Order.", shop.session)
    for approve in True, False, True:
        assert run.approval
        run = await resume(agent, approve, shop.session, thread=run.thread)
    assert [change.state for change in run.changes] == ["made", "declined", "made"]
    assert shop.ordered == [2, 2] and run.caveats == [str(run.changes[1])]
    assert (run.steps[1].declined, run.steps[1].result) == (True, NOT_APPROVED)


async def test_a_failed_change_is_a_caveat_whatever_the_model_claims(asked, shop):
    answer = await asked(calls("order", quantity=13), "I ordered them.")
    run = await answer(True)
    assert run.answer == "I ordered them." and shop.ordered == []
    assert run.caveats == [
        "order(quantity=13) was approved, but it failed and was not done. The supplier is shut."
    ]


async def test_a_call_that_could_not_work_is_never_asked_about(build, script, shop):
    script(calls("order", quantity="many"), "I ordered them.")
    run = await ask(await build(), "Order.", shop.session)
    assert run.approval is None and run.caveats[0].startswith(NOT_CHANGED)


async def test_an_error_after_the_change_says_that_it_was_made(asked, shop):
    answer = await asked(ORDER, failure(401))
    with pytest.raises(WorkshopError, match="OPENAI_API_KEY") as error:
        await answer(True)
    assert str(error.value).endswith(DONE) and shop.ordered == [2]


async def test_a_logout_before_the_change_says_that_it_was_not_made(asked, stack, shop):
    answer = await asked(ORDER)
    stack.logout(shop.session)
    with pytest.raises(WorkshopError, match=r"(?i)log in again.* failed and was not done"):
        await answer(True)


@pytest.mark.parametrize("last_heard", ["approved", "made"])
async def test_a_cancel_says_what_was_made(asked, shop, last_heard, monkeypatch):
    monkeypatch.setattr("lib.runs.asking.GRACE_SECONDS", 60)
    answer, states = await asked(ORDER, Slow("Late.", 600)), []

    def hear(progress):
        if progress.change:
            states.append(progress.change.state)
            if states[-1] == last_heard:
                asyncio.get_running_loop().call_soon(answering.cancel)

    answering = asyncio.create_task(answer(True, on_progress=hear))
    with pytest.raises(asyncio.CancelledError) as cancelled:
        await answering
    assert (states, shop.ordered, cancelled.value.__notes__) == (["approved", "made"], [2], [DONE])


async def test_a_change_is_not_made_if_its_approval_cannot_be_recorded(asked, shop):
    def full_disk(progress):
        raise WorkshopError("The disk is full.")

    answer = await asked(ORDER, "Done.")
    with pytest.raises(WorkshopError, match=r"full\.$"):
        await answer(True, on_progress=full_disk)
    assert shop.ordered == []


async def test_a_yes_given_twice_at_once_makes_one_change(asked, shop):
    answer = await asked(ORDER, "Done.")
    run, again = await asyncio.gather(answer(True), answer(True), return_exceptions=True)
    assert (run.answer, type(again), shop.ordered) == ("Done.", WorkshopError, [2])


async def test_one_approved_call_that_is_replayed_after_a_crash_is_one_change(stack, login, script):
    script(calls("request_restock", product="LAP-AIR", quantity=5), "Ordered.")
    admin, memory = login("admin_thiem"), LatestCheckpoints(Database())
    connection = stack.connect(admin, INVENTORY)
    agent = await build_inventory_agent(connection, stack.chat_model(), checkpointer=memory)
    await ask(agent, "Restock.", admin, thread="first")
    await memory.acopy_thread("admin_thiem/first", "admin_thiem/replayed")
    for thread in "first", "replayed":
        assert (await resume(agent, True, admin, thread=thread)).changes[0].state == "made"
    with pytest.raises(WorkshopError, match=r"Nothing waits.*Order 5 units.* it was done"):
        await resume(agent, True, admin, thread="first")
    assert len(await restocks(stack, admin)) == 1
