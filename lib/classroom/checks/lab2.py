"""Lab 2: the catalogue, the arithmetic, and a skill of one's own."""

import secrets
import tempfile
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any

from langchain_openai import ChatOpenAI

from lib.agent_builder import build_analytics_agent
from lib.classroom.checks.support import expect, result_of, temporary_user
from lib.classroom.exercises import Exercise
from lib.classroom.scoring import Point, Scorecard
from lib.figures import figures_in
from lib.identity import SessionToken
from lib.models.endpoint import STAND_IN
from lib.runs import Agent, Run, ask
from lib.skill_loader import Skill, write_skill
from lib.skill_loader.scripts import run_script
from lib.stack import Stack

KPI_SKILL = "kpi-report-skill"
KPI_REQUEST = "Write the KPI report for December 2026."
SHARES_REQUEST = "Show each region's percentage share of revenue."


async def lists_skills(stack: Stack, catalogue_text: Callable[[list[Skill]], str]) -> str:
    installed, mark = stack.skills.skills(), secrets.token_hex(4)
    skills = [
        replace(skill, name=f"{skill.name}-{secrets.token_hex(1)}", body=f"{mark} {skill.body}")
        for skill in installed
    ]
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
    ]:
        given = await result_of(status, current, prior)
        expect(given == right, f"`status({current}, {prior})` gave {given!r:.40}. It is {right!r}: {why}.")
    return "Right at every edge, and it will be every time. That is why it belongs in a script."


async def attaches_skills(
    stack: Stack, skilled_agent: Callable[[SessionToken, ChatOpenAI], Awaitable[Agent]]
) -> str:
    async def run_with(scopes: str) -> Run:
        with temporary_user(stack, scopes) as session:
            return await ask(
                await result_of(skilled_agent, session, stack.chat_model(STAND_IN)), KPI_REQUEST, session
            )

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
    revenue = {
        "last_month": "2030-01",
        "rows": [{"region": region, "revenue_vnd": amount} for region, amount in amounts.items()],
        "total_vnd": sum(amounts.values()),
    }

    async def query_revenue(**arguments: object) -> dict[str, Any]:
        return revenue

    with tempfile.TemporaryDirectory() as folder:
        skill = write_skill(folder, "trial", "A trial.", "Run it.", files={"shares.py": main})
        table = await run_script(stack.code_sandbox, skill, "shares.py", "", {"query_revenue": query_revenue})
    for point in score_shares(table, revenue).points:
        expect(point.passed, f"{point.detail} On made-up regions, your script gave:\n```\n{table}\n```")
    return "It ran in the sandbox, on figures that it had never seen, and got them right."


async def is_chosen(stack: Stack, skill: Skill) -> str:
    expect(len(skill.description.split()) >= 6, "Write a sentence or two: what it does, and when to use it.")
    with temporary_user(stack, "products:read") as viewer:
        hidden = skill.name not in stack.skills_for(viewer).names()
    with temporary_user(stack, "revenue:read") as analyst:
        catalogue = stack.skills_for(analyst)
        expect(
            skill.name in catalogue.names(), f"An analyst with `revenue:read` is not offered `{skill.name}`."
        )
        agent = await build_analytics_agent(
            stack.connect(analyst), stack.chat_model(STAND_IN), skills=catalogue
        )
        wanted, unwanted = [
            _activated(await ask(agent, text, analyst)) for text in (SHARES_REQUEST, KPI_REQUEST)
        ]
    expect(
        skill.name in wanted, f"Your skill was not chosen for “{SHARES_REQUEST}” Use that request's words."
    )
    expect(skill.name not in unwanted, f"Your skill was also chosen for “{KPI_REQUEST}” Narrow it down.")
    expect(hidden, "Your skill is offered to a user who may not read revenue. Name its scope.")
    return "It is chosen when it should be, left alone when it should not, and hidden from viewers."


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
