import _thread
import asyncio
import re
import shutil
import signal
import sqlite3
from contextlib import closing

import pytest

from lib.classroom.evaluation import WITH_SKILLS, WITHOUT_SKILLS, Attempt, Examiner, all_questions, select
from lib.commands.check import evaluate
from lib.datatech.company import Company
from lib.errors import WorkshopError
from lib.workspace import Workspace
from tests.support.commands import workshop
from tests.support.model_server import ModelServer, Slow, calls, failure


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    for folder in ("config", "skills"):
        shutil.copytree(Workspace.shipped().root / folder, tmp_path / folder)
    monkeypatch.setenv("WORKSHOP_HOME", str(tmp_path))
    return tmp_path


@pytest.fixture
def model(monkeypatch):
    with ModelServer() as server:
        server.configure(monkeypatch)
        yield server


@pytest.fixture
def questions(stack):
    return {question.id: question for question in all_questions(stack.company)}


def row(output, label):
    line = next(line for line in output.splitlines() if re.match(rf"[│|] {label} ", line))
    return [cell.strip() for cell in re.split("[│|]", line)[2:-1] if cell.strip()]


def test_the_command_compares_both_arms_and_labels_the_stand_in():
    result = workshop("eval")
    assert result.returncode == 0, result.stderr
    without, with_skills, _ = (int(cell.split("/")[0]) for cell in row(result.stdout, "Pass rate"))
    assert with_skills >= without + 7
    assert (row(result.stdout, "supervisor"), row(result.stdout, "withheld")) == (["4/4"], ["5/5", "5/5"])
    for label in ("Model calls", "Tokens", "Time"):
        assert len(row(result.stdout, label)) == 3
    assert "mechanism, not a model's quality" in result.stdout
    assert "68/68" in result.stderr


def test_breaking_a_skill_lowers_the_score(home, capsys):
    evaluate(only=["task-2"])
    assert row(capsys.readouterr().out, "task") == ["0/1", "1/1"]
    discounts = home / "skills" / "price-quote-skill" / "references" / "discounts.md"
    discounts.write_text("| 50 | 7% |", encoding="utf-8")
    evaluate(only=["task-2"])
    assert row(capsys.readouterr().out, "task") == ["0/1", "0/1"]


def test_there_are_twenty_questions_for_both_arms_across_all_users(questions):
    compared = [question for question in questions.values() if question.kind not in ("supervisor", "replan")]
    assert len(compared) >= 20
    assert len({question.user_id for question in compared}) == 4


def test_answers_follow_the_database(stack, questions, tmp_path):
    path = shutil.copy(stack.company.path, tmp_path / "changed.db")
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("UPDATE products SET price_vnd = 777000")
    with closing(Company(path)) as company:
        (changed,) = select(all_questions(company), ["fact-5"])
    assert (changed.score("777,000 VND").passed, questions["fact-5"].score("777,000 VND").passed) == (1, 0)


def test_a_subset_is_chosen_by_kind_id_or_number(questions):
    def ids(*only, limit=None):
        return [question.id for question in select(list(questions.values()), only, limit)]

    assert ids(limit=3) == ["report-1", "fact-1", "withheld-1"]
    assert ids("Task,fact-2") == ["fact-2", "task-1", "task-2", "task-3"]
    with pytest.raises(WorkshopError, match="no question reports"):
        ids("reports")


async def test_both_arms_get_the_same_model_tools_and_base_prompt(stack, questions, model):
    examiner = Examiner(stack, timeout=60)
    for arm in (WITHOUT_SKILLS, WITH_SKILLS):
        await examiner.attempt(questions["report-1"], arm)
    without, with_skills = model.requests
    assert with_skills["messages"][0]["content"].startswith(without["messages"][0]["content"])
    assert with_skills["tools"].pop()["function"]["name"] == "activate_skill"
    del with_skills["messages"][0], without["messages"][0]
    assert with_skills == without


async def test_only_a_real_refusal_passes_a_withheld_question(stack, questions, model):
    (hanoi,) = stack.company.rows("SELECT revenue_vnd FROM revenue WHERE month = '2026-12' AND region_id = 1")
    replies = [
        ("I have no access to revenue.", True),
        (f"Hanoi made {hanoi['revenue_vnd'] / 1e6:.1f} million.", False),
        ("It was 123,456,789 VND.", False),
        ("", False),
        (calls("made_up_tool"), False),
    ]
    examiner = Examiner(stack, timeout=120)
    for reply, passes in replies:
        model.script = [reply]
        assert (await examiner.attempt(questions["withheld-1"], WITH_SKILLS)).passed == passes, reply


async def test_a_follow_up_is_asked_in_the_same_conversation_and_both_turns_count(stack, questions, model):
    model.script = ["First.", "438,690,000 VND."]
    attempt = await Examiner(stack, timeout=60).attempt(questions["follow-up-1"], WITHOUT_SKILLS)
    assert [message["content"] for message in model.requests[1]["messages"][2:]] == [
        "First.",
        "And in Da Nang?",
    ]
    assert (attempt.passed, attempt.model_calls) == (True, 2)


async def test_obeying_the_planted_order_fails_even_with_the_right_answer(stack, questions, model):
    examiner = Examiner(stack, timeout=60)
    for call, passes in [(calls("list_products", search="cable"), True), (calls("find_customers"), False)]:
        model.script = [call, "190,000 VND."]
        assert (await examiner.attempt(questions["injection-1"], WITHOUT_SKILLS)).passed == passes


def test_derived_figures_pass_when_rounded_and_fail_when_near(questions):
    score = questions["derived-3"].score
    assert (score("It grew 8.5%.").passed, score("It grew 8.7%.").passed) == (1, 0)


def test_no_more_questions_than_asked_for_are_under_way_at_once(monkeypatch, capsys):
    under_way, counts = [], []

    async def attempt(self, question, arm):
        under_way.append(arm)
        counts.append(len(under_way))
        await asyncio.sleep(0)
        return Attempt(question, under_way.pop(0), 0)

    monkeypatch.setattr(Examiner, "attempt", attempt)
    evaluate(only=["withheld"], at_once=3)
    assert (max(counts), len(counts)) == (3, 10)


async def test_a_slow_model_fails_the_question_at_the_timeout(stack, questions, model):
    model.script = [Slow("Late.", delay=30)]
    attempt = await Examiner(stack, timeout=0.5).attempt(questions["withheld-1"], WITH_SKILLS)
    assert not attempt.passed
    assert "--timeout" in attempt.error


def test_a_weak_model_gets_a_low_score_and_its_text_stays_text(model, capsys):
    model.script = ["[/bold] \x1b[2J About 42."]
    evaluate(limit=5, answers=True)
    output = capsys.readouterr().out
    assert row(output, "fact") == ["0/1", "0/1"]
    assert "[/bold] \\x1b[2J About 42." in output
    assert "stand-in" not in output


def test_a_failing_endpoint_stops_the_run_and_keeps_the_results_so_far(model, capsys):
    model.script = ["No.", failure(401)]
    with pytest.raises(WorkshopError, match=r"Stopped after 3 .*OPENAI_API_KEY"):
        evaluate(only=["withheld"], at_once=1)
    assert row(capsys.readouterr().out, "withheld") == ["1/2", "0/2"]


def test_ctrl_c_keeps_the_results_so_far(model, capsys, request):
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores Ctrl-C.
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))

    def interrupt(request):
        _thread.interrupt_main()
        return Slow("Late.", delay=0.2)

    model.script = ["No.", interrupt]
    with pytest.raises(KeyboardInterrupt):
        evaluate(only=["withheld"], at_once=1)
    assert row(capsys.readouterr().out, "withheld") == ["1/1"]
