"""Calling MCP servers as a user, from any cell, thread or event loop."""

import asyncio
import json
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

import httpx2
from mcp import Client, MCPError, types
from mcp.client.streamable_http import streamable_http_client
from pydantic_core import PydanticSerializationError, to_jsonable_python

from lib.errors import LoneSurrogate, WorkshopError, require_unicode
from lib.identity import Refused
from lib.identity.client import RenewingToken, Unreachable, problem_from, with_renewal
from lib.web.background import BackgroundLoop
from lib.web.loopback import client_options
from lib.web.problems import Problem

PROTOCOL_VERSION = "2026-07-28"
TIMEOUT_SECONDS = 60
MAX_PAGES = 1000

T = TypeVar("T")
Page = TypeVar("Page", bound=types.PaginatedResult)


class McpRequestFailed(WorkshopError):
    """The credential was not at fault, and what was asked could not be done."""


class CannotBeSent(McpRequestFailed):
    """The request holds something that JSON in UTF-8 cannot."""


@dataclass
class _Attempt:
    """One request's token on the way out, and the refusal, if any, on the way back."""

    token: str
    refusal: Problem | None = None


_attempt: ContextVar[_Attempt] = ContextVar("attempt")


async def _add_bearer(request: httpx2.Request) -> None:
    request.headers["Authorization"] = f"Bearer {_attempt.get().token}"


async def _keep_refusal(response: httpx2.Response) -> None:
    """Keep the reason for an HTTP refusal, which the SDK would drop."""
    if response.status_code in (401, 403, 413, 429):
        _attempt.get().refusal = problem_from(response.status_code, await response.aread())


class McpClients:
    """One open SDK client for each server, shared by all users.

    That is safe because this protocol revision keeps no session: each request carries its own token.
    """

    def __init__(self, loop: BackgroundLoop) -> None:
        self.loop = loop
        self._open: dict[str, asyncio.Task[Client]] = {}

    def connect(self, url: str, token: RenewingToken) -> "McpConnection":
        return McpConnection(url, token, self)

    async def send(self, url: str, token: str, request: Callable[[Client], Awaitable[T]]) -> T:
        if url not in self._open:
            self._open[url] = asyncio.create_task(self.loop.hold(self._kept_while_alive(url)))
        client = await asyncio.shield(self._open[url])
        attempt = _Attempt(token)
        previous = _attempt.set(attempt)
        try:
            return await request(client)
        except MCPError as error:
            if attempt.refusal:
                raise attempt.refusal from None
            raise (
                Unreachable(url) if error.code == types.CONNECTION_CLOSED else McpRequestFailed(error.message)
            ) from None
        finally:
            _attempt.reset(previous)

    @asynccontextmanager
    async def _kept_while_alive(self, url: str) -> AsyncIterator[Client]:
        """Open a client, and forget it if a transport error ends it. The next call opens another."""
        async with _open_client(url) as client:
            try:
                yield client
            finally:
                del self._open[url]


@asynccontextmanager
async def _open_client(url: str) -> AsyncIterator[Client]:
    hooks: dict[str, list[Any]] = {"request": [_add_bearer], "response": [_keep_refusal]}
    async with (
        httpx2.AsyncClient(event_hooks=hooks, timeout=None, **client_options(url)) as http,
        Client(
            streamable_http_client(url, http_client=http, keep_open_on_network_error=True),
            mode=PROTOCOL_VERSION,
            read_timeout_seconds=TIMEOUT_SECONDS,
            validate_tool_results=False,
            cache=None,
        ) as client,
    ):
        yield client


@dataclass(frozen=True)
class McpConnection:
    """One user's way to one server. There is nothing to open or close, and its token renews itself."""

    url: str
    token: RenewingToken = field(repr=False)
    clients: McpClients = field(repr=False)

    async def list_tools(self) -> list[types.Tool]:
        return await self.request(list_tools)

    async def call_tool(
        self, name: str, arguments: dict[str, Any] | None = None, *, meta: Any = None
    ) -> types.CallToolResult:
        """The SDK's result. A tool that fails gives one with `is_error`, for a model to read."""
        try:
            name, arguments = _sendable([name, arguments])
        except CannotBeSent as error:
            return types.CallToolResult(content=[types.TextContent(text=str(error))], is_error=True)
        return await self.request(lambda client: client.call_tool(name, arguments, meta=meta))

    async def call(self, tool: str, /, **arguments: Any) -> Any:
        """Just the tool's data; a failure raises."""
        result = await self.call_tool(tool, arguments)
        if result.is_error:
            raise McpRequestFailed(text_of(result))
        return data_of(result)

    async def list_resources(self) -> list[types.Resource]:
        return await self.request(list_resources)

    async def read_resource(self, uri: str) -> str:
        uri = _sendable(uri)
        return await self.request(lambda client: read_text(client, uri))

    async def list_prompts(self) -> list[types.Prompt]:
        return await self.request(list_prompts)

    async def get_prompt(self, name: str, arguments: dict[str, str] | None = None) -> str:
        name, arguments = _sendable([name, arguments])
        result = await self.request(lambda client: client.get_prompt(name, arguments))
        contents = (message.content for message in result.messages)
        return "\n\n".join(content.text for content in contents if isinstance(content, types.TextContent))

    async def request(self, request: Callable[[Client], Awaitable[T]]) -> T:
        """Anything else that the SDK's client can do, as this user."""
        send = partial(self.clients.send, self.url, request=request)
        return await self.clients.loop.call(with_renewal(send, self.token, self.token.discard, on=Refused))


def _sendable(value: object) -> Any:
    """Turn `value` into JSON data. Left to the SDK, a lone surrogate would end every user's call."""
    try:
        plain = to_jsonable_python(value)
        require_unicode(plain, "It")
        json.dumps(plain)  # An integer can be too long for JSON.
        return plain
    except LoneSurrogate as error:
        raise CannotBeSent(f"This request cannot be sent. {error}") from None
    except (PydanticSerializationError, ValueError) as error:
        raise CannotBeSent(f"This request cannot be sent ({error}). Use only JSON values.") from None


async def list_tools(client: Client) -> list[types.Tool]:
    return await every_page(client.list_tools, lambda page: page.tools)


async def list_resources(client: Client) -> list[types.Resource]:
    return await every_page(client.list_resources, lambda page: page.resources)


async def list_prompts(client: Client) -> list[types.Prompt]:
    return await every_page(client.list_prompts, lambda page: page.prompts)


async def every_page(fetch: Callable[..., Awaitable[Page]], items_in: Callable[[Page], list[T]]) -> list[T]:
    """Follow a list's cursor to its end."""
    items: list[T] = []
    cursor = None
    for _ in range(MAX_PAGES):
        page = await fetch(cursor=cursor)
        items += items_in(page)
        cursor = page.next_cursor
        if cursor is None:
            return items
    raise McpRequestFailed(f"The server's list has not ended after {MAX_PAGES:,} pages.")


async def read_text(client: Client, uri: str) -> str:
    result = await client.read_resource(uri)
    return "\n".join(part.text for part in result.contents if isinstance(part, types.TextResourceContents))


def data_of(result: types.CallToolResult) -> Any:
    """The structured content, out of the wrapper that the SDK puts around a plain value; or else the text."""
    data = result.structured_content
    if data is None:
        return "\n".join(map(_as_text, result.content))
    return data["result"] if _is_wrapper(data) else data


def text_of(result: types.CallToolResult) -> str:
    """The result as a model reads it: the tool's own words, or its data as compact JSON."""
    data = result.structured_content
    text = "\n".join(map(_as_text, result.content))
    only_text = all(block.type == "text" for block in result.content)
    if data is None or not only_text or not (_is_wrapper(data) or _only_repeats(text, data)):
        return text
    data = data_of(result)
    return data if isinstance(data, str) else json.dumps(data, ensure_ascii=False, separators=(",", ":"))


def _is_wrapper(data: object) -> bool:
    return isinstance(data, dict) and data.keys() == {"result"}


def _only_repeats(text: str, data: object) -> bool:
    try:
        return not text or json.loads(text) == data
    except ValueError:
        return False


def _as_text(block: types.ContentBlock) -> str:
    """A block's text, or else a line that says what is there, so that no result looks empty."""
    match block:
        case types.TextContent():
            return block.text
        case types.EmbeddedResource(resource=types.TextResourceContents() as resource):
            return resource.text
        case types.EmbeddedResource(resource=resource):
            return f"[The file {resource.uri} ({resource.mime_type}), which is not text]"
        case types.ResourceLink():
            return f"[A link to the resource {block.name}: {block.uri}]"
        case _:
            return f"[The result holds {block.type} ({block.mime_type})]"
