"""An MCP server on which every tool, resource and prompt names the scope that it needs."""

import inspect
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any, NoReturn, Protocol, TypeVar
from urllib.parse import unquote

from mcp import MCPError, types
from mcp.server import MCPServer
from mcp.server.mcpserver import Context
from mcp.server.mcpserver.exceptions import (
    ResourceError,
    ResourceNotFoundError,
    ToolError,
    UnexpectedToolError,
)
from mcp.server.mcpserver.prompts import Prompt
from mcp.server.mcpserver.resources import Resource
from mcp.server.mcpserver.tools import Tool
from mcp.server.transport_security import TransportSecuritySettings
from pydantic import AnyUrl, ValidationError
from starlette.concurrency import run_in_threadpool
from starlette.types import ASGIApp

from lib.errors import WorkshopError, field_faults, listing
from lib.identity import AccessDenied, AuditLog, current_caller
from lib.identity.directory import checked_name, checked_scopes
from lib.web.background import Exited

ANY_SCOPE = "*"

# Our keys in an item's `_meta`.
SCOPE_KEY = "workshop/scope"
PREVIEW_KEY = "workshop/preview"
IDEMPOTENCY_KEY = "workshop/idempotency-key"

# No sessions, so that each request stands alone with its token. The stack has checked the Host header.
STATELESS_HTTP: dict[str, Any] = {
    "json_response": True,
    "stateless_http": True,
    "transport_security": TransportSecuritySettings(enable_dns_rebinding_protection=False),
}

Function = TypeVar("Function", bound=Callable[..., Any])
Error = TypeVar("Error", bound=Exception)


class Item(Protocol):
    """A tool, a resource or a prompt. Its scope is in its metadata."""

    @property
    def meta(self) -> dict[str, Any] | None: ...


AnyItem = TypeVar("AnyItem", bound=Item)


class ScopeCheck:
    """Compares the scope that an item needs with the caller's, and audits each decision."""

    def __init__(self, audit: AuditLog) -> None:
        self.audit = audit

    def visible(self, kind: str, items: Iterable[AnyItem]) -> list[AnyItem]:
        visible = [item for item in items if _may_use(item)]
        self.audit.allow(current_caller(), f"list {kind}", f"Shown {len(visible)}.")
        return visible

    def admits(self, action: str, item: Item | None) -> bool:
        """Decide, and tell the audit log the true reason, which the caller is not told."""
        caller = current_caller()
        if item and _may_use(item):
            self.audit.allow(caller, action, f"Needs {_scope_of(item)}, which {caller.user_id} holds.")
            return True
        held = f"{caller.user_id} holds {listing(caller.scopes)}"
        self.audit.deny(caller, action, f"Needs {_scope_of(item)}; {held}." if item else "It does not exist.")
        return False


class ScopedServer(MCPServer[Any]):
    """The SDK's server, where an item that the caller may not use looks like one that does not exist.

    It takes its caller from the stack's `Guard`, so it runs only through `stack.serve_mcp`.
    """

    def __init__(self, name: str, instructions: str | None = None) -> None:
        super().__init__(
            checked_name(name, "a server"),
            instructions=instructions,
            log_level=None,
            subscriptions=False,
            warn_on_duplicate_resources=False,
        )
        self.scopes: set[str] = set()
        self._check = ScopeCheck(AuditLog())
        self._previews: dict[str, Callable[..., Any]] = {}

    def tool(
        self,
        *args: Any,
        scope: str | None = None,
        preview: Callable[..., Any] | None = None,
        idempotency_key: str | None = None,
        **options: Any,
    ) -> Callable[[Function], Function]:
        """`@server.tool(scope="revenue:read")`. Other options are the SDK's.

        For a tool that changes something, `preview` takes the same arguments and says in words what the call
        would do. `idempotency_key` names the argument by which the tool knows a repeated call.
        """
        options = self._with_scope("tool", scope, options)
        if not is_read_only(options.get("annotations")):
            options["meta"][PREVIEW_KEY] = True
        if idempotency_key:
            options["meta"][IDEMPOTENCY_KEY] = idempotency_key
        register = super().tool(*args, **options)

        def decorator(function: Function) -> Function:
            name = args[0] if args else options.get("name")
            self._previews[name or function.__name__] = preview or (lambda **arguments: "")
            return register(function)

        return decorator

    def resource(
        self, uri: str, *, scope: str | None = None, **options: Any
    ) -> Callable[[Function], Function]:
        return super().resource(uri, **self._with_scope("resource", scope, options))

    def prompt(self, *args: Any, scope: str | None = None, **options: Any) -> Callable[[Function], Function]:
        return super().prompt(*args, **self._with_scope("prompt", scope, options))

    def completion(self) -> NoReturn:
        raise WorkshopError("Completions carry no scope, so a ScopedServer does not offer them.")

    # The SDK keeps the first item of a name. In a notebook, the cell that ran last must win.
    def add_tool(self, fn: Callable[..., Any], name: str | None = None, *args: Any, **options: Any) -> None:
        _require_scope("tool", options.get("meta"))
        if self._tool_manager.get_tool(name or fn.__name__):
            self.remove_tool(name or fn.__name__)
        if not args and not options.get("description"):
            options["description"] = inspect.getdoc(fn)  # The SDK would send the docstring's indentation too.
        super().add_tool(fn, name, *args, **options)

    def add_resource(self, resource: Resource) -> None:
        _require_scope("resource", resource.meta)
        self._resource_manager._resources.pop(str(resource.uri), None)
        super().add_resource(resource)

    def add_prompt(self, prompt: Prompt) -> None:
        _require_scope("prompt", prompt.meta)
        if self._prompt_manager.get_prompt(prompt.name):
            self.remove_prompt(prompt.name)
        super().add_prompt(prompt)

    async def list_tools(self) -> list[types.Tool]:
        return self._check.visible("tools", await super().list_tools())

    async def list_resources(self) -> list[types.Resource]:
        return self._check.visible("resources", await super().list_resources())

    async def list_resource_templates(self) -> list[types.ResourceTemplate]:
        return self._check.visible("resource templates", await super().list_resource_templates())

    async def list_prompts(self) -> list[types.Prompt]:
        return self._check.visible("prompts", await super().list_prompts())

    async def call_tool(
        self, name: str, arguments: dict[str, Any], context: Context[Any, Any] | None = None
    ) -> Any:
        tool = self._tool_manager.get_tool(name)
        previewing = context is not None and PREVIEW_KEY in (context.request_context.meta or {})
        action = f"preview {name}" if previewing else f"call {name}"
        if not self._check.admits(action, tool) or not tool:
            raise ToolError(f"Unknown tool: {name}")
        known = tool.parameters.get("properties", {})
        if unknown := arguments.keys() - known:
            raise ToolError(
                f"{name} has no argument {listing(unknown):.200}. Its arguments are: {listing(known)}."
            )
        try:
            with self._explaining(action, ToolError):
                if previewing:
                    return await self._preview(tool, arguments)
                return await super().call_tool(name, arguments, context)
        except ToolError as error:
            if type(error) is ToolError and isinstance(error.__cause__, ValidationError):
                raise ToolError(f"Bad arguments for {name}. {field_faults(error.__cause__)}") from None
            raise

    async def read_resource(self, uri: AnyUrl | str, context: Context[Any, Any] | None = None) -> Any:
        strictest = min(self._resources_at(str(uri)), key=_may_use, default=None)
        if not self._check.admits(f"read {uri}", strictest):
            raise ResourceNotFoundError(f"Unknown resource: {uri}")
        with self._explaining(f"read {uri}", ResourceError):
            return await super().read_resource(uri, context)

    async def get_prompt(
        self, name: str, arguments: dict[str, Any] | None = None, context: Context[Any, Any] | None = None
    ) -> Any:
        prompt = self._prompt_manager.get_prompt(name)
        if not self._check.admits(f"get {name}", prompt) or not prompt:
            raise _invalid_params(f"Unknown prompt: {name}")
        try:
            with self._explaining(f"get {name}", _invalid_params):
                return await super().get_prompt(name, arguments, context)
        except ValueError as error:
            # The SDK takes bad arguments for a crash. The title tells them from a fault inside the prompt.
            cause = _cause_of(error, ValidationError)
            if cause and cause.title == prompt.fn.__qualname__:
                raise _invalid_params(f"Bad arguments for {name}. {field_faults(cause)}") from None
            raise

    @asynccontextmanager
    async def running(self, path: str, audit: AuditLog) -> AsyncIterator[ASGIApp]:
        """The server as a Streamable HTTP app, to put behind a `Guard`, which checks tokens and hosts."""
        self._check = ScopeCheck(audit)
        app = self.streamable_http_app(streamable_http_path=path, **STATELESS_HTTP)
        async with self.session_manager.run():
            yield app

    def _tool_input_schema(self, name: str) -> dict[str, Any] | None:
        """Hide a forbidden tool's schema. The SDK checks headers against it, which would reveal the tool."""
        tool = self._tool_manager.get_tool(name)
        return tool.parameters if tool and _may_use(tool) else None

    def _resources_at(self, uri: str) -> list[Item]:
        """All that the SDK might serve for `uri`."""
        resources = self._resource_manager.list_resources()
        if exact := [resource for resource in resources if str(resource.uri) == uri]:
            return list(exact)
        templates = self._resource_manager.list_templates()
        return [
            *(resource for resource in resources if unquote(str(resource.uri)) == unquote(uri)),
            *(template for template in templates if template.parsed_template.match(uri) is not None),
        ]

    async def _preview(self, tool: Tool, arguments: dict[str, Any]) -> types.CallToolResult:
        """Say what a call would do, without making it."""
        preview = self._previews.get(tool.name)
        if preview is None or PREVIEW_KEY not in (tool.meta or {}):
            raise ToolError(f"{tool.name} offers no preview.")
        try:
            validated = tool.fn_metadata.validate_arguments(arguments)
        except ValidationError as error:
            raise ToolError from error
        try:
            words = await run_in_threadpool(preview, **validated)
            if inspect.isawaitable(words):
                words = await words
        except ToolError:
            raise
        except Exception as error:
            raise UnexpectedToolError(f"Error previewing tool {tool.name}") from error
        return types.CallToolResult(content=[types.TextContent(text=str(words))])

    def _with_scope(self, kind: str, scope: str | None, options: dict[str, Any]) -> dict[str, Any]:
        meta = {**(options.get("meta") or {}), SCOPE_KEY: scope}
        _require_scope(kind, meta)
        self.scopes.add(str(scope))
        return {**options, "meta": meta}

    @contextmanager
    def _explaining(self, action: str, as_error: Callable[[str], Exception]) -> Iterator[None]:
        """Pass on a `WorkshopError`, which is written for callers. Any other's text stays on the server."""
        try:
            yield
        except SystemExit:
            raise as_error(str(Exited())) from None
        except Exception as error:
            cause = _cause_of(error, WorkshopError)
            if isinstance(cause, AccessDenied):
                self._check.audit.deny(current_caller(), action, str(cause))
            if cause:
                raise as_error(str(cause)) from None
            raise


def is_read_only(annotations: types.ToolAnnotations | dict[str, Any] | None) -> bool:
    """Whether a tool says that it changes nothing. One that does not say so is taken to change something."""
    return bool(annotations and types.ToolAnnotations.model_validate(annotations).read_only_hint)


def _invalid_params(message: str) -> MCPError:
    return MCPError(code=types.INVALID_PARAMS, message=message)


def _cause_of(error: BaseException | None, kind: type[Error]) -> Error | None:
    """Find an error among the causes: the SDK wraps what an item raises, sometimes twice."""
    while error is not None and not isinstance(error, kind):
        error = error.__cause__
    return error


def _require_scope(kind: str, meta: dict[str, Any] | None) -> None:
    scope = (meta or {}).get(SCOPE_KEY)
    if scope != ANY_SCOPE and not (isinstance(scope, str) and checked_scopes([scope])):
        raise WorkshopError(
            f'Every {kind} must name one scope, as in @server.{kind}(..., scope="reports:read").'
        )


def _scope_of(item: Item) -> str:
    scope = str((item.meta or {})[SCOPE_KEY])
    return "any scope" if scope == ANY_SCOPE else scope


def _may_use(item: Item) -> bool:
    return (item.meta or {}).get(SCOPE_KEY) in current_caller().scopes | {ANY_SCOPE}
