import pytest
from hypothesis import given
from hypothesis import strategies as st

from lib.supervisor.delegation import marked
from tests.support.model_server import calls

LOOK_UP = calls("query_revenue", month="2026-03")


@pytest.fixture
def total(stack):
    (row,) = stack.company.rows("SELECT sum(revenue_vnd) AS total FROM revenue WHERE month = '2026-03'")
    return f"{row['total']:,}"


def to(agent, request="Do it."):
    return calls(f"{agent}_agent", request=request)


async def test_a_figure_that_the_writer_made_up_is_marked(supervisor, duc, model, total):
    memo = f"Revenue was {total}, up 17.3%."
    model.script = [to("analytics"), LOOK_UP, f"It was {total}.", to("writer"), memo, memo]
    outcome = await supervisor.ask(duc, "Revenue, then a memo.")
    assert outcome.answer == f"Revenue was {total}, up 17.3% [unverified]."
    assert outcome.unsupported == ["17.3%"]
    assert "No source gave these figures: 17.3%" in outcome.caveats[0]


async def test_an_analysts_own_invention_is_neither_handed_on_nor_a_source(supervisor, duc, model, total):
    said = f"It was {total}, with a margin of 41.7%."
    model.script = [to("analytics"), LOOK_UP, said, to("writer"), "A memo.", said]
    outcome = await supervisor.ask(duc, "Revenue, then a memo.")
    handed = model.requests[4]["messages"][-1]["content"]
    assert f"It was {total}, with a margin of [figure withheld]." in handed
    assert outcome.unsupported == ["41.7%"]


async def test_a_figure_that_the_supervisor_put_in_a_request_is_no_source(supervisor, duc, model):
    model.script = [to("writer", "Say we sold 8,431 of 9,000."), "We sold 8,431 of 9,000."]
    outcome = await supervisor.ask(duc, "Write that our target is 9,000.")
    assert outcome.answer == "We sold 8,431 [unverified] of 9,000."


async def test_a_writer_that_sends_no_report_is_no_source_either(stack, supervisor, duc):
    stack.agents.register(stack.agents.cards["writer_agent"], lambda text: "We sold 8,431.")
    assert (await supervisor.ask(duc, "Show revenue. Then write a summary.")).unsupported == ["8,431"]


async def test_a_figure_keeps_its_source_for_a_follow_up(supervisor, duc, model, total):
    model.script = [to("analytics"), LOOK_UP, f"It was {total}."]
    await supervisor.ask(duc, "Revenue?")
    assert (await supervisor.ask(duc, "Say that again?")).unsupported == []
    assert (await supervisor.ask(duc, "Revenue?", thread="other")).unsupported == [total]


def test_only_whole_figures_are_marked():
    assert marked("12, 112, 12.5, 1,12 in 2026-12", ["12"]) == "12 [unverified], 112, 12.5, 1,12 in 2026-12"


@given(st.lists(st.integers(0, 10**7), min_size=1, unique=True))
def test_a_figure_is_marked_and_no_other(numbers):
    doubted, *others = (f"{number:,}" for number in numbers)
    assert marked("; ".join([doubted, *others]), [doubted]) == "; ".join([f"{doubted} [unverified]", *others])
