"""The builders' agents, used directly as LangGraph graphs."""

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.prebuilt import create_react_agent

from lib.agent_builder import build_analytics_agent, build_inventory_agent, build_writer_agent
from lib.errors import WorkshopError
from lib.mcp_framework.tools import langchain_tools
from lib.runs import MAX_MODEL_CALLS, ask
from tests.support.model_server import Call, Reply, calls

QUESTION = {"messages": "What are the total sales?"}


@pytest.mark.parametrize("builder", [build_analytics_agent, build_inventory_agent])
async def test_the_prompt_holds_the_users_resources_and_no_others(builder, stack, shop, script, login):
    model = script("Hello.")
    for connection in shop.connection, stack.connect(login("viewer_nam"), "shop"):
        await (await builder(connection, stack.chat_model())).ainvoke(QUESTION)
    analyst, viewer = (request["messages"][0]["content"] for request in model.requests)
    assert "37 staff" in analyst and "Acme" in analyst
    assert "37 staff" in viewer and "Acme" not in viewer


async def test_invoke_works_inside_a_running_loop_as_in_a_notebook(stack, shop):
    agent = await build_analytics_agent(shop.connection, stack.chat_model())
    assert "1248731000" in agent.invoke(QUESTION)["messages"][-1].text.replace(",", "")


async def test_our_tools_work_with_create_react_agent_too(stack, shop):
    with pytest.warns(DeprecationWarning, match="create_agent"):
        agent = create_react_agent(stack.chat_model(), await langchain_tools(shop.connection))
    run = await ask(agent, QUESTION["messages"], shop.session)
    assert [step.result for step in run.steps] == ["analyst_duc sold 1248731000"]


@pytest.mark.parametrize("builder", [build_analytics_agent, build_inventory_agent])
async def test_broken_calls_without_end_stop_at_the_step_limit_and_ask_no_approval(
    builder, stack, shop, script
):
    model = script(lambda body: Reply(calls=[Call("order", "{oops")]))
    agent = await builder(shop.connection, stack.chat_model())
    for state in agent.invoke(QUESTION), await agent.ainvoke(QUESTION):
        assert "step limit" in state["messages"][-1].text
    assert len(model.requests) == 2 * MAX_MODEL_CALLS and shop.ordered == []


async def test_a_call_that_a_logout_cut_off_does_not_break_the_next_turn(stack, shop, script, login):
    model = script(calls("sales"), "Hello again.")
    memory, thread = InMemorySaver(), {"configurable": {"thread_id": "t"}}
    agent = await build_analytics_agent(shop.connection, stack.chat_model(), checkpointer=memory)
    stack.logout(shop.session)
    with pytest.raises(WorkshopError, match=r"(?i)log in again"):
        await agent.ainvoke(QUESTION, thread)
    connection = stack.connect(login("analyst_duc"), "shop")
    agent = await build_analytics_agent(connection, stack.chat_model(), checkpointer=memory)
    await agent.ainvoke(QUESTION, thread)
    assert [message["role"] for message in model.requests[1]["messages"][-3:]] == [
        "assistant",
        "tool",
        "user",
    ]


async def test_the_writer_may_use_the_figures_it_is_handed_and_no_others(stack, script):
    model = script("Sales were 1.25 billion.", "Sales were 1.25 billion, up 9%.")
    writer = await build_writer_agent(stack.chat_model())
    faithful, fanciful = [await ask(writer, "Write up: sales 1248731000", "analyst_duc") for _ in range(2)]
    assert faithful.caveats == [] and fanciful.unsupported == ["9%"]
    assert not model.requests[0].get("tools")


async def test_a_writer_that_calls_a_tool_gives_a_message_and_no_blank(stack, script):
    script(calls("sales"))
    run = await ask(await build_writer_agent(stack.chat_model()), "Write.", "analyst_duc")
    assert "empty answer" in run.answer


async def test_an_agent_with_skills_writes_a_report_whose_figures_all_have_a_source(stack, login):
    session = login("analyst_duc")
    skills = stack.skills_for(session)
    agent = await build_analytics_agent(stack.connect(session), stack.chat_model(), skills=skills)
    run = await ask(agent, "Write the KPI report for 2026-12.", session)
    assert run.steps[0].tool == "activate_skill"
    assert "%" in run.answer and run.unsupported == []
