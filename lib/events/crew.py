"""A processor's workers, one for each stream, and the saving of their progress."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from itertools import islice
from typing import Any, Generic

from lib.errors import WorkshopError
from lib.events.client import EventsClient
from lib.events.contract import MAX_PAGE_EVENTS
from lib.events.processor import Processor, State
from lib.events.retry import patiently
from lib.events.worker import NotRunning, Worker

GATHER_SECONDS = 0.05
LAST_SAVE_SECONDS = 3

_at_work: set["Crew[Any]"] = set()


class Crew(Generic[State]):
    def __init__(self, client: EventsClient, processor: Processor[State]) -> None:
        self.workers: dict[str, Worker[State]] = {}
        self._client = client
        self._processor = processor
        self._saved: dict[str, int] = {}
        self._unsaved: dict[str, int] = {}
        self._has_unsaved = asyncio.Event()

    @asynccontextmanager
    async def working(self) -> AsyncIterator[None]:
        """What stops a worker, such as a logout, stops the block as well and is raised from it."""
        self.workers.clear()
        self._saved = await self._client.progress(self._processor.slug)
        _at_work.add(self)
        try:
            async with asyncio.TaskGroup() as self.tasks:
                self.tasks.create_task(self._keep_saving())
                yield
                raise _Finished
        except BaseExceptionGroup as group:
            if failures := [error for error in group.exceptions if not isinstance(error, _Finished)]:
                raise failures[0] from failures[0].__cause__
        finally:
            _at_work.discard(self)
            for worker in self.workers.values():
                await worker.mark_stopped()
            # If this fails, a few events are handled again at the next start, as after a crash.
            with suppress(WorkshopError, TimeoutError):
                await asyncio.wait_for(self._save(), LAST_SAVE_SECONDS)

    def worker(self, path: str) -> Worker[State]:
        if path not in self.workers:
            if self not in _at_work:
                raise NotRunning(self._processor.slug)
            self._require_free_slug(path)
            handled = self._saved.get(path, 0)
            self.workers[path] = Worker(self._client, self._processor, path, handled, self._note)
            self.tasks.create_task(self.workers[path].run())
        return self.workers[path]

    def _require_free_slug(self, path: str) -> None:
        """Both would derive the same keys, so one's appends would be dropped as repeats of the other's."""
        slug = self._processor.slug
        for crew in tuple(_at_work):
            shares_keys = crew._client is self._client and crew._processor.slug == slug
            if shares_keys and path in crew.workers and crew._processor != self._processor:
                raise WorkshopError(
                    f"Two processors have the slug {slug} on {path}. Give each its own. "
                    "For a second runner of one processor, pass the same object or another client."
                )

    def _note(self, path: str, offset: int) -> None:
        self._unsaved[path] = offset
        self._has_unsaved.set()

    async def _keep_saving(self) -> None:
        """One request now and then for all streams, so that no hook waits for the disk a second time."""
        while await self._has_unsaved.wait():
            await asyncio.sleep(GATHER_SECONDS)
            self._has_unsaved.clear()
            await patiently(self._save)

    async def _save(self) -> None:
        pending = iter(list(self._unsaved.items()))
        while offsets := dict(islice(pending, MAX_PAGE_EVENTS)):
            await self._client.save_progress(self._processor.slug, offsets)
            for path, offset in offsets.items():
                if self._unsaved[path] == offset:
                    del self._unsaved[path]


class _Finished(Exception):
    """Raised inside a task group, it cancels the group's tasks."""
