"""A model's Markdown as plain text: its headings, its tables and its sentences."""

import re
import unicodedata
from dataclasses import dataclass, field

from markdown_it import MarkdownIt
from markdown_it.token import Token

MAX_CHARACTERS = 50_000

FENCE = re.compile(r"^ *```\w* *$", re.MULTILINE)
SENTENCE_END = re.compile(r"(?<=[.!?])\s+")
ABBREVIATION = re.compile(
    r"\b(vs|tp|approx|e\.g|i\.e|no|jan|feb|mar|apr|jun|jul|aug|sept?|oct|nov|dec)\.", re.IGNORECASE
)

Table = list[list[str]]


@dataclass
class Document:
    """`titles` holds the headings before the first table. With no heading, the first line is the title."""

    titles: list[str] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    paragraphs: list[str] = field(default_factory=list)

    @property
    def sentences(self) -> list[str]:
        """A list item counts as one, and a lead-in such as "Summary:" as none."""
        texts = (ABBREVIATION.sub(r"\1", text) for text in self.paragraphs)
        found = (sentence for text in texts for sentence in SENTENCE_END.split(text))
        return [sentence for sentence in found if re.search(r"\w", sentence) and not sentence.endswith(":")]


def read_document(text: str) -> Document:
    # Models often wrap the whole answer in a code fence.
    source = FENCE.sub("", "\n".join(unicodedata.normalize("NFC", text).lstrip("\ufeff").splitlines()))
    tokens = MarkdownIt("commonmark").enable("table").disable("code").parse(source)
    document = Document()
    for opening, token in zip([None, *tokens], tokens, strict=False):
        if token.type == "table_open":
            document.tables.append([])
        elif token.type == "tr_open":
            document.tables[-1].append([])
        elif token.type == "tr_close" and len(document.tables[-1]) > 1:
            _move_prose_out(document)
        elif token.type == "inline" and opening:
            _add_text(document, opening, token)
    return document


def _add_text(document: Document, opening: Token, inline: Token) -> None:
    parts = (part.content or ("" if part.nesting else " ") for part in inline.children or () if _shows(part))
    text = "".join(parts).strip()
    is_bold_line = re.fullmatch(r"\W*\*\*[^*\n]*[^*.!?\n]\*\*", inline.content) and not opening.hidden
    is_first = not (document.titles or document.tables or document.paragraphs)
    if opening.tag in ("th", "td"):
        document.tables[-1][-1].append(text)
    elif opening.type == "heading_open" or is_bold_line or (is_first and not text.endswith((".", "!"))):
        if not document.tables:
            document.titles.append(text)
    else:
        document.paragraphs.append(text)


def _shows(part: Token) -> bool:
    return part.type != "html_inline" and (part.type != "text" or bool(part.content))


def _move_prose_out(document: Document) -> None:
    """Markdown takes a sentence directly below a table for a row with one cell."""
    first, *others = document.tables[-1][-1]
    if others and not any(others):
        document.tables[-1].pop()
        document.paragraphs.append(first)
