"""What every display is made of: one template, which gives both the HTML and the plain text."""

import re
from dataclasses import dataclass
from functools import cache
from html.parser import HTMLParser
from importlib.resources import files

from IPython.display import display
from jinja2 import Environment, FunctionLoader, StrictUndefined

from lib.classroom.show import values

TEMPLATES = files(__package__) / "templates"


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
    """Every value that the template prints is redacted, cut to size and escaped."""
    return Display(_environment().get_template(f"{template}.html").render(context))


@cache
def _environment() -> Environment:

    environment = Environment(
        loader=FunctionLoader(lambda name: (TEMPLATES / name).read_text(encoding="utf-8")),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=lambda value: value if hasattr(value, "__html__") else values.text(value),
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(values.FILTERS)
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
