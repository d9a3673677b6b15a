"""Lab 1: tokens, the wire, servers and agents."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

import httpx2

from lib.classroom.checks.props import STAND_IN, expect, visitor
from lib.classroom.exercises import Exercise, NotYet
from lib.errors import listing
from lib.identity import AuditEntry, AuditLog, Refused, SessionToken
from lib.stack import ANALYTICS, Stack

if TYPE_CHECKING:
    from langchain_openai import ChatOpenAI

    from lib.mcp_framework import McpConnection, ScopedServer
    from lib.runs import Agent


async def asks_for_less(stack: Stack, token_for_widget: Callable[[SessionToken], str]) -> str:
    with visitor(stack, "products:read revenue:read sql:execute") as session:
        token = token_for_widget(session)
        expect(isinstance(token, str), f"Return the token itself, not a {type(token).__name__}.")
        try:
            caller = stack.identity.verifier.verify(token, ANALYTICS)
        except Refused as refusal:
            raise NotYet(f"The server refuses that token. {refusal}") from None
    expect(caller.user_id == session.user_id, "Derive it from the `session` that your function is given.")
    expect("products:read" in caller.scopes, "With that token the widget cannot read products.")
    expect(len(caller.scopes) == 1, f"That token also allows {listing(caller.scopes - {'products:read'})}.")
    return "If this token is stolen, the thief gets ten minutes with a price list."


async def calls_by_hand(stack: Stack, call: Callable[[str, str, dict[str, Any]], httpx2.Response]) -> str:
    trials = {"query_revenue": ("month", "2025-07"), "list_products": ("category", "Tablets")}
    with visitor(stack, "products:read revenue:read") as session:
        connection = stack.connect(session)
        for tool, (argument, value) in trials.items():
            response = call(await connection.token(), tool, {argument: value})
            expect(isinstance(response, httpx2.Response), "Return the response that `post` gives you.")
            expect(response.status_code != 401, "401: send the token as `Authorization: Bearer <token>`.")
            sent = response.request.headers
            expect(sent.get("Mcp-Name") == tool, "The header `Mcp-Name` must hold the tool's name.")
            expect(
                sent["Authorization"].endswith(await connection.token()),
                "You sent someone else's token: use `token`.",
            )
            expect("result" in response.json(), f"The server answered: {response.text:.300}")
            expect(
                response.json()["result"].get("structuredContent")
                == await connection.call(tool, **{argument: value}),
                f"That is not the result of `{tool}` with the given `arguments`.",
            )
    return "That is all there is to a tool call. Everything that follows is built on it."


async def finds_the_weakest(stack: Stack, weakest: Callable[["McpConnection", str], Awaitable[str]]) -> str:
    lowest = stack.company.rows(
        "SELECT month, name, min(revenue_vnd) FROM revenue JOIN regions ON id = region_id GROUP BY month"
    )
    a_month_for_each = {row["name"]: row["month"] for row in lowest}
    with visitor(stack, "revenue:read") as session:
        for region, month in a_month_for_each.items():
            answer = await weakest(stack.connect(session), month)
            expect(
                answer == region,
                f"In {month}, {region!r} had the lowest revenue. You returned {answer!r:.80}.",
            )
    return f"Right for {listing(a_month_for_each.values())}, and the weakest region is not the same in each."


async def adds_a_tool(stack: Stack, shop: "ScopedServer") -> str:
    name = "monthly_payment"
    stack.serve_mcp(shop)
    with visitor(stack, "shipping:read", on=shop.name) as outsider:
        shown = [tool.name for tool in await stack.connect(outsider, shop.name).list_tools()]
        expect(name not in shown, f"A user without `finance:read` can see `{name}`.")
    with visitor(stack, "finance:read", on=shop.name) as insider:
        connection = stack.connect(insider, shop.name)
        tools = {tool.name: tool for tool in await connection.list_tools()}
        expect(name in tools, f"A user with `finance:read` is shown no tool named `{name}`.")
        expect(tools[name].description, "It has no docstring, so a model cannot tell what it is for.")
        for price, months, due in [(6_000_000, 3, 2_000_000), (1_000_000, 12, 83_334), (200, 6, 34)]:
            paid = await connection.call(name, price_vnd=price, months=months)
            expect(paid == due, f"{price:,} over {months} months is {due:,} a month, not {paid!r:.40}.")
        odd = await connection.call_tool(name, {"price_vnd": 1_000_000, "months": 5})
        expect(odd.is_error, "It accepts a plan of 5 months. Keep the `Literal` hint, which rules that out.")
    return "Your tool is live, typed, and invisible to those who may not use it."


async def builds_an_agent(
    stack: Stack, agent_for: Callable[["McpConnection", "ChatOpenAI"], Awaitable["Agent"]]
) -> str:
    from langchain_core.callbacks import BaseCallbackHandler

    prompts: list[str] = []

    class PromptReader(BaseCallbackHandler):
        def on_chat_model_start(self, serialized: Any, messages: Any, **details: Any) -> None:
            prompts.extend(message.text for message in messages[0] if message.type == "system")

    with visitor(stack, "products:read") as session:
        connection, model = stack.connect(session), stack.chat_model(STAND_IN)
        model.callbacks = [PromptReader()]
        agent = await agent_for(connection, model)
        expect(hasattr(agent, "ainvoke"), "Return what `create_agent` gives you.")
        bookmark = stack.audit.latest_id
        await agent.ainvoke({"messages": [("user", "List the products in the category Tablets.")]})
        callers = {
            entry.user_id for entry in stack.audit.entries(after=bookmark) if entry.action.startswith("call")
        }
        schema = await connection.read_resource("datatech://schema")
    expect(callers <= {session.user_id}, "The agent has someone else's tools: make them from `connection`.")
    expect(callers, "The agent called no tool. Give `create_agent` the `model` and this user's tools.")
    expect(
        any(schema in prompt for prompt in prompts),
        "This user's resources are not in the system prompt of `model`.",
    )
    return "One function now serves every user, and not a line of it checks a right."


async def raises_the_alarm(stack: Stack, suspects: Callable[[list[AuditEntry]], set[str]]) -> str:
    log = AuditLog()
    for user_id, verdicts in {
        "an": "✗✓✗✗",
        "binh": "✓✓✓✓",
        "chi": "✗✓✓✗",
        "dung": "✗✗✗✗",
        None: "✗✗✗",
    }.items():
        for verdict in verdicts:
            log.record(verdict == "✓", user_id, ANALYTICS, "call execute_sql", "A made-up entry.")
    found = set(suspects(log.entries()) or ())
    expect("binh" not in found, "You named `binh`, whose every request was allowed.")
    expect("chi" not in found, "You named `chi`, who was denied only twice.")
    expect(None not in found, "`None` is not a user: leave out the strangers.")
    expect(
        found == {"an", "dung"}, f"`an` was denied 3 times and `dung` 4 times. You returned {found or '{}'}."
    )
    return "Try it on the real thing: `suspects(stack.audit.entries())`."


EXERCISES = [
    Exercise(
        "1.1",
        "Ask for less",
        asks_for_less,
        hints=[
            "`derive_mcp_token` takes a third argument. The scopes' names are in the token above.",
            '`stack.credentials.derive_mcp_token(session, ANALYTICS, scopes=["products:read"])`',
        ],
    ),
    Exercise(
        "1.2",
        "Call a tool by hand",
        calls_by_hand,
        hints=[
            "You need two headers: `Authorization`, as in the cell above, and `Mcp-Name`.",
            '`post("tools/call", {"name": name, "arguments": arguments}, headers)`',
        ],
    ),
    Exercise(
        "1.3",
        "Use a tool's result",
        finds_the_weakest,
        hints=[
            '`await connection.call("query_revenue", month=month)` gives a dict with `rows`.',
            '`min(rows, key=lambda row: row["revenue_vnd"])` is the row that you want.',
        ],
    ),
    Exercise(
        "1.4",
        "Add a tool",
        adds_a_tool,
        hints=[
            'Begin as `shipping_fee` does, with `@shop.tool(scope="finance:read")`.',
            "The docstring becomes the description that a model reads.",
            "Return `math.ceil(price_vnd / months)`.",
        ],
    ),
    Exercise(
        "1.5",
        "An agent for any user",
        builds_an_agent,
        hints=[
            "The variable `tools` holds Đức's tools. Make new ones with `await langchain_tools(connection)`.",
            "`create_agent(model, their_tools, system_prompt=await resource_context(connection))`",
        ],
    ),
    Exercise(
        "1.6",
        "Raise the alarm",
        raises_the_alarm,
        hints=[
            "Keep the entries that have a `user_id` and are not `allowed`.",
            "`Counter(entry.user_id for entry in denied).items()` gives each user with their count.",
        ],
    ),
]
