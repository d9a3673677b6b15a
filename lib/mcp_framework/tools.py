"""An MCP server's tools and resources, in the form that a LangChain agent takes."""

import asyncio
import hashlib
import json
import re
from typing import Any

from langchain_core.runnables import ensure_config
from langchain_core.tools import StructuredTool, ToolException
from langgraph.types import interrupt
from mcp import Client, types

from lib.mcp_framework.client import (
    McpConnection,
    data_of,
    list_resources,
    list_tools,
    read_text,
    text_of,
)
from lib.mcp_framework.server import IDEMPOTENCY_KEY, PREVIEW_KEY, is_read_only

NOT_CHANGED = "Nothing was changed."
NOT_APPROVED = "It was not approved, so it was not done."
MAX_RESOURCES = 50
MAX_CONTEXT_CHARACTERS = 100_000

# One of the stack's connections, or the SDK's own client inside its `async with`.
Server = McpConnection | Client


async def langchain_tools(server: Server) -> list[StructuredTool]:
    """The tools that this connection's user may call."""
    tools = await (list_tools(server) if isinstance(server, Client) else server.list_tools())
    return [as_langchain_tool(server, tool) for tool in tools]


def as_langchain_tool(server: Server, tool: types.Tool) -> StructuredTool:
    """Inside an agent, a tool that is not read-only waits for the user's approval before each call."""
    read_only = is_read_only(tool.annotations)

    async def call(**arguments: Any) -> tuple[Any, Any]:
        if not read_only and "langgraph_node" in ensure_config()["metadata"]:
            arguments = await _approved(server, tool, arguments)
        result = await server.call_tool(tool.name, arguments)
        if result.is_error:
            raise ToolException(text_of(result))
        return _content_of(result), None if result.structured_content is None else data_of(result)

    def call_and_wait(**arguments: Any) -> tuple[Any, Any]:
        if isinstance(server, Client):
            raise TypeError("The SDK's Client is async. Use `await agent.ainvoke(...)`.")
        return server.clients.loop.run(call(**arguments))

    return StructuredTool(
        name=_name_for_model(tool),
        description=tool.description or tool.name,
        args_schema=_schema_for_model(tool),
        coroutine=call,
        func=call_and_wait,
        response_format="content_and_artifact",
        handle_tool_error=True,
        metadata={"read_only": read_only},
    )


async def resource_context(server: Server) -> str:
    """The resources that this user may read, as text for a system prompt. It counts any that do not fit."""

    async def section(uri: str) -> str:
        text = await (read_text(server, uri) if isinstance(server, Client) else server.read_resource(uri))
        return f'<resource uri="{uri}">\n{text}\n</resource>'

    resources = await (list_resources(server) if isinstance(server, Client) else server.list_resources())
    sections, room = [], MAX_CONTEXT_CHARACTERS
    for text in await asyncio.gather(*(section(str(each.uri)) for each in resources[:MAX_RESOURCES])):
        if len(text) <= room:
            sections.append(text)
            room -= len(text)
    if len(sections) < len(resources):
        sections.append(f"{len(resources) - len(sections)} of the server's resources did not fit here.")
    return "\n\n".join(sections)


async def _approved(server: Server, tool: types.Tool, arguments: dict[str, Any]) -> dict[str, Any]:
    """Pause the graph until the user decides, and return the arguments to send.

    LangGraph runs the call again from its start when it resumes. This time, `interrupt` returns the decision.
    """
    meta = tool.meta or {}
    key = meta.get(IDEMPOTENCY_KEY)
    arguments = {name: value for name, value in arguments.items() if name != key}
    question = ""
    if meta.get(PREVIEW_KEY):
        dry_run: Any = {PREVIEW_KEY: True}
        preview = await server.call_tool(tool.name, arguments, meta=dry_run)
        if preview.is_error:
            raise ToolException(f"{NOT_CHANGED} {text_of(preview)}")
        question = text_of(preview)

    decision = interrupt(
        {"type": "tool_approval", "name": _name_for_model(tool), "args": arguments, "question": question}
    )
    if not (isinstance(decision, dict) and decision.get("type") == "approve"):
        raise ToolException(NOT_APPROVED)
    if key:
        # The same if this call is replayed after a crash, and different for every other call.
        call = [ensure_config()["metadata"]["langgraph_checkpoint_ns"], tool.name, arguments]
        arguments[key] = hashlib.sha256(json.dumps(call, sort_keys=True).encode()).hexdigest()[:24]
    return arguments


def _name_for_model(tool: types.Tool) -> str:
    """The tool's name as model APIs accept it. MCP also allows dots, and 128 characters."""
    name = re.sub(r"[^A-Za-z0-9_-]", "_", tool.name)[:64]
    if name == tool.name:
        return name
    return f"{name[:57]}_{hashlib.sha256(tool.name.encode()).hexdigest()[:6]}"  # `a.b` must not become `a_b`.


def _schema_for_model(tool: types.Tool) -> dict[str, Any]:
    """The tool's input schema without its idempotency key: a model would use one value for two requests."""
    key = (tool.meta or {}).get(IDEMPOTENCY_KEY)
    schema = dict(tool.input_schema)
    schema["properties"] = {name: each for name, each in schema.get("properties", {}).items() if name != key}
    if "required" in schema:
        schema["required"] = [name for name in schema["required"] if name != key]
    return schema


def _content_of(result: types.CallToolResult) -> Any:
    """The result's text, followed by its images if it has any."""
    images = [
        {"type": "image", "base64": block.data, "mime_type": block.mime_type}
        for block in result.content
        if isinstance(block, types.ImageContent)
    ]
    return [{"type": "text", "text": text_of(result)}, *images] if images else text_of(result)
