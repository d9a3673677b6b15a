"""One processor at work on one stream."""

import asyncio
import copy
import inspect
import logging
from collections.abc import Callable
from typing import Generic

from lib.errors import WorkshopError
from lib.events.append import Append, Job
from lib.events.client import EventsClient, current_cause
from lib.events.contract import ERROR_OCCURRED, Event
from lib.events.errors import KeyConflict, RunawayLoop
from lib.events.failures import log_failure
from lib.events.inbox import Inbox
from lib.events.processor import Hook, Processor, State
from lib.events.retry import back_off
from lib.identity import AccessDenied
from lib.identity.client import Unreachable

HOOK_ATTEMPTS = 4

logger = logging.getLogger(__name__)


class NotAsync(WorkshopError):
    """Only a call can tell, since a plain function may return a coroutine."""


class NotRunning(WorkshopError):
    def __init__(self, slug: str) -> None:
        super().__init__(f"The processor {slug} is not running. Wait for it inside its `async with` block.")


class Worker(Generic[State]):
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
