"""What every service stands on: one port, one event loop, one state folder, one identity."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager
from functools import cached_property
from pathlib import Path
from typing import TypeVar, cast

import httpx2
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from lib.identity import Identity, Target
from lib.identity.client import IdentityClient
from lib.identity.guard import Guard
from lib.identity.oauth import AuthorizationServer
from lib.identity.routes import SessionRoutes
from lib.state import StateFolder
from lib.web.background import BackgroundLoop
from lib.web.lazy import Builder, LazyApp
from lib.web.loopback import client_options
from lib.web.routing import app_of
from lib.web.server import listen, serving
from lib.web.site import Site

SWEEP_SECONDS = 60

T = TypeVar("T")

logger = logging.getLogger(__name__)


class Host:
    """It has the identity routes and nothing else, until services mount themselves on it."""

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
        self._lazy: dict[str, LazyApp] = {}
        self._shared: dict[object, object] = {}
        self._building = asyncio.Lock()
        sessions = SessionRoutes(self.identity)
        self.oauth = AuthorizationServer(self.identity, sessions)
        self.site.mount("/", app_of(Route("/health", _health), *sessions.routes, *self.oauth.routes))

    def open(self) -> None:
        """Begin to answer requests."""
        self.loop.run(self.loop.hold(self._running()))

    def mount(self, prefix: str, build: Builder) -> None:
        """Serve an app that checks its callers itself, or has nothing to protect."""
        self.site.mount(prefix, self._lazily(prefix, build))

    def guard(self, target: Target, build: Builder) -> str:
        """Serve an app behind the verifier, and return its URL."""
        self.identity.directory.add(target)
        self.site.mount(target.path, Guard(self._lazily(target.path, build), self.identity, target))
        return self.url + target.path

    def remove(self, name: str) -> None:
        """Stop serving a guarded target, and all that is mounted below it."""
        if target := self.identity.directory.remove(name):
            for prefix in [each for each in self._lazy if f"{each}/".startswith(f"{target.path}/")]:
                self.site.unmount(prefix)
                del self._lazy[prefix]

    def shared(self, build: Callable[["Host"], T]) -> T:
        """This host's one `build(self)`, made on first use, for a part that several of its apps need."""
        if build not in self._shared:
            self._shared[build] = build(self)
        return cast(T, self._shared[build])

    def preload(self) -> None:
        """Build every app now, so that no request waits for an import."""
        for app in list(self._lazy.values()):
            self.loop.run(app.ready())

    @cached_property
    def http(self) -> httpx2.AsyncClient:
        """A client for this host's own URLs. Use it on `loop` only."""
        return httpx2.AsyncClient(timeout=30, **client_options(self.url))

    @cached_property
    def identity_client(self) -> IdentityClient:
        """The identity routes as an outside program sees them. Use it on `loop` only."""
        return IdentityClient(self.url, self.http)

    def _lazily(self, prefix: str, build: Builder) -> LazyApp:
        self._lazy[prefix] = LazyApp(build, self.loop, self._building)
        return self._lazy[prefix]

    @asynccontextmanager
    async def _running(self) -> AsyncIterator[None]:
        sweeping = asyncio.create_task(self._sweep())
        try:
            async with serving(self.site, self._listener):
                yield
        finally:
            sweeping.cancel()
            if "http" in vars(self):
                await self.http.aclose()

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
