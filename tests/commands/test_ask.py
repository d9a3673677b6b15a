import pytest

from lib.runs.record import BY_STAND_IN, NO_DATA
from tests.support.commands import workshop
from tests.support.model_server import ModelServer, failure

DUC = ("--user", "analyst_duc", "--password", "duc123")
ADMIN = ("--user", "admin_thiem", "--password", "admin456")


def test_the_answer_holds_the_databases_figure_and_is_labelled_as_the_stand_ins(cli, stack):
    (row,) = stack.company.rows(
        "SELECT revenue_vnd FROM revenue JOIN regions ON regions.id = region_id"
        " WHERE name = 'Hanoi' AND month = '2026-03'"
    )
    finished = cli("ask", *DUC, "What was the revenue in Hanoi in March 2026?")
    assert f"{row['revenue_vnd']:,}" in finished.stdout and BY_STAND_IN in finished.stdout
    assert "Called: query_revenue(" in finished.stderr


def test_a_models_words_stay_text_in_any_locale_and_come_with_their_caveats(monkeypatch):
    old_locale = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0", "PYTHONIOENCODING": "cp1252"}
    with ModelServer("\x1b[2J[bold]Đà Nẵng[/nonsense] made 9,999,999 ₫") as model:
        model.configure(monkeypatch)
        finished = workshop("ask", *DUC, "Doanh thu", "Đà Nẵng?", env=old_locale)
    assert model.requests[0]["messages"][-1]["content"] == "Doanh thu Đà Nẵng?"
    assert finished.stdout.startswith("\\x1b[2J[bold]Đà Nẵng[/nonsense] made 9,999,999 ₫\n")
    assert NO_DATA in finished.stdout and BY_STAND_IN not in finished.stdout


def test_a_failing_model_is_one_line_with_the_remedy(cli, monkeypatch):
    with ModelServer(failure(401)) as model:
        model.configure(monkeypatch)
        finished = cli("ask", *DUC, "Hello?")
    assert (finished.returncode, finished.stdout, finished.stderr.count("\n")) == (1, "", 1)
    assert "Check OPENAI_API_KEY" in finished.stderr


@pytest.fixture
def restock(stack):
    return f"Request a restock of 5 units of {stack.company.rows('SELECT sku FROM products')[0]['sku']}"


@pytest.mark.parametrize(
    ("typed", "approved"),
    [("Y\n", True), ("yes please\n", True), ("yes, but 500\n", False), ("no\n", False), ("\n", False)],
)
def test_the_supervisor_changes_something_only_after_a_yes(cli, restock, typed, approved):
    finished = cli("ask", *ADMIN, "--supervisor", restock, typed=typed)
    assert finished.returncode == 0 and "inventory_agent asks:" in finished.stderr
    assert ("request_id: restock-" in finished.stdout) == approved, finished.stdout


def test_with_nobody_to_answer_the_change_is_not_made(cli, restock):
    finished = cli("ask", *ADMIN, "--supervisor", restock)
    assert finished.returncode == 1 and "the change was not made" in finished.stderr
