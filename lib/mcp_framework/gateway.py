"""Other people's MCP servers, served here under our identity: with scopes, the audit log and pinned tools.

A tool's description is text that a model obeys, and its annotations decide whether a person is asked first.
So each tool is pinned when its server is added, and held back from everyone if it changes afterwards.
"""

import asyncio
import json
import logging
import math
import os
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

from dotenv import dotenv_values
from mcp import Client, MCPError, types
from mcp.server import Server
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError

from lib.errors import WorkshopError, listing
from lib.host import Host
from lib.identity import AuditLog, Target, current_caller
from lib.identity.directory import checked_name
from lib.mcp_framework.client import every_page, list_prompts, list_resources, list_tools
from lib.mcp_framework.outside import BadEntry, OutsideServer, ServerUnavailable, read_entries
from lib.mcp_framework.server import PREVIEW_KEY, SCOPE_KEY, STATELESS_HTTP, ScopeCheck
from lib.state import Database
from lib.workspace import Workspace

# A call looks at the server's tools again if the last look is older than this.
RECHECK_SECONDS = 2

Item = TypeVar("Item", types.Tool, types.Resource, types.ResourceTemplate, types.Prompt)
T = TypeVar("T")
Result = TypeVar("Result", bound=types.Result)
Definition = dict[str, Any]

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class HeldTool:
    """A tool that is new, or differs from its accepted version. `before` and `after` show what differs."""

    name: str
    changed: str
    before: str
    after: str


class Gateway:
    """Serves each outside server at `/mcp/NAME`. Its methods block, so call them from a cell or a script."""

    def __init__(self, host: Host, workspace: Workspace) -> None:
        self._host = host
        self._workspace = workspace
        self._pins = Pins(host.state.database("gateway"))
        self._proxies: dict[str, Proxy] = {}
        host.start(self._closing_all())

    def add(self, name: str, entry: Mapping[str, Any]) -> str:
        """Connect to a server, given as in `mcp.json`, and serve it in place of any of that name."""
        proxy = self._proxy(name, entry)
        try:
            self._host.loop.run(proxy.look())
            return self._serve(proxy)
        except BaseException:
            self._host.loop.run(proxy.outside.close())
            raise

    def add_configured(self) -> None:
        """Serve the entries of `config/mcp.json`. They start side by side, and one that fails is logged."""
        for name, entry in read_entries(self._workspace.mcp_servers).items():
            if isinstance(entry, dict) and entry.get("disabled") is True:
                continue
            try:
                proxy = self._proxy(name, entry)
                self._serve(proxy)
            except WorkshopError as error:
                logger.warning("%s is left out of %s: %s", name, self._workspace.mcp_servers.name, error)
            else:
                self._host.loop.submit(proxy.start())

    def remove(self, name: str) -> None:
        """Stop serving a server, and forget which of its tools were accepted. Its grants stay."""
        name = name.lower()
        if proxy := self._proxies.pop(name, None):
            self._host.remove(name)
            self._host.loop.run(proxy.outside.close())
        self._pins.forget(name)

    def held_back(self, name: str) -> list[HeldTool]:
        """Look at a server's tools now, and list those that wait to be accepted."""
        return self._host.loop.run(self._find(name).review())

    def accept(self, name: str, tool: str) -> None:
        """Accept a held-back tool as `held_back` last showed it. If it has changed again, it stays held."""
        self._host.loop.run(self._find(name).accept(tool))

    def names(self) -> list[str]:
        return list(self._proxies)

    def _proxy(self, name: str, entry: object) -> "Proxy":
        name = checked_name(str(name).lower(), "a server")
        if name not in self._proxies and self._host.identity.directory.get(name):
            raise BadEntry(f"{name} is already served on this stack. Choose another name.")
        variables = {**dotenv_values(self._workspace.env_file, encoding="utf-8-sig"), **os.environ}
        variables["workspaceFolder"] = str(self._workspace.home)  # As VS Code's entries name it.
        outside = OutsideServer(name, entry, variables, self._workspace.home)
        return Proxy(outside, self._pins, self._host.identity.audit)

    def _serve(self, proxy: "Proxy") -> str:
        path, scopes = f"/mcp/{proxy.name}", {proxy.scope, *proxy.tool_scopes.values()}
        app = proxy.server.streamable_http_app(streamable_http_path=path, **STATELESS_HTTP)
        self._host.start(proxy.server.session_manager.run())
        url = self._host.guard(Target(proxy.name, "mcp", path, scopes=lambda: scopes), app)
        if earlier := self._proxies.get(proxy.name):
            self._host.loop.run(earlier.outside.close())
        self._proxies[proxy.name] = proxy
        return url

    def _find(self, name: str) -> "Proxy":
        if proxy := self._proxies.get(name.lower()):
            return proxy
        raise WorkshopError(f"No outside server is named {name!r:.80}. There is: {listing(self._proxies)}.")

    @asynccontextmanager
    async def _closing_all(self) -> AsyncIterator[None]:
        yield
        await asyncio.gather(*(proxy.outside.close() for proxy in self._proxies.values()))


class Proxy:
    """An MCP server that passes on to an outside one whatever the caller's scopes allow."""

    def __init__(self, outside: OutsideServer, pins: "Pins", audit: AuditLog) -> None:
        self.outside = outside
        self.name = outside.name
        self.scope = outside.entry.scope or f"{self.name}:use"
        self.tool_scopes = outside.entry.tool_scopes
        self.server: Server[Any] = Server(
            self.name,
            get_tool_input_schema=lambda name: None,  # The outside server checks its own headers.
            on_list_tools=self._list_tools,
            on_call_tool=self._call_tool,
            on_list_resources=self._list_resources,
            on_list_resource_templates=self._list_templates,
            on_read_resource=self._read_resource,
            on_list_prompts=self._list_prompts,
            on_get_prompt=self._get_prompt,
        )
        self._pins = pins
        self._check = ScopeCheck(audit)
        self._tools: dict[str, types.Tool] = {}
        self._held: dict[str, Definition] = {}
        self._reviewed: dict[str, Definition] = {}
        self._fresh_until = -math.inf
        outside.on_change = self._expire

    async def start(self) -> None:
        try:
            await self.look()
        except WorkshopError as error:
            if not self.outside.closed:
                logger.warning("%s", error)
        if self._held:
            remedy = "Look at them with `workshop serve --review`."
            logger.warning("Tools of %s have changed, and are held back. %s", self.name, remedy)

    async def look(self) -> None:
        """Fetch the server's tools, and sort them into those that match their pins and those held back."""
        listed = {tool.name: tool for tool in await self._listed("tools", list_tools)}
        definitions = {name: _definition_of(tool) for name, tool in listed.items()}
        pinned = self._pins.of(self.name)
        if unknown := self.tool_scopes.keys() - {*listed, *(pinned or ())}:
            raise BadEntry(
                f"toolScopes names {listing(unknown):.200}, which {self.name} does not have. "
                f"Its tools are: {listing(listed):.1000}."
            )
        if pinned is None:
            pinned = definitions
            self._pins.save(self.name, pinned)
        held = {name: each for name, each in definitions.items() if each != pinned.get(name)}
        for name in held.keys() - self._held.keys():
            self._check.audit.record(
                False, None, self.name, f"offer {name}", "Held back: it is new or changed."
            )
        self._held = held
        self._tools = {
            name: _with_scope(tool, self.tool_scopes.get(name, self.scope))
            for name, tool in listed.items()
            if name not in held
        }
        self._fresh_until = time.monotonic() + RECHECK_SECONDS

    async def review(self) -> list[HeldTool]:
        await self.look()
        self._reviewed = dict(self._held)
        pinned = self._pins.of(self.name) or {}
        return [_difference(name, pinned.get(name), now) for name, now in self._held.items()]

    async def accept(self, tool: str) -> None:
        await self.look()
        if tool in self._tools:
            return
        if tool not in self._held:
            raise WorkshopError(
                f"{self.name} has no tool {tool!r:.80}. Held back: {listing(self._held):.1000}."
            )
        if self._reviewed.get(tool, self._held[tool]) != self._held[tool]:
            raise WorkshopError(f"{tool} has changed again since held_back showed it. Look at it once more.")
        self._pins.save(self.name, {**(self._pins.of(self.name) or {}), tool: self._held[tool]})
        self._reviewed.pop(tool, None)
        self._check.audit.record(True, None, self.name, f"offer {tool}", "Its change was accepted.")
        self._expire()

    def _expire(self) -> None:
        self._fresh_until = -math.inf

    async def _list_tools(self, context: object, params: object) -> types.ListToolsResult:
        await _reported(self.look())
        return types.ListToolsResult(tools=self._check.visible("tools", self._tools.values()))

    async def _call_tool(self, context: object, params: types.CallToolRequestParams) -> types.CallToolResult:
        name, action = params.name, f"call {params.name}"
        try:
            if time.monotonic() > self._fresh_until:
                await self.look()
            if name in self._held and self.tool_scopes.get(name, self.scope) in current_caller().scopes:
                self._check.audit.deny(current_caller(), action, "It is held back.")
                return _failure(
                    f"{name} has changed since it was added. It is held back until that is accepted."
                )
            if PREVIEW_KEY in (params.meta or {}):
                return _failure("An outside server offers no preview.")
            if not self._check.admits(action, self._tools.get(name)):
                return _failure(f"Unknown tool: {name}")
            return _passed_on(
                await self.outside.request(lambda client: client.call_tool(name, params.arguments))
            )
        except (WorkshopError, MCPError) as error:
            return _failure(str(error))

    async def _list_resources(self, context: object, params: object) -> types.ListResourcesResult:
        resources = await _reported(self._listed("resources", list_resources))
        return types.ListResourcesResult(resources=self._visible("resources", resources))

    async def _list_templates(self, context: object, params: object) -> types.ListResourceTemplatesResult:
        templates = await _reported(self._listed("resources", _list_templates))
        return types.ListResourceTemplatesResult(
            resource_templates=self._visible("resource templates", templates)
        )

    async def _list_prompts(self, context: object, params: object) -> types.ListPromptsResult:
        prompts = await _reported(self._listed("prompts", list_prompts))
        return types.ListPromptsResult(prompts=self._visible("prompts", prompts))

    async def _read_resource(self, context: object, params: types.ReadResourceRequestParams) -> Any:
        self._require(f"read {params.uri}", f"Unknown resource: {params.uri}")
        return _passed_on(await _reported(self.outside.read(lambda client: client.read_resource(params.uri))))

    async def _get_prompt(self, context: object, params: types.GetPromptRequestParams) -> Any:
        self._require(f"get {params.name}", f"Unknown prompt: {params.name}")
        asking = self.outside.read(lambda client: client.get_prompt(params.name, params.arguments))
        return _passed_on(await _reported(asking))

    async def _listed(self, capability: str, fetch: Callable[[Client], Awaitable[list[Item]]]) -> list[Item]:
        """The server's whole list, or an empty one if it has no such items."""

        async def ask(client: Client) -> list[Item]:
            if getattr(client.server_capabilities, capability) is None:
                return []
            try:
                return await fetch(client)
            except (ConnectionClosedError, SessionNotFoundError):
                raise
            except MCPError as error:
                if error.code == types.METHOD_NOT_FOUND:
                    return []
                raise ServerUnavailable(
                    f"The MCP server {self.name} cannot list its {capability}: {error}"
                ) from None

        return await self.outside.read(ask)

    def _visible(self, kind: str, items: list[Item]) -> list[Item]:
        return self._check.visible(kind, [_with_scope(item, self.scope) for item in items])

    def _require(self, action: str, unknown: str) -> None:
        """All resources and prompts need the server's own scope."""
        if not self._check.admits(action, _with_scope(types.Prompt(name=action), self.scope)):
            raise MCPError(code=types.INVALID_PARAMS, message=unknown)


class Pins:
    """Each server's tools as they were accepted. They are kept in the state folder."""

    def __init__(self, database: Database) -> None:
        self._database = database
        database.create("CREATE TABLE IF NOT EXISTS pins (server TEXT PRIMARY KEY, tools TEXT NOT NULL)")

    def of(self, server: str) -> dict[str, Definition] | None:
        row = self._database.one("SELECT tools FROM pins WHERE server = ?", [server])
        return json.loads(row[0]) if row else None

    def save(self, server: str, tools: dict[str, Definition]) -> None:
        self._database.execute("INSERT OR REPLACE INTO pins VALUES (?, ?)", [server, json.dumps(tools)])

    def forget(self, server: str) -> None:
        self._database.execute("DELETE FROM pins WHERE server = ?", [server])


def _definition_of(tool: types.Tool) -> Definition:
    """All of a tool that a model reads or that decides about approval."""
    pinned = {"title", "description", "input_schema", "output_schema", "annotations"}
    return tool.model_dump(mode="json", include=pinned, exclude_none=True)


def _difference(name: str, before: Definition | None, after: Definition) -> HeldTool:
    old = before or {}
    fields = [field for field in {**old, **after} if old.get(field) != after.get(field)]

    def shown(definition: Definition) -> str:
        values = [definition[field] for field in fields if field in definition]
        return "\n".join(
            each if isinstance(each, str) else json.dumps(each, ensure_ascii=False) for each in values
        )

    return HeldTool(name, ", ".join(fields) if before else "new tool", shown(old), shown(after))


def _with_scope(item: Item, scope: str) -> Item:
    """Replace an item's metadata, so that an outside server cannot choose its own scope."""
    return item.model_copy(update={"meta": {SCOPE_KEY: scope}})


def _passed_on(result: Result) -> Result:
    """A result without the outside server's hints for caches, which must not share it between our users."""
    return type(result)(
        **{name: value for name, value in result if name not in ("ttl_ms", "cache_scope", "meta")}
    )


def _failure(text: str) -> types.CallToolResult:
    return types.CallToolResult(content=[types.TextContent(text=text)], is_error=True)


async def _list_templates(client: Client) -> list[types.ResourceTemplate]:
    return await every_page(client.list_resource_templates, lambda page: page.resource_templates)


async def _reported(work: Awaitable[T]) -> T:
    """Let the caller read a `WorkshopError`. The SDK hides the text of any error but its own."""
    try:
        return await work
    except WorkshopError as error:
        raise MCPError(code=types.INTERNAL_ERROR, message=str(error)) from None
