"""What the service and its clients agree on: events, subscriptions, signatures, paths and patterns."""

import hmac
import json
import re
import time
from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

from lib.errors import field_faults
from lib.events.errors import BadPath
from lib.identity import NotAuthenticated
from lib.web.problems import Problem

READ = "streams:read"
WRITE = "streams:write"

STREAM_INITIALIZED = "stream-initialized"
CHILD_STREAM_CREATED = "child-stream-created"
INVALID_EVENT_APPENDED = "invalid-event-appended"
STREAM_PAUSED = "stream-paused"
STREAM_RESUMED = "stream-resumed"
ERROR_OCCURRED = "error-occurred"
SERVICE_TYPES = frozenset({STREAM_INITIALIZED, CHILD_STREAM_CREATED, INVALID_EVENT_APPENDED, STREAM_PAUSED})
# In the payload of `stream-resumed`: drop the events that wait, in place of letting them go on.
END_LOOP = "end_loop"

MAX_EVENT_BYTES = 1024 * 1024
MAX_PAGE_EVENTS = 1000
HEAD_HEADER = "Stream-Offset"
WRITABLE_HEADER = "Stream-Writable"
HEARTBEAT_SECONDS = 15
OWN_KEY_MARK = "~"

_STRICT_JSON = json.JSONEncoder(allow_nan=False)

TIMESTAMP_HEADER = "Stream-Timestamp"
SIGNATURE_HEADER = "Stream-Signature"
FRESH_SECONDS = 300
SHORTEST_SECRET = 16

ROOT = "/"
MAX_SEGMENTS = 32
MAX_LENGTH = 512
_SEGMENT = re.compile(r"[a-z0-9_-]+")


def _only_json(values: dict[str, Any]) -> dict[str, Any]:
    """Refuse what JSON cannot hold. Pydantic would quietly turn NaN into null, and a date into text."""
    try:
        _STRICT_JSON.encode(values)
    except TypeError as error:
        raise ValueError(error) from None
    return values


JsonObject = Annotated[dict[str, Any], AfterValidator(_only_json)]
Offset = Annotated[int, Field(ge=0, lt=2**63)]


class Cause(BaseModel):
    """The chain of events that led to this one: where it began, and how many of each type it holds."""

    origin: str = Field(max_length=1024)
    types: dict[str, int]


class EventInput(BaseModel):
    """An event to append. With an `offset`, it is stored only if it lands exactly there."""

    model_config = ConfigDict(extra="forbid")

    type: str = Field(pattern=r"^\S+$", max_length=200)
    payload: JsonObject = Field(default_factory=dict)
    metadata: JsonObject | None = None
    idempotency_key: str | None = Field(default=None, min_length=1, max_length=2048)
    offset: Offset | None = None
    cause: Cause | None = None


class Event(BaseModel):
    """An event as it is stored."""

    model_config = ConfigDict(frozen=True)

    stream_path: str
    offset: int
    type: str
    payload: dict[str, Any]
    metadata: dict[str, Any] | None = None
    idempotency_key: str | None = None
    cause: Cause | None = None
    created_at: datetime
    author: str

    def as_cause(self) -> Cause:
        """The `cause` of whatever is appended in answer to this event."""
        before = self.cause or Cause(origin=f"{self.stream_path}@{self.offset}", types={})
        return Cause(
            origin=before.origin, types=before.types | {self.type: before.types.get(self.type, 0) + 1}
        )


EventLike = EventInput | Mapping[str, Any]


class Subscription(BaseModel):
    """A subscription as its owner sees it. `failure` says why the next event is still waiting."""

    name: str
    path: str
    url: str
    delivered: int
    failure: str | None = None


def own_key(author: str, name: str) -> str:
    """An idempotency key that nobody else may use. In a shared project, a plain one could be taken first."""
    return f"{OWN_KEY_MARK}{author}:{name}"


def require_usable_key(key: str | None, author: str) -> None:
    """Refuse a key that is another user's own."""
    mine = own_key(author, "")
    if key and key.startswith(OWN_KEY_MARK) and not key.startswith(mine):
        raise Problem(
            f"{author} may not use the key {key!r:.80}. Begin it with {mine!r}, or without {OWN_KEY_MARK!r}.",
            code="reserved_key",
        )


def checked_event(event: EventLike) -> EventInput:
    """Validate an event that a program has made. A mistake raises."""
    try:
        return EventInput.model_validate(event)
    except ValidationError as error:
        raise Problem(f"This is not an event. {field_faults(error)}.", code="invalid_event") from None


def event_from_outside(raw: Any) -> EventInput:
    """Make an event of any JSON that arrives, such as a webhook's. What is no event is kept inside one."""
    try:
        event = EventInput.model_validate(raw)
    except ValidationError as error:
        payload = {"raw_input": raw, "error": f"{field_faults(error):.1000}"}
        return checked_event({"type": INVALID_EVENT_APPENDED, "payload": payload})
    if event.type in SERVICE_TYPES:
        raise Problem(f"Only the service appends {event.type}. Choose another type.", code="reserved_type")
    return event


def signed_headers(secret: str, body: bytes) -> dict[str, str]:
    """Headers that prove that a push comes from the service, unchanged and just now."""
    timestamp = str(int(time.time()))
    return {TIMESTAMP_HEADER: timestamp, SIGNATURE_HEADER: _signature(secret, timestamp, body)}


def require_signature(secret: str, headers: Mapping[str, str], body: bytes) -> None:
    timestamp, given = headers.get(TIMESTAMP_HEADER, ""), headers.get(SIGNATURE_HEADER, "")
    if not hmac.compare_digest(given.encode(), _signature(secret, timestamp, body).encode()):
        raise NotAuthenticated("The signature is wrong. The subscription and the app must share one secret.")
    if abs(time.time() - int(timestamp)) > FRESH_SECONDS:
        raise NotAuthenticated(f"The signature is more than {FRESH_SECONDS} s old. Check both clocks.")


def _signature(secret: str, timestamp: str, body: bytes) -> str:
    return "v1=" + hmac.new(secret.encode(), f"{timestamp}.".encode() + body, "sha256").hexdigest()


def normalize_path(path: str) -> str:
    """Give it one leading slash and no trailing one, or raise `BadPath`."""
    return _joined(_checked_segments(path))


def normalize_path_prefix(prefix: str) -> str:
    """A path to put in front of others, as in `f"{prefix}/hello"`. For the root that is the empty string."""
    return normalize_path(prefix.strip()).rstrip("/")


def resolve_path(base: str, target: str) -> str:
    """Follow `./child`, `../` or an absolute path from the stream at `base`."""
    segments = _segments(target)
    if not target.startswith("/") and segments[:1] not in (["."], [".."]):
        raise BadPath(f"{target!r:.80} could be a child or a top-level stream. Begin it with './' or '/'.")
    resolved = [] if target.startswith("/") else _segments(base)
    for segment in segments:
        if segment == ".." and not resolved:
            raise BadPath(f"{target!r:.80} leads above the root, from {base}.")
        if segment == "..":
            resolved.pop()
        elif segment != ".":
            resolved.append(segment)
    return normalize_path("/" + "".join(f"{segment}/" for segment in resolved))


def ancestors(path: str) -> Iterator[str]:
    """The paths above this one, from the root down to its parent."""
    segments = _segments(path)
    return (_joined(segments[:depth]) for depth in range(len(segments)))


class Pattern:
    """A set of paths. `*` stands for one segment, and `**` for any number of them, none included."""

    def __init__(self, pattern: str) -> None:
        self._parts = _checked_segments(pattern, wildcards=("*", "**"))
        self.text = _joined(self._parts)
        self.is_exact = "*" not in self.text

    def matches(self, path: str) -> bool:
        if self.is_exact:
            return path == self.text
        segments = _segments(path)
        # Every count of segments that the parts so far can cover. Unlike a regex, this never backtracks.
        covered = {0}
        for part in self._parts:
            if part == "**" and covered:
                covered = set(range(min(covered), len(segments) + 1))
            else:
                covered = {n + 1 for n in covered if n < len(segments) and part in ("*", segments[n])}
        return len(segments) in covered


def _checked_segments(path: str, wildcards: tuple[str, ...] = ()) -> list[str]:
    segments = _segments(path)
    if len(segments) > MAX_SEGMENTS or len(_joined(segments)) > MAX_LENGTH:
        raise BadPath(f"A path may have up to {MAX_SEGMENTS} segments and {MAX_LENGTH} characters.")
    for segment in segments:
        if not _SEGMENT.fullmatch(segment) and segment not in wildcards:
            raise BadPath(
                f"The path {path!r:.80} has the segment {segment!r:.40}. Make each of a-z, 0-9, _ and -."
            )
    return segments


def _segments(path: str) -> list[str]:
    inner = path.removeprefix("/")
    return inner.removesuffix("/").split("/") if inner else []


def _joined(segments: list[str]) -> str:
    return "/" + "/".join(segments)
