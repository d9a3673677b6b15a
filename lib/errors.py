"""The base of every failure that the workshop expects and can explain, and helpers for its messages."""

import re
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # `workshop --help` imports this module, and pydantic would double its time.
    from pydantic import ValidationError

_SURROGATE = re.compile(r"[\ud800-\udfff]")


class WorkshopError(Exception):
    """A failure whose message says what went wrong and what to do about it."""

    def _render_traceback_(self) -> list[str]:
        """Have IPython show the message alone: a traceback would bury it."""
        return [f"{type(self).__name__}: {self}"]


class LoneSurrogate(WorkshopError):
    """A text that Python and JSON can spell, but that UTF-8, SQLite and protobuf cannot hold."""


def require_unicode(value: object, what: str = "The request") -> None:
    """Refuse a text, or JSON-like data, that holds a lone surrogate."""
    unchecked = [value]
    seen: set[int] = set()
    while unchecked:
        item = unchecked.pop()
        if isinstance(item, str):
            found = None if item.isascii() else _SURROGATE.search(item)
            if found:
                raise LoneSurrogate(
                    f"{what} holds a lone surrogate, {found[0]!a}: half of a character, such as a cut emoji. "
                    "Remove it and send again."
                )
        elif isinstance(item, Mapping | list | tuple) and id(item) not in seen:
            seen.add(id(item))
            unchecked.extend(item)
            if isinstance(item, Mapping):
                unchecked.extend(item.values())


def valid_unicode(text: str) -> str:
    """Replace each lone surrogate with "?", for a log or a display, which must not refuse."""
    return text.encode(errors="replace").decode()


def listing(names: Iterable[str]) -> str:
    """Join names for use inside a message."""
    return ", ".join(sorted(names)) or "nothing"


def field_faults(error: "ValidationError") -> str:
    """Name each bad field and its fault. Values are left out: they may be secrets."""
    faults = []
    for fault in error.errors():
        field = ".".join(map(str, fault["loc"]))
        message = fault["msg"].removeprefix("Value error, ")
        faults.append(f"{field}: {message}" if field else message)
    return "; ".join(faults)
