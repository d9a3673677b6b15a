"""The whole workshop on one loopback port. This is the only module that knows every part.

The SDKs take seconds to import, so each part is imported where it is first needed.
"""

import tempfile
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, ExitStack
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self

from starlette.types import ASGIApp

from lib.errors import WorkshopError, listing
from lib.host import Host
from lib.identity import STREAMS, SessionToken, Target, seed_lab_users
from lib.identity.client import RenewingToken
from lib.identity.grants import Scopes
from lib.remote_agents import ANALYTICS, INVENTORY, RemoteAgents
from lib.settings import load_settings
from lib.workspace import Workspace

if TYPE_CHECKING:
    from langchain_openai import ChatOpenAI

    from lib.code_sandbox import CodeSandbox
    from lib.datatech.company import Company
    from lib.mcp_framework import McpClients, McpConnection, ScopedServer
    from lib.skill_loader import Catalogue, SkillLibrary
    from lib.supervisor import Supervisor

__all__ = ["ANALYTICS", "INVENTORY", "PATHS", "STAND_IN_PATH", "Stack"]

STAND_IN_PATH = "/stand-in/v1"
PATHS = {ANALYTICS: "/mcp/analytics", INVENTORY: "/mcp/inventory", STREAMS: "/api/streams"}


class Stack:
    """Running from the moment it is made until `stop()`, or the end of a `with` block.

    Without a `state` folder it keeps its state in a temporary one, and forgets it on stopping.
    With `preload` it builds every service before it answers, so that no request waits for an import.
    """

    def __init__(
        self,
        *,
        state: Path | None = None,
        port: int = 0,
        workspace: Workspace | None = None,
        database: Path | None = None,
        preload: bool = False,
    ) -> None:
        self.workspace = workspace or Workspace.find()
        with ExitStack() as closing:
            state = state or Path(closing.enter_context(tempfile.TemporaryDirectory(prefix="workshop-")))
            self.database = database or (
                state / "datatech.db" if self.workspace.is_packaged else self.workspace.database
            )
            # What is opened on first use closes after the host, when no request can reach it any more.
            self._parts = closing.enter_context(ExitStack())
            self.host = Host(Path(state), port, load_settings().rate_limit, closing)
            self.url = self.host.url
            self.identity = self.host.identity
            self.provider = self.identity.provider
            self.grants = self.identity.grants
            self.credentials = self.identity.credentials
            self.audit = self.identity.audit
            seed_lab_users(self.provider, self.grants, self.workspace.users)
            self._mount_services()
            self.agents = RemoteAgents(
                self.host,
                self.workspace.agent_cards,
                lambda: self.mcp_clients,
                self.chat_model,
                lambda: self.skills,
            )
            if preload:
                self.host.preload()
            self.host.open()
            self._closing = closing.pop_all()
        self.stopped = False

    def stop(self) -> None:
        self.stopped = True
        self._closing.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def __repr__(self) -> str:
        return f"<Stack at {self.url}>"

    def login(self, user_id: str, password: str) -> SessionToken:
        return self.provider.login(user_id, password)

    def logout(self, session: SessionToken) -> None:
        self.provider.revoke(session)

    def url_of(self, name: str) -> str:
        """The URL of an MCP server, an agent or the streams."""
        directory = self.identity.directory
        if not directory.get(name):
            served = listing([*directory.names("mcp"), *directory.names("agent")])
            raise WorkshopError(f"Nothing named {name!r:.80} is served on this stack. There is: {served}.")
        return directory.audience(name)

    def serve_mcp(self, server: "ScopedServer") -> str:
        """Serve a server of your own at `/mcp/<its name>`, in place of an earlier one, and return its URL."""
        from lib.mcp_framework import ScopedServer

        if not isinstance(server, ScopedServer):
            raise WorkshopError(
                "Only a ScopedServer can be served here: any other shows everything to everyone."
            )
        return self._serve_mcp(server.name, f"/mcp/{server.name}", lambda: server)

    def connect(
        self, session: SessionToken, server_name: str = ANALYTICS, scopes: Scopes | None = None
    ) -> "McpConnection":
        """A connection with all the user's scopes on that server, or with only the ones named."""

        async def derive() -> str:
            return self.credentials.derive_mcp_token(session, server_name, scopes)

        return self.mcp_clients.connect(self.url_of(server_name), RenewingToken(derive))

    def chat_model(self, stand_in: str | None = None) -> "ChatOpenAI":
        """The model that the settings name right now; or, by name, one of the offline stand-ins."""
        from lib.models.chat import chat_model

        return chat_model(self.url + STAND_IN_PATH, stand_in)

    def skills_for(self, session: SessionToken) -> "Catalogue":
        """The skills that this user's grants on the analytics server allow."""
        return self.skills.catalogue(
            lambda: self.grants.scopes(self.provider.verify(session).user_id, ANALYTICS)
        )

    def supervisor(self) -> "Supervisor":
        from lib.supervisor import Supervisor

        return Supervisor(self.agents.client, self.chat_model)

    @cached_property
    def mcp_clients(self) -> "McpClients":
        from lib.mcp_framework import McpClients

        return McpClients(self.host.loop)

    @cached_property
    def company(self) -> "Company":
        from lib.datatech.company import Company

        company = Company(self.database)
        self._parts.callback(company.close)
        return company

    @cached_property
    def code_sandbox(self) -> "CodeSandbox":
        from lib.code_sandbox import CodeSandbox

        sandbox = CodeSandbox()
        self._parts.callback(sandbox.close)
        return sandbox

    @cached_property
    def skills(self) -> "SkillLibrary":
        from lib.skill_loader import SkillLibrary

        return SkillLibrary(self.workspace.skills, self.code_sandbox)

    def _mount_services(self) -> None:
        self._serve_mcp(ANALYTICS, PATHS[ANALYTICS], self._analytics_server)
        self._serve_mcp(INVENTORY, PATHS[INVENTORY], self._inventory_server)
        self.host.mount(STAND_IN_PATH, self._stand_in)
        self.host.guard(Target(STREAMS, "streams", PATHS[STREAMS]), self._streams)
        self.host.mount("/streams", self._streams_page)
        self.host.mount("/slack", self._slack)

    def _serve_mcp(self, name: str, path: str, build: Callable[[], "ScopedServer"]) -> str:
        def running() -> AbstractAsyncContextManager[ASGIApp]:
            return build().running(path, self.audit)

        return self.host.guard(Target(name, "mcp", path), running)

    def _analytics_server(self) -> "ScopedServer":
        from lib.datatech.servers import analytics_server

        return analytics_server(ANALYTICS, self.company)

    def _inventory_server(self) -> "ScopedServer":
        from lib.datatech.servers import inventory_server

        return inventory_server(INVENTORY, self.company, self.host.state.database("restocks"))

    def _stand_in(self) -> ASGIApp:
        from lib.models.stand_in import stand_in_app

        return stand_in_app(STAND_IN_PATH)

    def _streams(self) -> ASGIApp | AbstractAsyncContextManager[ASGIApp]:
        from lib.events.hosting import streams_app

        return streams_app(self.host)

    def _streams_page(self) -> ASGIApp:
        from lib.events.hosting import page_app

        return page_app(self.host)

    def _slack(self) -> ASGIApp | AbstractAsyncContextManager[ASGIApp]:
        from lib.events.hosting import slack_app

        return slack_app(self.host)
