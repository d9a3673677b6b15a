"""uvicorn on a loopback port."""

import asyncio
import os
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import uvicorn
from starlette.types import ASGIApp, Receive, Scope, Send

from lib.errors import WorkshopError

# Longer than any client keeps an idle connection, so that none is closed just as it is reused.
KEEP_ALIVE_SECONDS = 600


def listen(port: int = 0) -> socket.socket:
    """Bind to loopback, and never wider: the lab passwords are public. Port 0 takes a free one."""
    # asyncio turns off Nagle's 40 ms delay only on sockets that name TCP as their protocol.
    listener = socket.socket(socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    try:
        if os.name == "posix":
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(("127.0.0.1", port))
    except (OSError, OverflowError) as error:
        listener.close()
        raise WorkshopError(f"Cannot listen on port {port} ({error}). Choose another port.") from None
    return listener


@asynccontextmanager
async def serving(app: ASGIApp, listener: socket.socket) -> AsyncIterator[None]:
    """Serve `app` inside the block. Leaving it cuts every connection at once, live streams included."""
    stopping = False

    async def until_stopped(scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await app(scope, receive, send)
        except asyncio.CancelledError:
            if not stopping:
                raise

    config = uvicorn.Config(
        until_stopped,
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
    )
    config.load()
    server = uvicorn.Server(config)
    server.lifespan = config.lifespan_class(config)
    await server.startup([listener])
    ticking = asyncio.create_task(server.main_loop())
    try:
        yield
    finally:
        stopping = True
        for accepting in server.servers:
            accepting.close()
        for connection in list(server.server_state.connections):
            connection.transport.abort()
        await asyncio.sleep(0)
        running = [ticking, *server.server_state.tasks]
        for task in running:
            task.cancel()
        await asyncio.wait(running)
