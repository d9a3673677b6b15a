"""How a value is written in a display: without its secrets, and no longer than anyone would read."""

import json
import re
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from datetime import datetime
from decimal import Decimal
from typing import Any

from google.protobuf.json_format import MessageToDict
from markupsafe import Markup, escape

from lib.identity.tokens import Credential, redact, shorten

LONGEST_TEXT = 20_000
MOST_ITEMS = 100
DEEPEST = 20
SECRET_NAME = re.compile(r"(password|secret|token|(api|secret)[-_]?key|authorization|cookie|verifier)$", re.I)
LABEL_COLUMN = re.compile(r"(^|_)(id|year|code|sku|phone|port)$", re.I)


def text(value: object, limit: int = LONGEST_TEXT) -> str:
    whole = redact(shorten(value) if isinstance(value, Credential) else str(value))
    if len(whole) > limit:
        whole = f"{whole[:limit]}… (cut: {len(whole) - limit:,} more characters)"
    # Half a surrogate pair, which JSON allows, could not be sent to the browser.
    return whole.encode(errors="replace").decode()


def hidden(name: object, value: Any) -> Any:
    """The value of a field or a header, shortened if its name says that it is a secret."""
    if not (isinstance(value, str) and SECRET_NAME.search(str(name))):
        return value
    if "password" in str(name).lower():
        return "…"
    secret = re.sub(r"(?i)^(Bearer|Basic) ", "", value)
    return value.removesuffix(secret) + shorten(secret)


def plain(value: Any, depth: int = 0) -> Any:
    """A copy that JSON can hold, of a record in any of the shapes that the SDKs use."""
    if depth > DEEPEST:
        return "… (cut: nested too deeply)"
    value = record(value)
    if isinstance(value, Mapping):
        return {str(name): plain(hidden(name, item), depth + 1) for name, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        items = sorted(value, key=str) if isinstance(value, set | frozenset) else value
        more = [f"… (cut: {len(items) - MOST_ITEMS:,} more items)"] if len(items) > MOST_ITEMS else []
        return [plain(item, depth + 1) for item in items[:MOST_ITEMS]] + more
    return value if value is None or isinstance(value, int | float) else text(value)


def record(value: Any) -> Any:
    """A dataclass, a named tuple, a Pydantic model or a protobuf message as a dict. All else as it is."""
    if isinstance(value, type):
        return value
    if is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in fields(value) if field.repr}
    if hasattr(value, "_asdict"):
        return value._asdict()
    if hasattr(value, "model_dump"):
        return value.model_dump(exclude_none=True)
    if hasattr(value, "DESCRIPTOR"):
        return MessageToDict(value)
    return value


def pretty(value: object, indent: int | None = 2) -> str:
    """Indented JSON. Text that holds none stays as it is."""
    if isinstance(value, str):
        try:
            parsed = json.loads(value)
        except (ValueError, RecursionError):
            return value
        if not isinstance(parsed, dict | list):
            return value
        value = parsed
    return json.dumps(plain(value), indent=indent, ensure_ascii=False)


def is_number(value: object) -> bool:
    return isinstance(value, int | float | Decimal) and not isinstance(value, bool)


def entry(value: Any, column: object = "") -> str:
    """A value as a table shows it."""
    if value is None:
        return ""
    if is_number(value) and not LABEL_COLUMN.search(str(column)):
        rounded = isinstance(value, float) and abs(value) >= 1
        return f"{value:,.2f}" if rounded else f"{value:.3g}" if isinstance(value, float) else f"{value:,}"
    if isinstance(value, datetime):
        return value.isoformat(" ", "seconds")
    value = plain(hidden(column, value))
    if isinstance(value, list):
        return text(", ".join(item if isinstance(item, str) else pretty(item, None) for item in value), 500)
    return text(pretty(value, None) if isinstance(value, dict) else value, 500)


def duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1000:.{0 if seconds >= 0.01 else 1}f} ms"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def ticks(message: str) -> Markup:
    """Text in which `this` and fenced lines are code, and nothing else has a meaning."""

    escaped = re.sub(r"```\w*\n(.*?)\n? *```", r"<pre>\1</pre>", escape(text(message, 4000)), flags=re.S)
    return Markup(re.sub(r"`([^`\n]+)`", r"<code>\1</code>", escaped))


FILTERS = {function.__name__: function for function in (text, pretty, duration, counted, ticks)}
