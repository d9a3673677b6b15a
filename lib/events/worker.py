"""One processor at work on one stream: its inbox, its state, its hooks and their failures."""

import asyncio
import copy
import inspect
import logging
import traceback
from collections import deque
from collections.abc import Callable
from typing import Generic

from lib.errors import WorkshopError, valid_unicode
from lib.events.client import EventsClient, current_cause
from lib.events.contract import ERROR_OCCURRED, Event
from lib.events.errors import KeyConflict, RunawayLoop
from lib.events.processor import Append, Hook, Job, Processor, State
from lib.events.retry import back_off, with_retry
from lib.identity import AccessDenied, redact
from lib.identity.client import Unreachable

KEPT_EVENTS = 100

LONGEST_ERROR = 2000
HOOK_ATTEMPTS = 4

logger = logging.getLogger(__name__)


class Inbox:
    """One stream's events for one consumer: in order, none twice, and few in memory.

    Live events are offered to it. History, and whatever did not fit, it fetches when its turn comes.
    """

    def __init__(self, client: EventsClient, path: str, replayed: int = 0) -> None:
        self._client = client
        self._path = path
        self._replayed = replayed
        self._ready: deque[Event] = deque()
        self._received = 0
        self._head = 0
        self._arrival = asyncio.Event()

    def offer(self, event: Event) -> None:
        if len(self._ready) < KEPT_EVENTS:
            self._accept(event)
        self._head = max(self._head, event.offset)
        self._arrival.set()

    @property
    def is_drained(self) -> bool:
        return not self._ready and self._received == self._head

    async def take(self) -> Event:
        while not self._ready:
            if self.is_drained:
                self._arrival.clear()
                await self._arrival.wait()
            else:
                await self.fetch()
        return self._ready.popleft()

    async def fetch(self) -> None:
        """Read the next page. Call it once to begin, and so learn how long the stream is."""
        # What is only replayed goes by in an instant. The rest may wait here for a slow hook.
        limit = max(KEPT_EVENTS, self._replayed - self._received)
        page = await with_retry(lambda: self._client.page(self._path, self._received, limit))
        for event in page.events:
            self._accept(event)
        self._head = max(self._head, page.head)

    def _accept(self, event: Event) -> None:
        if event.offset == self._received + 1:
            self._ready.append(event)
            self._received += 1


class NotAsync(WorkshopError):
    """A hook is not async. Only a call can tell, since a plain function may return a coroutine."""


class NotRunning(WorkshopError):
    def __init__(self, slug: str) -> None:
        super().__init__(f"The processor {slug} is not running. Wait for it inside its `async with` block.")


class Worker(Generic[State]):
    """Folds every event of a stream into `state`, and calls the hooks for those after `handled`."""

    def __init__(
        self,
        client: EventsClient,
        processor: Processor[State],
        path: str,
        handled: int,
        on_handled: Callable[[str, int], None],
    ) -> None:
        self.state = copy.deepcopy(processor.initial_state)
        self.inbox = Inbox(client, path, replayed=handled)
        self._client = client
        self._processor = processor
        self._handled = handled
        self._on_handled = on_handled
        self._job = Job(self._record_failure)
        self._reached = 0
        self._stopped = False
        self._moved = asyncio.Condition()

    async def run(self) -> None:
        await self.inbox.fetch()
        starting = True
        try:
            while True:
                event = await self.inbox.take()
                await self._process(event)
                if starting and self.inbox.is_drained:
                    starting = False
                    await self._call(self._processor.caught_up, f"{self._processor.slug}.start", event)
                async with self._moved:
                    self._reached = event.offset
                    self._moved.notify_all()
        finally:
            await self._job.cancel()

    async def reach(self, offset: int) -> None:
        """Wait until the event at `offset` is dealt with."""
        async with self._moved:
            await self._moved.wait_for(lambda: self._reached >= offset or self._stopped)
        if self._reached < offset:
            raise NotRunning(self._processor.slug)

    async def mark_stopped(self) -> None:
        async with self._moved:
            self._stopped = True
            self._moved.notify_all()

    async def _process(self, event: Event) -> None:
        is_new = event.offset > self._handled
        try:
            self.state = self._processor.reduce(event, self.state)
        except Exception as error:
            # It is pure, so another try would end the same way.
            if is_new:
                await self._record_failure(event, error)
        else:
            if is_new:
                await self._call(self._processor.after_append, self._processor.slug, event)
        if is_new:
            self._on_handled(event.stream_path, event.offset)

    async def _call(self, hook: Hook[State] | None, name: str, event: Event) -> None:
        if not hook:
            return
        current_cause.set(event.as_cause())
        failures, waits = 0, back_off()
        while (error := await self._failure_of(hook, name, event)) is not None:
            # While the service is away, it is not the hook that fails.
            failures += not isinstance(error, Unreachable)
            if failures == HOOK_ATTEMPTS or isinstance(error, RunawayLoop | NotAsync):
                await self._record_failure(event, error)
                return
            await asyncio.sleep(next(waits))

    async def _failure_of(self, hook: Hook[State], name: str, event: Event) -> BaseException | None:
        try:
            outcome = hook(event, self.state, Append(self._client, name, event, self._job))
            if not inspect.isawaitable(outcome):
                return NotAsync("A hook must be written with `async def`.")
            await outcome
        except (Exception, asyncio.CancelledError) as error:
            # A hook that awaits a cancelled task of its own must not end this worker.
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            return error
        return None

    async def _record_failure(self, event: Event, error: BaseException) -> None:
        slug = self._processor.slug
        reason = log_failure(slug, event, error)
        # A loop has left its pause as a record. And a failure on a failure would be a loop of its own.
        if isinstance(error, RunawayLoop) or event.type == ERROR_OCCURRED:
            return
        payload = {"processor": slug, "offset": event.offset, "error": reason}
        append = Append(self._client, f"{slug}.failure", event, self._job)
        try:
            await append({"type": ERROR_OCCURRED, "payload": payload})
        except (AccessDenied, KeyConflict, RunawayLoop) as refusal:
            # A hook that lacks the grant too would fail on every event, and each would count as handled.
            if isinstance(error, AccessDenied) and isinstance(refusal, AccessDenied):
                raise
            logger.warning("That failure is not recorded in the stream. %s", refusal)


def log_failure(slug: str, event: Event, error: BaseException) -> str:
    """Log a failure with its files and lines, and give the reason alone, fit for an event."""
    reason = valid_unicode(redact(f"{type(error).__name__}: {error}")[:LONGEST_ERROR])
    # A loop is no fault of the line that met the guard.
    frames = [] if isinstance(error, RunawayLoop) else traceback.format_tb(error.__traceback__)
    where = redact("".join(["\n", *frames]).rstrip())
    logger.warning("%s failed on %s@%d. %r%s", slug, event.stream_path, event.offset, reason, where)
    return reason
