"""Lab 2: the catalogue, the arithmetic, and a skill of one's own."""

import re
import secrets
import tempfile
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any

from langchain_openai import ChatOpenAI

from lib.agent_builder import build_analytics_agent
from lib.classroom.checks.support import PromptReader, expect, result_of, temporary_user, tool_calls
from lib.classroom.exercises import Exercise, NotYet
from lib.classroom.scoring import Point, Scorecard
from lib.errors import listing
from lib.figures import figures_in
from lib.identity import SessionToken
from lib.models.endpoint import STAND_IN
from lib.runs import Agent, Run, ask
from lib.skill_loader import SCRIPT_MODULES, ScriptError, Skill, write_skill
from lib.skill_loader.scripts import run_script
from lib.stack import Stack

KPI_SKILL = "kpi-report-skill"
KPI_REQUEST = "Write the KPI report for December 2026."
PLAIN_REQUEST = "What was the revenue in Hanoi in March 2026?"
NARROW_IT = "Take out what the tools and the other skills do, and claim only each region's percentage share."
SHARES_REQUEST = "Show each region's percentage share of revenue."


async def lists_skills(stack: Stack, catalogue_text: Callable[[list[Skill]], str]) -> str:
    installed, mark = stack.skills.skills(), secrets.token_hex(4)
    skills = [replace(skill, body=f"{mark} {skill.body}") for skill in installed]
    text = await result_of(catalogue_text, skills)
    expect(isinstance(text, str), f"Return one string, not a {type(text).__name__}.")
    for skill in skills:
        line = next((line for line in text.splitlines() if skill.name in line), "")
        expect(line, f"`{skill.name}` is missing, so the model could not ask for it.")
        expect(
            skill.description.splitlines()[0] in line,
            f"Without its description, why would a model pick `{skill.name}`?",
        )
    expect(mark not in text, "The instructions are in there. They belong to stage 2.")
    expect(len(text.strip().splitlines()) >= len(skills), "Give each skill a line of its own.")
    fewer = await result_of(catalogue_text, skills[1:])
    expect(
        skills[0].name not in fewer,
        f"A user who may not have `{skills[0].name}` is told of it too. "
        "List the `skills` that you are given.",
    )
    instructions = sum(len(skill.body) for skill in installed)
    return f"{len(text):,} characters stand for {instructions:,} of instructions."


async def flags_changes(stack: Stack, status: Callable[[int, int | None], str]) -> str:
    for current, prior, right, why in [
        (150, 100, "Growth", "it rose by 50%"),
        (80, 100, "Decline", "it fell by 20%"),
        (95, 100, "Stable", "it fell by only 5%"),
        (100, 0, "No prior data", "the prior month is zero"),
        (100, None, "No prior data", "the prior month is missing"),
        (110, 100, "Stable", "exactly 10% is not more than 10% (beware of floats)"),
        (90, 100, "Stable", "exactly 10% is not more than 10%"),
        (110_001, 100_000, "Growth", "it is just past 10%, so do not round first"),
        (0, 100, "Decline", "it fell to nothing"),
        (1_050_000, 1_000_000, "Stable", "it rose by only 5%, however many VND that is"),
        (950_000, 1_000_000, "Stable", "it fell by only 5%, however many VND that is"),
        (6, 4, "Growth", "it rose by 50%, however few VND that is"),
        (2, 4, "Decline", "it fell by 50%, however few VND that is"),
        (89_999, 100_000, "Decline", "it is just past 10%, so do not round first"),
    ]:
        given = await result_of(status, current, prior)
        expect(given == right, f"`status({current}, {prior})` gave {given!r:.40}. It is {right!r}: {why}.")
    return "Right at every edge, and it will be every time. That is why it belongs in a script."


async def attaches_skills(
    stack: Stack, skilled_agent: Callable[[SessionToken, ChatOpenAI], Awaitable[Agent]]
) -> str:
    async def run_with(scopes: str) -> Run:
        with temporary_user(stack, scopes) as session:
            model = stack.chat_model(STAND_IN)
            prompts = PromptReader(model).prompts
            agent = await result_of(skilled_agent, session, model)
            expect(hasattr(agent, "ainvoke"), "Return what `create_agent` gives you.")
            bookmark = stack.audit.latest_id
            run = await ask(agent, KPI_REQUEST, session)
            expect(prompts, "Your agent has another model. Use the `model` that you are given.")
            if scopes == "revenue:read":
                plain = await ask(agent, PLAIN_REQUEST, session)
                expect(
                    any(step.tool == "query_revenue" for step in plain.steps),
                    "The agent cannot answer a plain question on revenue. "
                    "Give `tools` to `create_agent` too.",
                )
        expect(
            all(entry.user_id == session.user_id for entry in tool_calls(stack, bookmark)),
            "The agent or its scripts have someone else's tools. "
            "Use the `tools` that are made from `session`.",
        )
        return run

    analyst, viewer = await run_with("revenue:read"), await run_with("products:read")
    expect(
        KPI_SKILL in _activated(analyst), "An analyst asked for the KPI report, and no skill was activated."
    )
    expect(
        KPI_SKILL not in _activated(viewer), "A viewer got the KPI skill: that is someone else's catalogue."
    )
    expect(
        not any(step.failed for step in analyst.steps), "The script failed. Hand `tools` to the middleware."
    )
    return "The analyst's agent used the skill. The viewer's did not know that it exists."


async def works_out_shares(stack: Stack, main: Callable[..., Any]) -> str:
    amounts = {"Hue": 217, "Can Tho": 650, "Vinh": 44, "Hai Phong": 389}
    total = sum(amounts.values())
    rows, by_region = [], []
    for region, amount in amounts.items():
        rows.append({"region": region, "revenue_vnd": amount})
        by_region.append({**rows[-1], "share_percent": round(amount / total * 100, 1)})
    revenue = {"last_month": "2030-01", "rows": rows, "by_region": by_region, "total_vnd": total}

    async def query_revenue(**arguments: object) -> dict[str, Any]:
        return revenue

    with tempfile.TemporaryDirectory() as folder:
        skill = write_skill(folder, "trial", "A trial.", "Run it.", files={"shares.py": main})
        try:
            table = await run_script(
                stack.code_sandbox, skill, "shares.py", "", {"query_revenue": query_revenue}
            )
        except ScriptError as error:
            raise NotYet(_explain_failure(error, skill.read("shares.py"))) from None
    gave = f"On made-up regions, your script gave:\n```\n{table}\n```"
    above_the_table = table.partition("| Region")[0] if "| Region" in table else ""
    expect(
        not any(region in above_the_table for region in amounts),
        f"There are regions above the table. Add each row to `lines`, and do not `print` it. {gave}",
    )
    for point in score_shares(table, revenue).points:
        expect(point.passed, f"{point.detail} {gave}")
    return "It ran in the sandbox, on figures that it had never seen, and got them right."


def _explain_failure(error: ScriptError, script: str) -> str:
    """Quote the line that failed, since its number in the script is not its number in the cell."""
    lines = script.splitlines()
    place = f" at `{lines[error.line - 1].strip()}`" if error.line and error.line <= len(lines) else ""
    advice = ""
    if "NameError" in error.cause:
        advice = (
            "\nA script sees none of the notebook's variables or imports. "
            f"Inside `main` it may import: {listing(SCRIPT_MODULES)}."
        )
    return f"In the sandbox, your script failed{place}. {error.cause}{advice}"


async def is_chosen(stack: Stack, skill: Skill) -> str:
    expect(len(skill.description.split()) >= 6, "Write a sentence or two: what it does, and when to use it.")
    named = re.findall(r"[\w./-]+\.py\b", skill.body)
    for path in named:
        expect((skill.folder / path).is_file(), f"The steps name `{path}`, and the skill has no such file.")
    expect(
        named or not any(skill.folder.rglob("*.py")),
        "The steps must name the script, or no model will run it.",
    )
    with temporary_user(stack, "products:read") as viewer:
        hidden = skill.name not in stack.skills_for(viewer).names()
    with temporary_user(stack, "revenue:read") as analyst:
        offered = skill.name in stack.skills_for(analyst).names()
    expect(offered, f"An analyst with `revenue:read` is not offered `{skill.name}`.")
    # These are Đức's scopes, so the skill has the same rivals here as in the cell that follows.
    with temporary_user(stack, "revenue:read products:read sql:execute") as analyst:
        catalogue = stack.skills_for(analyst)
        agent = await build_analytics_agent(
            stack.connect(analyst), stack.chat_model(STAND_IN), skills=catalogue
        )
        for request in (KPI_REQUEST, PLAIN_REQUEST):
            expect(
                skill.name not in _activated(await ask(agent, request, analyst)),
                f"The description is too broad: your skill was also chosen for “{request}” {NARROW_IT}",
            )
        chosen = skill.name in _activated(await ask(agent, SHARES_REQUEST, analyst))
    expect(chosen, _why_not_chosen(skill.description))
    expect(hidden, "Your skill is offered to a user who may not read revenue. Name its scope.")
    return "It is chosen when it should be, left alone when it should not, and hidden from viewers."


def _why_not_chosen(description: str) -> str:
    """A description fails by claiming too much, as well as by saying too little."""
    not_chosen = f"Your skill was not chosen for “{SHARES_REQUEST}”"
    if re.search(r"\b(any\w*|all|every\w*|always|whenever|kpis?|reports?)\b", description, re.IGNORECASE):
        return f"{not_chosen} The description is too broad, so nothing sets it apart. {NARROW_IT}"
    return f"{not_chosen} Say what it works out, in that request's words."


def score_shares(text: str, revenue: dict[str, Any]) -> Scorecard:
    """Score a table of regional shares against a result of `query_revenue`."""

    ranked = sorted(revenue["rows"], key=lambda row: -row["revenue_vnd"])
    shares = {row["region"]: row["revenue_vnd"] / revenue["total_vnd"] * 100 for row in ranked}
    rows = {region: line for line in text.splitlines() for region in shares if region in line and "|" in line}

    def is_right(region: str) -> bool:
        percents = (figure for figure in figures_in(rows.get(region, "")) if figure.percent)
        return any(abs(figure.value - shares[region]) < 0.0501 for figure in percents)

    return Scorecard(
        [
            Point.unless(
                "A row for each region", (f"{name} has no row." for name in shares if name not in rows)
            ),
            Point.unless(
                "Right shares",
                (f"{name} should have {shares[name]:.1f}%." for name in shares if not is_right(name)),
            ),
            Point.unless(
                "Largest first", [f"The order should be {', '.join(shares)}."] * (list(rows) != list(shares))
            ),
        ]
    )


def _activated(run: Run) -> list[str]:
    return [step.arguments["name"] for step in run.steps if step.tool == "activate_skill" and not step.failed]


EXERCISES = [
    Exercise(
        "2.1",
        "Write stage 1",
        lists_skills,
        hints=[
            "A model needs the name, to ask for the skill, and the description, to know when.",
            '`"\\n".join(f"- {skill.name}: {skill.description}" for skill in skills)`',
        ],
    ),
    Exercise(
        "2.2",
        "The calculation that a model should not do",
        flags_changes,
        hints=[
            "Deal with `if not prior` first: it covers both zero and `None`.",
            "In floats, `110 / 100 - 1` is a little over `0.1`. Multiply instead of dividing.",
            "It is stable when `abs(current - prior) * 10 <= prior`.",
        ],
    ),
    Exercise(
        "2.3",
        "Attach skills yourself",
        attaches_skills,
        hints=[
            "The variable `catalogue` is Đức's. `stack.skills_for(session)` gives anyone's.",
            "`middleware=[stack.skills_for(session).middleware(tools)]`",
        ],
    ),
    Exercise(
        "2.4",
        "The script",
        works_out_shares,
        hints=[
            'Loop over `sorted(revenue["rows"], key=lambda row: -row["revenue_vnd"])`.',
            'A share is `row["revenue_vnd"] / revenue["total_vnd"] * 100`; `f"{share:.1f}%"` writes it.',
        ],
    ),
    Exercise(
        "2.5",
        "The description and the scope",
        is_chosen,
        hints=[
            "A tool covers “revenue” already. What sets your skill apart is “percentage” and “share”.",
            'The script calls `query_revenue`, so `scopes = ["revenue:read"]`.',
            "One that works: “Works out revenue shares. "
            "Use when asked for each region's share or percentage.”",
        ],
    ),
]
