"""The agents of one host: each behind the verifier, its signed card in public, and a list of them all."""

import inspect
from collections.abc import Iterable, Iterator
from contextlib import aclosing
from dataclasses import dataclass
from functools import cache
from typing import Any

from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers.response_helpers import agent_card_to_dict
from a2a.types import AgentCard
from a2a.utils.constants import AGENT_CARD_WELL_KNOWN_PATH, VERSION_HEADER
from google.protobuf.json_format import MessageToDict
from langgraph.pregel import Pregel
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp

from lib.a2a_framework.cards import AGENTS_PATH, path_of, scheme_of, signed
from lib.a2a_framework.executor import as_executor
from lib.a2a_framework.server import AgentServer
from lib.a2a_framework.store import SqliteTaskStore, TaskTable
from lib.errors import WorkshopError, listing
from lib.host import Host
from lib.identity import Credential, Target, current_caller
from lib.identity.client import RenewingToken
from lib.identity.guard import session_of
from lib.mcp_framework import McpConnection
from lib.runs.checkpoints import LatestCheckpoints
from lib.web.problems import app_of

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


@dataclass
class _Entry:
    card_json: dict[str, Any]
    actor_secret: Credential


class AgentRegistry:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._tasks = TaskTable(host.state.database("tasks", durable=False))
        self._memory = LatestCheckpoints(host.state.database("conversations", durable=False))
        self._identity = host.identity
        self._entries: dict[str, _Entry] = {}
        self._servers: dict[str, AgentServer] = {}
        # A cell that is run again gets the secret that it had, so that they do not pile up.
        self._actor_secret = cache(self._identity.delegation.register_actor)
        host.mount(AGENTS_PATH, app_of(Route(AGENTS_PATH, self._list)))

    def register(self, card: AgentCard, agent: object, servers: Iterable[str] = ()) -> str:
        """Serve `agent`, in place of an earlier one of its name, and return its URL."""
        if isinstance(agent, type) or not (callable(agent) or _has_one_of(agent, "execute", "astream")):
            raise WorkshopError(
                "An agent is an AgentExecutor object, a LangGraph agent, or a function of one text. "
                f"{card.name} was given {agent!r:.80}."
            )
        if hasattr(agent, "astream"):
            refuse_borrowed_rights(card.name, agent)
        card = signed(card, self._host.url, self._identity.provider.key)
        target = Target(card.name, "agent", path_of(card), scheme_of(card))
        server = self._server_for(card, as_executor(agent, self._memory))
        url = self._host.guard(target, server.app)
        self._host.mount(f"{target.path}/.well-known", _card_app(card))
        secret = self._actor_secret(card.name, frozenset(servers))
        self._entries[card.name] = _Entry(agent_card_to_dict(card), secret)
        return url

    def unregister(self, name: str) -> None:
        if self._entries.pop(name, None):
            self._host.remove(name)

    def token_for(self, resource: str) -> RenewingToken:
        """Inside a task: the caller's token for `resource`, with the running agent named in `act`."""
        caller = current_caller()
        if not (entry := self._entries.get(caller.target)):
            raise WorkshopError("Only a registered agent can act for its caller, and only during a task.")

        async def exchange() -> str:
            client = self._host.identity_client
            return await client.token_as_agent(caller.credential, entry.actor_secret, resource)

        return RenewingToken(exchange)

    def _server_for(self, card: AgentCard, executor: AgentExecutor) -> AgentServer:
        if card.name in self._servers:
            self._servers[card.name].replace(card, executor)
        else:
            store = SqliteTaskStore(self._tasks, card.name, self._identity.audit)
            server = self._servers[card.name] = AgentServer(card, executor, store, self._identity)
            self._host.loop.submit(self._host.loop.hold(aclosing(server)))
        return self._servers[card.name]

    async def _list(self, request: Request) -> Response:
        """The cards that this user may call. With `?granted=false`, the others: every card is public."""
        user_id = session_of(request, self._identity).user_id
        granted = set(self._identity.grants.agents(user_id))
        wanted = request.query_params.get("granted", "").lower() != "false"
        cards = [
            entry.card_json for name, entry in list(self._entries.items()) if (name in granted) == wanted
        ]
        self._identity.audit.record(True, user_id, "identity", "list agents", f"Shown {len(cards)}.")
        return JSONResponse(cards)


def _card_app(card: AgentCard) -> ASGIApp:
    async def serve(request: Request) -> Response:
        # A client that names no version speaks 0.3. The fields that it needs mislead some newer ones.
        is_current = request.headers.get(VERSION_HEADER, "").startswith("1.")
        card_json = MessageToDict(card) if is_current else agent_card_to_dict(card)
        return JSONResponse(card_json, headers={"Vary": VERSION_HEADER})

    return app_of(Route(path_of(card) + AGENT_CARD_WELL_KNOWN_PATH, serve))


def _has_one_of(agent: object, *methods: str) -> bool:
    return any(hasattr(agent, method) for method in methods)
