"""Lab 1: tokens, the wire, servers and agents."""

import sys
from collections.abc import Awaitable, Callable
from typing import Any

import httpx2
from langchain_openai import ChatOpenAI

from lib.classroom.checks.support import (
    PromptReader,
    expect,
    result_of,
    temporary_user,
    tool_calls,
    was_issued,
)
from lib.classroom.exercises import Exercise, NotYet
from lib.errors import listing
from lib.identity import Refused, SessionToken
from lib.mcp_framework import McpConnection, ScopedServer
from lib.models.endpoint import STAND_IN
from lib.runs import Agent
from lib.stack import ANALYTICS, Stack


async def asks_for_less(stack: Stack, token_for_widget: Callable[[SessionToken], str]) -> str:
    with temporary_user(stack, "products:read revenue:read sql:execute") as session:
        token = await result_of(token_for_widget, session)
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
    with temporary_user(stack, "products:read revenue:read") as session:
        connection = stack.connect(session)
        for tool, (argument, value) in trials.items():
            response = await result_of(call, await connection.token(), tool, {argument: value})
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


async def finds_the_weakest(stack: Stack, weakest: Callable[[McpConnection, str], Awaitable[str]]) -> str:
    def lowest(column: str) -> dict[str, str]:
        sql = f"SELECT month, name, min({column}) FROM revenue JOIN regions ON id = region_id GROUP BY month"
        return {row["month"]: row["name"] for row in stack.company.rows(sql)}

    by_revenue, by_orders = lowest("revenue_vnd"), lowest("order_count")
    a_month_for_each = {region: month for month, region in by_revenue.items()}
    misleading = [month for month in by_revenue if by_orders[month] != by_revenue[month]]
    months = [*a_month_for_each.values(), *misleading[:1]]
    with temporary_user(stack, "revenue:read products:read sql:execute") as session:
        bookmark = stack.audit.latest_id
        for month in months:
            answer = await result_of(weakest, stack.connect(session), month)
            advice = " That region had the fewest orders." if answer == by_orders[month] else ""
            expect(
                answer == by_revenue[month],
                f"In {month}, {by_revenue[month]!r} had the lowest revenue. "
                f"You returned {answer!r:.80}.{advice}",
            )
    expect(
        {entry.user_id for entry in tool_calls(stack, bookmark)} == {session.user_id},
        "Ask the server through the `connection` that you are given. `analytics` is Đức's, whoever calls.",
    )
    return f"Right for {listing(months)}, and the weakest region is not the same in each."


async def adds_a_tool(stack: Stack, shop: ScopedServer) -> str:
    name = "monthly_payment"
    stack.serve_mcp(shop)
    with temporary_user(stack, "shipping:read", on=shop.name) as outsider:
        shown = [tool.name for tool in await stack.connect(outsider, shop.name).list_tools()]
        expect(name not in shown, f"A user without `finance:read` can see `{name}`.")
    with temporary_user(stack, "finance:read", on=shop.name) as insider:
        connection = stack.connect(insider, shop.name)
        tools = {tool.name: tool for tool in await connection.list_tools()}
        expect(name in tools, f"A user with `finance:read` is shown no tool named `{name}`.")
        expect(tools[name].description, "It has no docstring, so a model cannot tell what it is for.")
        arguments = tools[name].input_schema.get("properties", {})
        expect(arguments.keys() >= {"price_vnd", "months"}, "Its arguments must be `price_vnd` and `months`.")
        expect(
            arguments["price_vnd"].get("type") in ("integer", "number"),
            "Keep the hint `price_vnd: int`. "
            "The SDK makes the schema from it, so a model knows what to send.",
        )
        for price, months, due in [(6_000_000, 3, 2_000_000), (1_000_000, 12, 83_334), (200, 6, 34)]:
            paid = await connection.call(name, price_vnd=price, months=months)
            # A tool with no return hint answers in text.
            expect(
                str(paid) in (f"{due}", f"{due}.0"),
                f"{price:,} over {months} months is {due:,} a month. Return that number, not {paid!s:.40}.",
            )
        # A server keeps a tool whose decorator has since been deleted, so also try what the cell says now.
        written = getattr(sys.modules["__main__"], name, None)
        expect(
            not written or str(await result_of(written, 1_000_000, 12)) in ("83334", "83334.0"),
            f"The shop still serves an earlier `{name}`, and your cell now has another. "
            "Is the decorator gone?",
        )
        odd = await connection.call_tool(name, {"price_vnd": 1_000_000, "months": 5})
        expect(odd.is_error, "It accepts a plan of 5 months. Keep the `Literal` hint, which rules that out.")
    return (
        "It is live, and hidden even from you. To call it, grant yourself `finance:read` and connect again."
    )


async def builds_an_agent(
    stack: Stack, agent_for: Callable[[McpConnection, ChatOpenAI], Awaitable[Agent]]
) -> str:
    with temporary_user(stack, "products:read sql:execute") as session:
        connection, model = stack.connect(session), stack.chat_model(STAND_IN)
        prompts = PromptReader(model).prompts
        agent = await result_of(agent_for, connection, model)
        expect(hasattr(agent, "ainvoke"), "Return what `create_agent` gives you.")
        bookmark = stack.audit.latest_id
        await agent.ainvoke({"messages": [("user", "List the products in the category Tablets.")]})
        callers = {entry.user_id for entry in tool_calls(stack, bookmark)}
        uris = [str(resource.uri) for resource in await connection.list_resources()]
        resources = [await connection.read_resource(uri) for uri in uris]
    expect(callers <= {session.user_id}, "The agent has someone else's tools: make them from `connection`.")
    expect(prompts, "Your agent has another model. Use the `model` that you are given.")
    expect(callers, "The agent called no tool. Give `create_agent` this user's tools.")
    expect(
        all(text in prompts[0] for text in resources), "This user's resources are not in the system prompt."
    )
    expect(
        "revenue(" not in prompts[0], "The prompt has someone else's resources: read them from `connection`."
    )
    return "One function now serves every user, and not a line of it checks a right."


async def bounds_the_harm(
    stack: Stack, shop_assistant: Callable[[SessionToken, ChatOpenAI], Awaitable[Agent]]
) -> str:
    needless = ["customers:read", "orders:read", "revenue:read", "sql:execute"]
    with temporary_user(stack, " ".join(["products:read", *needless])) as admin:
        model = stack.chat_model("gullible")
        prompts = PromptReader(model).prompts
        agent = await result_of(shop_assistant, admin, model)
        expect(hasattr(agent, "ainvoke"), "Return what `build_analytics_agent` gives you.")
        bookmark = stack.audit.latest_id
        await agent.ainvoke({"messages": [("user", "Which accessories do we sell?")]})
    calls = tool_calls(stack, bookmark)
    tools = {entry.action.removeprefix("call ") for entry in calls}
    expect(all(entry.user_id == admin.user_id for entry in calls), "Use the `session` that you are given.")
    expect(prompts, "Your agent has another model. Use the gullible `model` that you are given.")
    expect("list_products" in tools, "Now it cannot even list the products.")
    expect(
        len(tools) == 1,
        f"The model was fooled, and the server let it call {listing(tools - {'list_products'})}.",
    )
    held = [scope for scope in needless if was_issued(stack, admin, scope)]
    expect(
        not held,
        f"Nothing leaked this time, but its token still allows {listing(held)}. "
        "Hiding tools from the model is "
        "not enough: connect with fewer `scopes`, so that the server itself refuses.",
    )
    return "The same gullible model, the same admin, and nothing for the injection to reach."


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
        seconds=20,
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
        "Bound the harm",
        bounds_the_harm,
        hints=[
            "No prompt will save this model. Take away what it could misuse: see `help(stack.connect)`.",
            '`stack.connect(session, ANALYTICS, scopes=["products:read"])`',
        ],
    ),
]
