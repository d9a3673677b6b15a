"""The agents of one host: each behind the verifier, its signed card in public, and a list of them all."""

import hashlib
from collections.abc import Iterable
from contextlib import aclosing
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers.response_helpers import agent_card_to_dict
from a2a.types import AgentCard
from a2a.utils.constants import AGENT_CARD_WELL_KNOWN_PATH, VERSION_HEADER
from google.protobuf.json_format import MessageToDict
from langgraph.graph.state import CompiledStateGraph
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp

from lib.a2a_framework.cards import AGENTS_PATH, path_of, scheme_of, signed
from lib.a2a_framework.executor import HandlerExecutor
from lib.a2a_framework.server import AgentServer
from lib.a2a_framework.store import ChangeLog, SqliteTaskStore, TaskTable
from lib.errors import WorkshopError
from lib.host import Host
from lib.identity import Caller, Credential, Target, current_caller
from lib.identity.client import RenewingToken
from lib.identity.guard import session_of
from lib.runs.checkpoints import LatestCheckpoints
from lib.web.problems import app_of

# A cell may replace a card at any moment, so a client asks each time whether its copy is still good.
CARD_CACHING = "public, max-age=0, must-revalidate"


@dataclass
class _Entry:
    card: AgentCard
    card_json: dict[str, Any]
    servers: frozenset[str]
    supervises: bool


class AgentRegistry:
    def __init__(self, host: Host) -> None:
        self.changes = ChangeLog(host.state.database("changes"))
        self._host = host
        self._identity = host.identity
        self._tasks = TaskTable(host.state.database("tasks", durable=False), self.changes)
        self._memory = LatestCheckpoints(host.state.database("conversations", durable=False))
        self._entries: dict[str, _Entry] = {}
        self._servers: dict[str, AgentServer] = {}
        # A cell that is run again gets the secret that it had, so that they do not pile up.
        self._actor_secret = cache(self._identity.delegation.register_actor)
        host.mount(AGENTS_PATH, app_of(Route(AGENTS_PATH, self._list)))

    def register(
        self, card: AgentCard, agent: object, servers: Iterable[str] = (), *, supervises: bool = False
    ) -> str:
        """Serve `agent`, in place of an earlier one of its name, and return its URL.

        For its caller it may use `servers` or, if it `supervises`, every agent that does not.
        """
        executor = self._executor_for(card.name, agent)
        servers = frozenset(self._identity.directory.require(name, "mcp", "agent").name for name in servers)
        card = signed(card, self._host.url, self._identity.provider.key)
        target = Target(card.name, "agent", path_of(card), scheme_of(card))
        url = self._host.guard(target, self._server_for(card, executor).app)
        self._host.mount(f"{target.path}/.well-known", _card_app(card))
        self._entries[card.name] = _Entry(card, agent_card_to_dict(card), servers, supervises)
        return url

    def unregister(self, name: str) -> None:
        if self._entries.pop(name, None):
            self._host.remove(name)

    def tasks_of(self, name: str) -> SqliteTaskStore:
        return SqliteTaskStore(self._tasks, name, self._identity.audit)

    def token_for(self, name: str) -> RenewingToken:
        """Inside a task: return a token of the caller's for the server `name`, which renews itself."""
        caller = current_caller()
        self._entry_serving(caller)
        return RenewingToken(partial(self.exchange, caller, name))

    async def exchange(self, caller: Caller, name: str) -> Credential:
        """Trade what the running agent received for a token for `name`, with that agent named in `act`."""
        entry = self._entry_serving(caller)
        servers = frozenset([name]) if self._may_call(entry, name) else entry.servers
        secret = self._actor_secret(caller.target, servers)
        resource = self._identity.directory.audience(name)
        return await self._host.identity_client.token_as_agent(caller.credential, secret, resource)

    def cards_for(self, caller: Caller, granted: bool) -> list[AgentCard]:
        """List the agents that the running agent may call: those its caller is granted, or the others."""
        self._identity.verifier.recheck(caller)
        entry = self._entry_serving(caller)
        listed = self._listed(caller.user_id, granted)
        return [other.card for other in listed if self._may_call(entry, other.card.name)]

    def _entry_serving(self, caller: Caller) -> _Entry:
        if caller.target not in self._entries:
            raise WorkshopError("Only a registered agent can act for its caller, and only during a task.")
        return self._entries[caller.target]

    def _may_call(self, entry: _Entry, name: str) -> bool:
        other = self._entries.get(name)
        return other is not None and (name in entry.servers or (entry.supervises and not other.supervises))

    def _executor_for(self, name: str, agent: Any) -> AgentExecutor:
        if isinstance(agent, AgentExecutor):
            return agent
        if isinstance(agent, CompiledStateGraph):
            return HandlerExecutor(lambda _text: agent, self._memory, self.changes)
        if callable(agent) and not isinstance(agent, type):
            return HandlerExecutor(agent, self._memory, self.changes)
        raise WorkshopError(
            "An agent is an AgentExecutor object, a LangGraph agent, or a function of one text. "
            f"{name} was given {agent!r:.80}."
        )

    def _server_for(self, card: AgentCard, executor: AgentExecutor) -> AgentServer:
        if card.name in self._servers:
            self._servers[card.name].replace(card, executor)
        else:
            server = AgentServer(card, executor, self.tasks_of(card.name), self.changes, self._identity)
            self._host.loop.submit(self._host.loop.hold(aclosing(server)))
            self._servers[card.name] = server
        return self._servers[card.name]

    def _listed(self, user_id: str, granted: bool) -> list[_Entry]:
        names = set(self._identity.grants.agents(user_id))
        entries = [entry for name, entry in list(self._entries.items()) if (name in names) == granted]
        self._identity.audit.record(True, user_id, "identity", "list agents", f"Shown {len(entries)}.")
        return entries

    async def _list(self, request: Request) -> Response:
        """List the cards that this user may call. With `?granted=false`, the others: every card is public."""
        user_id = session_of(request, self._identity).user_id
        granted = request.query_params.get("granted", "").lower() != "false"
        return JSONResponse([entry.card_json for entry in self._listed(user_id, granted)])


def _card_app(card: AgentCard) -> ASGIApp:
    async def serve(request: Request) -> Response:
        # A client that names no version speaks 0.3. The fields that it needs mislead some newer ones.
        is_current = request.headers.get(VERSION_HEADER, "").startswith("1.")
        response = JSONResponse(MessageToDict(card) if is_current else agent_card_to_dict(card))
        etag = f'"{hashlib.sha256(response.body).hexdigest()[:32]}"'
        headers = {"ETag": etag, "Cache-Control": CARD_CACHING, "Vary": VERSION_HEADER}
        if etag in request.headers.get("if-none-match", ""):
            return Response(status_code=304, headers=headers)
        response.headers.update(headers)
        return response

    return app_of(Route(path_of(card) + AGENT_CARD_WELL_KNOWN_PATH, serve))
