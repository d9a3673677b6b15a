"""The base of every failure that the workshop expects and can explain."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError


class WorkshopError(Exception):
    """A failure whose message says what went wrong and what to do about it."""

    def _render_traceback_(self) -> list[str]:
        """Have IPython show the message alone: a traceback would bury it."""
        return [f"{type(self).__name__}: {self}"]


def listing(names: Iterable[str]) -> str:
    """Names for use inside a message."""
    return ", ".join(sorted(names)) or "nothing"


def field_faults(error: "ValidationError") -> str:
    """Each bad field and its fault. Values are left out: they may be secrets."""
    faults = (
        (".".join(map(str, fault["loc"])), fault["msg"].removeprefix("Value error, "))
        for fault in error.errors()
    )
    return "; ".join(f"{field}: {message}" if field else message for field, message in faults)
