"""Displays of text."""

from functools import cache
from typing import Literal

from markdown_it import MarkdownIt

from lib.classroom.show import values
from lib.classroom.show.display import Display, render


def markdown(text: str) -> Display:
    """A model's text, with its tables and emphasis. HTML, links and images stay text.

    A model that a prompt injection has turned could put stolen data in an image's URL.
    """
    parser = _parser()
    tokens = parser.parse(values.text(text))
    for token in tokens:
        # JupyterLab would list a real heading in the notebook's table of contents.
        if token.type in ("heading_open", "heading_close"):
            token.tag = "div"
        if token.type == "heading_open":
            token.attrSet("class", "title")
    return Display(f'<div class="scroll">{parser.renderer.render(tokens, parser.options, {})}</div>')


def code(value: object, title: str = "") -> Display:
    """Text to the letter; anything else, or text that holds JSON, as indented JSON."""
    return render("code", value=value, title=title)


def note(text: str, tone: Literal["info", "good", "warn", "bad"] = "info") -> Display:
    return render("note", text=text, tone=tone)


@cache
def _parser() -> MarkdownIt:

    parser = MarkdownIt("commonmark", {"html": False, "breaks": True}).enable(["table", "strikethrough"])
    return parser.disable(["link", "image", "autolink", "reference"])
