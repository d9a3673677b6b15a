"""An event loop in a thread of its own, for servers and connections that outlive a notebook cell."""

import asyncio
import concurrent.futures
import contextvars
import logging
import threading
from collections.abc import Coroutine
from contextlib import AbstractAsyncContextManager, closing, suppress
from typing import Any, TypeVar

import sniffio

from lib.errors import WorkshopError

T = TypeVar("T")

CLOSING_SECONDS = 5
GIVE_UP_SECONDS = 15

logger = logging.getLogger(__name__)


class StackStopped(WorkshopError):
    def __init__(self) -> None:
        super().__init__("The stack has stopped. Start it again: in a lab, run the first cell and log in.")


class Exited(WorkshopError):
    def __init__(self) -> None:
        super().__init__("A tool or an agent called sys.exit(). It must return, or raise an exception.")


class BackgroundLoop:
    """Runs coroutines for callers in any thread. Context variables travel with each call."""

    def __init__(self) -> None:
        self._loop = asyncio.SelectorEventLoop()
        self._loop.set_task_factory(_task_that_cannot_exit)
        self._held: list[tuple[asyncio.Event, asyncio.Task[None]]] = []
        self._closed = False
        self._thread = threading.Thread(target=self._run_until_closed, name="workshop-stack", daemon=True)
        self._thread.start()

    @property
    def is_current(self) -> bool:
        return threading.current_thread() is self._thread

    def submit(self, work: Coroutine[Any, Any, T]) -> concurrent.futures.Future[T]:
        """Start `work` without waiting for it."""
        if self._closed:
            work.close()
            raise StackStopped
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        """Wait for `work` from plain code."""
        if self.is_current:
            work.close()
            raise WorkshopError(
                "A blocking call here would freeze the stack. Use its async form, with await."
            )
        future = self.submit(work)
        try:
            return future.result()
        except concurrent.futures.CancelledError:
            raise StackStopped from None
        finally:
            future.cancel()

    async def call(self, work: Coroutine[Any, Any, T]) -> T:
        """Wait for `work` from any event loop."""
        if self.is_current:
            return await work
        try:
            return await asyncio.wrap_future(self.submit(work))
        except asyncio.CancelledError:
            caller = asyncio.current_task()
            if self._closed and caller and not caller.cancelling():
                raise StackStopped from None
            raise

    async def hold(self, resource: AbstractAsyncContextManager[T]) -> T:
        """Enter `resource` and keep it open until the loop closes. Await this on the loop itself.

        It gets a task and a context of its own: an anyio scope must be left by the task that entered it,
        and whoever happened to open it must not lend it their identity or their trace.
        """
        entered: asyncio.Future[T] = self._loop.create_future()
        release = asyncio.Event()

        async def keep_open() -> None:
            try:
                async with resource as value:
                    entered.set_result(value)
                    await release.wait()
            except Exception as error:
                if entered.done():
                    logger.exception("Something that the stack held open has failed.")
                else:
                    entered.set_exception(error)

        self._held.append((release, self._loop.create_task(keep_open(), context=contextvars.Context())))
        return await asyncio.shield(entered)

    def close(self) -> None:
        """Release what is held, newest first, cancel what still runs, and end the thread.

        Code that blocks cannot be cancelled, so after a while the thread is left to end by itself.
        """
        if self._closed:
            return
        self._closed = True
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join(GIVE_UP_SECONDS)

    def _run_until_closed(self) -> None:
        # anyio would otherwise work this out again, forty times in each MCP call.
        sniffio.thread_local.name = "asyncio"
        with closing(self._loop):
            self._loop.run_forever()
            self._loop.run_until_complete(self._wind_down())

    async def _wind_down(self) -> None:
        while self._held:
            release, task = self._held.pop()
            release.set()
            await asyncio.wait([task], timeout=CLOSING_SECONDS)
        if others := asyncio.all_tasks() - {asyncio.current_task()}:
            for other in others:
                other.cancel()
            await asyncio.wait(others, timeout=CLOSING_SECONDS)
        await self._loop.shutdown_asyncgens()
        # At interpreter exit no new thread can start, and Python has joined the executor's already.
        with suppress(RuntimeError):
            await self._loop.shutdown_default_executor()


def _task_that_cannot_exit(loop: asyncio.AbstractEventLoop, work: Any, **options: Any) -> asyncio.Task[Any]:
    """asyncio lets a `SystemExit` in any one task stop the whole loop."""

    async def contained() -> Any:
        try:
            return await work
        except SystemExit as error:
            raise Exited from error

    task = asyncio.Task(contained(), loop=loop, **options)
    # A task that is cancelled before its first step never awaits `work`, and Python would warn of that.
    task.add_done_callback(lambda _: work.close())
    return task
