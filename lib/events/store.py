"""The event store: appends that are on disk when they return, and reads that can wait for more."""

import asyncio
import json
from bisect import bisect_left
from collections.abc import AsyncGenerator, Callable
from contextlib import suppress
from itertools import accumulate
from typing import NamedTuple

from lib.events.contract import MAX_PAGE_EVENTS, EventInput
from lib.events.group_commit import GroupCommit
from lib.events.log import Log, find_stream
from lib.events.paths import Pattern, normalize_path
from lib.state import StateFolder

PAGE_BYTES = 4 * 1024 * 1024
LIVE_PAGE_BYTES = 64 * 1024
QUIET_SECONDS = 15


class Entry(NamedTuple):
    """An event as JSON, and the number that a reader passes as `after` to go on from it."""

    cursor: int
    body: bytes


Pages = AsyncGenerator[list[Entry], None]


class EventStore:
    """Use it from one event loop. It checks no rights: that is for whoever serves it."""

    def __init__(self, state: StateFolder) -> None:
        self.writer = state.database("events")
        self._log = Log(self.writer)
        self.commits = GroupCommit(self.writer, self._wake_readers)
        # A second connection sees only what is committed, and never waits for the disk behind a writer.
        self.reader = state.database("events")
        self._bells: dict[tuple[str, str | None], set[asyncio.Event]] = {}

    async def append(
        self, project: str, path: str, event: EventInput, author: str, *, keep_first: bool = False
    ) -> bytes:
        """The stored event, as JSON. With `keep_first`, a repeated key gives it whatever the content."""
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
            wanted = [
                (position, position, size)
                for position, size, owner, path in scanned
                if owner == project and any(pattern.matches(path) for pattern in patterns)
            ]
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
        """A writer only rings a bell. Readers fetch at their own pace, so nothing piles up for a slow one."""
        bell = asyncio.Event()
        self._bells.setdefault(topic, set()).add(bell)
        try:
            quiet_since = (clock := asyncio.get_running_loop().time)()
            while True:
                bell.clear()
                entries, may_be_more = page()
                if entries or clock() >= quiet_since + QUIET_SECONDS:
                    yield entries
                    quiet_since = clock()
                if may_be_more:
                    await asyncio.sleep(0)
                    continue
                with suppress(TimeoutError):
                    async with asyncio.timeout_at(quiet_since + QUIET_SECONDS):
                        await bell.wait()
        finally:
            self._bells[topic].remove(bell)
            if not self._bells[topic]:
                del self._bells[topic]

    def _entries(self, rows: list[tuple[int, int, int]], budget: int) -> list[Entry]:
        """Fetch bodies for rows of cursor, position and size, until they pass `budget` bytes."""
        if not rows:
            return []
        fitting = rows[: 1 + bisect_left(list(accumulate(size for _, _, size in rows)), budget)]
        bodies = self.reader.all(
            "SELECT body FROM events WHERE position IN (SELECT value FROM json_each(?)) ORDER BY position",
            (json.dumps([position for _, position, _ in fitting]),),
        )
        return [Entry(row[0], body) for row, (body,) in zip(fitting, bodies, strict=True)]

    def _wake_readers(self) -> None:
        while self._log.touched:
            project, path = self._log.touched.pop()
            for bell in (*self._bells.get((project, path), ()), *self._bells.get((project, None), ())):
                bell.set()
