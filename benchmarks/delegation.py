"""One A2A delegation with a durable task, against the SDK's own client and `DatabaseTaskStore`."""

import sqlite3
import tempfile
from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing, asynccontextmanager, contextmanager

import lib  # noqa: F401 (It turns the SDK's costly default tracing off, for the baseline too.)

# isort: split
import httpx2
from a2a.client import Client, ClientConfig, create_client
from a2a.helpers import get_artifact_text, new_text_message, new_text_part
from a2a.server.agent_execution import AgentExecutor, RequestContext
from a2a.server.events import EventQueue
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_jsonrpc_routes
from a2a.server.tasks import DatabaseTaskStore
from a2a.types import AgentCard, Role, SendMessageRequest
from sqlalchemy import event  # type: ignore[import-not-found,unused-ignore]
from sqlalchemy.ext.asyncio import create_async_engine  # type: ignore[import-not-found,unused-ignore]
from starlette.applications import Starlette

from benchmarks.folders import ADMIN, PASSWORD
from benchmarks.servers import on_loopback
from benchmarks.tables import Figure, comparison, faster
from benchmarks.timing import medians, timed
from lib.a2a_framework.cards import agent_card
from lib.a2a_framework.watch import task_for, updater_for
from lib.stack import Stack
from lib.web.loopback import client_options

REQUEST, ANSWER = "xin chào", "XIN CHÀO"


class Shout(AgentExecutor):
    """Both sides run this, so that only the delegation is timed."""

    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        await event_queue.enqueue_event(task_for(context))
        updater = updater_for(context, event_queue)
        await updater.start_work()
        await updater.add_artifact([new_text_part(context.get_user_input().upper())])
        await updater.complete()

    async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
        """There is nothing to undo."""


async def measure(quick: bool) -> str:
    rounds = 1 if quick else 200
    with Stack() as stack:
        stack.agents.register(agent_card("shout", "Shouts."), Shout())
        stack.grants.grant_agent(ADMIN, "shout")
        session, agents = stack.login(ADMIN, PASSWORD), stack.agents.client
        ours = timed(lambda: agents.send(session, "shout", REQUEST), f"completed: '{ANSWER}'")
        with plain_server(await agents.card("shout")) as card:
            fresh = await medians(rounds, ours, timed(lambda: send_with_new_client(card), ANSWER))
            async with client_for(card) as client:
                kept = await medians(rounds, ours, timed(lambda: send(client), ANSWER))
    return comparison(
        [
            Figure("One A2A delegation", "an SDK client made from the card, per call", fresh, faster(2)),
            Figure("The same", "that client kept open", kept, faster(2)),
        ]
    )


@contextmanager
def plain_server(ours: AgentCard) -> Iterator[AgentCard]:
    """The SDK's handler and store, with no credential or audit log."""
    card = AgentCard()
    card.CopyFrom(ours)
    del card.supported_interfaces[1:]
    with tempfile.TemporaryDirectory() as folder:
        engine = create_async_engine(f"sqlite+aiosqlite:///{folder}/tasks.db")
        event.listen(engine.sync_engine, "connect", _as_durable_as_ours)
        handler = DefaultRequestHandler(Shout(), DatabaseTaskStore(engine), card)

        @asynccontextmanager
        async def running() -> AsyncIterator[None]:
            async with aclosing(handler):
                yield
            await engine.dispose()

        with on_loopback(Starlette(routes=create_jsonrpc_routes(handler, "/")), running()) as url:
            card.supported_interfaces[0].url = url
            yield card


def _as_durable_as_ours(connection: sqlite3.Connection, _record: object) -> None:
    """With SQLite's defaults the baseline would wait for the disk, where our store does not."""
    connection.execute("PRAGMA journal_mode=WAL")
    connection.execute("PRAGMA synchronous=NORMAL")


@asynccontextmanager
async def client_for(card: AgentCard) -> AsyncIterator[Client]:
    """Make the SDK's client with our own HTTP options: by default it would load certificates, for 20 ms."""
    async with httpx2.AsyncClient(**client_options(card.supported_interfaces[0].url)) as http:
        yield await create_client(card, ClientConfig(streaming=False, httpx_client=http))


async def send(client: Client) -> str:
    request = SendMessageRequest(message=new_text_message(REQUEST, role=Role.ROLE_USER))
    (reply,) = [reply async for reply in client.send_message(request)]
    return get_artifact_text(reply.task.artifacts[0])


async def send_with_new_client(card: AgentCard) -> str:
    async with client_for(card) as client:
        return await send(client)
