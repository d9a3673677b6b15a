"""How the checks treat answers that are written differently from the solutions."""

import pytest

from lib.classroom.checks import lab1, lab2, lab3
from lib.mcp_framework import ScopedServer
from lib.skill_loader import write_skill

EXERCISES = {exercise.id: exercise for lab in (lab1, lab2, lab3) for exercise in lab.EXERCISES}


async def test_a_right_answer_passes_whether_or_not_it_is_async(stack):
    def plain(session):
        return stack.credentials.derive_mcp_token(session, "datatech-analytics-mcp", "products:read")

    async def awaited(session):
        return plain(session)

    async def forgetful(session):
        return awaited(session)

    verdicts = [await EXERCISES["1.1"].judge(stack, answer) for answer in (plain, awaited, forgetful)]
    assert [verdict.passed for verdict in verdicts] == [True, True, False]
    assert "Put `await`" in verdicts[2].message


async def test_a_crash_in_a_tool_is_named_in_the_verdict(stack):
    shop = ScopedServer("shop")

    @shop.tool(scope="finance:read")
    def monthly_payment(price_vnd: int, months: int) -> int:
        """A payment."""
        return price_vnd // 0

    assert "ZeroDivisionError" in (await EXERCISES["1.4"].judge(stack, shop)).message


async def test_a_crash_in_an_agent_is_named_in_the_verdict(stack):
    assert (
        "has no attribute 'build'"
        in (await EXERCISES["3.2"].judge(stack, lambda model: model.build())).message
    )


@pytest.mark.parametrize(
    "description",
    [
        "Shows what share of the latest month's revenue came from each region. "
        "Use for regional revenue shares.",
        "Calculates each region's share of total revenue. "
        "Use when asked about revenue share or percent by region.",
        "Regional revenue percentages. Use when asked what percentage of revenue each region makes.",
        "Show each region's percentage share of revenue.",
    ],
)
async def test_a_description_in_a_students_own_words_passes(stack, tmp_path, description):
    skill = write_skill(tmp_path, "my-skill", description, "1. Reply.", scopes="revenue:read")
    stack.skills.add_folder(tmp_path)
    verdict = await EXERCISES["2.5"].judge(stack, skill)
    assert verdict.passed, verdict.message
