"""A class on one `workshop serve`: each user makes an MCP call a second and a delegation every 20 s."""

import asyncio
import gc
import random
import time
from collections.abc import Awaitable, Callable
from contextlib import closing, suppress
from statistics import median, quantiles

import httpx2
import psutil

from benchmarks.folders import PASSWORD, Size, workshop_folder
from benchmarks.processes import Server, workshop_serve
from benchmarks.tables import number, table, verdict
from benchmarks.timing import WrongAnswer, expect
from lib.a2a_framework.client import AgentClient
from lib.datatech.spelling import MONTHS
from lib.errors import WorkshopError
from lib.identity import SessionToken
from lib.identity.client import IdentityClient, RenewingToken
from lib.mcp_framework import McpClients, McpConnection
from lib.web.background import BackgroundLoop
from lib.web.loopback import client_options

DELEGATIONS = 3

Outcome = float | Exception


class Student:
    """Has connections of their own, and asks only what no other user's answer would fit."""

    def __init__(self, identity: IdentityClient, session: SessionToken, loop: BackgroundLoop) -> None:
        self.session = session
        self.agents = AgentClient(identity.base_url, loop)
        clients = McpClients(loop)

        def connect(url: str) -> McpConnection:
            return clients.connect(url, RenewingToken(lambda: identity.token_for(session, url)))

        self.analytics = connect(f"{identity.base_url}/mcp/analytics")
        self.inventory = connect(f"{identity.base_url}/mcp/inventory")

    async def call_tool(self, turn: int) -> None:
        """A fixed query, one in the SQL sandbox, and a write that says who the server took the caller for."""
        user_id = self.session.user_id
        kind, month = random.Random(f"{user_id}/{turn}").choice([(k, m) for k in range(3) for m in MONTHS])
        if kind == 0:
            expect(f"'month': '{month}'", await self.analytics.call("query_revenue", month=month))
        elif kind == 1:
            mark = f"{user_id}/{turn}/"
            expect(mark, await self.analytics.call("execute_sql", query=f"SELECT '{mark}'"))
        else:
            restock = await self.inventory.call("request_restock", product="PHO-MAX", quantity=turn + 1)
            expect(f"'user_id': '{user_id}'", restock)

    async def delegate(self, turn: int) -> None:
        mark = f"{self.session.session_id}x{turn}"
        reply = await self.agents.send(self.session, "analytics_agent", f"Run `SELECT '{mark}' AS mark`")
        expect("completed", reply.state)
        expect(mark, reply.text)


async def measure(quick: bool) -> str:
    users, seconds = (3, 3) if quick else (200, 60)
    with (
        workshop_folder(Size(users=4 + users)) as folder,
        workshop_serve(folder.root) as server,
        closing(BackgroundLoop()) as loop,
    ):
        return report(users, *await loop.call(hold_class(server, loop, users, seconds)))


async def hold_class(
    server: Server, loop: BackgroundLoop, users: int, seconds: int
) -> tuple[list[Outcome], list[Outcome], list[float]]:
    async with httpx2.AsyncClient(timeout=60, **client_options(server.url)) as http:
        identity = IdentityClient(server.url, http)
        students = [
            Student(identity, await identity.login(f"student_{n}", PASSWORD), loop) for n in range(users)
        ]
        gc.freeze()  # A pause in this process would be taken for the server's.
        return await asyncio.gather(
            paced([student.call_tool for student in students], seconds, every=1),
            paced([student.delegate for student in students], DELEGATIONS, every=seconds / DELEGATIONS),
            watch_memory(psutil.Process(server.pid), seconds),
        )


async def paced(actions: list[Callable[[int], Awaitable[None]]], turns: int, every: float) -> list[Outcome]:
    """Each request is timed from when it was due, so that a slow server cannot slow its own load down."""
    began, chance = time.monotonic(), random.Random(turns)
    outcomes: list[Outcome] = []

    async def repeat(action: Callable[[int], Awaitable[None]], first: float) -> None:
        for turn in range(turns):
            due = first + turn * every
            await asyncio.sleep(due - time.monotonic())
            try:
                await asyncio.wait_for(action(turn), began + turns * every + 60 - time.monotonic())
                outcomes.append(1000 * (time.monotonic() - due))
            except (WrongAnswer, WorkshopError, TimeoutError) as error:
                outcomes.append(error)

    await asyncio.gather(*(repeat(action, began + chance.uniform(0, every)) for action in actions))
    return outcomes


async def watch_memory(server: psutil.Process, seconds: int) -> list[float]:
    """Megabytes in each second, the sandboxes' workers included."""
    samples = [0.0] * seconds
    for second in range(seconds):
        await asyncio.sleep(1)
        for process in [server, *server.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                samples[second] += process.memory_info().rss / 1e6
    return samples


def report(users: int, calls: list[Outcome], delegations: list[Outcome], memory: list[float]) -> str:
    if errors := [each for each in calls + delegations if isinstance(each, Exception)]:
        raise WrongAnswer(f"{len(errors)} requests failed. The first: {errors[0]!r}")
    mcp, a2a = ([each for each in outcomes if isinstance(each, float)] for outcomes in (calls, delegations))
    third = len(memory) // 3
    middle, last = median(memory[third:-third]), median(memory[-third:])
    return table(
        [f"{users} users for {len(memory)} s", "Measured", "Target"],
        [
            ["Errors and wrong answers", f"0 in {len(mcp) + len(a2a):,} requests", verdict("none", True)],
            ["MCP call", spread(mcp), verdict("p95 under 250 ms", quantiles(mcp, n=20)[-1] < 250)],
            ["Delegation: an agent, two model calls and SQL", spread(a2a), ""],
            ["Peak memory", f"{max(memory):.0f} MB", verdict("under 600 MB", max(memory) < 600)],
            [
                "Memory in the middle third, and in the last",
                f"{middle:.0f} MB, {last:.0f} MB",
                verdict("flat, within 5%", last <= 1.05 * middle),
            ],
        ],
    )


def spread(times: list[float]) -> str:
    cuts = quantiles(times, n=100, method="inclusive")
    return f"median {number(cuts[49])} ms, p95 {number(cuts[94])} ms, p99 {number(cuts[98])} ms"
