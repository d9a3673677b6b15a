"""Running a processor: on one stream, on every stream that matches a pattern, or as a web app."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager, suppress
from itertools import islice
from types import TracebackType
from typing import Any, Generic, Self

from pydantic import BaseModel
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp

from lib.errors import WorkshopError
from lib.events.allow_list import TIMEOUT_SECONDS
from lib.events.client import EventsClient
from lib.events.contract import (
    CHILD_STREAM_CREATED,
    MAX_PAGE_EVENTS,
    ROOT,
    SHORTEST_SECRET,
    Event,
    Pattern,
    normalize_path,
    require_signature,
)
from lib.events.processor import Processor, State
from lib.events.retry import with_retry
from lib.events.worker import Inbox, NotRunning, Worker
from lib.web.problems import Problem, app_of
from lib.web.server import MAX_BODY_BYTES

GATHER_SECONDS = 0.05
LAST_SAVE_SECONDS = 3

_running_groups: set["WorkerGroup[Any]"] = set()


class WorkerGroup(Generic[State]):
    """A processor's workers, one for each stream, and the saving of their progress."""

    def __init__(self, client: EventsClient, processor: Processor[State]) -> None:
        self.workers: dict[str, Worker[State]] = {}
        self._client = client
        self._processor = processor
        self._saved: dict[str, int] = {}
        self._unsaved: dict[str, int] = {}
        self._has_unsaved = asyncio.Event()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Let workers run inside the block. What stops one, such as a logout, is raised from the block."""
        self.workers.clear()
        self._saved = await self._client.progress(self._processor.slug)
        _running_groups.add(self)
        try:
            async with asyncio.TaskGroup() as self.tasks:
                self.tasks.create_task(self._keep_saving())
                yield
                raise _Finished
        except BaseExceptionGroup as group:
            failures = [error for error in group.exceptions if not isinstance(error, _Finished)]
            if failures:
                raise failures[0] from failures[0].__cause__
        finally:
            _running_groups.discard(self)
            for worker in self.workers.values():
                await worker.mark_stopped()
            # If this fails, a few events are handled again at the next start, as after a crash.
            with suppress(WorkshopError, TimeoutError):
                await asyncio.wait_for(self._save(), LAST_SAVE_SECONDS)

    def worker(self, path: str) -> Worker[State]:
        if path not in self.workers:
            if self not in _running_groups:
                raise NotRunning(self._processor.slug)
            self._require_free_slug(path)
            handled = self._saved.get(path, 0)
            self.workers[path] = Worker(self._client, self._processor, path, handled, self._note)
            self.tasks.create_task(self.workers[path].run())
        return self.workers[path]

    def _require_free_slug(self, path: str) -> None:
        """Refuse a second processor with this slug. Its appends would pass for repeats of the first's."""
        slug = self._processor.slug
        for group in tuple(_running_groups):
            shares_keys = group._client is self._client and group._processor.slug == slug
            if shares_keys and path in group.workers and group._processor != self._processor:
                raise WorkshopError(
                    f"Two processors have the slug {slug} on {path}. Give each its own. "
                    "For a second runner of one processor, pass the same object or another client."
                )

    def _note(self, path: str, offset: int) -> None:
        self._unsaved[path] = offset
        self._has_unsaved.set()

    async def _keep_saving(self) -> None:
        """Save all streams' progress together now and then, so that no hook waits for the disk twice."""
        while await self._has_unsaved.wait():
            await asyncio.sleep(GATHER_SECONDS)
            self._has_unsaved.clear()
            await with_retry(self._save)

    async def _save(self) -> None:
        pending = iter(list(self._unsaved.items()))
        while offsets := dict(islice(pending, MAX_PAGE_EVENTS)):
            await self._client.save_progress(self._processor.slug, offsets)
            for path, offset in offsets.items():
                if self._unsaved[path] == offset:
                    del self._unsaved[path]


class _Finished(Exception):
    """Raised inside a task group, it cancels the group's tasks."""


class PatternProcessorRuntime(Generic[State]):
    """Runs a processor on every stream that matches a pattern.

    It works in the background of an `async with` block, or for ever with `await runtime.run()`.
    """

    def __init__(self, client: EventsClient, processor: Processor[State], pattern: str) -> None:
        self._client = client
        self._pattern = Pattern(pattern)
        self._group = WorkerGroup(client, processor)

    @property
    def states(self) -> dict[str, State]:
        """Each stream's state, by path."""
        return {path: worker.state for path, worker in self._group.workers.items()}

    async def run(self) -> None:
        async with self:
            await asyncio.Event().wait()

    async def handled(self, event: Event) -> State:
        """Wait until the processor has dealt with `event`, and return that stream's state."""
        if not self._pattern.matches(event.stream_path):
            raise WorkshopError(f"This runtime follows {self._pattern.text}, and not {event.stream_path}.")
        worker = self._group.worker(event.stream_path)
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
        async with self._group.running():
            self._group.tasks.create_task(self._dispatch(position, root))
            if self._pattern.is_exact:
                self._group.worker(self._pattern.text)
            else:
                self._group.tasks.create_task(self._discover(root))
            yield

    async def _dispatch(self, position: int, root: Inbox) -> None:
        async with aclosing(self._client.feed(self._pattern.text, position)) as events:
            async for event in events:
                if event.stream_path == ROOT:
                    root.offer(event)
                if worker := self._group.workers.get(event.stream_path):
                    worker.inbox.offer(event)

    async def _discover(self, root: Inbox) -> None:
        """Start a worker for each matching stream that the root announces."""
        await root.fetch()
        while True:
            event = await root.take()
            path = event.payload["child_path"] if event.type == CHILD_STREAM_CREATED else ROOT
            if self._pattern.matches(path):
                self._group.worker(path)


class ProcessorRuntime(PatternProcessorRuntime[State]):
    """Runs a processor on one stream, which need not exist yet."""

    def __init__(self, client: EventsClient, processor: Processor[State], path: str) -> None:
        self.path = normalize_path(path)
        self._initial_state = processor.initial_state
        super().__init__(client, processor, self.path)

    @property
    def state(self) -> State:
        return self.states.get(self.path, self._initial_state)


class Push(BaseModel):
    project: str
    event: Event


@asynccontextmanager
async def deployed_processor(
    client: EventsClient, processor: Processor[State], secret: str
) -> AsyncIterator[ASGIApp]:
    """Give an ASGI app that runs a processor on the events that a subscription pushes to it.

    It keeps nothing on disk: after a restart it rebuilds its state through `client`.
    """
    if len(secret) < SHORTEST_SECRET:
        raise WorkshopError(
            f"The secret needs {SHORTEST_SECRET} characters or more. Try secrets.token_hex()."
        )
    group = WorkerGroup(client, processor)

    async def receive(request: Request) -> Response:
        body = await request.body()
        require_signature(secret, request.headers, body)
        push = Push.model_validate_json(body)
        if push.project != client.connection.project:
            raise Problem(f"This processor works in {client.connection.project}, not in {push.project}.")
        worker = group.worker(push.event.stream_path)
        worker.inbox.offer(push.event)
        try:
            await asyncio.wait_for(worker.reach(push.event.offset), TIMEOUT_SECONDS / 2)
        except TimeoutError:
            raise Problem("The hook is still at work. Ask again.", status=503, code="busy") from None
        return Response(status_code=204)

    async with group.running():
        yield app_of(Route("/{anywhere:path}", receive, methods=["POST"], max_body_size=MAX_BODY_BYTES))
