import ast
import asyncio
import json
import re
from contextlib import contextmanager

import httpx2
import pytest

from lib.a2a_framework.client import A2ARequestFailed, AgentClient
from lib.a2a_framework.store import CUT_OFF
from lib.identity import redact
from lib.identity.client import IdentityClient
from lib.runs.record import BY_STAND_IN
from lib.stack import ANALYTICS, INVENTORY, Stack
from lib.web.background import BackgroundLoop
from lib.web.loopback import client_options
from tests.support.agents import RESTOCK, restocks, until
from tests.support.commands import served
from tests.support.model_server import ModelServer, Slow, calls, failure
from tests.support.scripts import ROOT, run_script

SQL = "Run `SELECT count(*) FROM orders`"
MADE = "was approved, and it was done."
RESTOCK_CALL = calls("request_restock", product="Lotus Air Laptop", quantity=20)


@pytest.fixture
def client(stack):
    return stack.agents.client


@pytest.fixture
def admin(login):
    return login("admin_thiem")


@pytest.fixture
async def asking(client, admin):
    return await client.send(admin, "inventory_agent", RESTOCK)


def states(reply):
    return [change.state for change in reply.changes]


def answer(client, session, task, text):
    return client.send(session, "inventory_agent", text, task_id=task.task_id)


async def test_a_task_streams_progress_and_returns_text_and_data(stack, client, admin):
    replies = [reply async for reply in client.stream(admin, "analytics_agent", "Revenue in March 2026")]
    (row,) = stack.company.rows("SELECT sum(revenue_vnd) AS total FROM revenue WHERE month = '2026-03'")
    assert list(dict.fromkeys(reply.state for reply in replies)) == ["submitted", "working", "completed"]
    assert "query_revenue answered." in [reply.note for reply in replies]
    assert f"{row['total']:,}" in replies[-1].text
    assert replies[-1].report.steps[0].result["total_vnd"] == row["total"]
    assert replies[-1].note == BY_STAND_IN


async def test_the_same_agent_runs_sql_for_duc_and_cannot_for_mai(stack, client, login):
    for_duc = await client.send(login("analyst_duc"), "analytics_agent", SQL)
    for_mai = await client.send(login("analyst_mai"), "analytics_agent", SQL)
    orders = str(stack.company.rows("SELECT count(*) AS n FROM orders")[0]["n"])
    assert orders in for_duc.text
    assert orders not in for_mai.text
    tool_calls = [
        entry for entry in stack.audit.entries(target=ANALYTICS) if entry.action.startswith("call ")
    ]
    assert [(entry.user_id, entry.actor, entry.action) for entry in tool_calls] == [
        ("analyst_duc", "analytics_agent", "call execute_sql")
    ]


async def test_a_model_set_after_the_start_is_used_and_its_failure_is_explained(client, admin, monkeypatch):
    await client.send(admin, "writer_agent", "Write a memo.")
    with ModelServer("A memo.", failure(401)) as model:
        model.configure(monkeypatch)
        assert (await client.send(admin, "writer_agent", "Write a memo.")).text == "A memo."
        refused = await client.send(admin, "writer_agent", "Write a memo.")
    assert refused.state == "failed"
    assert "OPENAI_API_KEY" in refused.text


async def test_a_model_that_never_stops_fails_its_task(client, admin, monkeypatch):
    with ModelServer(calls("stock_summary")) as model:
        model.configure(monkeypatch)
        reply = await client.send(admin, "inventory_agent", "Stock?")
    assert (reply.state, "step limit" in reply.text) == ("failed", True)


async def test_a_conversation_is_remembered_by_user_agent_and_context(client, login, admin, monkeypatch):
    with ModelServer("Noted.") as model:
        model.configure(monkeypatch)
        await client.send(admin, "writer_agent", "The codeword is mango.", context_id="shared")
        await client.send(admin, "writer_agent", "Again?", context_id="shared")
        await client.send(admin, "writer_agent", "Again?", context_id="other")
        await client.send(admin, "analytics_agent", "Again?", context_id="shared")
        await client.send(login("analyst_duc"), "writer_agent", "Again?", context_id="shared")
    assert ["mango" in json.dumps(request) for request in model.requests] == [True, True, False, False, False]


async def test_a_restock_is_recorded_once_and_only_after_a_yes(stack, client, admin, asking):
    assert (asking.state, "20" in asking.text) == ("input-required", True)
    unclear = await answer(client, admin, asking, "yes, but only 5")
    assert (unclear.state, unclear.text) == ("input-required", f"{asking.text}\nAnswer yes or no.")
    assert await restocks(stack, admin) == []
    assert (await answer(client, admin, asking, "Yes")).state == "completed"
    with pytest.raises(A2ARequestFailed, match=r"terminal state|already completed"):
        await answer(client, admin, asking, "yes")
    assert [(each["user_id"], each["quantity"]) for each in await restocks(stack, admin)] == [
        ("admin_thiem", 20)
    ]


async def test_a_refused_or_cancelled_restock_is_not_recorded(stack, client, admin, asking):
    assert (await answer(client, admin, asking, "no")).state == "completed"
    other = await client.send(admin, "inventory_agent", RESTOCK)
    assert (await client.cancel(admin, "inventory_agent", other.task_id)).state == "canceled"
    assert await restocks(stack, admin) == []


async def test_nobody_else_can_approve(stack, client, admin, login, asking):
    stack.grants.grant_agent("analyst_duc", "inventory_agent")
    stack.grants.grant_mcp("analyst_duc", INVENTORY, ["stock:write", "products:read"])
    duc = login("analyst_duc")
    with pytest.raises(A2ARequestFailed, match="not found"):
        await answer(client, duc, asking, "yes")
    await client.send(duc, "inventory_agent", "yes", context_id=asking.context_id)
    assert await restocks(stack, admin) == []


async def test_a_yes_does_not_outlive_the_right_to_restock(stack, client, admin, asking):
    stack.grants.withdraw_mcp("admin_thiem", INVENTORY, "stock:write")
    reply = await answer(client, admin, asking, "yes")
    stack.grants.grant_mcp("admin_thiem", INVENTORY, "stock:write")
    assert not reply.is_running
    assert await restocks(stack, admin) == []


async def test_approvals_at_once_record_one_restock(stack, client, admin, asking):
    replies = await asyncio.gather(
        *(answer(client, admin, asking, "yes") for _ in range(4)), return_exceptions=True
    )
    assert {getattr(reply, "state", type(reply)) for reply in replies} - {A2ARequestFailed} == {"completed"}
    assert len(await restocks(stack, admin)) == 1


async def test_a_second_click_does_not_approve_the_next_question(stack, client, admin, monkeypatch):
    another = calls("request_restock", product="Lotus Air Laptop", quantity=999)
    with ModelServer(RESTOCK_CALL, Slow(another, delay=1)) as model:
        model.configure(monkeypatch)
        asking = await client.send(admin, "inventory_agent", RESTOCK)
        await asyncio.gather(answer(client, admin, asking, "yes"), answer(client, admin, asking, "yes"))
        assert "999" in (await answer(client, admin, asking, "what?")).text
    assert [each["quantity"] for each in await restocks(stack, admin)] == [20]


async def test_a_yes_goes_to_its_own_task_when_two_wait_in_one_context(stack, client, admin, asking):
    await client.send(admin, "inventory_agent", RESTOCK.replace("20", "999"), context_id=asking.context_id)
    await answer(client, admin, asking, "yes")
    assert [each["quantity"] for each in await restocks(stack, admin)] == [20]


async def test_a_failure_after_the_restock_says_that_it_was_made(client, admin, monkeypatch):
    with ModelServer(RESTOCK_CALL, failure(401)) as model:
        model.configure(monkeypatch)
        reply = await answer(client, admin, await client.send(admin, "inventory_agent", RESTOCK), "yes")
    assert (reply.state, reply.text.endswith(MADE), states(reply)) == ("failed", True, ["made"])


@pytest.mark.parametrize("ending", ["step limit", "logout", "own fault"])
async def test_so_does_every_other_failure_after_it(stack, client, admin, login, monkeypatch, ending):
    def next_reply(body):
        if ending == "logout":
            stack.logout(admin)
        if ending == "own fault":
            monkeypatch.setattr("lib.a2a_framework.executor._report_of", None)
        return calls("stock_summary")

    with ModelServer(calls("stock_summary"), RESTOCK_CALL, next_reply) as model:
        model.configure(monkeypatch)
        reply = await answer(client, admin, await client.send(admin, "inventory_agent", RESTOCK), "yes")
    assert (reply.state, reply.text.endswith(MADE), states(reply)) == ("failed", True, ["made"])
    assert "stock_summary" not in reply.text
    assert len(await restocks(stack, login("admin_thiem"))) == 1


async def test_a_failure_after_a_no_tells_it_from_the_earlier_yes(client, admin, monkeypatch):
    another = calls("request_restock", product="Lotus Air Laptop", quantity=999)
    with ModelServer(RESTOCK_CALL, another, failure(401)) as model:
        model.configure(monkeypatch)
        asking = await client.send(admin, "inventory_agent", RESTOCK)
        await answer(client, admin, asking, "yes")
        reply = await answer(client, admin, asking, "no")
    assert (reply.state, states(reply)) == ("failed", ["made", "declined"])
    assert re.search(rf"20\b.*{MADE} .*999.* was not approved", reply.text)


async def test_a_refused_restock_is_said_to_be_not_done_whatever_the_model_says(client, admin, monkeypatch):
    with ModelServer(RESTOCK_CALL, "I have ordered them.") as model:
        model.configure(monkeypatch)
        reply = await answer(client, admin, await client.send(admin, "inventory_agent", RESTOCK), "no")
    assert re.match(r".*Lotus Air Laptop.* was not approved, so it was not done\.", reply.text)
    assert "not approved, so it was not done" in model.requests[1]["messages"][-1]["content"]


@pytest.mark.parametrize(("first", "second"), [("no", "yes"), ("yes", "no")])
async def test_a_restock_approved_once_in_two_is_not_called_undone(client, admin, monkeypatch, first, second):
    with ModelServer(RESTOCK_CALL, RESTOCK_CALL, "Ordered.") as model:
        model.configure(monkeypatch)
        asking = await client.send(admin, "inventory_agent", RESTOCK)
        await answer(client, admin, asking, first)
        *record, words = (await answer(client, admin, asking, second)).text.split("\n\n")
    assert ([line.endswith(MADE) for line in record], words) == (
        [first == "yes", second == "yes"],
        "Ordered.",
    )


async def test_tasks_memory_and_approvals_survive_a_restart_and_hold_no_credential(tmp_path, database):
    with Stack(state=tmp_path, database=database) as stack:
        admin, client = stack.login("admin_thiem", "admin456"), stack.agents.client
        done = await client.send(admin, "analytics_agent", "Revenue in Hanoi in March 2026")
        asking = await client.send(admin, "inventory_agent", RESTOCK)
    for name in ("tasks.db", "conversations.db"):
        stored = (tmp_path / name).read_bytes().decode("latin-1")
        assert "Lotus Air" in stored
        assert redact(stored) == stored
    with Stack(state=tmp_path, database=database) as stack:
        admin, client = stack.login("admin_thiem", "admin456"), stack.agents.client
        assert (await client.get(admin, "analytics_agent", done.task_id)).task == done.task
        follow_up = await client.send(admin, "analytics_agent", "And Da Nang?", context_id=done.context_id)
        assert follow_up.report.steps[0].arguments == {"month": "2026-03", "region": "Da Nang"}
        assert (await answer(client, admin, asking, "yes")).state == "completed"
        assert len(await restocks(stack, admin)) == 1


@contextmanager
def client_of(url):
    loop = BackgroundLoop()
    try:
        yield AgentClient(url, loop)
    finally:
        loop.close()


async def test_after_kill_9_a_running_task_has_failed_and_a_waiting_one_goes_on(tmp_path, monkeypatch):
    never = Slow("Never sent.", 600)
    with ModelServer("A memo.", RESTOCK_CALL, RESTOCK_CALL, never, never, "Ordered.") as model:
        model.configure(monkeypatch)
        with served(tmp_path) as server, client_of(server.url) as client:
            async with httpx2.AsyncClient(timeout=60, **client_options(server.url)) as http:
                admin = await IdentityClient(server.url, http).login("admin_thiem", "admin456")
            done = await client.send(admin, "writer_agent", "Write a memo.")
            asking = await client.send(admin, "inventory_agent", RESTOCK)
            ordering = await client.send(admin, "inventory_agent", RESTOCK)
            await client.send(admin, "inventory_agent", "yes", task_id=ordering.task_id, wait=False)
            running = await client.send(admin, "writer_agent", "Write a novel.", wait=False)
            await until(lambda: len(model.requests) == 5)
            server.kill()
        with served(tmp_path) as server, client_of(server.url) as client:
            tasks = {
                each.task_id: (each.state, each.text) for each in await client.tasks(admin, "writer_agent")
            }
            approved = await answer(client, admin, asking, "yes")
            ordered = await client.get(admin, "inventory_agent", ordering.task_id)
    (change,) = ordered.changes
    assert (ordered.state, ordered.text, change.state) == ("failed", f"{CUT_OFF} {change}", "made")
    assert tasks == {done.task_id: ("completed", "A memo."), running.task_id: ("failed", CUT_OFF)}
    assert [(step.tool, step.failed) for step in approved.report.steps] == [("request_restock", False)]


@pytest.fixture
def supervised(stack):
    stack.agents.serve_supervisor()
    for user_id in ("admin_thiem", "analyst_mai", "viewer_nam"):
        stack.grants.grant_agent(user_id, "supervisor")


async def test_the_served_supervisor_works_with_its_callers_rights(stack, client, login, admin, supervised):
    request = "Get the revenue for March 2026, and check which products are low on stock."
    replies = [reply async for reply in client.stream(admin, "supervisor", request)]
    assert {step.tool for step in replies[-1].report.steps} >= {"query_revenue"}
    assert {reply.progress.kind for reply in replies if reply.progress} == {"part", "call", "step", "text"}
    for_mai = await client.send(login("analyst_mai"), "supervisor", request)
    assert [step.tool for step in for_mai.report.steps] == ["query_revenue"]
    assert "inventory_agent, which analyst_mai may not call" in for_mai.text
    for_nam = await client.send(login("viewer_nam"), "supervisor", request)
    assert (for_nam.state, "not granted any agent" in for_nam.text) == ("failed", True)
    chain = {(entry.actor, entry.target) for entry in stack.audit.entries(user_id="analyst_mai")}
    assert chain >= {("supervisor", "analytics_agent"), ("analytics_agent", ANALYTICS)}
    assert "grants." not in for_mai.text + for_nam.text


async def test_a_served_supervisor_is_offered_no_supervisor(stack, client, admin, supervised, monkeypatch):
    stack.agents.serve_supervisor("second")
    stack.grants.grant_agent("admin_thiem", "second")
    with ModelServer("Nothing to do.") as model:
        model.configure(monkeypatch)
        await client.send(admin, "supervisor", "Hello")
    assert {tool["function"]["name"] for tool in model.requests[0]["tools"]} == set(stack.agents.cards)


async def test_its_approval_belongs_to_the_task_that_asked(stack, client, admin, supervised):
    async def say(text):
        return await client.send(admin, "supervisor", text, context_id="one")

    stale = await say(RESTOCK.replace("20", "7"))
    await say("yes")
    older = await say(RESTOCK.replace("20", "8"))
    asking = await say(RESTOCK)
    assert (await client.answer(admin, stale, "yes")).state == "failed"
    await client.cancel(admin, "supervisor", older.task_id)
    assert (await client.answer(admin, asking, "hm?")).needs_approval
    assert await restocks(stack, admin) == []
    done = await client.answer(admin, asking, "yes")
    assert (done.state, [change.state for change in done.changes]) == ("completed", ["made"])
    assert [each["quantity"] for each in await restocks(stack, admin)] == [20]


async def test_cancelling_its_task_cancels_the_agents_tasks(stack, client, admin, supervised, monkeypatch):
    asking = await client.send(admin, "supervisor", RESTOCK)
    await client.cancel(admin, "supervisor", asking.task_id)
    with ModelServer(calls("writer_agent", request="Write.", plan_again=False), Slow("Never.", 600)) as model:
        model.configure(monkeypatch)
        running = await client.send(admin, "supervisor", "Write a novel.", wait=False)
        await until(lambda: len(model.requests) == 2)
        await client.cancel(admin, "supervisor", running.task_id)
    for agent_id in ("inventory_agent", "writer_agent"):
        assert [task.state for task in await client.tasks(admin, agent_id)] == ["canceled"]


async def test_its_waiting_approval_survives_a_restart(tmp_path, database):
    with Stack(state=tmp_path, database=database) as stack:
        stack.agents.serve_supervisor()
        stack.grants.grant_agent("admin_thiem", "supervisor")
        asking = await stack.agents.client.send(stack.login("admin_thiem", "admin456"), "supervisor", RESTOCK)
    with Stack(state=tmp_path, database=database) as stack:
        stack.agents.serve_supervisor()
        admin = stack.login("admin_thiem", "admin456")
        assert (await stack.agents.client.answer(admin, asking, "yes")).state == "completed"
        assert len(await restocks(stack, admin)) == 1


def test_the_demo_script_runs():
    printed = run_script("scripts/a2a_demo.py")
    assert "analyst_duc -> analytics_agent -> call execute_sql" in printed
    assert "admin_thiem -> inventory_agent -> call request_restock" in printed
    assert printed.count("Refused: ") == 3


async def test_the_manuals_examples_run(stack, capsys):
    manual = (ROOT / "docs" / "a2a.md").read_text(encoding="utf-8")
    code = "\n".join(re.findall(r"```python\n(.*?)```", manual, re.DOTALL))
    await eval(compile(code, "a2a.md", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), {"stack": stack})
    printed = capsys.readouterr().out
    assert MADE in printed
    assert printed.count("warranty of 24 months") == 2
