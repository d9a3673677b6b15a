"""A small shop of our own, so that these tests depend on no company data."""

import asyncio
import threading
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
from langchain.agents import create_agent
from mcp.types import ToolAnnotations

from lib.agent_builder import build_analytics_agent
from lib.errors import WorkshopError
from lib.identity import current_caller
from lib.mcp_framework import ScopedServer
from lib.mcp_framework.tools import langchain_tools, resource_context
from tests.support.model_server import ModelServer

READS = ToolAnnotations(read_only_hint=True)


@pytest.fixture
def shop(stack, login):
    server = ScopedServer("shop")
    state = SimpleNamespace(ordered=[], waiting=threading.Event())

    @server.tool(scope="shop:read", annotations=READS)
    def sales() -> str:
        """Total sales."""
        return f"{current_caller().user_id} sold 1248731000"

    @server.tool(scope="shop:read", annotations=READS)
    async def wait() -> str:
        state.waiting.set()
        await asyncio.sleep(60)
        return "done"

    @server.tool(scope="shop:write")
    def order(quantity: int) -> str:
        if quantity == 13:
            raise WorkshopError("The supplier is shut.")
        state.ordered.append(quantity)
        return "ordered"

    @server.resource("shop://about", scope="shop:read")
    def about() -> str:
        return "The shop has 37 staff."

    @server.resource("shop://suppliers", scope="shop:write")
    def suppliers() -> str:
        return "Our supplier is Acme."

    stack.serve_mcp(server)
    stack.grants.grant_mcp("analyst_duc", "shop", "shop:read shop:write")
    stack.grants.grant_mcp("viewer_nam", "shop", "shop:read")
    state.session = login("analyst_duc")
    state.connection = stack.connect(state.session, "shop")
    return state


@pytest.fixture
def script(monkeypatch):
    """Make the configured model say these things."""
    with ExitStack() as servers:
        yield lambda *entries: servers.enter_context(ModelServer(*entries)).configure(monkeypatch)


@pytest.fixture(params=["ours", "a student's"])
def build(request, stack, shop):
    """Make an agent with our builder, or as a student does, with nothing but `create_agent`."""

    async def built(connection=shop.connection, **options):
        if request.param == "ours":
            return await build_analytics_agent(connection, stack.chat_model(), **options)
        tools, prompt = await langchain_tools(connection), await resource_context(connection)
        return create_agent(stack.chat_model(), tools, system_prompt=prompt, **options)

    return built
