"""An agent's tool call, and a ready agent, against LangChain's `MCPAdapter` on a plain SDK server."""

import asyncio
from collections.abc import Sequence
from contextlib import AsyncExitStack
from typing import Any

import httpx2
from fastmcp.client.transports import StreamableHttpTransport
from langchain.agents import create_agent
from langchain.mcp import MCPAdapter
from langchain_core.tools import BaseTool

from benchmarks.folders import revenue_in, workshop_folder
from benchmarks.plain import TOOLS, plain_server
from benchmarks.processes import held_elsewhere, workshop_serve
from benchmarks.tables import Figure, comparison, faster
from benchmarks.timing import Trial, medians, timed
from lib.agent_builder import build_analytics_agent
from lib.identity import SessionToken
from lib.identity.client import IdentityClient, RenewingToken
from lib.mcp_framework.tools import langchain_tools
from lib.runs import Agent
from lib.stack import Stack
from lib.web.loopback import client_options

USER = "analyst_duc", "duc123"


async def measure(quick: bool) -> str:
    rounds = 1 if quick else 100
    with workshop_folder() as folder, Stack(workspace=folder) as stack, plain_server(folder.database) as url:
        session = stack.login(*USER)
        ours = revenue_call(stack, await langchain_tools(stack.connect(session)))
        per_call = await medians(rounds, ours, revenue_call(stack, await adapter_for(url).list_tools()))
        held = await against_open_adapter(10 * rounds, stack, ours, url)
        ready = await medians(rounds, our_build(stack, session), their_build(stack, url))
        with workshop_serve(folder.root) as server, held_elsewhere(plain_server, folder.database) as far_url:
            ours = revenue_call(stack, await tools_at(server.url, stack))
            far = await against_open_adapter(10 * rounds, stack, ours, far_url)
    return comparison(
        [
            Figure("One agent tool call", "`MCPAdapter`, per call", per_call, faster(2)),
            Figure("The same", "`MCPAdapter`, held open", held, faster(1)),
            Figure("The same, each server in its own process", "`MCPAdapter`, held open", far, faster(1)),
            Figure("From a session to a ready agent", "built with `MCPAdapter`", ready, faster(2)),
        ]
    )


def adapter_for(url: str) -> MCPAdapter:
    """The adapter with our HTTP client's options, so that neither side loads certificates for loopback."""

    def http_client(*_: Any, **options: Any) -> httpx2.AsyncClient:
        return httpx2.AsyncClient(**options, **client_options(url))

    return MCPAdapter(StreamableHttpTransport(url, httpx_client_factory=http_client))


def revenue_call(stack: Stack, tools: Sequence[BaseTool]) -> Trial:
    (tool,) = (tool for tool in tools if tool.name == "query_revenue")
    return timed(lambda: tool.ainvoke({"month": "2026-03"}), revenue_in(stack))


async def against_open_adapter(rounds: int, stack: Stack, ours: Trial, url: str) -> list[float]:
    async with adapter_for(url) as adapter:
        return await medians(rounds, ours, revenue_call(stack, await adapter.list_tools()))


async def tools_at(base_url: str, stack: Stack) -> Sequence[BaseTool]:
    """The tools of another stack. This one only lends its clients."""
    identity, url = IdentityClient(base_url, stack.host.http), f"{base_url}/mcp/analytics"
    session = await stack.host.loop.call(identity.login(*USER))
    token = RenewingToken(lambda: identity.token_for(session, url))
    return await langchain_tools(stack.mcp_clients.connect(url, token))


def our_build(stack: Stack, session: SessionToken) -> Trial:
    model = stack.chat_model()

    async def build() -> list[str]:
        return tools_of(await build_analytics_agent(stack.connect(session), model))

    return timed(build, TOOLS)


def their_build(stack: Stack, url: str) -> Trial:
    """One connection serves the whole build, its requests go side by side, and closing it is not timed."""
    model, opened = stack.chat_model(), AsyncExitStack()

    async def build() -> list[str]:
        adapter = await opened.enter_async_context(adapter_for(url))
        tools, listed = await asyncio.gather(adapter.list_tools(), adapter.client.list_resources())
        read = await asyncio.gather(*(adapter.client.read_resource(each.uri) for each in listed))
        return tools_of(create_agent(model, tools, system_prompt="\n\n".join(each[0].text for each in read)))

    async def trial() -> float:
        async with opened:
            return await timed(build, TOOLS)()

    return trial


def tools_of(agent: Agent) -> list[str]:
    return list(agent.nodes["tools"].bound.tools_by_name)  # type: ignore[attr-defined]
