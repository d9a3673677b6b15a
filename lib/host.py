"""What every service stands on: one port, one event loop, one state folder, one identity."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, ExitStack, asynccontextmanager
from pathlib import Path
from typing import TypeVar

import httpx2
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp

from lib.identity import Identity, Target
from lib.identity.client import IdentityClient
from lib.identity.guard import Guard
from lib.identity.oauth import AuthorizationServer, SessionRoutes
from lib.state import StateFolder
from lib.web.background import BackgroundLoop
from lib.web.loopback import client_options
from lib.web.problems import app_of
from lib.web.server import Site, listen, serving

SWEEP_SECONDS = 60

T = TypeVar("T")

logger = logging.getLogger(__name__)


class Host:
    """A web server with the identity routes, on which the services are mounted."""

    def __init__(self, state: Path, port: int, rate_limit: float, closing: ExitStack) -> None:
        """Whatever is opened here goes on `closing`, which stops the host when it is closed."""
        self.state = StateFolder(state)
        closing.callback(self.state.close)
        self._listener = closing.enter_context(listen(port))
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        self.identity = Identity(self.state, self.url, rate_limit)
        self.loop = BackgroundLoop()
        closing.callback(self.loop.close)
        self.site = Site()
        # The host's own URLs, as an outside program reaches them. Use these two on `loop` only.
        self.http = self.start(httpx2.AsyncClient(timeout=30, **client_options(self.url)))
        self.identity_client = IdentityClient(self.url, self.http)
        self._mounted: set[str] = set()
        sessions = SessionRoutes(self.identity)
        self.oauth = AuthorizationServer(self.identity, sessions)
        self.site.mount("/", app_of(Route("/health", _health), *sessions.routes, *self.oauth.routes))

    def open(self) -> None:
        """Begin to answer requests."""
        self.start(self._running())

    def start(self, service: AbstractAsyncContextManager[T]) -> T:
        """Enter `service` on the host's loop, and keep it open until the host stops."""
        return self.loop.run(self.loop.hold(service))

    def mount(self, prefix: str, app: ASGIApp) -> None:
        """Serve an app that checks its callers itself, or has nothing to protect."""
        self.site.mount(prefix, app)
        self._mounted.add(prefix)

    def guard(self, target: Target, app: ASGIApp) -> str:
        """Serve an app behind the verifier, and return its URL."""
        self.identity.directory.add(target)
        self.mount(target.path, Guard(app, self.identity, target))
        return self.url + target.path

    def remove(self, name: str) -> None:
        """Stop serving a guarded target, and all that is mounted below it."""
        target = self.identity.directory.remove(name)
        if target is None:
            return
        for prefix in list(self._mounted):
            if f"{prefix}/".startswith(f"{target.path}/"):
                self.site.unmount(prefix)
                self._mounted.remove(prefix)

    @asynccontextmanager
    async def _running(self) -> AsyncIterator[None]:
        sweeping = asyncio.create_task(self._sweep())
        try:
            async with serving(self.site, self._listener):
                yield
        finally:
            sweeping.cancel()

    async def _sweep(self) -> None:
        while True:
            await asyncio.sleep(SWEEP_SECONDS)
            for sweep in (self.identity.sweep, self.oauth.sweep):
                try:
                    await asyncio.to_thread(sweep)
                except Exception:
                    logger.exception("A clean-up failed. It is tried again in %g s.", SWEEP_SECONDS)


async def _health(request: Request) -> Response:
    return JSONResponse({"status": "ok"})
