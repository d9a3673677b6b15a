"""The event store: appends that are on disk when they return, and reads that can wait for more."""

import asyncio
import json
import sqlite3
import time
from bisect import bisect_left
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import suppress
from itertools import accumulate
from typing import Any, NamedTuple, TypeVar

from lib.events.contract import HEARTBEAT_SECONDS, MAX_PAGE_EVENTS, EventInput, Pattern, normalize_path
from lib.events.errors import NotStored
from lib.events.service.log import Log, find_stream
from lib.state import Database, StateFolder
from lib.web.problems import Problem

T = TypeVar("T")
Change = Callable[[], Any]
Batch = list[tuple[Change, asyncio.Future[Any]]]

QUICK_SECONDS = 0.002

PAGE_BYTES = 4 * 1024 * 1024
LIVE_PAGE_BYTES = 64 * 1024
PROGRESS_SCHEMA = """
CREATE TABLE IF NOT EXISTS progress (
    user_id TEXT NOT NULL, slug TEXT NOT NULL, stream INTEGER NOT NULL, offset INTEGER NOT NULL,
    PRIMARY KEY (user_id, slug, stream)
) WITHOUT ROWID;
"""
# Never backwards, for the slower of two runners reports too; and never past the end of the stream.
ADVANCE_PROGRESS = """
INSERT INTO progress
SELECT :user, :slug, id, min(:offset, (SELECT max(offset) FROM events WHERE stream = id))
FROM streams WHERE project = :project AND path = :path
ON CONFLICT DO UPDATE SET offset = max(offset, excluded.offset)
"""


class GroupCommit:
    """Commits changes. Those that arrive while the disk is busy share the next transaction."""

    def __init__(self, database: Database, after_commit: Callable[[], None]) -> None:
        self._database = database
        self._after_commit = after_commit
        self._waiting: Batch = []
        self._busy = False
        self._usual_seconds = 0.0

    def apply(self, change: Callable[[], T]) -> asyncio.Future[T]:
        """Run `change`, and finish once it is on disk. If it raises a `Problem`, its writes stand."""
        loop = asyncio.get_running_loop()
        done: asyncio.Future[T] = loop.create_future()
        self._waiting.append((change, done))
        if not self._busy:
            self._busy = True
            loop.call_soon(self._begin)
        return done

    def _begin(self) -> None:
        batch, self._waiting = self._waiting, []
        changes = [change for change, _ in batch]
        # A trip to a thread costs as much as a quick disk does. A slow one must not stall the loop.
        if self._usual_seconds < QUICK_SECONDS:
            self._finish(batch, self._commit(changes))
        else:
            committing = asyncio.get_running_loop().run_in_executor(None, self._commit, changes)
            committing.add_done_callback(lambda _: self._finish(batch, committing.result()))

    def _finish(self, batch: Batch, outcomes: list[Any]) -> None:
        self._after_commit()
        for (_, done), outcome in zip(batch, outcomes, strict=True):
            _settle(done, outcome)
        self._busy = bool(self._waiting)
        if self._busy:
            asyncio.get_running_loop().call_soon(self._begin)

    def _commit(self, changes: list[Change]) -> list[Any]:
        started = time.perf_counter()
        try:
            with self._database.transaction():
                return [_outcome_of(change) for change in changes]
        except sqlite3.OperationalError as error:
            return [
                NotStored(f"Nothing was stored: {error}. Check the disk, and send it again.") for _ in changes
            ]
        except Exception as error:
            return [error] * len(changes)
        finally:
            self._usual_seconds += (time.perf_counter() - started - self._usual_seconds) / 8


def _outcome_of(change: Change) -> Any:
    try:
        return change()
    except Problem as refusal:
        return refusal


def _settle(done: asyncio.Future[Any], outcome: Any) -> None:
    if done.cancelled():
        return
    if isinstance(outcome, Exception):
        done.set_exception(outcome)
    else:
        done.set_result(outcome)


class Entry(NamedTuple):
    """An event as JSON, and the number that a reader passes as `after` to go on from it."""

    cursor: int
    body: bytes


Pages = AsyncGenerator[list[Entry], None]


class EventStore:
    """Every project's streams. Use it from one event loop. Whoever serves it checks the rights."""

    def __init__(self, state: StateFolder) -> None:
        self.writer = state.database("events")
        self._log = Log(self.writer)
        self.commits = GroupCommit(self.writer, self._wake_readers)
        # A second connection sees only what is committed, and never waits for the disk behind a writer.
        self.reader = state.database("events")
        self._wake_ups: dict[tuple[str, str | None], set[asyncio.Event]] = {}

    async def append(
        self, project: str, path: str, event: EventInput, author: str, *, keep_first: bool = False
    ) -> bytes:
        """Store an event, and give it as JSON. With `keep_first`, a repeated key gives the first one."""
        path = normalize_path(path)
        return await self.commits.apply(lambda: self._log.append(project, path, event, author, keep_first))

    def head(self, project: str, path: str) -> int:
        """The offset of a stream's last event, or 0."""
        stream = find_stream(self.reader, project, path)
        return stream.head if stream else 0

    def position(self) -> int:
        """The position of the last event in any stream."""
        return int(self.reader.one("SELECT coalesce(max(position), 0) FROM events")[0])

    def read(
        self, project: str, path: str, after: int = 0, limit: int = MAX_PAGE_EVENTS, budget: int = PAGE_BYTES
    ) -> list[Entry]:
        rows = self.reader.all(
            """SELECT offset, position, size FROM events
               WHERE stream = (SELECT id FROM streams WHERE project = ? AND path = ?) AND offset > ?
               ORDER BY offset LIMIT ?""",
            (project, path, after, limit),
        )
        return self._entries(rows, budget)

    def follow(self, project: str, path: str, after: int) -> Pages:
        """Pages of one stream, for ever. An empty one comes whenever it has been quiet for a while."""

        def page() -> tuple[list[Entry], bool]:
            nonlocal after
            entries = self.read(project, path, after, budget=LIVE_PAGE_BYTES)
            after = entries[-1].cursor if entries else after
            return entries, bool(entries)

        return self._pages((project, path), page)

    def feed(self, project: str, patterns: list[Pattern], after: int) -> Pages:
        """Like `follow`, for all streams that match a pattern, and by position in place of offset."""

        def page() -> tuple[list[Entry], bool]:
            nonlocal after
            scanned = self.reader.all(
                """SELECT position, size, project, path FROM events CROSS JOIN streams ON id = stream
                   WHERE position > ? ORDER BY position LIMIT ?""",
                (after, MAX_PAGE_EVENTS),
            )
            wanted = []
            for position, size, owner, path in scanned:
                if owner == project and any(pattern.matches(path) for pattern in patterns):
                    wanted.append((position, position, size))
            entries = self._entries(wanted, LIVE_PAGE_BYTES)
            if len(entries) < len(wanted):
                after = entries[-1].cursor
            elif scanned:
                after = scanned[-1][0]
            return entries, len(entries) < len(wanted) or len(scanned) == MAX_PAGE_EVENTS

        return self._pages((project, None), page)

    async def _pages(
        self, topic: tuple[str, str | None], page: Callable[[], tuple[list[Entry], bool]]
    ) -> Pages:
        """Yield pages for ever. A writer only wakes its readers, so nothing piles up for a slow one."""
        wake_up = asyncio.Event()
        self._wake_ups.setdefault(topic, set()).add(wake_up)
        try:
            clock = asyncio.get_running_loop().time
            quiet_since = clock()
            while True:
                wake_up.clear()
                entries, may_be_more = page()
                if entries or clock() >= quiet_since + HEARTBEAT_SECONDS:
                    yield entries
                    quiet_since = clock()
                if may_be_more:
                    await asyncio.sleep(0)
                    continue
                with suppress(TimeoutError):
                    async with asyncio.timeout_at(quiet_since + HEARTBEAT_SECONDS):
                        await wake_up.wait()
        finally:
            self._wake_ups[topic].remove(wake_up)
            if not self._wake_ups[topic]:
                del self._wake_ups[topic]

    def _entries(self, rows: list[tuple[int, int, int]], budget: int) -> list[Entry]:
        """Fetch bodies for rows of cursor, position and size, until they pass `budget` bytes."""
        if not rows:
            return []
        running_sizes = list(accumulate(size for _, _, size in rows))
        fitting = rows[: 1 + bisect_left(running_sizes, budget)]
        bodies = self.reader.all(
            "SELECT body FROM events WHERE position IN (SELECT value FROM json_each(?)) ORDER BY position",
            (json.dumps([position for _, position, _ in fitting]),),
        )
        return [Entry(row[0], body) for row, (body,) in zip(fitting, bodies, strict=True)]

    def _wake_readers(self) -> None:
        while self._log.touched:
            project, path = self._log.touched.pop()
            for wake_up in (
                *self._wake_ups.get((project, path), ()),
                *self._wake_ups.get((project, None), ()),
            ):
                wake_up.set()


class Progress:
    """How far each user's processors have got. It is kept beside the events, so any runner can take over."""

    def __init__(self, store: EventStore) -> None:
        self._store = store
        store.writer.create(PROGRESS_SCHEMA)

    def of(self, project: str, user_id: str, slug: str) -> dict[str, int]:
        """The last handled offset in each stream."""
        sql = """SELECT path, offset FROM progress CROSS JOIN streams ON id = stream
                 WHERE user_id = ? AND slug = ? AND project = ?"""
        return dict(self._store.reader.all(sql, (user_id, slug, project)))

    async def advance(self, project: str, user_id: str, slug: str, offsets: Mapping[str, int]) -> None:
        def change() -> None:
            for path, offset in offsets.items():
                row = {"project": project, "user": user_id, "slug": slug, "path": path, "offset": offset}
                self._store.writer.execute(ADVANCE_PROGRESS, row)

        await self._store.commits.apply(change)
