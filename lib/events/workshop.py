"""What a script needs around it: a stack, a login and a client."""

import asyncio
import sys
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, closing
from functools import cached_property

from langchain_openai import ChatOpenAI

from lib import console
from lib.code_sandbox import CodeSandbox
from lib.errors import WorkshopError
from lib.events.client import EventsClient, create_events_client
from lib.identity import SessionToken
from lib.identity.client import RenewingToken
from lib.mcp_framework import McpClients, McpConnection
from lib.models.chat import chat_model
from lib.settings import load_settings
from lib.web.background import BackgroundLoop

INTERRUPTED = 130


class Workshop:
    """A script's view of the stack. It goes by HTTP, so it is the same whoever started that stack."""

    def __init__(self, client: EventsClient, parts: ExitStack) -> None:
        self.client = client
        self.url = client.connection.base_url
        self.user_id = client.connection.user_id
        self.project = client.connection.project
        self._parts = parts

    async def session(self) -> SessionToken:
        return await self.client.connection.session()

    def chat_model(self) -> ChatOpenAI:
        """The configured model, or else the stack's offline stand-in."""

        return chat_model(f"{self.url}/stand-in/v1")

    def connect(self, server: str = "analytics") -> McpConnection:
        """The MCP server at `/mcp/<server>`, with this user's rights."""
        path, home = f"/mcp/{server}", asyncio.get_running_loop()

        async def derive() -> str:
            # The MCP client asks from its own loop, and our connections belong to this one.
            asked = asyncio.run_coroutine_threadsafe(self.client.connection.token_for(path), home)
            return await asyncio.wrap_future(asked)

        return self._mcp_clients.connect(self.url + path, RenewingToken(derive))

    @cached_property
    def code_sandbox(self) -> CodeSandbox:

        return self._parts.enter_context(closing(CodeSandbox()))

    @cached_property
    def _mcp_clients(self) -> McpClients:

        return McpClients(self._parts.enter_context(closing(BackgroundLoop())))


def run_workshop_main(main: Callable[[Workshop], Awaitable[object]]) -> None:
    """Run `main` logged in to the stack at `BASE_URL`, or else to one that lasts as long as the script."""
    console.use_utf8()
    try:
        with ExitStack() as parts:
            asyncio.run(_logged_in(main, load_settings().base_url or _start_stack(parts), parts))
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
    except WorkshopError as error:
        console.note(f"Error: {console.one_line(error)}")
        sys.exit(1)


async def _logged_in(main: Callable[[Workshop], Awaitable[object]], url: str, parts: ExitStack) -> None:
    async with create_events_client(url) as client:
        workshop = Workshop(client, parts)
        await workshop.session()
        console.note(f"{workshop.user_id} in the project {workshop.project}. Watch at {workshop.url}/streams")
        await main(workshop)


def _start_stack(parts: ExitStack) -> str:
    # The one import that points upwards: the stack serves this package, and a script may need the stack.
    from lib.stack import Stack

    return parts.enter_context(Stack()).url
