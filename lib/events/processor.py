"""A processor: a pure fold over a stream, hooks that act on it, and the `append` that they are given."""

import asyncio
import inspect
import json
from collections import Counter
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from lib.errors import WorkshopError
from lib.events.client import EventsClient
from lib.events.contract import Event, EventInput, EventLike, checked_event, own_key, resolve_path
from lib.events.retry import with_retry
from lib.identity.directory import checked_name

Work = Coroutine[Any, Any, Any]
# Called with an event that was not stored, and the different one that holds its key.
OnDropped = Callable[[EventInput, Event], Awaitable[None]]


class Job:
    """The one piece of background work that a processor may have going on a stream."""

    def __init__(self, on_failure: Callable[[Event, Exception], Awaitable[None]]) -> None:
        self._on_failure = on_failure
        self._task: asyncio.Task[None] | None = None

    @property
    def running(self) -> bool:
        return bool(self._task and not self._task.done())

    async def start(self, work: Work, event: Event) -> None:
        await self.cancel()
        self._task = asyncio.create_task(self._run(work, event))
        # A task that is cancelled before its first step never awaits `work`.
        self._task.add_done_callback(lambda _: work.close())

    async def cancel(self) -> None:
        if self._task and self._task.cancel():
            await asyncio.wait([self._task])

    async def _run(self, work: Work, event: Event) -> None:
        try:
            await work
        except Exception as error:
            await self._on_failure(event, error)


class Append:
    """Appends on behalf of one run of a hook. It waits out a lost connection or a paused stream.

    The nth event of a type that it sends to a stream gets the same idempotency key on every run.
    """

    def __init__(
        self, client: EventsClient, name: str, event: Event, job: Job, on_dropped: OnDropped
    ) -> None:
        self.client = client
        self._event = event
        self._job = job
        self._on_dropped = on_dropped
        self._key = own_key(client.connection.user_id, f"{name}:{event.stream_path}@{event.offset}")
        self._sent: Counter[tuple[str, str]] = Counter()

    async def __call__(self, event: EventLike, path: str = "./") -> Event:
        """Write to this stream, or to `/an/absolute/path`, `./child` or `../`."""
        checked = checked_event(event)
        stored = await with_retry(self.prepare(checked, path))
        content = [checked.payload, checked.metadata or {}]
        stored_content = [stored.payload, stored.metadata or {}]
        # A tuple, say, differs from what is stored only until it has been through JSON.
        if content != stored_content and json.loads(json.dumps(content)) != stored_content:
            await self._on_dropped(checked, stored)
        return stored

    def prepare(self, event: EventLike, path: str = "./") -> Callable[[], Awaitable[Event]]:
        """Give a function that tries the append once. Retrying, and comparing what is stored, are yours."""
        checked, target = checked_event(event), resolve_path(self._event.stream_path, path)
        filled: dict[str, Any] = {"cause": self._event.as_cause()}
        derived = checked.idempotency_key is None
        if derived:
            self._sent[target, checked.type] += 1
            filled["idempotency_key"] = f"{self._key}:{checked.type}:{self._sent[target, checked.type]}"
        complete = checked.model_copy(update=filled)
        return lambda: self.client.append(target, complete, keep_first=derived)

    async def start_job(self, work: Work) -> None:
        """Run `work` while later events are handled, in place of any earlier job on this stream."""
        await self._job.start(work, self._event)

    async def cancel_job(self) -> None:
        await self._job.cancel()

    @property
    def job_running(self) -> bool:
        return self._job.running


State = TypeVar("State")
Hook = Callable[[Event, State, Append], Awaitable[Any]]


@dataclass(frozen=True)
class Processor(Generic[State]):
    slug: str
    initial_state: State
    reduce: Callable[[Event, State], State]
    after_append: Hook[State] | None
    caught_up: Hook[State] | None


def _unchanged(event: Event, state: State) -> State:
    return state


def define_processor(
    *,
    slug: str,
    initial_state: Any = None,
    reduce: Callable[[Event, State], State] = _unchanged,
    after_append: Hook[State] | None = None,
    caught_up: Hook[State] | None = None,
) -> Processor[State]:
    """Make a processor. Its progress is stored under `slug`, so each needs its own.

    `reduce` returns a new state and leaves the old one as it is. It sees the whole stream at every start.
    `after_append` gets that state, for each event that has not been handled yet.
    `caught_up` runs once after each start, with the latest event: the place to restart work that was cut off.
    """
    if inspect.iscoroutinefunction(reduce):
        raise WorkshopError(f"The reduce of {slug} must be a plain function. Do the waiting in after_append.")
    return Processor(checked_name(slug, "a processor"), initial_state, reduce, after_append, caught_up)
