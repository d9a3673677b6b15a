"""`stack.agents`: DataTech's agents as A2A services, and the place to add yours, others' and a supervisor."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import aclosing
from pathlib import Path
from typing import Any
from uuid import NAMESPACE_URL, uuid5

import httpx2
from a2a.server.agent_execution import AgentExecutor, RequestContext
from a2a.server.events import EventQueue
from a2a.types import AgentCard, Message
from langchain_openai import ChatOpenAI

from lib.a2a_framework import outside
from lib.a2a_framework.cards import agent_card, checked_card, read_cards
from lib.a2a_framework.client import AgentClient
from lib.a2a_framework.executor import ASK_AGAIN, Reporter, decision_in, request_in
from lib.a2a_framework.registry import AgentRegistry
from lib.a2a_framework.replies import OPEN_QUESTION, QUESTION, Report, metadata_of, question_id
from lib.a2a_framework.store import ChangeLog
from lib.a2a_framework.watch import ask_again, task_for
from lib.agent_builder import build_analytics_agent, build_inventory_agent, build_writer_agent
from lib.errors import WorkshopError
from lib.host import Host
from lib.identity import Scheme, current_caller
from lib.identity.client import bearer
from lib.identity.directory import checked_name
from lib.mcp_framework import McpClients, McpConnection
from lib.runs import Agent, Progress
from lib.skill_loader import SkillLibrary, granted_scopes
from lib.supervisor import Outcome, Supervisor
from lib.web.loopback import is_loopback
from lib.workspace import ANALYTICS, INVENTORY

SUPERVISOR = "Splits a request among the agents that its caller is granted, and gathers their answers."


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
        self.client = AgentClient(host.url, host.loop, self._registry)
        self._outside_http: dict[bool, httpx2.AsyncClient] = {}
        self._with_our_token: set[str] = set()
        self._supervisor: Supervisor | None = None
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
        answer or to such a graph. `servers` are the MCP servers that it may `connect` to, and the agents that
        it may call. A graph with MCP tools must come from a function, which builds it for each caller.
        """
        card = checked_card(card)
        url = self._registry.register(card, agent, [servers] if isinstance(servers, str) else servers)
        self._forget_resource(card.name)
        return url

    def add(
        self,
        name: str,
        url: str,
        *,
        key: str | None = None,
        our_token: bool = False,
        secret: str | None = None,
        servers: str | Iterable[str] = (),
        endpoint: str | None = None,
        description: str | None = None,
        takes_material: bool = False,
    ) -> str:
        """Serve somebody else's agent under `name`, and return its URL on the stack.

        It is sent its own `key`; or, with `our_token`, the caller's token for `url`; or nothing. With
        `secret` it can introspect such a token, and exchange it for one of `servers`. `endpoint` and
        `description` stand in for what its card says.
        """
        checked_name(name, "an agent")
        if (key is not None and our_token) or ((secret or servers) and not our_token):
            raise WorkshopError(
                "Give either `key` or `our_token`. `secret` and `servers` go with `our_token`."
            )
        sends_credential = key is not None or our_token
        url = outside.checked_url(url, sends_credential)
        endpoint = endpoint and outside.checked_url(endpoint, sends_credential)
        theirs = self._host.loop.run(outside.fetch_card(name, url, self._http_for(url), endpoint))
        headers = {} if key is None else outside.key_header(theirs, key)
        resources = self._host.identity.resources

        def credential() -> dict[str, str]:
            return bearer(resources.token_for(current_caller())) if our_token else headers

        http, tasks = self._http_for(endpoint or url), self._registry.tasks_of(name)
        agent = outside.OutsideAgent(name, theirs, http, credential, tasks, self._registry.changes)
        scheme = Scheme.OAUTH2 if our_token else Scheme.API_KEY
        servers = [servers] if isinstance(servers, str) else list(servers)
        served = self.register(
            outside.our_card(name, theirs, scheme, description, takes_material), agent, servers
        )
        if our_token:
            try:
                resources.register(name, url, kind="agent", servers=servers, secret=secret, fronted=True)
            except WorkshopError:
                self.unregister(name)
                raise
            self._with_our_token.add(name)
        return served

    def serve_supervisor(self, name: str = "supervisor") -> str:
        """Serve a supervisor as an agent, and return its URL. It calls the agents that its caller may."""
        if not self._supervisor:
            database = self._host.state.database("supervisor", durable=False)
            self._supervisor = Supervisor(self.client, self._chat_model, database=database)
        executor = SupervisorExecutor(self._supervisor, self._registry.changes)
        url = self._registry.register(agent_card(name, SUPERVISOR), executor, supervises=True)
        self._forget_resource(name)
        return url

    def unregister(self, name: str) -> None:
        """Stop serving an agent. Its grants and its stored tasks stay."""
        self._forget_resource(name)
        self._registry.unregister(name)

    def connect(self, server_name: str) -> McpConnection:
        """Inside a task: return a connection with the caller's rights. The agent has none of its own."""
        url = self._host.identity.directory.audience(server_name)
        return self._mcp_clients.connect(url, self._registry.token_for(server_name))

    def _forget_resource(self, name: str) -> None:
        if name in self._with_our_token:
            self._with_our_token.remove(name)
            self._host.identity.resources.remove(name)

    def _http_for(self, url: str) -> httpx2.AsyncClient:
        is_local = url.startswith("http://") and is_loopback(url)
        if is_local not in self._outside_http:
            self._outside_http[is_local] = self._host.start(aclosing(outside.http_client(url)))
        return self._outside_http[is_local]

    async def _analytics_agent(self, _request: str) -> Agent:
        user_id = current_caller().user_id
        skills = self._skills.catalogue(lambda: granted_scopes(self._host.identity.grants, user_id))
        return await build_analytics_agent(self.connect(ANALYTICS), self._chat_model(), skills=skills)

    async def _inventory_agent(self, _request: str) -> Agent:
        return await build_inventory_agent(self.connect(INVENTORY), self._chat_model())

    async def _writer_agent(self, _request: str) -> Agent:
        return await build_writer_agent(self._chat_model())


class SupervisorExecutor(AgentExecutor):
    """A supervisor as an agent. Each context is one of its conversations, and its agents' questions go up."""

    def __init__(self, supervisor: Supervisor, changes: ChangeLog) -> None:
        self._supervisor = supervisor
        self._changes = changes

    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        caller, task, thread = current_caller(), context.current_task, _thread_of(context)
        if not task:
            await event_queue.enqueue_event(task_for(context))
        text = request_in(context.message or Message())
        asked = metadata_of(task.status.message) if task else {}
        if task and not asked.get(OPEN_QUESTION) and decision_in(text) is None:
            await ask_again(task, event_queue, ASK_AGAIN)
            return
        reporter = Reporter(context, event_queue, self._changes)
        await reporter.updater.start_work()
        if not task:  # A new task answers no question of an earlier one.
            await self._supervisor.withdraw(caller, thread=thread)
        outcome = await self._supervisor.ask(
            caller, text, thread=thread, question_id=asked.get(QUESTION), on_progress=_OneVoice(reporter).tell
        )
        waiting = outcome.approval
        if waiting:
            await reporter.send_report(_report_of(outcome))
            await reporter.ask_user(
                outcome.answer, question=waiting.question_id, open=not waiting.needs_approval
            )
        else:
            await reporter.deliver(outcome.answer, _report_of(outcome))

    async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
        """Withdraw the question that the task waits with. Running parts are cancelled as `execute` ends."""
        question = question_id(context.current_task.status) if context.current_task else None
        if question:
            await self._supervisor.withdraw(
                current_caller(), thread=_thread_of(context), question_id=question
            )


class _OneVoice:
    """Passes progress on. A task has one answer, so of parts that write at once, the later ones wait."""

    def __init__(self, reporter: Reporter) -> None:
        self._reporter = reporter
        self._unsent: dict[int | None, str] = {}
        self._ended: set[int | None] = set()

    async def tell(self, progress: Progress) -> None:
        if progress.kind == "text":
            self._unsent[progress.part] = self._unsent.get(progress.part, "") + progress.text
        else:
            await self._reporter.tell(progress)
        if progress.kind == "part":
            self._ended.add(None)  # The supervisor's own words come before its parts, or after them all.
            if progress.state not in ("planned", "working"):
                self._ended.add(progress.part)
        elif progress.part is None:
            self._ended.discard(None)
        for part, text in list(self._unsent.items()):
            if part not in self._ended:
                self._unsent[part] = ""
                await self._reporter.tell(Progress("text", text))
                break
            del self._unsent[part]
            await self._reporter.tell(Progress("text", f"{text}\n\n"))


def _report_of(outcome: Outcome) -> Report:
    """Report on all the parts as one. A request of which no part was done has failed."""
    steps = [step for part in outcome.delegations if part.report for step in part.report.steps]
    did_something = any(part.state in ("completed", "input-required") for part in outcome.delegations)
    incomplete = outcome.answer if outcome.missing and not did_something else ""
    refusals = [str(change) for change in outcome.changes if change.state != "made"]
    own = {"steps": steps, "incomplete": incomplete, "refusals": refusals}
    shared = {name: getattr(outcome, name) for name in Report.model_fields if name not in own}
    return Report.model_validate(own | shared)


def _thread_of(context: RequestContext) -> str:
    return uuid5(NAMESPACE_URL, f"{current_caller().target}/{context.context_id}").hex
