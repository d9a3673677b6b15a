"""Stream paths, such as `/team/sales`, and patterns over them, such as `/team/**`."""

import re
from collections.abc import Iterator

from lib.events.errors import BadPath

ROOT = "/"
MAX_SEGMENTS = 32
MAX_LENGTH = 512

_SEGMENT = re.compile(r"[a-z0-9_-]+")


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
