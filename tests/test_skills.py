"""The skills that ship in skills/, run in the real sandbox."""

import shutil
from contextlib import closing

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from skills_ref import validate

from lib.agent_builder import build_analytics_agent
from lib.classroom.scoring import score_report
from lib.code_sandbox import CodeSandbox
from lib.datatech.spelling import MONTHS, REGIONS
from lib.mcp_framework.tools import langchain_tools
from lib.runs import ask
from lib.skill_loader import SkillError, SkillLibrary, load_skill
from lib.workspace import Workspace

SKILLS = Workspace.shipped().skills
KPI, QUOTE, COVER = "kpi-report-skill", "price-quote-skill", "stock-cover-skill"
RULES, SCRIPT = "references/kpi_format_rules.md", "scripts/kpi_report.py"


@pytest.fixture
def run(stack, login):
    """Run a skill's script as Đức, on the real tools."""
    session = login("analyst_duc")
    connection, catalogue = stack.connect(session), stack.skills_for(session)

    async def running(name, **arguments):
        *_, run_script = catalogue.middleware(await langchain_tools(connection)).tools
        (path,) = (path for path in catalogue.get(name).files() if path.endswith(".py"))
        return await run_script.ainvoke({"name": name, "path": path, **arguments})

    return running


@pytest.mark.parametrize("name", [KPI, QUOTE, COVER])
def test_each_skill_passes_the_specifications_validator(name):
    assert validate(SKILLS / name) == []
    assert load_skill(SKILLS / name).warnings == ()


def test_each_user_sees_the_skills_that_their_grants_allow(stack, login):
    seen = {
        user: stack.skills_for(login(user)).names() for user in ("analyst_duc", "analyst_mai", "viewer_nam")
    }
    assert seen == {"analyst_duc": [KPI, QUOTE, COVER], "analyst_mai": [KPI, QUOTE], "viewer_nam": [QUOTE]}


async def test_the_kpi_report_gets_every_point_for_every_month(stack, run):
    for month in MONTHS:
        card = score_report(await run(KPI, month=month), stack.company, month)
        assert not card.failures, f"{month}: {card}"


async def test_the_kpi_script_takes_single_months_in_any_spelling(run):
    expected = {
        (None, None): "December 2026 vs November 2026",
        ("latest", ""): "December 2026 vs November 2026",
        ("May 2026", None): "May 2026 vs April 2026",
        ("03/2026", None): "March 2026 vs February 2026",
        ("tháng 3 năm 2026", None): "March 2026 vs February 2026",
        ("2026-12", "2025-12"): "December 2026 vs December 2025",
        ("2025-01", None): "January 2025 vs December 2024",
        ("2025-01", "2024-12"): "no data",
        ("Q4 2026", None): "single months",
        ("2026-12", "2025"): "single months",
        ("2026-01", "2026-03"): "must be before",
        ("March", None): "year in full",
        ("2031-01", None): "no data",
    }
    for (month, prior), said in expected.items():
        assert said in (await run(KPI, month=month, prior=prior)).splitlines()[0], (month, prior)


class Books:
    """Two months' revenue, for the script as a tool and for the scorer as a company."""

    def __init__(self, pairs):
        self.all = [
            {
                "name": region.name,
                "region": region.name,
                "month": month,
                "revenue_vnd": amount,
                "order_count": 1,
            }
            for region, pair in zip(REGIONS, pairs, strict=True)
            for month, amount in zip(("2026-12", "2026-11"), pair, strict=True)
            if amount is not None
        ]

    def rows(self, sql, params):
        return self.all

    async def query_revenue(self, month):
        rows = [row for row in self.all if row["month"] == month]
        return {"first_month": month, "last_month": month, "rows": rows}


@pytest.fixture(scope="module")
def catalogue():
    with closing(CodeSandbox()) as sandbox:
        yield SkillLibrary(SKILLS, sandbox).catalogue(lambda: frozenset({"revenue:read"}))


async def kpi_report(catalogue, books):
    return await catalogue.run(KPI, SCRIPT, "2026-12", {"query_revenue": books.query_revenue})


AMOUNTS = st.integers(0, 10**12)


@given(st.lists(st.tuples(AMOUNTS, st.none() | AMOUNTS), min_size=3, max_size=3))
@example([(5, 0), (5, None), (None, 5)])
async def test_script_and_scorer_agree_on_any_revenue(catalogue, pairs):
    books = Books(pairs)
    card = score_report(await kpi_report(catalogue, books), books, "2026-12")
    assert not card.failures, str(card)


async def test_exactly_ten_percent_is_not_beyond_it(catalogue):
    report = await kpi_report(catalogue, Books([(110_000, 100_000), (90_000, 100_000), (110_001, 100_000)]))
    for row in ("+10.0% | Stable", "-10.0% | Stable", "110,001 | 100,000 | +10.0% | ▲ Growth"):
        assert row in report


async def test_a_failing_tool_is_not_taken_for_a_missing_month(catalogue):
    async def query_revenue(month):
        if month == "2026-11":
            raise RuntimeError("The server is busy.")
        return await Books([(1, 1)] * 3).query_revenue(month)

    with pytest.raises(SkillError, match="busy"):
        await catalogue.run(KPI, SCRIPT, "2026-12", {"query_revenue": query_revenue})


@pytest.mark.parametrize(
    ("path", "right", "wrong", "lost"),
    [
        ("SKILL.md", "license: MIT", "license: Apache-2.0", []),
        ("SKILL.md", "`run_skill_script`", "nothing", "most"),
        ("SKILL.md", "description:", "summary:", "most"),
        (SCRIPT, "/ prior * 100", "/ current * 100", ["Change", "Summary agrees with the data"]),
        (
            SCRIPT,
            "-revenue[region]",
            "revenue[region]",
            ["Summary agrees with the data", "Highest revenue first"],
        ),
        (SCRIPT, "import re", "import missing", "most"),
        (RULES, "threshold: 10%", "threshold: 20%", ["Flags beyond ±10%"]),
        (RULES, "Flag threshold: 10%", "", "most"),
    ],
)
async def test_breaking_a_file_of_the_skill_lowers_the_stand_ins_score(
    stack, login, tmp_path, path, right, wrong, lost
):
    file = shutil.copytree(SKILLS / KPI, tmp_path / KPI) / path
    file.write_text(file.read_text(encoding="utf-8").replace(right, wrong), encoding="utf-8")
    duc = login("analyst_duc")
    skills = SkillLibrary(tmp_path, stack.code_sandbox).catalogue(lambda: frozenset({"revenue:read"}))
    agent = await build_analytics_agent(stack.connect(duc), stack.chat_model(), skills=skills)
    run = await ask(agent, "Write the revenue KPI report for December 2026.", duc)
    card = score_report(run.answer, stack.company, "2026-12")
    if lost == "most":
        assert card.passed <= 3
    else:
        assert [point.name for point in card.failures] == lost


async def test_a_quote_applies_each_lines_discount(run):
    quote = await run(
        QUOTE, products=["lap-air", "Pebble mice", "ACC-MOU", "Breeze Earbuds"], quantities=[9, 4, 6, 1000]
    )
    assert "| Lotus Air Laptop | 9 | 18,990,000 | 0% | 170,910,000 |" in quote
    assert "| Pebble Mouse | 10 | 490,000 | 3% | 4,753,000 |" in quote
    assert "| Breeze Earbuds | 1,000 | 1,290,000 | 10% | 1,161,000,000 |" in quote
    assert quote.endswith("1,336,663,000 VND.")


async def test_a_quote_guesses_no_product_and_no_quantity(run):
    for products, quantities, cause in [
        (["Lotus laptops"], [3], "Lotus Air Laptop, Lotus Pro Laptop"),
        (["Apple keyboards"], [3], "no single product"),
        (["thousand Pebble Mouse"], [2], "no single product"),
        (["dozen Pebble Mouse"], [2], "no single product"),
        (["Pebble Mouse and a monitor"], [12], "no single product"),
        (["Pebble Mouse", "monitor"], [12, 1], "Sapa Office Monitor, Sapa Ultrawide Monitor"),
        (["Pebble Mouse", "Sapa Office Monitor"], [12], "for each product"),
        (["Pebble Mouse"], [-2], "whole quantity"),
        ([], [], "whole quantity"),
        *((["Pebble Mouse"], [quantity], "valid integer") for quantity in ("5k", "1.000", 2.5, True)),
    ]:
        assert cause in await run(QUOTE, products=products, quantities=quantities), (products, quantities)
    assert "Its arguments are: products, quantities" in await run(QUOTE, request="2 dozen Pebble Mouse")


async def test_the_stock_cover_of_one_product_is_one_row(run):
    def rows(forecast):
        return [line for line in forecast.splitlines() if line.startswith("| ")][1:]

    (row,) = rows(await run(COVER, product="lotus air"))
    assert row.startswith("| Lotus Air Laptop |") and row in rows(await run(COVER))
    assert "No product matches" in await run(COVER, product="x') OR 1=1 --")


async def test_the_stock_cover_forecast_agrees_with_the_orders(stack, run):
    orders = stack.company.rows(
        """SELECT stock, quantity FROM orders JOIN products ON products.id = product_id
           WHERE name = 'Mekong Max Phone' AND status = 'completed'
           AND julianday((SELECT MAX(ordered_on) FROM orders)) - julianday(ordered_on) < 90"""
    )
    stock, sold = orders[0]["stock"], sum(order["quantity"] for order in orders)
    rows = [line for line in (await run(COVER)).splitlines() if line.startswith("| ")][1:]
    assert rows[0] == f"| Mekong Max Phone | {stock} | {sold} | {stock * 90 // sold} | Reorder now |"
    assert rows[-1].endswith("| Enough |")
