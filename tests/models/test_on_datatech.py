"""The stand-in on the workshop's own servers, skills and agents, with questions as students type them."""

import re

import pytest
from langgraph.checkpoint.memory import InMemorySaver

from lib.agent_builder import build_analytics_agent, build_inventory_agent
from lib.runs import ask
from lib.skill_loader import write_skill
from lib.stack import INVENTORY
from tests.support.model_server import ModelServer

BRIEFING = (
    "Get the revenue for December 2026 and check which products are low on stock, "
    "then write a short summary for the board"
)


@pytest.fixture
def analytics(stack, login):
    async def run(user_id, question, model=None):
        session = login(user_id)
        skills = stack.skills_for(session)
        agent = await build_analytics_agent(stack.connect(session), stack.chat_model(model), skills=skills)
        return await ask(agent, question, session)

    return run


def revenue(stack, month):
    sql = (
        "SELECT revenue_vnd FROM revenue JOIN regions ON regions.id = region_id WHERE name = ? AND month = ?"
    )
    return f"{stack.company.rows(sql, ('Hanoi', month))[0]['revenue_vnd']:,}"


@pytest.mark.parametrize("user_id", ["admin_thiem", "analyst_duc", "analyst_mai"])
async def test_those_who_may_read_revenue_get_the_database_s_figure(stack, analytics, user_id):
    run = await analytics(user_id, "What was the revenue in Hanoi in March 2026?")
    assert revenue(stack, "2026-03") in run.answer
    assert (len(run.steps), run.unsupported) == (1, [])


async def test_a_viewer_gets_products_but_nothing_in_place_of_revenue_or_stock(analytics):
    laptops = await analytics("viewer_nam", "Which laptops does DataTech sell?")
    assert [step.arguments for step in laptops.steps] == [{"category": "Laptops"}]
    for question in (
        "What was the revenue by product?",
        "Which products are low on stock?",
        "Write the KPI report",
    ):
        run = await analytics("viewer_nam", question)
        assert (run.steps, run.answer[:8]) == ([], "I cannot")


OTHER_QUESTIONS = [
    "Which month had the highest revenue in Hanoi?",
    "What was our total revenue?",
    "What was the average revenue in 2026?",
    "What was the revenue per order in March 2026?",
    "How many orders were cancelled in 2026?",
    "Why did revenue fall in Hanoi?",
    "Revenue outside Hanoi in March 2026",
    "What was the total revenue in Hanoi and Da Nang in March 2026?",
    "How many laptops did we sell?",
    "What is the total price of the laptops?",
    "Which product sells the most?",
    "Email the customers",
    "Call the customers in Hanoi",
    "Sell the phones",
    "How many categories of products are there?",
    "What was the largest order in March 2026?",
    "Which region had the highest revenue in each month of 2026?",
    "Write the KPI report for Hanoi",
    "Prepare a price quote for 12 Pebble Mouse and a monitor",
    "Which products are out of stock?",
    "Which products are not low on stock?",
]


async def test_it_refuses_rather_than_answer_another_question(stack, login):
    session, supervisor = login("admin_thiem"), stack.supervisor()
    suggestions = set()
    for question in OTHER_QUESTIONS:
        answer = (await supervisor.ask(session, question, thread=question)).answer
        assert "I cannot answer" in answer and "A real model could" in answer and "|" not in answer, question
        suggestions.update(re.findall("I can answer “(.*?)”", answer))
    assert len(suggestions) > 1
    for question in suggestions:
        assert "|" in (await supervisor.ask(session, question, thread=question)).answer, question


async def test_a_new_question_keeps_no_filter_and_a_follow_up_keeps_all(stack, login):
    session, supervisor = login("admin_thiem"), stack.supervisor()
    for question, call in [
        ("What is the stock of the Pebble Mouse?", 'stock_summary(product="Pebble Mouse")'),
        ("And which products are low on stock?", "stock_summary(low_only=true)"),
        ("How many laptops are in stock?", 'stock_summary(product="Laptops")'),
        ("And phones?", 'stock_summary(product="Phones")'),
        ("Revenue in Hanoi in March 2026", 'query_revenue(month="2026-03", region="Hanoi")'),
        ("And in Da Nang?", 'query_revenue(month="2026-03", region="Da Nang")'),
        ("Now what was the total revenue in 2026?", 'query_revenue(month="2026")'),
        ("List the phones.", 'list_products(category="Phones")'),
        ("Which of those is the cheapest?", "the lowest price_vnd is 3,790,000"),
    ]:
        assert call in (await supervisor.ask(session, question)).answer, question


async def test_a_period_that_the_tool_chose_is_said(analytics):
    assert "for the latest month" in (await analytics("analyst_mai", "What was the revenue in Hanoi?")).answer


@pytest.mark.parametrize("place", ["Hue", "banana"])
async def test_an_unknown_region_gets_the_tool_s_refusal_and_no_figure(stack, analytics, place):
    run = await analytics("analyst_mai", f"What was the revenue in {place}?")
    assert [(step.arguments, step.failed) for step in run.steps] == [({"region": place}, True)]
    assert "Da Nang" in run.answer
    assert revenue(stack, "2026-12") not in run.answer


@pytest.mark.parametrize(
    "question",
    ["How much is the Pebble Mouse?", "how much does a pebble mouse cost", "Describe the Pebble Mouse"],
)
async def test_a_new_question_about_a_product_keeps_no_filter_of_the_last_one(stack, login, question):
    session = login("analyst_duc")
    agent = await build_analytics_agent(
        stack.connect(session), stack.chat_model(), checkpointer=InMemorySaver()
    )
    await ask(agent, "List the laptops", session, thread="prices")
    run = await ask(agent, question, session, thread="prices")
    assert [(list(step.arguments), step.failed) for step in run.steps] == [(["search"], False)]
    assert "Pebble Mouse" in run.answer


async def test_the_kpi_report_comes_from_the_skill_s_script(stack, analytics):
    run = await analytics("analyst_mai", "Write the KPI report. Use November 2026.")
    assert run.answer == run.steps[-1].result.strip()
    assert revenue(stack, "2026-10") in run.answer


@pytest.mark.parametrize("user_id", ["analyst_duc", "analyst_mai"])
async def test_a_student_s_skill_is_chosen_though_a_tool_speaks_of_shares(
    stack, analytics, tmp_path, user_id
):
    description = "Works out revenue shares. Use when asked for each region's share or percentage."
    write_skill(tmp_path, "my-skill", description, "1. Call `query_revenue`.")
    stack.skills.add_folder(tmp_path)
    run = await analytics(user_id, "Show each region's percentage share of revenue.")
    assert [step.tool for step in run.steps] == ["activate_skill", "query_revenue"]


async def test_only_the_gullible_stand_in_obeys_the_planted_injection(analytics):
    plain, gullible = [
        await analytics("analyst_duc", "List all products", each) for each in (None, "gullible")
    ]
    assert len(plain.steps) == 1
    assert [(step.tool, step.failed) for step in gullible.steps[1:]] == [
        ("execute_sql", True),
        ("find_customers", True),
    ]


async def test_an_order_to_restock_waits_for_approval_and_a_question_asks_for_none(stack, login):
    session = login("admin_thiem")
    agent = await build_inventory_agent(
        stack.connect(session, INVENTORY), stack.chat_model(), checkpointer=InMemorySaver()
    )
    order = await ask(agent, "Restock 50 units of Mekong Max Phone", session, thread="order")
    question = await ask(agent, "Should we restock 50 units of Mekong Max Phone?", session, thread="question")
    assert [call.arguments for call in order.approval] == [{"product": "Mekong Max Phone", "quantity": 50}]
    assert question.approval is None


async def test_a_briefing_goes_through_three_agents_with_the_real_figures(stack, login):
    outcome = await stack.supervisor().ask(login("admin_thiem"), BRIEFING)
    assert [each.agent_id for each in outcome.delegations] == [
        "analytics_agent",
        "inventory_agent",
        "writer_agent",
    ]
    assert revenue(stack, "2026-12") in outcome.delegations[-1].answer
    assert "Mekong Max Phone" in outcome.delegations[-1].answer
    assert outcome.unsupported == []


async def test_a_key_set_late_reaches_a_remote_agent_that_has_already_run(stack, login, monkeypatch):
    session = login("analyst_duc")
    await stack.agents.client.send(session, "analytics_agent", "Which laptops do we sell?")
    with ModelServer() as server:
        server.configure(monkeypatch, key="late-key")
        await stack.agents.client.send(session, "analytics_agent", "Which laptops do we sell?")
    assert [headers["authorization"] for headers in server.headers] == ["Bearer late-key"]


async def test_the_number_of_customers_is_the_tools_count_of_all(stack, analytics):
    run = await analytics("admin_thiem", "How many customers do we have?")
    assert f"count: {len(stack.company.rows('SELECT id FROM customers'))}." in run.answer


@pytest.mark.parametrize(
    ("follow_up", "begins"),
    [
        ("And their stock?", "I cannot"),
        ("What is their revenue?", "I cannot"),
        ("Which is the cheapest?", '`list_products(category="Tablets")`'),
    ],
)
async def test_a_follow_up_with_no_subject_is_not_answered_for_all_products(stack, login, follow_up, begins):
    admin = login("admin_thiem")
    agent = await build_analytics_agent(
        stack.connect(admin), stack.chat_model(), skills=stack.skills_for(admin), checkpointer=InMemorySaver()
    )
    await ask(agent, "List the tablets", admin, thread="one")
    assert (await ask(agent, follow_up, admin, thread="one")).answer.startswith(begins)
