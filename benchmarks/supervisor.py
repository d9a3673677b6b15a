"""Lab 3's three-part request, against LangChain's documented supervisor: sub-agents as the tools of an agent.

Both get the same three agents and the same model, which takes 400 ms to its first token and writes 60 a
second. Its replies, below, are model-written. They are the same on both sides, but for the supervisor's own.
"""

import asyncio
import json
import re
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Any
from uuid import uuid4

from langchain.agents import create_agent
from langchain_core.tools import BaseTool, tool
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route

from benchmarks.folders import ADMIN, PASSWORD, workshop_folder
from benchmarks.processes import settings
from benchmarks.servers import on_loopback
from benchmarks.tables import Figure, comparison, faster
from benchmarks.timing import Trial, expect, medians, timed
from lib.agent_builder import build_analytics_agent, build_inventory_agent, build_writer_agent
from lib.identity import SessionToken
from lib.models.stand_in.wire import Call, ChatRequest, Reply, chunks, completion, server_sent_events
from lib.runs import Agent
from lib.stack import INVENTORY, Stack

FIRST_TOKEN_SECONDS = 0.4
TOKENS_PER_SECOND = 60
# Tokenizers first split a text into words, digits in threes and runs of marks. Each is at least one token.
TOKEN = re.compile(r"\W?[^\W\d]+|\d{1,3}| ?[^\s\w]+\n*|\s+")

REQUEST = (
    "Get the revenue for December 2026, and check which products are low on stock, then write a summary."
)
PARTS = {
    "analytics_agent": "Get the revenue for December 2026.",
    "inventory_agent": "Which products are low on stock?",
    "writer_agent": "Write a summary of the revenue and the low stock.",
}
REVENUE = """\
Revenue for December 2026 was **2,595,690,000 VND** from 250 orders, up 0.8% on November and down 1.2% on \
December 2025.

| Region | Revenue (VND) | Orders | Share | vs November |
|---|--:|--:|--:|--:|
| Ho Chi Minh City | 1,266,040,000 | 124 | 48.8% | +2.3% |
| Da Nang | 720,140,000 | 73 | 27.7% | +21.5% |
| Hanoi | 609,510,000 | 53 | 23.5% | -18.3% |"""
STOCK = """\
Two products are low on stock:

| Product | SKU | In stock | Reorder level |
|---|---|--:|--:|
| Mekong Max Phone | PHO-MAX | 3 units | 25 units |
| Breeze Headphones | AUD-HEA | 18 units | 20 units |

The Mekong Max Phone is the most urgent, at 22 units below its reorder level."""
SUMMARY = """\
**December 2026 summary**

Revenue was 2,595,690,000 VND from 250 orders, up 0.8% on November but down 1.2% on December 2025. Ho Chi \
Minh City led with 1,266,040,000 VND (48.8% of the total). Da Nang grew fastest, up 21.5% to 720,140,000 \
VND, while Hanoi fell 18.3% to 609,510,000 VND.

Two products are low on stock. The Mekong Max Phone is the most urgent, with 3 units against a reorder level \
of 25. Breeze Headphones have 18 units against a level of 20."""


@dataclass
class Model:
    """A Chat Completions endpoint with a reply for each step of the request."""

    pace: float
    closes_with_every_part: bool = False
    calls: int = 0

    async def serve(self, request: Request) -> Response:
        body = await request.json()
        chat, reply = ChatRequest.model_validate(body), self._reply_to(body)
        self.calls += 1
        written = reply.text + "".join(call.name + json.dumps(call.arguments) for call in reply.calls)
        seconds = self.pace * len(TOKEN.findall(written)) / TOKENS_PER_SECOND
        await asyncio.sleep(self.pace * FIRST_TOKEN_SECONDS)
        if chat.stream:
            events = list(server_sent_events(chunks(chat, reply)))
            return StreamingResponse(_spread_over(seconds, events), media_type="text/event-stream")
        await asyncio.sleep(seconds)
        return JSONResponse(completion(chat, reply))

    def _reply_to(self, body: dict[str, Any]) -> Reply:
        tools = {each["function"]["name"]: each["function"] for each in body.get("tools", [])}
        results = sum(message["role"] == "tool" for message in body["messages"])
        if "query_revenue" in tools:
            return Reply(REVENUE) if results else Reply(calls=[Call("query_revenue", {"month": "2026-12"})])
        if "stock_summary" in tools:
            return Reply(STOCK) if results else Reply(calls=[Call("stock_summary", {"low_only": True})])
        if not tools:
            return Reply(SUMMARY)
        if "plan_again" in tools["writer_agent"]["parameters"]["properties"]:
            return Reply(
                calls=[Call(name, {"request": text, "plan_again": False}) for name, text in PARTS.items()]
            )
        return self._as_their_supervisor(results)

    def _as_their_supervisor(self, results: int) -> Reply:
        """It calls two agents at once. Its writer knows only its request, so the results must go in there."""
        *finders, (writer, task) = PARTS.items()
        found = f"{REVENUE}\n\n{STOCK}"
        if results == 0:
            return Reply(calls=[Call(name, {"request": text}) for name, text in finders])
        if results == len(finders):
            return Reply(calls=[Call(writer, {"request": f"{task}\n\n{found}"})])
        return Reply(f"{found}\n\n{SUMMARY}" if self.closes_with_every_part else SUMMARY)


async def _spread_over(seconds: float, events: list[str]) -> AsyncIterator[str]:
    clock = asyncio.get_running_loop().time
    began = clock()
    for number, event in enumerate(events, 1):
        await asyncio.sleep(began + seconds * number / len(events) - clock())
        yield event


async def measure(quick: bool) -> str:
    with workshop_folder() as folder, Stack(workspace=folder) as stack:
        session = stack.login(ADMIN, PASSWORD)
        model = Model(pace=0 if quick else 1)
        app = Starlette(routes=[Route("/v1/chat/completions", model.serve, methods=["POST"])])
        with on_loopback(app) as url, settings(OPENAI_BASE_URL=f"{url}/v1", OPENAI_MODEL="paced"):
            theirs = await _their_supervisor(stack, session)
            trials = [
                _ours(stack, session, model),
                _theirs(theirs, model, False),
                _theirs(theirs, model, True),
            ]
            ours, summary_only, every_part = await medians(1 if quick else 3, *trials)
    baseline = "LangChain's sub-agents as tools"
    return comparison(
        [
            Figure(
                "Two look-ups and a summary",
                f"{baseline}, closing with all three",
                [ours, every_part],
                faster(2),
            ),
            Figure("The same", "the same, closing with the summary alone", [ours, summary_only], faster(2)),
        ]
    )


def _ours(stack: Stack, session: SessionToken, model: Model) -> Trial:
    supervisor = stack.supervisor()

    async def ask() -> str:
        model.calls = 0
        outcome = await supervisor.ask(session, REQUEST, thread=uuid4().hex)
        expect("6 calls, caveats: []", f"{model.calls} calls, caveats: {outcome.caveats}")
        return outcome.answer

    return timed(ask, SUMMARY)


def _theirs(supervisor: Agent, model: Model, closes_with_every_part: bool) -> Trial:
    async def ask() -> str:
        model.calls, model.closes_with_every_part = 0, closes_with_every_part
        state = await supervisor.ainvoke({"messages": REQUEST})
        expect("8 calls", f"{model.calls} calls")
        return str(state["messages"][-1].text)

    return timed(ask, SUMMARY)


async def _their_supervisor(stack: Stack, session: SessionToken) -> Agent:
    """Its agents are built once and called in this process, so it pays for no A2A."""
    model = stack.chat_model()
    agents = [
        await build_analytics_agent(stack.connect(session), model, skills=stack.skills_for(session)),
        await build_inventory_agent(stack.connect(session, INVENTORY), model),
        await build_writer_agent(model),
    ]

    def as_tool(name: str, agent: Agent) -> BaseTool:
        @tool(name, description=stack.agents.cards[name].description)
        async def call(request: str) -> str:
            return str((await agent.ainvoke({"messages": request}))["messages"][-1].text)

        return call

    tools = [as_tool(name, agent) for name, agent in zip(PARTS, agents, strict=True)]
    return create_agent(
        model, tools, system_prompt="Give each part of the request to the agent that fits it."
    )
