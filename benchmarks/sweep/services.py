"""MCP, skills and agents, through the clients that the labs use."""

from functools import partial
from uuid import uuid4

from benchmarks.folders import QUESTION, REVENUE_SQL, revenue_in
from benchmarks.sweep.scene import Scene
from benchmarks.timing import Trial, timed
from lib.agent_builder import build_analytics_agent
from lib.mcp_framework import McpConnection
from lib.runs import ask
from lib.stack import INVENTORY, Stack

EVERY_ORDER = "SELECT status, count(*) FROM orders GROUP BY status"
KPI_REPORT = "Write the revenue KPI report for December 2026."


async def trials(scene: Scene) -> dict[str, Trial]:
    return {**_mcp(scene), **await _skills(scene), **await _agents(scene)}


def _mcp(scene: Scene) -> dict[str, Trial]:
    analytics, inventory = scene.stack.connect(scene.session), scene.stack.connect(scene.session, INVENTORY)
    revenue = revenue_in(scene.stack)
    tools: list[tuple[McpConnection, str, str, dict[str, object], object]] = [
        (analytics, "query_revenue", "", {"month": "2026"}, revenue),
        (analytics, "list_products", "", {"search": "phone"}, "PHO-MAX"),
        (analytics, "find_customers", "", {"name": "Nguyen"}, "Nguyễn"),
        (analytics, "find_customers", ", no match", {"name": "Zz"}, "Zz"),
        (analytics, "execute_sql", "", {"query": REVENUE_SQL}, revenue),
        (analytics, "execute_sql", ", over every order", {"query": EVERY_ORDER}, "completed"),
        (inventory, "stock_summary", "", {"low_only": True}, "PHO-MAX"),
        (inventory, "inventory_sql", "", {"query": "SELECT sku FROM products"}, "PHO-MAX"),
        (inventory, "request_restock", "", {"product": "PHO-MAX", "quantity": 1}, "requested_at"),
    ]
    return {
        **{
            f"`{name}`{case}": timed(partial(server.call_tool, name, arguments), expected)
            for server, name, case, arguments, expected in tools
        },
        "`tools/list`": timed(analytics.list_tools, "execute_sql"),
        "`resources/list`": timed(analytics.list_resources, "datatech://rules"),
        "`resources/read`": timed(lambda: inventory.read_resource("datatech://restocks"), "PHO-MAX"),
        "`prompts/list`": timed(analytics.list_prompts, "revenue_review"),
        "`prompts/get`": timed(lambda: analytics.get_prompt("product_pitch", {"product": "PHO-MAX"}), "Max"),
    }


async def _skills(scene: Scene) -> dict[str, Trial]:
    stack, session = scene.stack, scene.session
    skills, analytics, name = stack.skills_for(session), stack.connect(session), "kpi-report-skill"
    tools = {"query_revenue": partial(analytics.call, "query_revenue")}
    agent = await build_analytics_agent(analytics, stack.chat_model(), skills=skills)
    return {
        "The skill catalogue": timed(skills.prompt, name),
        "`activate_skill`": timed(lambda: skills.activate(name), "kpi_report.py"),
        "`read_skill_file`": timed(lambda: skills.read(name, "references/kpi_format_rules.md"), "10%"),
        "`run_skill_script`": timed(lambda: skills.run(name, "scripts/kpi_report.py", "2026-12", tools), "%"),
        "An agent answers a question": timed(lambda: ask(agent, QUESTION, session), f"{revenue_in(stack):,}"),
        "An agent follows a skill": timed(lambda: ask(agent, KPI_REPORT, session), "Decline"),
    }


async def _agents(scene: Scene) -> dict[str, Trial]:
    stack, session = scene.stack, scene.session
    client, supervisor, revenue = stack.agents.client, stack.supervisor(), f"{revenue_in(stack):,}"
    task_id = (await client.send(session, "analytics_agent", QUESTION)).task_id

    async def text_from(agent_id: str, request: str) -> str:
        return (await client.send(session, agent_id, request)).text

    async def streamed() -> str:
        return [reply async for reply in client.stream(session, "analytics_agent", QUESTION)][-1].text

    async def cancelled() -> str:
        asking = await client.send(session, "inventory_agent", "Restock 5 units of Mekong Max Phone")
        return (await client.cancel(session, "inventory_agent", asking.task_id)).state

    def start_and_stop() -> str:
        with Stack(workspace=stack.workspace) as another:
            return another.url

    return {
        "`analytics_agent`": timed(lambda: text_from("analytics_agent", QUESTION), revenue),
        "`analytics_agent`, streamed": timed(streamed, revenue),
        "`inventory_agent`, cancelled at its question": timed(cancelled, "canceled"),
        "`writer_agent`": timed(lambda: text_from("writer_agent", "Sum up.\n\n<a>\nWe sold 12.\n</a>"), "12"),
        "`GetTask`": timed(lambda: client.get(session, "analytics_agent", task_id), "completed"),
        "`ListTasks`": timed(lambda: client.tasks(session, "analytics_agent"), "completed"),
        "The supervisor": timed(lambda: supervisor.ask(session, QUESTION, thread=uuid4().hex), revenue),
        "Starting and stopping a stack": timed(start_and_stop, "127.0.0.1"),
    }
