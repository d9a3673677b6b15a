"""Lends what the labs' second parts need beside the plain SDKs: a port, and a place to send traces.

Each port has a uvicorn and a thread of its own, as it would have a process of its own at work.
So a blocking call in the app holds up neither the notebook nor the stack.
"""

import threading
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractContextManager, asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, Self, TypeVar
from weakref import WeakKeyDictionary

import uvicorn
from starlette.types import ASGIApp

from lib import tracing
from lib.errors import WorkshopError
from lib.stack import Stack
from lib.tracing.collector import Collector, ExportedSpan
from lib.tracing.exporter import configured_destination
from lib.web.server import listen

SECONDS_TO_START = 30
SECONDS_TO_STOP = 3

T = TypeVar("T")

_lent: WeakKeyDictionary[Stack, dict[str, Any]] = WeakKeyDictionary()


class Port:
    """A free port, whose `url` is known before there is an app to serve on it."""

    def __init__(self) -> None:
        self._listener = listen()
        self._running: tuple[uvicorn.Server, threading.Thread] | None = None
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"

    def serve(self, app: ASGIApp) -> None:
        """Serve `app` in the background, in place of an earlier one. At work this is `uvicorn.run(app)`."""
        if not callable(app):
            raise WorkshopError(
                f"A port serves an ASGI app, not a {type(app).__name__}. "
                "An MCPServer gives one with `.streamable_http_app()`."
            )
        self._stop_serving()
        config = uvicorn.Config(
            app, interface="asgi3", ws="none", log_config=None, access_log=False, timeout_graceful_shutdown=1
        )
        server = uvicorn.Server(config)

        def run() -> None:
            # uvicorn closes the socket that it is given, so it gets a copy. It exits if the app cannot start.
            with self._listener.dup() as listener, suppress(SystemExit):
                server.run([listener])

        thread = threading.Thread(target=run, daemon=True)
        self._running = server, thread
        thread.start()
        deadline = time.monotonic() + SECONDS_TO_START
        while not server.started:
            if not thread.is_alive() or time.monotonic() > deadline:
                raise WorkshopError(
                    "The app did not start. One that has been served before must be built anew."
                )
            time.sleep(0.005)

    def close(self) -> None:
        self._stop_serving()
        self._listener.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Port at {self.url}>"

    def _stop_serving(self) -> None:
        if self._running:
            server, thread = self._running
            server.should_exit = True
            thread.join(SECONDS_TO_STOP)
            self._running = None


def lend_port(stack: Stack, name: str) -> Port:
    """The port that goes by this name, until the stack stops. A cell that is run again gets the same one."""
    return _lend(stack, f"port {name}", Port)


@dataclass(frozen=True)
class OwnLangfuse:
    """The Langfuse project that the settings name."""

    url: str
    public_key: str
    secret_key: str = field(repr=False)

    def trace(self, trace_id: str) -> list[ExportedSpan]:
        """No spans are kept on this machine: they are read in Langfuse."""
        return []


def lend_langfuse(stack: Stack) -> OwnLangfuse | Collector:
    """The student's own Langfuse project or, without keys, a collector on loopback."""
    destination = configured_destination()
    # Langfuse keeps the first client that is made for a key. Ours scrubs credentials, so it must be first.
    if destination and tracing.enabled():
        return OwnLangfuse(destination.url, destination.public_key, destination.secret_key)
    return lend_collector(stack, "examples")


def lend_collector(stack: Stack, name: str) -> Collector:
    """The collector that goes by this name, until the stack stops."""
    return _lend(stack, f"collector {name}", Collector)


def _lend(stack: Stack, name: str, make: Callable[[], AbstractContextManager[T]]) -> T:
    """Make something once for this stack, and close it when the stack stops."""

    @asynccontextmanager
    async def kept_open() -> AsyncIterator[T]:
        with make() as made:
            yield made

    lent: dict[str, T] = _lent.setdefault(stack, {})
    if name not in lent:
        lent[name] = stack.host.start(kept_open())
    return lent[name]
