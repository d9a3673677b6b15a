"""Running a processor on one stream, or on every stream that matches a pattern."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from types import TracebackType
from typing import Generic, Self

from lib.errors import WorkshopError
from lib.events.client import EventsClient
from lib.events.contract import CHILD_STREAM_CREATED, Event
from lib.events.crew import Crew
from lib.events.inbox import Inbox
from lib.events.paths import ROOT, Pattern, normalize_path
from lib.events.processor import Processor, State


class PatternProcessorRuntime(Generic[State]):
    """It runs in the background of an `async with` block, or for ever with `await runtime.run()`."""

    def __init__(self, client: EventsClient, processor: Processor[State], pattern: str) -> None:
        self._client = client
        self._pattern = Pattern(pattern)
        self._crew = Crew(client, processor)

    @property
    def states(self) -> dict[str, State]:
        """Each stream's state, by path."""
        return {path: worker.state for path, worker in self._crew.workers.items()}

    async def run(self) -> None:
        async with self:
            await asyncio.Event().wait()

    async def handled(self, event: Event) -> State:
        """Wait until the processor has dealt with `event`, and return that stream's state."""
        if not self._pattern.matches(event.stream_path):
            raise WorkshopError(f"This runtime follows {self._pattern.text}, and not {event.stream_path}.")
        worker = self._crew.worker(event.stream_path)
        await worker.reach(event.offset)
        return worker.state

    async def __aenter__(self) -> Self:
        self._context = self._running()
        await self._context.__aenter__()
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> bool | None:
        return await self._context.__aexit__(kind, error, trace)

    @asynccontextmanager
    async def _running(self) -> AsyncIterator[None]:
        # The feed starts from before any history is read, so no event can fall between the two.
        position = await self._client.position()
        root = Inbox(self._client, ROOT)
        async with self._crew.working():
            self._crew.tasks.create_task(self._hand_out(position, root))
            if self._pattern.is_exact:
                self._crew.worker(self._pattern.text)
            else:
                self._crew.tasks.create_task(self._discover(root))
            yield

    async def _hand_out(self, position: int, root: Inbox) -> None:
        async with aclosing(self._client.feed(self._pattern.text, position)) as events:
            async for event in events:
                if event.stream_path == ROOT:
                    root.offer(event)
                if worker := self._crew.workers.get(event.stream_path):
                    worker.inbox.offer(event)

    async def _discover(self, root: Inbox) -> None:
        """Every stream is announced on the root. A new worker reads its stream from the first event."""
        await root.fetch()
        while event := await root.take():
            path = event.payload["child_path"] if event.type == CHILD_STREAM_CREATED else ROOT
            if self._pattern.matches(path):
                self._crew.worker(path)


class ProcessorRuntime(PatternProcessorRuntime[State]):
    """The same for one stream, which need not exist yet."""

    def __init__(self, client: EventsClient, processor: Processor[State], path: str) -> None:
        self.path = normalize_path(path)
        self._initial_state = processor.initial_state
        super().__init__(client, processor, self.path)

    @property
    def state(self) -> State:
        return self.states.get(self.path, self._initial_state)
