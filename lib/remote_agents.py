"""DataTech's agents as A2A services, and the place where a student registers their own."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from a2a.types import AgentCard
from langchain_openai import ChatOpenAI

from lib.a2a_framework.cards import checked_card, read_cards
from lib.a2a_framework.client import AgentClient
from lib.a2a_framework.registry import AgentRegistry
from lib.agent_builder import build_analytics_agent, build_inventory_agent, build_writer_agent
from lib.host import Host
from lib.identity import current_caller
from lib.mcp_framework import McpClients, McpConnection
from lib.runs import Agent
from lib.skill_loader import SkillLibrary
from lib.workspace import ANALYTICS, INVENTORY


class RemoteAgents:
    """An agent is built anew for each task, from that caller's tools and the model that is set right now."""

    def __init__(
        self,
        host: Host,
        cards_folder: Path,
        mcp_clients: McpClients,
        chat_model: Callable[[], ChatOpenAI],
        skills: SkillLibrary,
    ) -> None:
        self.cards = read_cards(cards_folder)
        self._host = host
        self._mcp_clients = mcp_clients
        self._chat_model = chat_model
        self._skills = skills
        self._registry = AgentRegistry(host)
        self.client = AgentClient(host.url, host.loop)
        for name, agent, servers in [
            ("analytics_agent", self._analytics_agent, [ANALYTICS]),
            ("inventory_agent", self._inventory_agent, [INVENTORY]),
            ("writer_agent", self._writer_agent, []),
        ]:
            if name in self.cards:
                self.register(self.cards[name], agent, servers)

    def register(
        self, card: AgentCard | Mapping[str, Any], agent: object, servers: str | Iterable[str] = ()
    ) -> str:
        """Serve an agent under its card's name, in place of an earlier one, and return its URL.

        `agent` is an `AgentExecutor`, a `create_agent` graph, or a function from the request's text to an
        answer or to such a graph. `servers` are the MCP servers that it may `connect` to. A graph with MCP
        tools must come from a function, which builds it for each caller.
        """
        servers = [servers] if isinstance(servers, str) else servers
        return self._registry.register(checked_card(card), agent, servers)

    def unregister(self, name: str) -> None:
        """Stop serving an agent. Its grants and its stored tasks stay."""
        self._registry.unregister(name)

    def connect(self, server_name: str) -> McpConnection:
        """Inside a task: a connection with the caller's rights. The agent has none of its own."""
        url = self._host.identity.directory.audience(server_name)
        return self._mcp_clients.connect(url, self._registry.token_for(url))

    async def _analytics_agent(self, _request: str) -> Agent:
        user_id = current_caller().user_id
        skills = self._skills.catalogue(lambda: self._host.identity.grants.scopes(user_id, ANALYTICS))
        return await build_analytics_agent(self.connect(ANALYTICS), self._chat_model(), skills=skills)

    async def _inventory_agent(self, _request: str) -> Agent:
        return await build_inventory_agent(self.connect(INVENTORY), self._chat_model())

    async def _writer_agent(self, _request: str) -> Agent:
        return await build_writer_agent(self._chat_model())
