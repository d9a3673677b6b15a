"""Apps that are built on first use, so that a stack starts without importing any SDK."""

import asyncio
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager

from starlette.types import ASGIApp, Receive, Scope, Send

from lib.web.background import BackgroundLoop

Builder = Callable[[], ASGIApp | AbstractAsyncContextManager[ASGIApp]]


class LazyApp:
    """`build` gives an app, or an async context manager that gives one and is left when the loop closes.

    It runs in a thread, where slow imports stall no request, and while holding `turn`:
    two threads that import the same SDK at once can each see it half loaded.
    """

    def __init__(self, build: Builder, loop: BackgroundLoop, turn: asyncio.Lock) -> None:
        self._build = build
        self._loop = loop
        self._turn = turn
        self._starting: asyncio.Task[ASGIApp] | None = None
        self._app: ASGIApp | None = None

    async def ready(self) -> ASGIApp:
        if self._app is None:
            self._starting = self._starting or asyncio.create_task(self._start())
            self._app = await asyncio.shield(self._starting)
        return self._app

    async def _start(self) -> ASGIApp:
        try:
            async with self._turn:
                built = await asyncio.to_thread(self._build)
            return await self._loop.hold(built) if isinstance(built, AbstractAsyncContextManager) else built
        except Exception:
            self._starting = None
            raise

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await (await self.ready())(scope, receive, send)
