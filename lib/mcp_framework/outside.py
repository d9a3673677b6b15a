"""Somebody else's MCP server: its entry in `mcp.json`, and our one connection to it."""

import asyncio
import contextvars
import json
import logging
import os
import re
import shutil
import threading
from collections import deque
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar

import httpx2
from mcp import Client, MCPError, StdioServerParameters, stdio_client, types
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, model_validator
from pydantic.alias_generators import to_camel

from lib.errors import WorkshopError, field_faults
from lib.identity.directory import checked_scopes
from lib.web.loopback import client_options

# Less than our own client waits, so that the caller learns which server was slow.
TIMEOUT_SECONDS = 50
MAX_EVENT_BYTES = 32_000_000
SHORTEST_SECRET = 8
KEPT_LINES = 30

VARIABLE = re.compile(r"\$\{(?:env:)?(?P<name>[^}]*?)(?::-(?P<default>[^}]*))?\}")
ERROR_LINE = re.compile(r"[\w.]*Error( \[\w+\])?: ")

# A stack that is killed cannot stop its children. So beside each runs a shell loop that then ends its group.
WATCHDOG = """
( (while kill -0 $PPID && kill -0 $$; do sleep 1; done; kill -s KILL -- -$$) >/dev/null 2>&1 & )
exec "$@"
"""

T = TypeVar("T")


class BadEntry(WorkshopError):
    """An entry of `mcp.json` cannot be used."""


class ServerUnavailable(WorkshopError):
    """An outside server is missing, dead or too slow."""


class ConnectionLost(ServerUnavailable):
    """An outside server was connected, and has gone."""


def _one_scope(scope: str) -> str:
    (scope,) = checked_scopes([scope])
    return scope


Scope = Annotated[str, AfterValidator(_one_scope)]


class Entry(BaseModel):
    """One server under `mcpServers`. An unknown key is refused: a mistyped `toolScopes` would open a tool."""

    model_config = ConfigDict(alias_generator=to_camel, extra="forbid", coerce_numbers_to_str=True)

    command: str | None = None
    args: list[str] = []
    env: dict[str, str] = {}
    cwd: Path | None = None

    url: str | None = Field(default=None, pattern="^https?://.")
    headers: dict[str, str] = {}

    scope: Scope | None = None
    tool_scopes: dict[str, Scope] = {}
    timeout_seconds: float = Field(default=TIMEOUT_SECONDS, gt=0, le=TIMEOUT_SECONDS)
    disabled: bool = False

    @model_validator(mode="before")
    @classmethod
    def _as_other_clients_write_it(cls, entry: Any) -> Any:
        if not isinstance(entry, Mapping):
            return entry
        if "sse" in (entry.get("type"), entry.get("transport"), entry.get("transportType")):
            raise ValueError(
                "The old HTTP+SSE transport is not supported. Use the server's Streamable HTTP URL"
            )
        theirs = {
            "type",
            "transport",
            "transportType",
            "timeout",
            "description",
            "autoApprove",
            "alwaysAllow",
        }
        renamed = {"serverUrl": "url", "httpUrl": "url"}
        return {renamed.get(key, key): value for key, value in entry.items() if key not in theirs}

    @model_validator(mode="after")
    def _has_one_transport(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError('Give either "command" or "url"')
        return self


def read_entries(file: Path) -> dict[str, Any]:
    """The entries in an `mcp.json`, by name. There are none if the file is absent or empty."""
    try:
        text = file.read_text(encoding="utf-8-sig") if file.exists() else ""
        document = (
            json.loads(text, object_pairs_hook=_without_repeats) if text.strip() else {"mcpServers": {}}
        )
    except (ValueError, OSError, RecursionError) as error:
        raise BadEntry(f"{file} cannot be read as JSON in UTF-8: {error}.") from None
    entries = document.get("mcpServers", document.get("servers")) if isinstance(document, dict) else None
    if not isinstance(entries, dict):
        raise BadEntry(f'{file} must look like {{"mcpServers": {{"NAME": {{"command": "..."}}}}}}.')
    return entries


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members: dict[str, Any] = {}
    for key, value in pairs:
        if key in members:
            raise ValueError(f"{key!r:.80} stands twice")
        members[key] = value
    return members


class OutsideServer:
    """One connection that all users share, opened again after it is lost. It never carries our tokens."""

    def __init__(self, name: str, entry: object, variables: Mapping[str, str | None], folder: Path) -> None:
        """`variables` fill each `${NAME}` in the entry. A command runs in `folder`."""
        self.name = name
        self.closed = False
        self.on_change: Callable[[], None] = lambda: None
        self._secrets: set[str] = set()
        try:
            self.entry = Entry.model_validate(self._filled(entry, variables))
        except ValidationError as error:
            raise BadEntry(f"The entry for {name} cannot be used. {field_faults(error)}.") from None
        self._secrets.update([*self.entry.env.values(), *self.entry.headers.values(), self.entry.url or ""])
        self._folder = folder / (self.entry.cwd or "")
        self._client: asyncio.Future[Client] | None = None
        self._tasks: dict[asyncio.Future[Client], asyncio.Task[None]] = {}
        self._last_words: deque[str] = deque(maxlen=KEPT_LINES)

    async def request(self, ask: Callable[[Client], Awaitable[T]]) -> T:
        """Put one request to the server. An error that the server itself gives rises as `MCPError`."""
        connection = self._client or self._connect()
        try:
            async with asyncio.timeout(self.entry.timeout_seconds):
                return await ask(await asyncio.shield(connection))
        except TimeoutError:
            raise ServerUnavailable(
                self._fault(f"gave no answer in {self.entry.timeout_seconds:g} s")
            ) from None
        except (ConnectionClosedError, SessionNotFoundError):
            self._disconnect(connection)
            raise ConnectionLost(self._fault("stopped before it answered")) from None
        except ValidationError:
            raise ServerUnavailable(self._fault("gave an answer that is not valid MCP")) from None

    async def read(self, ask: Callable[[Client], Awaitable[T]]) -> T:
        """Put a request that changes nothing, so that it can be repeated if the server had gone."""
        try:
            return await self.request(ask)
        except ConnectionLost:
            return await self.request(ask)

    async def close(self) -> None:
        """End the connection for good, and the child process if there is one."""
        self.closed = True
        if self._client:
            self._disconnect(self._client)
        await asyncio.gather(*self._tasks.values(), return_exceptions=True)

    def _connect(self) -> asyncio.Future[Client]:
        if self.closed:
            raise ServerUnavailable(f"The MCP server {self.name} is no longer served.")
        client = self._client = asyncio.get_running_loop().create_future()
        self._last_words.clear()
        # A context of its own: the user whose request came first must not lend it their identity.
        task = asyncio.create_task(self._stay_connected(client), context=contextvars.Context())
        task.add_done_callback(lambda _: self._ended(client, task))
        self._tasks[client] = task
        return client

    def _disconnect(self, client: asyncio.Future[Client]) -> None:
        if self._client is client:
            self._client = None
            self._tasks[client].cancel()
            self.on_change()

    async def _stay_connected(self, client: asyncio.Future[Client]) -> None:
        """Hold the connection until cancelled. The SDK's client must be left by the task that entered it."""
        _is_outside.set(True)
        async with AsyncExitStack() as opened:
            async with asyncio.timeout(TIMEOUT_SECONDS):
                client.set_result(await self._open(opened))
            with suppress(asyncio.CancelledError):
                await asyncio.Event().wait()

    def _ended(self, client: asyncio.Future[Client], task: asyncio.Task[None]) -> None:
        self._disconnect(client)
        del self._tasks[client]
        error = None if task.cancelled() else task.exception()
        if not client.done():
            client.set_exception(ServerUnavailable(self._fault(_cause_in(error, self.entry))))
            client.exception()  # Nobody may be waiting for it any more, and asyncio would log that.

    async def _open(self, opened: AsyncExitStack) -> Client:
        entry = self.entry
        if entry.url:
            hooks = {"response": [self._note_refusal]}
            http = httpx2.AsyncClient(
                headers=entry.headers, timeout=None, event_hooks=hooks, **client_options(entry.url)
            )
            transport = streamable_http_client(
                entry.url,
                http_client=await opened.enter_async_context(http),
                keep_open_on_network_error=True,
                max_sse_event_size=MAX_EVENT_BYTES,
            )
        else:
            # The SDK adds only the few variables that any program needs, such as PATH and HOME.
            program, *args = self._command_line()
            command = StdioServerParameters(command=program, args=args, env=entry.env, cwd=self._folder)
            errors = opened.enter_context(os.fdopen(self._pipe_for_errors(), "w", encoding="utf-8"))
            transport = stdio_client(command, errlog=errors)
        client = Client(transport, message_handler=self._on_message, validate_tool_results=False, cache=None)
        return await opened.enter_async_context(client)

    def _command_line(self) -> list[str]:
        """The entry's command, under the watchdog where a shell would run it unchanged."""
        program, env = str(self.entry.command), self.entry.env
        found = shutil.which(self._folder / program if "/" in program else program, path=env.get("PATH"))
        if os.name == "posix" and found and all(name.isidentifier() for name in env):
            return ["/bin/sh", "-c", WATCHDOG, "sh", program, *self.entry.args]
        return [program, *self.entry.args]

    def _pipe_for_errors(self) -> int:
        """A pipe of which only the last lines are kept. A notebook's stderr cannot be given to a child."""
        reading, writing = os.pipe()

        def drain() -> None:
            with os.fdopen(reading, encoding="utf-8", errors="replace") as lines:
                while line := lines.readline(10_000):
                    if line.strip():
                        self._last_words.append(line.strip())

        threading.Thread(target=drain, name=f"{self.name}-stderr", daemon=True).start()
        return writing

    async def _note_refusal(self, response: httpx2.Response) -> None:
        request = response.request
        if request.method != "POST":
            return
        self._last_words.clear()
        if response.is_error:
            self._last_words.append(f"HTTP {response.status_code} {response.reason_phrase}")
        # A server that has forgotten our session should answer 404, and many answer 400.
        if response.status_code == 400 and "mcp-session-id" in request.headers:
            raise httpx2.RequestError("The session has ended.", request=request)

    async def _on_message(self, message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            self.on_change()

    def _fault(self, what: str) -> str:
        message = f"The MCP server {self.name} {what}."
        lines = list(self._last_words)
        if lines:
            # Node prints a stack and its own version after the error.
            said = next(filter(ERROR_LINE.match, reversed(lines)), lines[-1])
            for secret in sorted(self._secrets, key=len, reverse=True):
                if len(secret) >= SHORTEST_SECRET:
                    said = said.replace(secret, "[hidden]")
            message += f" It last said: {said!r:.300}."
        return f"{message} Check its entry and the server. The next request tries again."

    def _filled(self, value: Any, variables: Mapping[str, str | None]) -> Any:
        def lookup(match: re.Match[str]) -> str:
            found = variables.get(match["name"]) or match["default"]
            if found is None:
                raise BadEntry(f"The entry for {self.name} needs {match[0]:.80}. Set it in .env.")
            self._secrets.add(found)
            return found

        if isinstance(value, Mapping):
            return {key: self._filled(each, variables) for key, each in value.items()}
        if isinstance(value, list | tuple):
            return [self._filled(each, variables) for each in value]
        return VARIABLE.sub(lookup, str(value)) if isinstance(value, str | Path) else value


def _cause_in(error: BaseException | None, entry: Entry) -> str:
    """Say why a server could not be connected. The error's own text may hold a URL with a key in it."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if error is None or isinstance(error, TimeoutError):
        return "did not finish starting"
    if isinstance(error, OSError) and entry.command:
        return f"cannot be started ({error.strerror}: {error.filename or entry.command})"
    if isinstance(error, MCPError) and not isinstance(error, ConnectionClosedError):
        return "did not accept the connection"
    return "ended as it started" if entry.command else "cannot be reached"


# The SDK logs a traceback for each stray line that a server prints. We report a server's faults once, above.
_is_outside = contextvars.ContextVar("is_outside", default=False)
for _logger in ("mcp.client.stdio", "mcp.client.streamable_http"):
    logging.getLogger(_logger).addFilter(lambda record: not _is_outside.get())
