"""The agents of one host: each behind the verifier, its signed card in public, and a list of them all.

Registering imports no SDK. That waits for the first request.
"""

from collections.abc import Callable, Iterable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp

from lib.a2a_framework.cards import AGENTS_PATH, Card
from lib.errors import WorkshopError
from lib.host import Host
from lib.identity import Credential, Target, current_caller
from lib.identity.client import RenewingToken
from lib.identity.guard import session_of
from lib.web.routing import app_of

if TYPE_CHECKING:
    from a2a.types import AgentCard

    from lib.a2a_framework.checkpoints import LatestCheckpoints
    from lib.a2a_framework.server import AgentServer
    from lib.a2a_framework.store import TaskTable


@dataclass
class _Entry:
    card: Card
    agent: object
    actor_secret: Credential
    host: Host

    @cached_property
    def signed_card(self) -> "AgentCard":
        from lib.a2a_framework.signing import signed

        return signed(self.card, self.host.url, self.host.identity.provider.key)

    @cached_property
    def card_json(self) -> dict[str, Any]:
        from a2a.server.request_handlers.response_helpers import agent_card_to_dict

        return agent_card_to_dict(self.signed_card)


class AgentRegistry:
    def __init__(self, host: Host, prepare: Callable[[], None] = lambda: None) -> None:
        """`prepare` runs in a thread before each agent's first request: the place for slow imports."""
        self._host = host
        self._prepare = prepare
        self._identity = host.identity
        self._entries: dict[str, _Entry] = {}
        self._servers: dict[str, AgentServer] = {}
        # A cell that is run again gets the secret that it had, so that they do not pile up.
        self._actor_secret = cache(self._identity.delegation.register_actor)
        host.mount(AGENTS_PATH, self._listing_app)

    def register(self, card: Card, agent: object, servers: Iterable[str] = ()) -> str:
        """Serve `agent`, in place of an earlier one of its name, and return its URL."""
        if isinstance(agent, type) or not (callable(agent) or _has_one_of(agent, "execute", "astream")):
            raise WorkshopError(
                "An agent is an AgentExecutor object, a LangGraph agent, or a function of one text. "
                f"{card.name} was given {agent!r:.80}."
            )
        if hasattr(agent, "astream"):
            from lib.a2a_framework.borrowing import refuse_borrowed_rights

            refuse_borrowed_rights(card.name, agent)
        entry = _Entry(card, agent, self._actor_secret(card.name, frozenset(servers)), self._host)
        url = self._host.guard(Target(card.name, "agent", card.path, card.scheme), lambda: self._app(entry))
        self._host.mount(f"{card.path}/.well-known", lambda: self._card_app(entry))
        self._entries[card.name] = entry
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

    def _app(self, entry: _Entry) -> ASGIApp | AbstractAsyncContextManager[ASGIApp]:
        from lib.a2a_framework.executor import as_executor
        from lib.a2a_framework.server import AgentServer
        from lib.a2a_framework.store import SqliteTaskStore

        self._prepare()
        name, executor = entry.card.name, as_executor(entry.agent, self._memory)
        if server := self._servers.get(name):
            server.replace(entry.signed_card, executor)
            return server.app
        store = SqliteTaskStore(self._tasks, name, self._identity.audit)
        self._servers[name] = AgentServer(entry.signed_card, entry.card.path, executor, store, self._identity)
        return self._servers[name].running()

    def _card_app(self, entry: _Entry) -> ASGIApp:
        from a2a.utils.constants import AGENT_CARD_WELL_KNOWN_PATH, VERSION_HEADER
        from google.protobuf.json_format import MessageToDict

        async def serve(request: Request) -> Response:
            """A client that names no version speaks 0.3. The fields that it needs mislead some newer ones."""
            is_current = request.headers.get(VERSION_HEADER, "").startswith("1.")
            card = MessageToDict(entry.signed_card) if is_current else entry.card_json
            return JSONResponse(card, headers={"Vary": VERSION_HEADER})

        return app_of(Route(entry.card.path + AGENT_CARD_WELL_KNOWN_PATH, serve))

    def _listing_app(self) -> ASGIApp:
        for entry in list(self._entries.values()):
            _ = entry.card_json  # Here, off the event loop, the SDK's import holds up no request.
        return app_of(Route(AGENTS_PATH, self._list))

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

    @cached_property
    def _tasks(self) -> "TaskTable":
        from lib.a2a_framework.store import TaskTable

        return TaskTable(self._host.state.database("tasks", durable=False))

    @cached_property
    def _memory(self) -> "LatestCheckpoints":
        from lib.a2a_framework.checkpoints import LatestCheckpoints

        return LatestCheckpoints(self._host.state.database("conversations", durable=False))


def _has_one_of(agent: object, *methods: str) -> bool:
    return any(hasattr(agent, method) for method in methods)
