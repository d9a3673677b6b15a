"""The notebooks' displays, each of the largest thing of its kind in the scene."""

import io
from collections.abc import Callable
from contextlib import redirect_stdout

from benchmarks.folders import ADMIN, QUESTION, revenue_in
from benchmarks.sweep.scene import Scene
from benchmarks.sweep.services import KPI_REPORT
from benchmarks.timing import Trial, timed
from lib.agent_builder import build_analytics_agent
from lib.classroom import show
from lib.classroom.scoring import score_report
from lib.identity import lab_users
from lib.identity.client import bearer
from lib.runs import ask
from lib.skill_loader import stage_costs


async def trials(scene: Scene) -> dict[str, Trial]:
    stack, session, client = scene.stack, scene.session, scene.stack.agents.client
    skills, supervisor = stack.skills_for(session), stack.supervisor()
    agent = await build_analytics_agent(stack.connect(session), stack.chat_model(), skills=skills)
    run, outcome = await ask(agent, KPI_REPORT, session), await supervisor.ask(session, QUESTION)
    card, listing = await client.card("writer_agent"), scene.http.get("/a2a", headers=bearer(session.token))
    orders = stack.company.rows("SELECT * FROM orders")
    daily = stack.company.rows("SELECT ordered_on, sum(total_vnd) AS vnd FROM orders GROUP BY 1")
    seen = {user_id: stack.grants.agents(user_id) for user_id in lab_users(stack.workspace.users)}
    costs = stage_costs(skills, "kpi-report-skill")
    displays: list[tuple[str, Callable[[], show.Display], str]] = [
        ("`token`", lambda: show.token(session), ADMIN),
        ("`exchange`, of `GET /a2a`", lambda: show.exchange(listing), "analytics_agent"),
        ("`table`, of every order", lambda: show.table(orders), "total_vnd"),
        ("`code`, of the catalogue", lambda: show.code(skills.prompt()), "kpi-report-skill"),
        ("`markdown`", lambda: show.markdown(run.answer), "Hanoi"),
        ("`note`", lambda: show.note(QUESTION), "Hanoi"),
        ("`grid`, of every user", lambda: show.grid(seen), ADMIN),
        ("`audit`, of the denials", lambda: show.audit(stack.audit.entries(allowed=False)), "Audit log"),
        ("`run`", lambda: show.run(run), "activate_skill"),
        ("`waterfall`", lambda: show.waterfall(run), "tokens in"),
        ("`scorecard`", lambda: show.scorecard(score_report(run.answer, stack.company, "2026-12")), "10"),
        ("`side_by_side`", lambda: show.side_by_side({"Agent": run, "Supervisor": outcome}), "Hanoi"),
        ("`line_chart`, of every day", lambda: show.line_chart(daily, x="ordered_on", y="vnd"), "<svg"),
        ("`bar_chart`", lambda: show.bar_chart(costs.bars()), "Every skill"),
        ("`card`", lambda: show.card(card), "OAuth2"),
        ("`graph`", lambda: show.graph(supervisor.graph), "<svg"),
        ("`outcome`", lambda: show.outcome(outcome), f"{revenue_in(stack):,}"),
        ("`calls`", lambda: show.calls(outcome), "query_revenue"),
    ]

    async def task() -> str:
        with redirect_stdout(io.StringIO()):
            return (await show.task(client.stream(session, "analytics_agent", QUESTION))).state

    return {
        **{name: _as_sent(display, expected) for name, display, expected in displays},
        "`task`, with the task itself": timed(task, "completed"),
    }


def _as_sent(make: Callable[[], show.Display], expected: str) -> Trial:
    """A kernel sends both the HTML and the plain text."""
    return timed(lambda: (display := make())._repr_html_() + repr(display), expected)
