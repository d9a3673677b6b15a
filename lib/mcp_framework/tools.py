"""An MCP server's tools and resources, in the form that a LangChain agent takes."""

import asyncio
from typing import Any

from langchain_core.tools import StructuredTool, ToolException
from mcp import types

from lib.mcp_framework.client import McpConnection, text_of


async def langchain_tools(connection: McpConnection) -> list[StructuredTool]:
    """The tools that this connection's user may call."""
    return [as_langchain_tool(connection, tool) for tool in await connection.list_tools()]


def as_langchain_tool(connection: McpConnection, tool: types.Tool) -> StructuredTool:
    async def call(**arguments: Any) -> str:
        result = await connection.call_tool(tool.name, arguments)
        if result.is_error:
            raise ToolException(text_of(result))
        return text_of(result)

    return StructuredTool(
        name=tool.name,
        description=tool.description or tool.name,
        args_schema=tool.input_schema,
        coroutine=call,
        func=lambda **arguments: connection.clients.loop.run(call(**arguments)),
        handle_tool_error=True,
        metadata={"read_only": bool(tool.annotations and tool.annotations.read_only_hint)},
    )


async def resource_context(connection: McpConnection) -> str:
    """Every resource that this user may read, as text for a system prompt."""
    uris = [str(resource.uri) for resource in await connection.list_resources()]
    texts = await asyncio.gather(*map(connection.read_resource, uris))
    return "\n\n".join(
        f'<resource uri="{uri}">\n{text}\n</resource>' for uri, text in zip(uris, texts, strict=True)
    )
