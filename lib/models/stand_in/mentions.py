"""A request as one tool sees it: the words that it knows, and the things that it might take."""

from collections.abc import Iterator
from dataclasses import dataclass

from lib.models.stand_in.tokens import Token, text_of
from lib.models.stand_in.tools import Tool
from lib.models.stand_in.words import NEGATIONS, PRESENTATION, SUPERLATIVES, spelling, stems, word_set

LONGEST_VALUE = 5
ARTICLES = word_set("the a an our my")
JOINERS = word_set("and or , vs versus with")
NO_SUBJECT = {*NEGATIONS, *PRESENTATION, *SUPERLATIVES, "expensive"}


@dataclass(frozen=True)
class Mention:
    """Its kind is a token's, or `value` if the tool lists it, or `phrase` for words that it does not know."""

    kind: str
    text: str
    position: int
    before: tuple[str, ...]
    after: str

    @property
    def cue(self) -> str:
        """The word that leads to it, such as "from"."""
        return next((word for word in self.before if word not in ARTICLES and word != ":"), "")

    @property
    def is_negated(self) -> bool:
        return not NEGATIONS.isdisjoint(self.before[:2]) or self.before[:2] == ("than", "other")


def mentions_in(tokens: list[Token], tool: Tool) -> list[Mention]:
    words = ["", *(token.word for token in tokens), ""]
    return [
        Mention(
            kind,
            tokens[start].value if end == start + 1 else text_of(tokens[start:end]),
            start,
            tuple(reversed(words[max(0, start - 2) : start + 1])),
            words[end + 1],
        )
        for kind, start, end in _spans(tokens, tool)
    ]


def _spans(tokens: list[Token], tool: Tool) -> Iterator[tuple[str, int, int]]:
    values = {value for parameter in tool.parameters for value in parameter.known_values}
    start = 0
    while start < len(tokens):
        token = tokens[start]
        if end := _end_of_value(tokens, start, values):
            yield "value", start, end
        elif _is_strange(token, tool):
            end = start + 1
            while (
                end < len(tokens)
                and _is_strange(tokens[end], tool)
                and not _end_of_value(tokens, end, values)
            ):
                end += 1
            yield "phrase", start, end
        elif token.kind not in ("word", "mark") and not _is_a_term(token, tool):
            yield token.kind, start, start + 1
        start = end or start + 1


def _end_of_value(tokens: list[Token], start: int, values: set[str]) -> int | None:
    if tokens[start].is_filler or tokens[start].kind in ("sql", "date"):
        return None
    for end in range(min(len(tokens), start + LONGEST_VALUE), start, -1):
        if (
            tokens[end - 1].kind != "mark"
            and spelling(" ".join(t.value for t in tokens[start:end])) in values
        ):
            return end
    return None


def _is_strange(token: Token, tool: Tool) -> bool:
    is_grammar = token.is_filler or token.word in NO_SUBJECT
    return token.kind == "word" and not is_grammar and not stems(token.word) <= tool.vocabulary


def _is_a_term(token: Token, tool: Tool) -> bool:
    """Whether a capitalised word is the tool's own term, such as "PDF", and so no value for it."""
    known = tool.vocabulary if token.text.isupper() else tool.terms
    return token.kind == "name" and not any(map(str.isdigit, token.text)) and stems(token.value) <= known
