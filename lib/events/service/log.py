"""The rules of appending. Every method here runs inside a transaction."""

import json
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NoReturn

from pydantic_core import PydanticSerializationError, to_json

from lib.events.contract import (
    CHILD_STREAM_CREATED,
    MAX_EVENT_BYTES,
    STREAM_INITIALIZED,
    STREAM_PAUSED,
    STREAM_RESUMED,
    Cause,
    Event,
    EventInput,
)
from lib.events.errors import KeyConflict, RunawayLoop, StreamPaused, WrongOffset
from lib.events.paths import ROOT, ancestors
from lib.events.service.loop_guard import LoopGuard, Verdict
from lib.state import Database
from lib.web.problems import Problem

# `position` orders the events of all streams. `body` is the whole event as JSON, so a read parses nothing.
SCHEMA = """
CREATE TABLE IF NOT EXISTS streams (
    id INTEGER PRIMARY KEY, project TEXT NOT NULL, path TEXT NOT NULL, paused_for TEXT, UNIQUE (project, path)
);
CREATE TABLE IF NOT EXISTS events (
    position INTEGER PRIMARY KEY, stream INTEGER NOT NULL, offset INTEGER NOT NULL, key TEXT,
    size INTEGER NOT NULL, body BLOB NOT NULL, UNIQUE (stream, offset)
);
CREATE UNIQUE INDEX IF NOT EXISTS events_by_key ON events (stream, key) WHERE key IS NOT NULL;
"""

HOW_TO_RESUME = f'Stop the loop, then append {{"type": "{STREAM_RESUMED}"}}.'


@dataclass
class Stream:
    id: int
    project: str
    path: str
    paused_for: str | None = None
    head: int = 0


def find_stream(database: Database, project: str, path: str) -> Stream | None:
    row = database.one(
        """SELECT id, project, path, paused_for, (SELECT max(offset) FROM events WHERE stream = id)
           FROM streams WHERE project = ? AND path = ?""",
        (project, path),
    )
    return Stream(*row) if row else None


class Log:
    """Appends events. `touched` collects the streams that have grown, for whoever wakes their readers."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._database.create(SCHEMA)
        self._guard = LoopGuard()
        self.touched: set[tuple[str, str]] = set()

    def append(self, project: str, path: str, event: EventInput, author: str, keep_first: bool) -> bytes:
        stream = find_stream(self._database, project, path)
        earlier = self._earlier(stream, event, author, keep_first) if stream else None
        if earlier:
            return earlier
        offset = stream.head + 1 if stream else 2
        if event.offset not in (None, offset):
            raise WrongOffset(f"The next offset of {path} is {offset}, not {event.offset}. Read what is new.")
        body = _body(path, offset, event, author)
        if not stream and event.cause:
            self._admit_new_stream(project, event.cause, author)
        stream = stream or self._create(project, path, event, author)
        self._admit(stream, event, author)
        self._insert(stream, body, event.idempotency_key)
        return body

    def _earlier(self, stream: Stream, event: EventInput, author: str, keep_first: bool) -> bytes | None:
        """The stored event that this one repeats, going by its idempotency key."""
        key = event.idempotency_key
        sql = "SELECT body FROM events WHERE stream = ? AND key = ?"
        row = self._database.one(sql, (stream.id, key)) if key else None
        if not row:
            return None
        stored = Event.model_validate_json(row[0])
        # In a shared project, someone else may have taken the key. Their event must not pass for ours.
        is_repeat = stored.author == author if keep_first else _content(stored) == _content(event)
        if not is_repeat:
            raise KeyConflict(
                f"The idempotency key {key!r:.80} belongs to another event, "
                f"at offset {stored.offset} of {stream.path}. Use a new key for new content."
            )
        return bytes(row[0])

    def _admit(self, stream: Stream, event: EventInput, author: str) -> None:
        if verdict := self._guard.judge(stream.id, event):
            self._end_loop(stream, verdict, author)
        if stream.paused_for:
            if event.type != STREAM_RESUMED:
                raise StreamPaused(f"{stream.path} is paused: {stream.paused_for} {HOW_TO_RESUME}")
            self._set_paused(stream, None)

    def _admit_new_stream(self, project: str, cause: Cause, author: str) -> None:
        """Stop a loop that keeps making streams. The pause goes where it began, since a user looks there."""
        if verdict := self._guard.judge_new_stream(project, cause):
            for path in (cause.origin.partition("@")[0], ROOT):
                if stream := find_stream(self._database, project, path):
                    self._end_loop(stream, verdict, author)

    def _end_loop(self, stream: Stream, verdict: Verdict, author: str) -> NoReturn:
        if verdict.is_news and not stream.paused_for:
            self._set_paused(stream, verdict.reason)
            self._announce(stream, EventInput(type=STREAM_PAUSED, payload={"reason": verdict.reason}), author)
        raise RunawayLoop(f"A runaway loop paused {stream.path}: {verdict.reason} {HOW_TO_RESUME}")

    def _create(self, project: str, path: str, first: EventInput, author: str) -> Stream:
        """Create a stream and its missing ancestors, and announce each on all the streams above it."""
        lineage: list[Stream] = []
        for each in (*ancestors(path), path):
            stream = find_stream(self._database, project, each)
            if not stream:
                ((new_id,),) = self._database.all(
                    "INSERT INTO streams (project, path) VALUES (?, ?) RETURNING id", (project, each)
                )
                stream = Stream(new_id, project, each)
                self._announce(stream, EventInput(type=STREAM_INITIALIZED, cause=first.cause), author)
                news = EventInput(type=CHILD_STREAM_CREATED, payload={"child_path": each}, cause=first.cause)
                for ancestor in lineage:
                    self._announce(ancestor, news, author)
            lineage.append(stream)
        return lineage[-1]

    def _announce(self, stream: Stream, event: EventInput, author: str) -> None:
        self._insert(stream, _serialized(stream.path, stream.head + 1, event, author))

    def _insert(self, stream: Stream, body: bytes, key: str | None = None) -> None:
        stream.head += 1
        row = (stream.id, stream.head, key, len(body), body)
        self._database.execute("INSERT INTO events VALUES (NULL, ?, ?, ?, ?, ?)", row)
        self.touched.add((stream.project, stream.path))

    def _set_paused(self, stream: Stream, reason: str | None) -> None:
        self._database.execute("UPDATE streams SET paused_for = ? WHERE id = ?", (reason, stream.id))


def _body(path: str, offset: int, event: EventInput, author: str) -> bytes:
    try:
        body = _serialized(path, offset, event, author)
    except PydanticSerializationError as error:
        raise Problem(f"The event cannot be written as JSON: {error}") from None
    if len(body) > MAX_EVENT_BYTES:
        reason = f"The event is larger than the limit of {MAX_EVENT_BYTES >> 20} MB. Split it, or link to it."
        raise Problem(reason, status=413, code="event_too_large")
    return body


def _serialized(path: str, offset: int, event: EventInput, author: str) -> bytes:
    given = {name: value for name, value in vars(event).items() if value is not None}
    return to_json(
        given | {"stream_path": path, "offset": offset, "created_at": datetime.now(UTC), "author": author}
    )


def _content(event: Event | EventInput) -> str:
    """What an event says, for comparing. It is text, because in Python `True == 1`."""
    return json.dumps([event.type, event.payload, event.metadata or {}], sort_keys=True)
