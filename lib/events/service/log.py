"""The rules of appending. Every method here runs inside a transaction."""

import json
from dataclasses import dataclass
from datetime import UTC, datetime

from pydantic_core import PydanticSerializationError, to_json

from lib.events.contract import (
    CHILD_STREAM_CREATED,
    END_LOOP,
    MAX_EVENT_BYTES,
    ROOT,
    STREAM_INITIALIZED,
    STREAM_PAUSED,
    STREAM_RESUMED,
    Cause,
    Event,
    EventInput,
    ancestors,
)
from lib.events.errors import KeyConflict, LoopEnded, RunawayLoop, StreamPaused, WrongOffset
from lib.events.service.loop_guard import LoopGuard
from lib.state import Database
from lib.web.problems import Problem

# `position` orders the events of all streams. `body` is the whole event as JSON, so a read parses nothing.
# `loops` has a row for each chain that has paused a stream, and what the user then decided.
SCHEMA = """
CREATE TABLE IF NOT EXISTS streams (
    id INTEGER PRIMARY KEY, project TEXT NOT NULL, path TEXT NOT NULL, paused_for TEXT, UNIQUE (project, path)
);
CREATE TABLE IF NOT EXISTS events (
    position INTEGER PRIMARY KEY, stream INTEGER NOT NULL, offset INTEGER NOT NULL, key TEXT,
    size INTEGER NOT NULL, body BLOB NOT NULL, UNIQUE (stream, offset)
);
CREATE UNIQUE INDEX IF NOT EXISTS events_by_key ON events (stream, key) WHERE key IS NOT NULL;
CREATE TABLE IF NOT EXISTS loops (
    stream INTEGER NOT NULL, origin TEXT NOT NULL, resumed_at INTEGER, ended INTEGER,
    PRIMARY KEY (stream, origin)
);
"""

HOW_TO_RESUME = (
    f'Append {{"type": "{STREAM_RESUMED}"}} to let it go on, '
    f'or with the payload {{"{END_LOOP}": true}} to end it.'
)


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
        admitted = event
        if not stream:
            admitted = self._admit_new_stream(project, admitted, author)
            stream = self._create(project, path, admitted, author)
        admitted = self._admit(stream, admitted, author)
        if admitted is not event:
            body = _body(path, offset, admitted, author)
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

    def _admit(self, stream: Stream, event: EventInput, author: str) -> EventInput:
        """Refuse an event that a pause or the loop guard holds back. Otherwise give what is to be stored."""
        if reason := self._guard.judge(stream.id, event):
            event = self._hold_until_resumed(stream, event, reason, author)
        if stream.paused_for:
            if event.type != STREAM_RESUMED:
                raise StreamPaused(f"{stream.path} is paused: {stream.paused_for} {HOW_TO_RESUME}")
            self._set_paused(stream, None)
            self._database.execute(
                "UPDATE loops SET resumed_at = ?, ended = ? WHERE stream = ? AND resumed_at IS NULL",
                (stream.head + 1, bool(event.payload.get(END_LOOP)), stream.id),
            )
        return event

    def _admit_new_stream(self, project: str, event: EventInput, author: str) -> EventInput:
        """Hold back a loop that keeps making streams. The pause goes where it began, where users look."""
        if event.cause and (reason := self._guard.judge_new_stream(project, event.cause)):
            for path in (event.cause.origin.partition("@")[0], ROOT):
                if stream := find_stream(self._database, project, path):
                    return self._hold_until_resumed(stream, event, reason, author)
        return event

    def _hold_until_resumed(self, stream: Stream, event: EventInput, reason: str, author: str) -> EventInput:
        """Pause the stream and refuse the event. After a resume, give it with that resume as its new cause.

        Only a person can tell a long job from an endless loop. The guard then counts from the start again.
        """
        if event.cause:
            loop = (stream.id, event.cause.origin)
            self._database.execute("INSERT OR IGNORE INTO loops (stream, origin) VALUES (?, ?)", loop)
            sql = "SELECT resumed_at, ended FROM loops WHERE stream = ? AND origin = ?"
            resumed_at, ended = self._database.one(sql, loop)
            if ended:
                raise LoopEnded(f"This event is part of a loop that was ended at {stream.path}@{resumed_at}.")
            if resumed_at:
                cause = Cause(origin=f"{stream.path}@{resumed_at}", types={STREAM_RESUMED: 1})
                return event.model_copy(update={"cause": cause})
        if not stream.paused_for:
            self._set_paused(stream, reason)
            self._announce(stream, EventInput(type=STREAM_PAUSED, payload={"reason": reason}), author)
        raise RunawayLoop(f"What may be a runaway loop has paused {stream.path}: {reason} {HOW_TO_RESUME}")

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
