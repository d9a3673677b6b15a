"""The `append` that a hook is given."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from lib.events.client import EventsClient
from lib.events.contract import Event, EventLike, checked_event, own_key
from lib.events.paths import resolve_path
from lib.events.retry import patiently

Work = Coroutine[Any, Any, Any]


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

    def __init__(self, client: EventsClient, name: str, event: Event, job: Job) -> None:
        self.client = client
        self._event = event
        self._job = job
        self._key = own_key(client.connection.user_id, f"{name}:{event.stream_path}@{event.offset}")
        self._sent: Counter[tuple[str, str]] = Counter()

    async def __call__(self, event: EventLike, path: str = "./") -> Event:
        """Write to this stream, or to `/an/absolute/path`, `./child` or `../`."""
        return await patiently(self.prepare(event, path))

    def prepare(self, event: EventLike, path: str = "./") -> Callable[[], Awaitable[Event]]:
        """One try at that append, which is safe to repeat: for a caller who must do the waiting itself."""
        checked, target = checked_event(event), resolve_path(self._event.stream_path, path)
        filled: dict[str, Any] = {"cause": self._event.as_cause()}
        if derived := checked.idempotency_key is None:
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
