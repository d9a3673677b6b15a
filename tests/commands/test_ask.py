import pytest

from lib.commands.ask import _default_server
from lib.errors import WorkshopError
from lib.runs.record import BY_STAND_IN, NO_DATA
from tests.support.commands import workshop
from tests.support.model_server import ModelServer, calls, events, failure

DUC = ("--user", "analyst_duc", "--password", "duc123")
ADMIN = ("--user", "admin_thiem", "--password", "admin456")


def test_the_answer_holds_the_databases_figure_and_is_labelled_as_the_stand_ins(cli, stack):
    (row,) = stack.company.rows(
        "SELECT revenue_vnd FROM revenue JOIN regions ON regions.id = region_id"
        " WHERE name = 'Hanoi' AND month = '2026-03'"
    )
    finished = cli("ask", *DUC, "What was the revenue in Hanoi in March 2026?")
    assert f"{row['revenue_vnd']:,}" in finished.stdout and BY_STAND_IN in finished.stdout
    assert "Calling query_revenue(" in finished.stderr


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
    assert ("was approved, and it was done" in finished.stdout) == approved, finished.stdout


def test_with_nobody_to_answer_the_change_is_not_made(cli, restock):
    finished = cli("ask", *ADMIN, "--supervisor", restock)
    assert finished.returncode == 1 and "the change was not made" in finished.stderr


@pytest.mark.parametrize("options", [(), ("--supervisor",)])
def test_the_answer_is_written_once(cli, options):
    question = "Show revenue for March 2026. Then write a summary." if options else "Revenue in March 2026?"
    finished = cli("ask", *DUC, *options, question)
    assert finished.stdout.count("Da Nang") == 1 and "Da Nang" not in finished.stderr


@pytest.mark.parametrize("options", [(), ("--supervisor",)])
def test_text_is_written_before_the_model_has_finished(cli, monkeypatch, options):
    plan = [calls("analytics_agent", request="Go.", plan_again=False)] if options else []
    broken = events({"choices": [{"index": 0, "delta": {"content": "The best region"}}]})
    with ModelServer(*plan, broken) as model:
        model.configure(monkeypatch)
        finished = cli("ask", *DUC, *options, "Best?")
    assert finished.stdout.startswith("The best region\n") and finished.stdout.count("The best region") == 1
    assert "Note: " in finished.stdout or "Not done: " in finished.stdout


@pytest.mark.parametrize("typed", ["y\n", "n\n"])
def test_an_agent_on_another_server_asks_before_a_change(cli, restock, typed):
    finished = cli("ask", *ADMIN, "--server", "datatech-inventory-mcp", restock, typed=typed)
    assert "Do you approve “Order 5 units of" in finished.stderr
    assert ("Done: Order 5" in finished.stderr) == (typed == "y\n") != ("not approved" in finished.stdout)


def test_an_answer_that_led_to_a_second_plan_is_written_once(cli, monkeypatch):
    first = calls("analytics_agent", request="One.", plan_again=True)
    second = calls("analytics_agent", request="Two.", plan_again=False)
    with ModelServer(first, "The first answer.", second, "The second answer.") as model:
        model.configure(monkeypatch)
        finished = cli("ask", *DUC, "--supervisor", "One, and then two.")
    assert finished.stdout.split("\nNote: ")[0] == "The first answer.\n\nThe second answer.\n"


def test_a_user_with_several_other_servers_is_asked_to_choose(stack, monkeypatch):
    monkeypatch.setattr(stack.identity.directory, "names", lambda kind: ["books", "files"])
    monkeypatch.setattr(stack.grants, "scopes", lambda user_id, name: {"read"})
    with pytest.raises(WorkshopError, match=r"erin may use books, files\. Choose one with --server"):
        _default_server(stack, "erin")
