"""The whole workshop on one loopback port. This is the only module that knows every part."""

import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Protocol, Self, TypeVar

from langchain_openai import ChatOpenAI

from lib.code_sandbox import CodeSandbox
from lib.datatech.company import Company
from lib.datatech.servers.analytics import analytics_server
from lib.datatech.servers.inventory import inventory_server
from lib.errors import WorkshopError
from lib.events.service import EventStore, StreamsService, page_app
from lib.events.slack.intake import slack_app
from lib.host import Host
from lib.identity import STREAMS, SessionToken, Target, seed_lab_users
from lib.identity.client import RenewingToken
from lib.identity.grants import Scopes
from lib.mcp_framework import McpClients, McpConnection, ScopedServer
from lib.mcp_framework.gateway import Gateway
from lib.models.chat import chat_model
from lib.models.stand_in import stand_in_app
from lib.remote_agents import RemoteAgents
from lib.settings import load_settings
from lib.skill_loader import Catalogue, SkillLibrary, granted_scopes
from lib.state import state_path
from lib.supervisor import Supervisor
from lib.web.problems import Problem
from lib.workspace import ANALYTICS, INVENTORY, PATHS, Workspace, load_extension

__all__ = ["ANALYTICS", "INVENTORY", "STAND_IN_PATH", "Stack"]

STAND_IN_PATH = "/stand-in/v1"


class Closeable(Protocol):
    def close(self) -> None: ...


Part = TypeVar("Part", bound=Closeable)


class Stack:
    """Every service of the workshop. It runs until `stop()`, or the end of a `with` block.

    Without a `state` folder it keeps its state in a temporary one, and forgets it on stopping.
    """

    def __init__(
        self,
        *,
        state: Path | None = None,
        port: int = 0,
        workspace: Workspace | None = None,
        database: Path | None = None,
    ) -> None:
        self.workspace = workspace or Workspace.find()
        self.stopped = False
        with ExitStack() as parts:
            state = state_path(state or parts.enter_context(tempfile.TemporaryDirectory(prefix="workshop-")))
            self.database = database or self.workspace.database_for(state)
            # Parts close in reverse order, so these close after the host, when no request can reach them.
            self._closed_last = parts.enter_context(ExitStack())

            # One port, and one identity for all that is served there.
            self.host = Host(state, port, load_settings().rate_limit, parts)
            self.url = self.host.url
            self.identity = self.host.identity
            self.provider = self.identity.provider
            self.grants = self.identity.grants
            self.credentials = self.identity.credentials
            self.audit = self.identity.audit
            self.resources = self.identity.resources
            seed_lab_users(self.provider, self.grants, self.workspace.users)

            # Lab 1: MCP servers over the company's database.
            self.company = self.closing(Company(self.database))
            self.serve_mcp(analytics_server(ANALYTICS, self.company))
            self.serve_mcp(inventory_server(INVENTORY, self.company, self.host.state.database("restocks")))
            self.mcp_clients = McpClients(self.host.loop)

            # Other people's MCP servers, under the same identity.
            self.gateway = Gateway(self.host, self.workspace)
            self.gateway.add_configured()

            # Lab 2: skills, whose scripts run in a sandbox.
            self.code_sandbox = self.closing(CodeSandbox())
            self.skills = SkillLibrary(self.workspace.skills, self.code_sandbox, server_scopes=self._scopes)

            # Lab 3: agents served over A2A.
            self.agents = RemoteAgents(
                self.host, self.workspace.agent_cards, self.mcp_clients, self.chat_model, self.skills
            )

            # The second track: event streams, their page, and Slack's way in.
            self.events = EventStore(self.host.state)
            streams = StreamsService(self.events, self.identity)
            self.host.start(streams.subscriptions.running())
            self.host.guard(Target(STREAMS, "streams", PATHS[STREAMS]), streams.app)
            self.host.mount("/streams", page_app())
            self.host.mount("/slack", slack_app(self.events))

            self.host.mount(STAND_IN_PATH, stand_in_app(STAND_IN_PATH))
            self.host.open()

            # The folder's own servers and agents.
            for file in self.workspace.extensions:
                load_extension(file, self)
            self._parts = parts.pop_all()

    def stop(self) -> None:
        self.stopped = True
        self._parts.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def __repr__(self) -> str:
        return f"<Stack at {self.url}>"

    def closing(self, part: Part) -> Part:
        """Return `part`, and call its `close()` when the stack stops."""
        self._closed_last.callback(part.close)
        return part

    def login(self, user_id: str, password: str) -> SessionToken:
        return self.provider.login(user_id, password)

    def logout(self, session: SessionToken) -> None:
        self.provider.revoke(session)

    def url_of(self, name: str) -> str:
        """The URL of an MCP server, an agent or the streams."""
        directory = self.identity.directory
        return directory.audience(directory.require(name, "mcp", "agent", "streams").name)

    def serve_mcp(self, server: ScopedServer) -> str:
        """Serve a server at `/mcp/<its name>`, in place of an earlier one, and return its URL."""
        if not isinstance(server, ScopedServer):
            raise WorkshopError(
                "Only a ScopedServer can be served here: any other shows everything to everyone."
            )
        path = PATHS.get(server.name, f"/mcp/{server.name}")
        app = self.host.start(server.running(path, self.audit))
        return self.host.guard(Target(server.name, "mcp", path, scopes=lambda: server.scopes), app)

    def connect(
        self, session: SessionToken, server_name: str = ANALYTICS, scopes: Scopes | None = None
    ) -> McpConnection:
        """Connect to a server, by name or URL, with all the user's scopes there or only the ones named."""
        if "://" in server_name:
            server_name = self._name_at(server_name)

        async def derive() -> str:
            return self.credentials.derive_mcp_token(session, server_name, scopes)

        return self.mcp_clients.connect(self.url_of(server_name), RenewingToken(derive))

    def chat_model(self, stand_in: str | None = None) -> ChatOpenAI:
        """The model that the settings name right now; or, by name, one of the offline stand-ins."""
        return chat_model(self.url + STAND_IN_PATH, stand_in)

    def skills_for(self, session: SessionToken) -> Catalogue:
        """The skills that this user's grants allow."""
        return self.skills.catalogue(
            lambda: granted_scopes(self.grants, self.provider.verify(session).user_id)
        )

    def supervisor(self) -> Supervisor:
        return Supervisor(self.agents.client, self.chat_model)

    def _scopes(self) -> dict[str, set[str]]:
        """The scopes that each MCP server uses."""
        directory = self.identity.directory
        return {name: set(directory.require(name, "mcp").scopes()) for name in directory.names("mcp")}

    def _name_at(self, url: str) -> str:
        try:
            return self.identity.directory.at(url).name
        except Problem:
            raise WorkshopError(
                "That URL is not on this stack, so it gets none of our tokens. Serve it here first: "
                'stack.gateway.add("other", {"url": url})'
            ) from None
