"""A graph that is built once serves every caller, so it must not hold the rights of whoever built it."""

import inspect
from collections.abc import Iterator
from typing import Any

from langgraph.pregel import Pregel

from lib.errors import WorkshopError, listing
from lib.mcp_framework import McpConnection

BUILD_FOR_EACH_CALLER = """Register a function that builds the agent for each caller:

async def build(text):
    return await build_analytics_agent(stack.agents.connect(ANALYTICS), stack.chat_model())

stack.agents.register(card, build, servers=[ANALYTICS])"""


def refuse_borrowed_rights(name: str, agent: object) -> None:
    if isinstance(agent, Pregel) and (tools := set(_connected_tools(agent))):
        raise WorkshopError(
            f"{name} would lend one user's connection to every caller, through: {listing(tools)}. "
            + BUILD_FOR_EACH_CALLER
        )


def _connected_tools(graph: Pregel[Any, Any, Any, Any]) -> Iterator[str]:
    for node in graph.nodes.values():
        for name, tool in getattr(node.bound, "tools_by_name", {}).items():
            if any(_holds_a_connection(getattr(tool, kind, None)) for kind in ("func", "coroutine")):
                yield name
        for subgraph in node.subgraphs:
            if isinstance(subgraph, Pregel):
                yield from _connected_tools(subgraph)


def _holds_a_connection(function: object) -> bool:
    if not inspect.isfunction(function):
        return False
    used = inspect.getclosurevars(function)
    return any(isinstance(value, McpConnection) for value in {**used.globals, **used.nonlocals}.values())
