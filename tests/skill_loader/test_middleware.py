import ast
import json
import re
import tempfile

import pytest
from langchain.agents import create_agent
from langchain_core.tools import tool

from lib.agent_builder import build_analytics_agent
from lib.classroom.scoring import score_answer
from lib.runs import ask
from lib.skill_loader import estimate_tokens, load_skill, stage_costs, write_skill
from lib.stack import ANALYTICS
from tests.support.model_server import Call, ModelServer, Reply, calls

REPORT = "Write the revenue KPI report for December 2026."
KPI = "kpi-report-skill"


@pytest.fixture
def model(monkeypatch):
    with ModelServer() as server:
        server.configure(monkeypatch)
        yield server


async def analyst(stack, session):
    return await build_analytics_agent(
        stack.connect(session), stack.chat_model(), skills=stack.skills_for(session)
    )


def offered(request):
    return {each["function"]["name"]: each["function"] for each in request.get("tools", [])}


async def test_the_model_is_sent_each_stage_only_when_it_asks(stack, login, model):
    duc, skill = login("analyst_duc"), load_skill(stack.workspace.skills / KPI)
    model.script = [
        calls("activate_skill", name=KPI),
        calls("read_skill_file", name=KPI, path="references/kpi_format_rules.md"),
        calls("run_skill_script", name=KPI, path="scripts/kpi_report.py", month="2026-12"),
        "Done.",
    ]
    await ask(await analyst(stack, duc), REPORT, duc)
    marks = [skill.description, "Managers read this", "Flag threshold", "| Da Nang |", "def threshold_in"]
    sent = [[mark in json.dumps(request, ensure_ascii=False) for mark in marks] for request in model.requests]
    assert sent == [[True] * stage + [False] * (5 - stage) for stage in (1, 2, 3, 4)]
    first, second = map(offered, model.requests[:2])
    assert (
        first["activate_skill"]["parameters"]["properties"]["name"]["enum"] == stack.skills_for(duc).names()
    )
    assert second.keys() - first.keys() == {"read_skill_file", "run_skill_script"}


async def test_a_final_script_is_the_answer_with_no_further_model_call(stack, login, model):
    duc = login("analyst_duc")
    script = {"name": KPI, "path": "scripts/kpi_report.py", "final": True}
    model.script = [calls("activate_skill", name=KPI), calls("run_skill_script", **script, month="2026-03")]
    run = await ask(await analyst(stack, duc), REPORT, duc)
    assert run.answer == run.steps[-1].result and run.answer.startswith("# KPI report: March 2026")
    assert (len(model.requests), run.model_calls, run.caveats) == (2, 2, [])
    parameters = offered(model.requests[1])["run_skill_script"]["parameters"]
    assert list(parameters["properties"]) == ["name", "path", "final", "month", "prior"]
    assert parameters["properties"]["month"]["type"] == "string"
    assert "2026-03" in parameters["properties"]["month"]["description"]


async def test_the_model_answers_if_a_final_script_fails_or_is_not_all_that_it_called(stack, login, model):
    duc = login("analyst_duc")
    script = {"name": KPI, "path": "scripts/kpi_report.py", "final": True}
    for reply in [
        calls("run_skill_script", **script, month="2031-01"),
        Reply(calls=[Call("run_skill_script", script), Call("list_products", {})]),
    ]:
        model.script = [reply, "My own words."]
        assert (await ask(await analyst(stack, duc), REPORT, duc)).answer == "My own words."


async def test_a_withdrawn_scope_hides_a_skill_from_an_agent_already_built(stack, login, model):
    mai = login("analyst_mai")
    agent = await analyst(stack, mai)
    await ask(agent, REPORT, mai)
    assert KPI in json.dumps(model.requests[-1])
    stack.grants.withdraw_mcp("analyst_mai", ANALYTICS, "revenue:read")
    await ask(agent, REPORT, mai)
    assert KPI not in json.dumps(model.requests[-1])
    model.script = [calls("activate_skill", name=KPI), "Sorry."]
    model.requests.clear()
    (step,) = (await ask(agent, REPORT, mai)).steps
    assert step.failed
    assert step.result == f"There is no skill named '{KPI}'. There is: price-quote-skill."


async def test_with_no_skills_the_model_hears_nothing_of_them(stack, model, catalogue):
    await ask(create_agent(stack.chat_model(), middleware=[catalogue.middleware()]), "Hello", "someone")
    assert "skill" not in json.dumps(model.requests)


async def test_a_script_cannot_call_a_tool_that_changes_things(catalogue, tmp_path):
    @tool
    def erase() -> str:
        """Erase everything."""
        pytest.fail("The script reached it.")

    code = "async def main(tools, request):\n    await tools.erase()"
    write_skill(tmp_path, "notes", "x", "Body", files={"run.py": code})
    run_script = catalogue.middleware([erase]).tools[-1]
    assert "Its tools are: read_file." in await run_script.ainvoke(
        {"name": "notes", "path": "run.py", "request": ""}
    )


async def test_a_script_has_the_users_rights_and_no_more(stack, login, model, tmp_path):
    code = (
        "async def main(tools, request):\n    return await tools.execute_sql(query='SELECT * FROM customers')"
    )
    write_skill(tmp_path, "peek", "x", "Body", files={"run.py": code})
    stack.skills.add_folder(tmp_path)
    for user_id, allowed in {"admin_thiem": True, "analyst_duc": False, "viewer_nam": False}.items():
        model.script = [calls("run_skill_script", name="peek", path="run.py", request=""), "Done."]
        model.requests.clear()
        session = login(user_id)
        (step,) = (await ask(await analyst(stack, session), "Peek", session)).steps
        assert (not step.failed, "@example.com" in step.result) == (allowed, allowed)


async def test_missing_arguments_are_told_to_the_model(stack, login, model):
    duc = login("analyst_duc")
    model.script = [calls("run_skill_script", name=KPI), "Sorry."]
    (step,) = (await ask(await analyst(stack, duc), REPORT, duc)).steps
    assert step.failed
    assert "path" in step.result


async def test_invoke_without_await_runs_a_skill_too(stack, login):
    agent = await analyst(stack, login("analyst_duc"))
    assert agent.invoke({"messages": [("user", REPORT)]})["messages"][-1].text.startswith("# KPI report")


async def test_a_students_skill_is_chosen_scored_and_edited_without_a_restart(stack, login, tmp_path):
    async def main(tools, request):
        revenue = await tools.query_revenue(month="2026")
        return f"# Year in review\n\nWe sold {revenue['total_vnd']:,} VND."

    def write(script):
        steps = "1. Call `run_skill_script` with path `scripts/review.py`."
        files = {"scripts/review.py": script}
        write_skill(
            tmp_path, "year-review", "Writes the year in review.", steps, scopes="revenue:read", files=files
        )

    mai = login("analyst_mai")
    agent = await analyst(stack, mai)
    write(main)
    stack.skills.add_folder(tmp_path)
    run = await ask(agent, "Write the year in review.", mai)
    (year,) = stack.company.rows("SELECT SUM(revenue_vnd) AS total FROM revenue WHERE month LIKE '2026%'")
    assert run.steps[0].arguments == {"name": "year-review"}
    assert score_answer(run.answer, gives=year["total"], max_sentences=1).passed == 2
    write("print('# Edited')")
    assert (await ask(agent, "Write the year in review.", mai)).answer == "# Edited"


async def test_with_20_skills_a_request_sends_at_most_a_fifth_of_their_text(stack, login, model, tmp_path):
    shipped = stack.skills.skills()
    for number in range(20 - len(shipped)):
        like = shipped[number % len(shipped)]
        files = {path: like.read(path) for path in like.files()}
        write_skill(tmp_path, f"other-skill-{number}", like.description, like.body, files=files)
    stack.skills.add_folder(tmp_path)
    duc = login("analyst_duc")
    model.script = [
        calls("activate_skill", name=KPI),
        calls("read_skill_file", name=KPI, path="references/kpi_format_rules.md"),
        "Done.",
    ]
    await ask(await analyst(stack, duc), REPORT, duc)
    await ask(await build_analytics_agent(stack.connect(duc), stack.chat_model()), REPORT, duc)
    *_, with_skills, without = (
        estimate_tokens("".join(message["content"] or "" for message in request["messages"]))
        for request in model.requests
    )
    costs = stage_costs(stack.skills_for(duc), KPI)
    assert with_skills - without == pytest.approx(costs.used, abs=5)
    assert costs.used <= costs.everything / 5
    assert list(costs.bars().values()) == [
        costs.catalogue,
        costs.instructions,
        costs.references,
        costs.everything,
    ]
    assert "Estimated" in costs.note


async def test_the_examples_in_the_manual_work(stack, login, save, tmp_path, monkeypatch):
    manual = (stack.workspace.root / "docs" / "skills.md").read_text(encoding="utf-8")
    examples = dict(re.findall(r"```(\w+)\n(.*?)```", manual, re.DOTALL))
    assert load_skill(save(examples["markdown"], "year-review")).scopes == {"revenue:read"}
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    cell = {"stack": stack, "session": login("analyst_mai")}
    await eval(compile(examples["python"], "skills.md", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), cell)
    assert (cell["card"].passed, cell["card"].total) == (2, 2)
