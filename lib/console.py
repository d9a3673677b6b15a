"""Writing to a terminal. What a user or a model wrote stays text: it cannot move the cursor or recolour."""

import io
import re
import sys

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def use_utf8() -> None:
    """A pipe on Windows, or an old locale, defaults to an encoding that has no Vietnamese."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="replace")


def plain(text: str) -> str:
    """Spell out the characters that a terminal would obey."""
    return _CONTROL.sub(lambda found: ascii(found.group())[1:-1], text.replace("\r\n", "\n"))


def one_line(message: object) -> str:
    return " ".join(line.strip() for line in str(message).splitlines())


def say(text: str = "") -> None:
    """A command's result."""
    print(plain(text), flush=True)


def note(text: str) -> None:
    """A remark beside the result, which a pipe or `$(...)` leaves out."""
    print(plain(text), file=sys.stderr, flush=True)
