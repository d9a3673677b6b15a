"""One MCP server, four users: what each is shown, and what happens when they reach for more."""

import asyncio

from rich.console import Console

from lib.errors import WorkshopError
from lib.identity import lab_users
from lib.mcp_framework import McpConnection
from lib.stack import ANALYTICS, Stack

console = Console(markup=False, highlight=False, soft_wrap=True)


async def attempt(who: str, connection: McpConnection, tool: str, **arguments: str) -> None:
    console.print(f"\n{who} calls {tool} with {arguments}", style="bold")
    try:
        console.print(f"  {await connection.call(tool, **arguments)}")
    except WorkshopError as refusal:
        console.print(f"  Refused: {refusal}", style="red")


async def main(stack: Stack) -> None:
    sessions = {user_id: stack.login(user_id, user.password) for user_id, user in lab_users().items()}
    connections = {user_id: stack.connect(session) for user_id, session in sessions.items()}

    console.print(f"{ANALYTICS} is at {stack.url_of(ANALYTICS)}", style="bold")
    for user_id, connection in connections.items():
        console.print(f"  {user_id} sees: {', '.join(tool.name for tool in await connection.list_tools())}")

    duc, nam = connections["analyst_duc"], connections["viewer_nam"]
    await attempt("analyst_duc", duc, "query_revenue", month="Mar 2026", region="HN")
    await attempt("analyst_duc", duc, "query_revenue", region="banana")
    await attempt("analyst_duc", duc, "execute_sql", query="SELECT count(*) AS orders FROM orders")
    await attempt("analyst_duc", duc, "execute_sql", query="SELECT email FROM customers")
    await attempt("viewer_nam", nam, "query_revenue")
    stack.logout(sessions["analyst_duc"])
    await attempt("After logout, analyst_duc", duc, "query_revenue")

    console.print("\nDenials in the audit log", style="bold")
    for entry in stack.audit.entries(allowed=False):
        console.print(f"  {entry.user_id}, {entry.action}: {entry.reason}")


if __name__ == "__main__":
    with Stack() as running:
        asyncio.run(main(running))
