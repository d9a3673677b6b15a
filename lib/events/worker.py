"""One processor at work on one stream: its inbox, its state, its hooks and their failures."""

import asyncio
import copy
import hashlib
import inspect
import logging
import traceback
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from typing import Any, Generic

from lib.errors import WorkshopError, valid_unicode
from lib.events.client import EventsClient, current_cause
from lib.events.contract import ERROR_OCCURRED, MAX_EVENT_BYTES, MAX_PAGE_EVENTS, Event, EventInput
from lib.events.errors import KeyConflict, LoopEnded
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


class EventDropped(WorkshopError):
    def __init__(self, stored: Event) -> None:
        super().__init__(
            f"The hook ran again and appended another {stored.type} than before, which was not stored: "
            f"the one at {stored.stream_path}@{stored.offset} has its place. "
            "If both are wanted, give each an idempotency_key."
        )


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
        self._started_at = datetime.now(UTC)
        self._snapshot = (0, processor.initial_state)
        self._skipped: set[int] = set()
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
            await self._roll_back(event)
            if is_new:
                await self._record_failure(event, error)
        else:
            if is_new:
                await self._call(self._processor.after_append, self._processor.slug, event)
        if is_new:
            self._on_handled(event.stream_path, event.offset)

    async def _roll_back(self, failed: Event) -> None:
        """Rebuild the state without an event on which `reduce` raised, perhaps half way through a change.

        A copy before every event would make a long stream slow. This copies only after a failure, and
        replays what came since the one before.
        """
        self._skipped.add(failed.offset)
        offset, snapshot = self._snapshot
        # Holding the lock keeps `reach` from handing out a state that is not rebuilt yet.
        async with self._moved:
            self.state = copy.deepcopy(snapshot)
            while offset < failed.offset - 1:
                limit = min(failed.offset - 1 - offset, MAX_PAGE_EVENTS)
                page = await with_retry(partial(self._client.page, failed.stream_path, offset, limit))
                for event in page.events:
                    offset = event.offset
                    # It passed the first time. One that fails now is not pure, and nothing can mend that.
                    with suppress(Exception):
                        if offset not in self._skipped:
                            self.state = self._processor.reduce(event, self.state)
        # A state that cannot be copied is rebuilt from further back.
        with suppress(TypeError):
            self._snapshot = (failed.offset, copy.deepcopy(self.state))
            self._skipped.clear()

    async def _call(self, hook: Hook[State] | None, name: str, event: Event) -> None:
        """Run a hook until it succeeds, or has failed so often that the failure is recorded."""
        if not hook:
            return
        current_cause.set(event.as_cause())
        failures, waits, is_retry = 0, back_off(), False
        while True:
            error = await self._failure_of(hook, event, self._append_for(name, event, is_retry))
            if error is None:
                return
            # While the service is away, it is not the hook that fails.
            failures += not isinstance(error, Unreachable)
            if failures == HOOK_ATTEMPTS or isinstance(error, LoopEnded | NotAsync):
                await self._record_failure(event, error)
                return
            is_retry = True
            await asyncio.sleep(next(waits))

    async def _failure_of(self, hook: Hook[State], event: Event, append: Append) -> BaseException | None:
        try:
            outcome = hook(event, self.state, append)
            if not inspect.isawaitable(outcome):
                return NotAsync("A hook must be written with `async def`.")
            await outcome
        except (Exception, asyncio.CancelledError) as error:
            # A hook that awaits a cancelled task of its own must not end this worker.
            task = asyncio.current_task()
            if task and task.cancelling():
                raise
            return error
        return None

    def _append_for(self, name: str, event: Event, is_retry: bool = False) -> Append:
        return Append(self._client, name, event, self._job, partial(self._report_dropped, event, is_retry))

    async def _report_dropped(self, event: Event, is_retry: bool, dropped: EventInput, stored: Event) -> None:
        """Put an event that was not stored on record, whole if it fits.

        It may be the same news in other words, or a hook that carried on where it failed.
        """
        error = EventDropped(stored)
        if not is_retry and stored.created_at >= self._started_at:
            logger.warning("Another runner of %s was first. %s", self._processor.slug, error)
            return
        text = dropped.model_dump_json(exclude_none=True).encode()
        details = (
            {"dropped": dropped.model_dump(exclude_none=True)} if len(text) < MAX_EVENT_BYTES / 2 else {}
        )
        await self._record_failure(event, error, f"dropped-{hashlib.sha256(text).hexdigest()}", **details)

    async def _record_failure(
        self, event: Event, error: BaseException, kind: str = "failure", **details: Any
    ) -> None:
        """Log a failure and append `error-occurred`: one for each event and `kind`."""
        slug = self._processor.slug
        reason = log_failure(slug, event, error)
        # A loop has left its pause as a record. And a failure on a failure would be a loop of its own.
        if isinstance(error, LoopEnded) or event.type == ERROR_OCCURRED:
            return
        payload = {"processor": slug, "offset": event.offset, "error": reason, **details}
        append = self._append_for(f"{slug}.{kind}", event)
        try:
            await with_retry(append.prepare({"type": ERROR_OCCURRED, "payload": payload}))
        except (AccessDenied, KeyConflict, LoopEnded) as refusal:
            # A hook that lacks the grant too would fail on every event, and each would count as handled.
            if isinstance(error, AccessDenied) and isinstance(refusal, AccessDenied):
                raise
            logger.warning("That failure is not recorded in the stream. %s", refusal)


def log_failure(slug: str, event: Event, error: BaseException) -> str:
    """Log a failure with its files and lines, and give the reason alone, fit for an event."""
    reason = valid_unicode(redact(f"{type(error).__name__}: {error}")[:LONGEST_ERROR])
    # A loop is no fault of the line that met the guard.
    frames = [] if isinstance(error, LoopEnded) else traceback.format_tb(error.__traceback__)
    where = redact("".join(["\n", *frames]).rstrip())
    logger.warning("%s failed on %s@%d. %r%s", slug, event.stream_path, event.offset, reason, where)
    return reason
