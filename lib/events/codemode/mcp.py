"""`ctx.mcp`: the labs' servers, which decide by the user's grants as they always do."""

from typing import Any

from lib.events.codemode.context import Block
from lib.identity.directory import checked_name


async def list_tools(block: Block, server: str = "analytics") -> list[dict[str, Any]]:
    """The user's tools on the server "analytics" or "inventory": name, description and input_schema."""
    tools = await block.workshop.connect(checked_name(server, "a server")).list_tools()
    return [tool.model_dump(include={"name", "description", "input_schema"}) for tool in tools]


async def call(
    block: Block, tool: str, arguments: dict[str, Any] | None = None, server: str = "analytics"
) -> Any:
    """Call one of those tools, and return its data."""
    return await block.workshop.connect(checked_name(server, "a server")).call(tool, **arguments or {})
