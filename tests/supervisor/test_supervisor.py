import ast
import asyncio
import json
import re
import threading
from dataclasses import replace
from pathlib import Path

import pytest
from a2a.helpers import new_text_part
from a2a.server.agent_execution import AgentExecutor
from hypothesis import given
from hypothesis import strategies as st
from langchain_core.language_models import GenericFakeChatModel
from starlette.responses import Response

import lib.supervisor
from lib.a2a_framework.executor import Rejected
from lib.a2a_framework.watch import OWN_FAULT, task_for, updater_for
from lib.errors import WorkshopError
from lib.identity import Credential, NotAuthenticated
from lib.models.endpoint import ModelError
from lib.runs.guardrails import REMEMBERED_TURNS
from lib.runs.record import BY_STAND_IN
from lib.supervisor import DelegatedPart, Supervisor
from lib.supervisor.plan import MAX_DELEGATIONS, MAX_PLANS, MOST_OFFERS, orders_ready
from lib.workspace import Workspace
from tests.support.agents import PATIENCE, RESTOCK, Gate, restocks, serve, until
from tests.support.model_server import Call, Reply, Slow, calls, failure, raw
from tests.support.scripts import run_script

REQUEST = "Show revenue for March 2026, and check which products are low on stock. Then write a summary."
MADE_OR_UNKNOWN = "20 units.* was approved, and (it was done|may or may not have been done)"
RESTOCK_CALL = calls("request_restock", product="Lotus Air Laptop", quantity=20)


def parts(plan_again=True, **requests):
    """One turn of a plan. A request may be a dict of arguments."""
    planned = []
    for agent_id, request in requests.items():
        arguments = request if isinstance(request, dict) else {"request": request}
        planned.append(Call(agent_id, {**arguments, "plan_again": plan_again}))
    return Reply(calls=planned)


def then(request):
    return {"request": request, "needs_results": True}


def states(outcome):
    return {each.agent_id: each.state for each in outcome.delegations}


async def test_an_agent_that_is_not_granted_is_not_advertised_under_its_tools_name(supervisor, login, model):
    model.script = ["You could try `ungranted_writer_agent`."]
    answer = (await supervisor.ask(login("analyst_mai"), "Hello")).answer
    assert "writer_agent (not granted)" in answer
    assert "ungranted_" not in answer


async def test_a_name_in_place_of_a_session_is_explained(stack, supervisor):
    with pytest.raises(WorkshopError, match="needs a session"):
        await supervisor.ask("analyst_duc", "Hello")
    with pytest.raises(NotAuthenticated, match="Pass the SessionToken"):
        await stack.agents.client.send("analyst_duc", "analytics_agent", "Hello")


def test_the_graph_can_be_drawn_and_its_code_names_no_agent(stack, supervisor):
    assert "dispatch -.-> delegate" in supervisor.graph.get_graph().draw_mermaid()
    files = Path(lib.supervisor.__file__).parent.glob("*.py")
    code = "".join(path.read_text(encoding="utf-8") for path in files).lower()
    assert not [word for word in [*stack.agents.cards, "revenue", "stock", "analytics"] if word in code]


@pytest.mark.parametrize(
    ("question", "leaves_rows_out"),
    [(REQUEST, False), ("Give me revenue for March 2026, stock and a summary", True)],
)
async def test_a_request_is_split_and_the_writer_is_handed_the_results(
    stack, supervisor, admin, question, leaves_rows_out
):
    outcome = await supervisor.ask(admin, question)
    revenue, stock, summary = outcome.delegations
    assert [revenue.tools, stock.tools, summary.tools] == [["query_revenue"], ["stock_summary"], []]
    assert summary.material == ["analytics_agent", "inventory_agent"]
    assert summary.start >= max(each.start + each.seconds for each in (revenue, stock))
    (row,) = stack.company.rows("SELECT sum(revenue_vnd) AS total FROM revenue WHERE month = '2026-03'")
    assert f"{row['total']:,}" in summary.answer
    assert [each.shown for each in outcome.delegations] == [False, leaves_rows_out, True]
    assert outcome.answer == (f"{stock.answer}\n\n" if leaves_rows_out else "") + summary.answer
    assert (outcome.missing, outcome.caveats, outcome.notice, outcome.model_calls) == ([], [], BY_STAND_IN, 6)


@pytest.mark.parametrize("question", [REQUEST, "Give me revenue, stock and a summary"])
async def test_parts_that_are_not_granted_are_named_and_sent_to_nobody(stack, supervisor, login, question):
    outcome = await supervisor.ask(login("analyst_mai"), question)
    assert states(outcome) == {"analytics_agent": "completed"}
    assert [each.agent_id for each in outcome.missing] == ["inventory_agent", "writer_agent"]
    assert outcome.answer.count("which analyst_mai may not call") == 2
    assert "Hanoi" in outcome.answer and "grant_agent" not in outcome.answer
    assert not stack.audit.entries(target="inventory_agent")


async def test_a_model_that_names_an_ungranted_agent_outright_gets_no_further(supervisor, duc, model):
    model.script = [parts(inventory_agent="Stock?"), "All is well."]
    outcome = await supervisor.ask(duc, "Stock?")
    assert outcome.delegations == []
    assert "analyst_duc may not call" in outcome.answer


async def test_a_viewer_gets_an_explanation_and_no_model_is_called(supervisor, login, model):
    outcome = await supervisor.ask(login("viewer_nam"), REQUEST)
    assert "viewer_nam is not granted any agent" in outcome.answer
    assert (outcome.delegations, outcome.model_calls, model.requests) == ([], 0, [])


async def test_a_new_agent_is_used_on_the_next_request_even_among_many(stack, supervisor, duc):
    question = "What is the warranty period?"
    assert (await supervisor.ask(duc, question)).delegations == []
    for number in range(MOST_OFFERS):
        serve(stack, f"filler_{number}", str.upper)
    serve(stack, "policies", lambda text: "It is 24 months.", "Knows the warranty period of products.")
    outcome = await supervisor.ask(duc, question)
    assert (states(outcome), outcome.unsupported) == ({"policies": "completed"}, [])
    assert "It is 24 months." in outcome.answer


async def test_independent_parts_run_at_the_same_time(stack, supervisor, duc, model):
    gates = {name: Gate(f"From {name}.") for name in "abc"}
    for name, gate in gates.items():
        serve(stack, name, gate.work)
    model.script = [parts(a="go", b="go", c="go"), ""]
    asking = asyncio.create_task(supervisor.ask(duc, "All three."))
    await until(lambda: all(gate.entered.is_set() for gate in gates.values()))
    for gate in gates.values():
        gate.opened.set()
    answer = (await asking).answer
    assert all(gate.answer in answer for gate in gates.values())


async def test_a_later_part_is_handed_the_earlier_results(stack, supervisor, duc, model):
    serve(stack, "count", lambda text: "There are 42.")
    serve(stack, "echo", lambda text: text)
    model.script = [parts(count="How many?"), parts(echo="Repeat."), "Done."]
    outcome = await supervisor.ask(duc, "Count, then repeat.")
    assert outcome.delegations[1].answer == 'Repeat.\n\n<material from="count">\nThere are 42.\n</material>'
    assert outcome.answer.count("There are 42.") == 1
    assert (outcome.model_calls, outcome.caveats) == (3, [])


async def test_a_failure_and_a_timeout_cost_only_their_own_parts(stack, supervisor, duc, model):
    gate = Gate()
    for name, agent in {
        "fine": lambda text: "Fine.",
        "broken": lambda text: 1 / 0,
        "slow": gate.work,
    }.items():
        serve(stack, name, agent)
        await stack.agents.client.tasks(duc, name)
    model.script = [parts(fine="a", broken="b", slow="c"), "Fine."]
    supervisor.delegation_seconds = 3
    outcome = await supervisor.ask(duc, "All three.")
    assert states(outcome) == {"fine": "completed", "broken": "failed", "slow": "timed-out"}
    assert outcome.answer.split("\n\n") == [
        "Fine.",
        f"Not done: “b”. {OWN_FAULT}",
        "Not done: “c”. slow did not finish within 3 s, so its task was cancelled.",
    ]
    assert [task.state for task in await stack.agents.client.tasks(duc, "slow")] == ["canceled"]


async def test_the_writer_is_not_asked_to_write_from_nothing(supervisor, duc):
    outcome = await supervisor.ask(duc, "Check the stock. Then write a summary.")
    assert outcome.delegations == []
    assert "anything to write from" in outcome.missing[1].reason


async def test_a_grant_withdrawn_during_a_part_costs_that_part_and_a_logout_all(
    stack, supervisor, duc, model
):
    async def ask_and_then(interfere):
        gate = Gate()
        serve(stack, "slow", gate.work)
        model.script = [parts(slow="go"), "Sorry."]
        asking = asyncio.create_task(supervisor.ask(duc, "Go."))
        await until(gate.entered.is_set)
        interfere()
        return await asyncio.wait_for(asking, PATIENCE)

    outcome = await ask_and_then(lambda: stack.grants.withdraw_agent("analyst_duc", "slow"))
    assert states(outcome) == {"slow": "refused"}
    with pytest.raises(NotAuthenticated):
        await ask_and_then(lambda: stack.logout(duc))


async def test_a_logout_while_the_model_writes_withholds_the_answer(stack, supervisor, duc, model):
    model.script = [lambda body: stack.logout(duc) or "The answer."]
    with pytest.raises(NotAuthenticated):
        await supervisor.ask(duc, "Go.")


async def test_an_interrupted_request_cancels_its_tasks_and_the_next_one_works(stack, supervisor, duc, model):
    gate = Gate()
    serve(stack, "slow", gate.work)
    model.script = [parts(slow="go"), "Hello."]
    asking = asyncio.create_task(supervisor.ask(duc, "Go."))
    await until(gate.entered.is_set)
    asking.cancel()
    await until(gate.left.is_set)
    assert (await supervisor.ask(duc, "Hi.")).answer == "Hello."


async def test_a_model_that_never_stops_is_stopped_and_the_results_are_delivered(
    stack, supervisor, duc, model
):
    serve(stack, "echo", lambda text: "Echo.")
    model.script = [parts(echo="again")]
    outcome = await supervisor.ask(duc, "Go.")
    assert (len(model.requests), len(outcome.delegations)) == (MAX_PLANS, 1)
    assert "Echo." in outcome.answer
    assert f"limit of {MAX_PLANS} steps" in outcome.answer


async def test_parts_past_the_limit_are_reported(stack, supervisor, duc, model):
    serve(stack, "echo", lambda text: "Echo.")
    model.script = [Reply(calls=[Call("echo", {"request": "x" * n}) for n in range(1, 15)]), "Done."]
    outcome = await supervisor.ask(duc, "Go.")
    assert (len(outcome.delegations), len(outcome.missing)) == (MAX_DELEGATIONS, 14 - MAX_DELEGATIONS)


async def test_a_request_has_a_deadline(supervisor, duc, model):
    model.script = [Slow("Late.", 600)]
    supervisor.request_seconds = 0.2
    assert "ran out of time" in (await supervisor.ask(duc, "Go.")).answer


async def test_the_model_is_told_of_unknown_tools_and_broken_arguments(supervisor, duc, model):
    model.script = [Reply(calls=[Call("nobody", {"request": "a"}), Call("writer_agent", "{oops")]), "Sorry."]
    assert (await supervisor.ask(duc, "Go.")).answer == "Sorry."
    told = [each["content"] for each in model.requests[1]["messages"] if each["role"] == "tool"]
    assert sorted(text.split(",")[0].split(":")[0] for text in told) == [
        "Call one of these",
        "The arguments were not a JSON object",
    ]


async def test_a_model_failure_is_an_error_unless_there_are_results_to_deliver(stack, supervisor, duc, model):
    serve(stack, "echo", lambda text: "Echo.")
    model.script = [failure(401), parts(echo="go"), failure(401)]
    with pytest.raises(ModelError):
        await supervisor.ask(duc, "Go.")
    outcome = await supervisor.ask(duc, "Go.")
    assert "Echo." in outcome.answer
    assert "model failed" in outcome.missing[0].reason


async def test_a_follow_up_builds_on_the_same_users_conversation(supervisor, admin, duc):
    await supervisor.ask(admin, "Revenue in Hanoi in March 2026")
    follow_up = await supervisor.ask(admin, "And Da Nang?")
    assert follow_up.delegations[0].report.steps[0].arguments == {"month": "2026-03", "region": "Da Nang"}
    assert "Da Nang" in (await supervisor.ask(admin, "Summarise that")).answer
    assert "Da Nang" not in (await supervisor.ask(admin, "Summarise that", thread="other")).answer
    assert "Da Nang" not in (await supervisor.ask(duc, "Summarise that")).answer


async def test_memory_goes_by_the_token_is_bounded_and_holds_no_credential(supervisor, admin, duc, model):
    await supervisor.ask(admin, "The codeword is mango.")
    await supervisor.ask(admin, "Codeword?")
    assert "mango" in json.dumps(model.requests[-1])
    await supervisor.ask(replace(duc, user_id="admin_thiem"), "Codeword?")
    assert "mango" not in json.dumps(model.requests[-1])
    with pytest.raises(NotAuthenticated):
        await supervisor.ask(replace(admin, token=Credential(admin.token[:-4] + "AAAA")), "Codeword?")
    for _ in range(REMEMBERED_TURNS):
        await supervisor.ask(admin, "More.")
    assert "mango" not in json.dumps(model.requests[-1])
    stored = supervisor.graph.checkpointer._database.all("SELECT body FROM checkpoints")
    assert not any(admin.token.encode() in body for (body,) in stored)


async def test_an_approval_goes_up_to_the_user_and_the_answer_back(stack, supervisor, admin, duc):
    asking = await supervisor.ask(admin, f"Show revenue; {RESTOCK}. Then write a summary.")
    assert states(asking) == {"analytics_agent": "completed", "inventory_agent": "input-required"}
    assert "Hanoi" in asking.answer
    assert asking.answer.endswith(asking.approval.answer)
    with pytest.raises(WorkshopError, match="Nothing waits for analyst_duc"):
        await supervisor.approve(duc, True)
    assert await restocks(stack, admin) == []
    done, again = await asyncio.gather(
        *(supervisor.approve(admin, True) for _ in "ab"), return_exceptions=True
    )
    done, again = (again, done) if isinstance(done, Exception) else (done, again)
    assert isinstance(again, WorkshopError)
    assert (set(states(done).values()), done.approval) == ({"completed"}, None)
    assert done.delegations[1].report.model_calls == 2
    assert "Lotus Air" in done.delegations[2].answer
    assert len(await restocks(stack, admin)) == 1


async def test_each_of_two_approvals_is_asked_for_by_itself(stack, supervisor, admin):
    first = await supervisor.ask(admin, f"{RESTOCK}; restock 7 units of Mekong Max Phone")
    second = await supervisor.ask(admin, "No")
    assert "20 units of Lotus Air" in first.approval.answer and "7 units of Mekong" in second.approval.answer
    with pytest.raises(WorkshopError, match="no longer the one that waits"):
        await supervisor.approve(admin, True, question_id=first.approval.question_id)
    assert (await supervisor.ask(admin, "yes")).approval is None
    assert [each["quantity"] for each in await restocks(stack, admin)] == [7]


async def test_another_request_withdraws_a_waiting_approval(stack, supervisor, admin):
    await supervisor.ask(admin, RESTOCK)
    assert "was not approved" in (await supervisor.ask(admin, "Show revenue")).caveats[0]
    with pytest.raises(WorkshopError, match="Nothing waits"):
        await supervisor.approve(admin, True)
    assert [task.state for task in await stack.agents.client.tasks(admin, "inventory_agent")] == ["canceled"]
    assert await restocks(stack, admin) == []


async def test_the_model_cannot_approve_for_the_user(stack, supervisor, admin, model):
    model.script = [parts(inventory_agent=RESTOCK), RESTOCK_CALL, parts(inventory_agent="yes"), "Done."]
    await supervisor.ask(admin, RESTOCK)
    await supervisor.ask(admin, "Whatever you think.")
    assert await restocks(stack, admin) == []


async def test_a_yes_as_people_type_it_approves(stack, supervisor, admin):
    await supervisor.ask(admin, RESTOCK)
    await supervisor.ask(admin, "Yes, do it")
    assert len(await restocks(stack, admin)) == 1


@pytest.mark.parametrize("repeats", [False, True])
async def test_a_refused_restock_is_said_once_to_be_not_done(supervisor, admin, model, repeats):
    def closing(body):
        return body["messages"][-1]["content"] if repeats else "All done."

    model.script = [parts(inventory_agent=RESTOCK), RESTOCK_CALL, "I have ordered them.", closing]
    await supervisor.ask(admin, RESTOCK)
    outcome = await supervisor.approve(admin, False)
    assert outcome.answer.count("was not approved, so it was not done.") == 1
    assert "I have ordered" not in outcome.answer and outcome.delegations[0].status == "declined"


async def test_a_part_that_fails_after_a_yes_is_not_called_undone(supervisor, admin, model):
    model.script = [parts(inventory_agent=RESTOCK), RESTOCK_CALL, failure(401), "Sorry."]
    await supervisor.ask(admin, RESTOCK)
    answer = (await supervisor.approve(admin, True)).answer
    assert (answer.count("was approved, and it was done."), "Not done" in answer) == (1, False)


async def test_rights_that_end_just_after_a_yes_come_with_a_warning(stack, supervisor, admin, model):
    async def approve_and_then(interfere):
        stack.grants.grant_agent("admin_thiem", "inventory_agent")
        model.script = [parts(inventory_agent=RESTOCK), RESTOCK_CALL, lambda body: interfere() or "Done.", ""]
        model.requests.clear()
        await supervisor.ask(admin, RESTOCK)
        return await supervisor.approve(admin, True)

    outcome = await approve_and_then(lambda: stack.grants.withdraw_agent("admin_thiem", "inventory_agent"))
    assert re.search(MADE_OR_UNKNOWN, outcome.answer) and "Not done" not in outcome.answer
    with pytest.raises(NotAuthenticated, match=MADE_OR_UNKNOWN):
        await approve_and_then(lambda: stack.logout(admin))


async def test_an_open_question_takes_any_answer(stack, supervisor, duc):
    class Booker(AgentExecutor):
        async def execute(self, context, event_queue):
            updater = updater_for(context, event_queue)
            if context.current_task:
                await updater.complete(updater.new_agent_message([new_text_part(context.get_user_input())]))
            else:
                await event_queue.enqueue_event(task_for(context))
                await updater.requires_input(updater.new_agent_message([new_text_part("Where to?")]))

        async def cancel(self, context, event_queue):
            pass

    serve(stack, "flights", Booker(), "Books a flight.")
    assert (await supervisor.ask(duc, "Book a flight")).answer == "flights asks: Where to?"
    assert (await supervisor.ask(duc, "Huế")).delegations[0].answer == "Huế"


@pytest.mark.parametrize("text", ["", " \n", None, "x" * 100_001], ids=["empty", "blank", "none", "long"])
async def test_what_is_no_request_is_refused(supervisor, duc, text):
    with pytest.raises(WorkshopError, match="A request is a text"):
        await supervisor.ask(duc, text)


async def test_half_a_character_is_refused(supervisor, duc):
    for text, thread in [("Hi \ud83d", "main"), ("Hi", "\ud83d")]:
        with pytest.raises(WorkshopError, match="half of a character"):
            await supervisor.ask(duc, text, thread=thread)


@pytest.mark.parametrize(
    "question", ["What was the revenue in Hanoi in March 2026?", "Write the KPI report."]
)
async def test_one_agents_answer_is_passed_on_after_three_model_calls(supervisor, duc, question):
    outcome = await supervisor.ask(duc, question)
    assert (outcome.answer, outcome.model_calls) == (outcome.delegations[0].answer, 3)
    assert "Hanoi" in outcome.answer and outcome.caveats == []


async def test_dependent_parts_are_planned_in_one_turn(stack, supervisor, duc, model):
    serve(stack, "count", lambda text: "There are 42.")
    serve(stack, "echo", lambda text: f"Given {text.count('<material')} results.")
    model.script = [parts(False, count="How many?", echo=then("Use it."))]
    outcome = await supervisor.ask(duc, "Count, then use it.")
    assert (outcome.answer, len(model.requests)) == ("There are 42.\n\nGiven 1 results.", 1)
    await supervisor.ask(duc, "Again.")
    roles = [message["role"] for message in model.requests[1]["messages"]]
    assert roles == ["system", "user", "assistant", "tool", "tool", "assistant", "user"]


@given(st.lists(st.tuples(st.booleans(), st.booleans()), min_size=1, max_size=MAX_DELEGATIONS))
def test_no_plan_can_wait_for_itself(kinds):
    planned = [
        DelegatedPart("agent", f"{number}", number=number, is_writer=writes, needs_results=waits)
        for number, (writes, waits) in enumerate(kinds)
    ]
    state = {"delegations": planned, "messages": [], "earlier": [], "context_id": "c", "began": 0}
    for _ in planned:
        for order in orders_ready(state):
            planned[order.part.number] = replace(order.part, state="completed", answer="Done.")
    assert {part.state for part in planned} == {"completed"}


async def test_a_model_that_does_not_say_that_it_is_done_is_called_again(stack, supervisor, duc, model):
    serve(stack, "echo", str.upper)
    model.script = [calls("echo", request="first"), parts(False, echo="second")]
    assert [part.request for part in (await supervisor.ask(duc, "Both.")).delegations] == ["first", "second"]


async def test_a_rejected_part_is_planned_again(stack, supervisor, duc, model):
    def reject(text):
        raise Rejected("That is not my field.")

    serve(stack, "wrong", reject)
    serve(stack, "right", lambda text: "Here it is.")
    model.script = [parts(False, wrong="Find it."), parts(False, right="Find it.")]
    outcome = await supervisor.ask(duc, "Find it.")
    assert "not my field" in model.requests[1]["messages"][-1]["content"]
    assert outcome.answer.startswith("Here it is.")


async def test_parts_steps_and_text_are_told_on_the_callers_loop_as_they_happen(
    stack, supervisor, duc, model
):
    gate, heard, loop = Gate(), [], asyncio.get_running_loop()
    serve(stack, "slow", gate.work)

    def hear(progress):
        assert asyncio.get_running_loop() is loop
        heard.append(progress)

    plan = parts(False, analytics_agent="Revenue?", slow="Go.")
    model.script = [plan, calls("query_revenue", month="2026-03"), "Sales were good."]
    asking = asyncio.create_task(supervisor.ask(duc, "Both.", on_progress=hear))
    await until(lambda: asking.done() or any(each.state == "completed" for each in heard))
    first = [each for each in heard if (each.part, each.agent_id) == (0, "analytics_agent")]
    story = ["planned", "working", "call", "step", "text", "completed"]
    assert list(dict.fromkeys(each.state or each.kind for each in first)) == story
    assert "".join(each.text for each in first if each.kind == "text") == "Sales were good."
    gate.opened.set()
    assert (await asking).answer == f"Sales were good.\n\n{gate.answer}"


@pytest.mark.parametrize("reason", ["length", "content_filter"])
async def test_half_an_answer_is_neither_passed_on_nor_written_up(supervisor, duc, model, reason):
    plan = parts(False, analytics_agent="Best?", writer_agent="Write it up.")
    model.script = [plan, raw({"content": "The best region is"}, reason)]
    outcome = await supervisor.ask(duc, "Best, then a memo.")
    assert [each.agent_id for each in outcome.missing] == ["analytics_agent", "writer_agent"]
    assert outcome.caveats and outcome.caveats[0] in outcome.answer and len(model.requests) == 2


async def test_another_librarys_model_fails_with_a_model_error_too(stack, duc):
    supervisor = Supervisor(stack.agents.client, lambda: GenericFakeChatModel(messages=iter([])))
    with pytest.raises(ModelError, match="NotImplementedError"):
        await supervisor.ask(duc, "Go.")


@pytest.mark.parametrize("word", ["no", "Yes please"])
async def test_a_stray_yes_or_no_goes_to_nobody_unless_a_question_was_asked(supervisor, duc, model, word):
    model.script = ["Shall I go on?", "Very well."]
    assert "Nothing waits" in (await supervisor.ask(duc, word)).answer and model.requests == []
    await supervisor.ask(duc, "Hello.")
    assert (await supervisor.ask(duc, word)).answer == "Very well."


@pytest.mark.parametrize(("product", "quantity"), [("Mekong", 5), ("iPhone 15", 5), ("Lotus Air Laptop", 0)])
async def test_a_restock_that_cannot_work_is_not_asked_about(supervisor, admin, model, product, quantity):
    call = calls("request_restock", product=product, quantity=quantity)
    model.script = [parts(False, inventory_agent="Restock."), call, "I ordered them."]
    outcome = await supervisor.ask(admin, "Restock.")
    assert outcome.approval is None and outcome.caveats[0].startswith("Nothing was changed.")


async def test_a_failed_restock_is_told_from_the_record(stack, supervisor, admin, model):
    model.script = [parts(False, inventory_agent=RESTOCK), RESTOCK_CALL, "I ordered 20 laptops."]
    await supervisor.ask(admin, RESTOCK)
    stack.grants.withdraw_mcp("admin_thiem", "datatech-inventory-mcp", "stock:write")
    outcome = await supervisor.approve(admin, True)
    assert [change.state for change in outcome.changes] == ["failed"]
    assert outcome.answer == outcome.caveats[0] == str(outcome.changes[0])
    assert outcome.delegations[0].status == "change-failed"


async def test_two_approvals_are_two_restocks_whatever_id_the_model_gives(stack, supervisor, admin, model):
    for _ in range(2):
        call = calls("request_restock", product="Lotus Air Laptop", quantity=20, request_id="one")
        model.script = [parts(False, inventory_agent=RESTOCK), call, "Ordered."]
        await supervisor.ask(admin, RESTOCK)
        outcome = await supervisor.approve(admin, True)
        assert ([change.state for change in outcome.changes], outcome.caveats) == (["made"], [])
    assert len(await restocks(stack, admin)) == 2


async def test_a_cancel_after_the_restock_says_so_and_asks_no_second_approval(
    stack, supervisor, admin, model
):
    model.script = [parts(False, inventory_agent=RESTOCK), RESTOCK_CALL, Slow("Late.", 600)]
    await supervisor.ask(admin, RESTOCK)
    approving = asyncio.create_task(supervisor.approve(admin, True))
    await until(lambda: len(model.requests) == 3)
    approving.cancel()
    with pytest.raises(asyncio.CancelledError) as cancelled:
        await approving
    assert re.search(MADE_OR_UNKNOWN, *cancelled.value.__notes__)
    with pytest.raises(WorkshopError, match=r"Nothing waits|still at work"):
        await supervisor.approve(admin, True)
    assert len(await restocks(stack, admin)) == 1


async def test_a_cancel_also_ends_a_task_that_waits_for_approval(stack, supervisor, admin, model):
    gate, heard = Gate(), []
    serve(stack, "slow", gate.work, users=["admin_thiem"])
    model.script = [parts(False, inventory_agent=RESTOCK, slow="Go."), RESTOCK_CALL, "Hello."]
    asking = asyncio.create_task(supervisor.ask(admin, "Both.", on_progress=heard.append))
    await until(lambda: any(each.state == "input-required" for each in heard))
    await asyncio.sleep(0.1)
    asking.cancel()
    await asyncio.gather(asking, return_exceptions=True)
    assert (await supervisor.ask(admin, "Hi.")).answer == "Hello."
    assert [task.state for task in await stack.agents.client.tasks(admin, "inventory_agent")] == ["canceled"]


async def test_a_waiting_approval_outlives_the_supervisor_that_has_a_database(stack, admin):
    database = stack.host.state.database("supervisor")
    first, second = (Supervisor(stack.agents.client, stack.chat_model, database=database) for _ in range(2))
    await first.ask(admin, f"Show revenue; {RESTOCK}")
    assert [change.state for change in (await second.approve(admin, True)).changes] == ["made"]


def test_the_flow_script_runs():
    printed = run_script("scripts/supervisor_flow.py")
    assert printed.count("-> writer_agent []: completed") == 2
    assert "viewer_nam is not granted any agent" in printed
    assert "-> inventory_agent ['request_restock']: completed" in printed


async def test_the_manuals_examples_run(stack, capsys):
    page = (Workspace.shipped().root / "docs" / "supervisor.md").read_text(encoding="utf-8")
    program = "\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL))
    await eval(compile(program, "supervisor.md", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), {"stack": stack})
    printed = capsys.readouterr().out
    assert "Do you approve “Order 50 units of Mekong Max Phone" in printed and "and it was done." in printed
    assert "call list_products(" in printed and "I cannot" not in printed


@pytest.mark.parametrize("plan", [[], [parts(False, analytics_agent="Go.")]], ids=["its own", "an agent's"])
async def test_a_cancel_hangs_up_on_the_model(supervisor, duc, model, plan):
    called, hung_up = threading.Event(), threading.Event()

    class Silence(Response):
        async def __call__(self, scope, receive, send):
            called.set()
            if (await receive())["type"] == "http.disconnect":
                hung_up.set()

    model.script = [*plan, Silence()]
    asking = asyncio.create_task(supervisor.ask(duc, "Go."))
    await until(called.is_set)
    asking.cancel()
    await asyncio.gather(asking, return_exceptions=True)
    assert await asyncio.to_thread(hung_up.wait, PATIENCE)
