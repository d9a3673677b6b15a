"""What every display is made of: values that are safe to show, and a template for both HTML and text."""

import html
import json
import re
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass
from datetime import datetime
from decimal import Decimal
from functools import cache
from html.parser import HTMLParser
from importlib.resources import files
from itertools import pairwise
from typing import Any, Literal

from google.protobuf.json_format import MessageToDict
from IPython.display import display
from jinja2 import Environment, FunctionLoader, StrictUndefined
from markdown_it import MarkdownIt
from markupsafe import Markup

from lib.errors import valid_unicode
from lib.figures import Doubt
from lib.identity.tokens import Credential, redact, shorten

LONGEST_TEXT = 20_000
MOST_ITEMS = 100
DEEPEST = 20
SHORT_CELL = 16
SECRET_NAME = re.compile(r"(password|secret|token|(api|secret)[-_]?key|authorization|cookie|verifier)$", re.I)
LABEL_COLUMN = re.compile(r"(^|_)(id|year|code|sku|phone|port)$", re.I)
TICKS = re.compile(r"\n?```\w*\n(?P<lines>.*?)\n? *```\n?|`(?P<word>[^`\n]+)`", re.S)
STATE_TONES = {
    **dict.fromkeys(["completed", "made"], "good"),
    **dict.fromkeys(["planned", "submitted", "working", "answered"], "info"),
    **dict.fromkeys(["input-required", "declined", "approved"], "warn"),
}

TEMPLATES = files(__package__) / "templates"


def safe_text(value: object, limit: int = LONGEST_TEXT) -> str:
    """A value as text, with its credentials shortened and no longer than anyone would read."""
    whole = redact(shorten(value) if isinstance(value, Credential) else str(value))
    if len(whole) > limit:
        whole = f"{whole[:limit]}… (cut: {len(whole) - limit:,} more characters)"
    return valid_unicode(whole)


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
    return value if value is None or isinstance(value, int | float) else safe_text(value)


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
        if not isinstance(value, float):
            return f"{value:,}"
        return f"{value:,.2f}" if abs(value) >= 1 else f"{value:.3g}"
    if isinstance(value, datetime):
        return value.isoformat(" ", "seconds")
    value = plain(hidden(column, value))
    if isinstance(value, list):
        return safe_text(
            ", ".join(item if isinstance(item, str) else pretty(item, None) for item in value), 500
        )
    return safe_text(pretty(value, None) if isinstance(value, dict) else value, 500)


def duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1000:.{0 if seconds >= 0.01 else 1}f} ms"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def state_tone(state: str) -> str:
    """The colour of a task's or a change's state. Only what was really done is green."""
    return STATE_TONES.get(state, "bad")


def ticks(message: str) -> Markup:
    """Text in which `this` and fenced lines are code, and nothing else has a meaning."""

    def as_code(found: re.Match[str]) -> str:
        return f"<code>{found['word']}</code>" if found["word"] else f"<pre>{found['lines']}</pre>"

    return Markup(TICKS.sub(as_code, html.escape(safe_text(message, 4000))))


@dataclass(frozen=True, repr=False)
class Display:
    """Something to look at. A notebook shows it when it is a cell's last line, or on `show()`."""

    html: str

    def show(self) -> None:
        display(self)  # type: ignore[no-untyped-call]

    def _repr_html_(self) -> str:
        # The two `ignore` classes stop MathJax, old and new, from reading "$5 or $6" as a formula.
        return f'<div class="ws tex2jax_ignore mathjax_ignore"><style>{_style()}</style>{self.html}</div>'

    def __html__(self) -> str:
        """Lets one display stand inside the template of another."""
        return self.html

    def __repr__(self) -> str:
        reader = _TextReader()
        reader.feed(self.html)
        lines = (line.rstrip().removesuffix(" |") for line in "".join(reader.parts).split("\n"))
        return "\n".join(line for line in lines if line)


def render(template: str, **context: object) -> Display:
    """Fill a template. Every value that it prints is redacted, cut to size and escaped."""
    return Display(_environment().get_template(f"{template}.html").render(context))


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=FunctionLoader(lambda name: (TEMPLATES / name).read_text(encoding="utf-8")),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=lambda value: value if hasattr(value, "__html__") else safe_text(value),
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(text=safe_text, pretty=pretty, duration=duration, counted=counted, ticks=ticks)
    environment.filters["tone"] = state_tone
    return environment


@cache
def _style() -> str:
    rules = (TEMPLATES / "style.css").read_text(encoding="utf-8")
    return " ".join(re.sub(r"/\*.*?\*/", "", rules, flags=re.DOTALL).split())


class _TextReader(HTMLParser):
    """Reads a display as a terminal would show it. A drawing is read by its label."""

    LINE_ENDS = frozenset({"div", "p", "li", "tr", "pre", "summary", "br"})

    def __init__(self) -> None:
        super().__init__()
        self.parts = ["\n"]
        self._inside = ""

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag in self.LINE_ENDS and not self.parts[-1].endswith(" | "):
            self.parts.append("\n")
        if label := dict(attrs).get("aria-label"):
            self.parts.append(label)
        if tag in ("svg", "pre"):
            self._inside = tag

    def handle_endtag(self, tag: str) -> None:
        if tag == self._inside:
            self._inside = ""
        if tag in ("td", "th"):
            self.parts[-1] = self.parts[-1].rstrip(" ")
            self.parts.append(" | ")
        elif tag in self.LINE_ENDS:
            self.parts.append("\n")

    def handle_data(self, data: str) -> None:
        if not self._inside:
            data = re.sub(r"\s+", " ", data)
            data = data.lstrip() if self.parts[-1].endswith((" ", "\n")) else data
        if data and self._inside != "svg":
            self.parts.append(data)


def markdown(text: str, doubts: Sequence[Doubt] = ()) -> Display:
    """A model's text, with its tables and emphasis, and each doubt underlined.

    HTML, links and images stay text: a prompt injection could put stolen data in an image's URL.
    """
    marked, tags = _with_markers(text, doubts)
    parser = _parser()
    tokens = parser.parse(marked)
    for token in tokens:
        # JupyterLab would list a real heading in the notebook's table of contents.
        if token.type in ("heading_open", "heading_close"):
            token.tag = "div"
        if token.type == "heading_open":
            token.attrSet("class", "title")
        # A fence's language would become an attribute, which is no place for a marker.
        if token.type == "fence":
            token.info = ""
    for cell, content in pairwise(tokens):
        # A browser would rather break 2026-12 in two than give its column the room.
        if cell.type == "td_open" and len(content.content) <= SHORT_CELL:
            cell.attrSet("class", "short")
    page = parser.renderer.render(tokens, parser.options, {})
    for marker, tag in tags.items():
        page = page.replace(marker, tag)
    return Display(f'<div class="scroll">{page}</div>')


def _with_markers(text: str, doubts: Sequence[Doubt]) -> tuple[str, dict[str, str]]:
    """Put words round each doubt that Markdown leaves alone, and give the HTML that each word stands for."""
    shown = safe_text(text)
    secret = secrets.token_hex(8)
    tags = {f"end{secret}": "</u>"}
    pieces, done = [], 0
    for number, doubt in enumerate(sorted(doubts, key=lambda doubt: doubt.start)[:MOST_ITEMS]):
        # Offsets mean nothing after a credential has been shortened, or where the text is cut.
        if doubt.start < done or shown[: doubt.end] != text[: doubt.end]:
            continue
        marker = f"doubt{number}of{secret}"
        tags[marker] = f'<u class="doubt" title="{html.escape(safe_text(doubt.message, 500))}">'
        pieces += [shown[done : doubt.start], marker, shown[doubt.start : doubt.end], f"end{secret}"]
        done = doubt.end
    return "".join([*pieces, shown[done:]]), tags


def code(value: object, title: str = "") -> Display:
    """Text to the letter; anything else, or text that holds JSON, as indented JSON."""
    return render("code", value=value, title=title)


def note(text: str, tone: Literal["info", "good", "warn", "bad"] = "info") -> Display:
    return render("note", text=text, tone=tone)


@cache
def _parser() -> MarkdownIt:
    parser = MarkdownIt("commonmark", {"html": False, "breaks": True}).enable(["table", "strikethrough"])
    return parser.disable(["link", "image", "autolink", "reference"])
