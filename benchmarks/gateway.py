"""A tool call through the gateway, against the same call straight to the outside server."""

import sys
from typing import Any

import httpx2
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

from benchmarks.folders import ADMIN, PASSWORD, revenue_in, workshop_folder
from benchmarks.plain import plain_server
from benchmarks.processes import ROOT, held_elsewhere
from benchmarks.tables import Figure, comparison, within
from benchmarks.timing import medians, timed
from lib.stack import Stack
from lib.web.loopback import client_options

CALL = "query_revenue", {"month": "2026-03"}


async def measure(quick: bool) -> str:
    rounds = 1 if quick else 1000
    with workshop_folder() as folder, Stack(workspace=folder) as stack:
        with held_elsewhere(plain_server, folder.database) as url:
            async with httpx2.AsyncClient(**client_options(url)) as http:
                over_http = await both(
                    rounds, stack, {"url": url}, streamable_http_client(url, http_client=http)
                )
        entry: dict[str, Any] = {
            "command": sys.executable,
            "args": ["-m", "benchmarks.plain", str(folder.database)],
            "cwd": ROOT,
        }
        over_stdio = await both(rounds, stack, entry, StdioServerParameters(**entry))
    return comparison(
        [
            Figure("A call to an HTTP server, through the gateway", "directly", over_http, within(2)),
            Figure("A call to a stdio server, through the gateway", "directly", over_stdio, within(2)),
        ]
    )


async def both(rounds: int, stack: Stack, entry: dict[str, Any], transport: Any) -> list[float]:
    stack.gateway.add("outside", entry)
    stack.grants.grant_mcp(ADMIN, "outside", "outside:use")
    ours, expected = stack.connect(stack.login(ADMIN, PASSWORD), "outside"), revenue_in(stack)
    async with Client(transport, validate_tool_results=False) as direct:  # As our own clients are.
        trials = (
            timed(lambda: ours.call_tool(*CALL), expected),
            timed(lambda: direct.call_tool(*CALL), expected),
        )
        return await medians(rounds, *trials)
