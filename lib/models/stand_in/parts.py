"""A request in several parts: "A, and B. Then C" is the stages [A, B] and [C]."""

from collections.abc import Iterator

from lib.models.stand_in.choice import choose
from lib.models.stand_in.tokens import Token
from lib.models.stand_in.tools import Tool
from lib.models.stand_in.words import OPENERS, stems

Part = list[Token]


def stages_of(tokens: list[Token], tools: list[Tool]) -> list[list[Part]]:
    stages = (
        [part for sentence in _cut(stage, {";", ".", "?", "!"}) for part in _clauses(sentence, tools)]
        for stage in _cut(tokens, {"then"})
    )
    return [stage for stage in stages if stage]


def _cut(tokens: list[Token], separators: set[str]) -> Iterator[Part]:
    cuts = [position for position, token in enumerate(tokens) if token.word in separators]
    for start, end in zip([-1, *cuts], [*cuts, len(tokens)], strict=True):
        is_question = end < len(tokens) and tokens[end].text == "?"
        part = _trimmed(tokens[start + 1 : end])
        if not all(token.is_filler for token in part):
            yield [*part, tokens[end]] if is_question else part


def _clauses(sentence: Part, tools: list[Tool]) -> list[Part]:
    for position, token in enumerate(sentence):
        if token.word in ("and", ","):
            left, right = _trimmed(sentence[:position]), _trimmed(sentence[position + 1 :])
            if _are_two_requests(left, right, tools):
                return [left, *_clauses(right, tools)]
    return [sentence]


def _are_two_requests(left: Part, right: Part, tools: list[Tool]) -> bool:
    """Tell "the weather and the trains" from "the weather in Oslo and Bergen"."""
    left, right = ([token for token in side if token.kind != "mark"] for side in (left, right))
    if not any(token.kind in ("word", "sql") and not token.is_filler for token in left) or all(
        t.is_filler for t in right
    ):
        return False
    first, second = choose(tools, left), choose(tools, right)
    if right[0].word in OPENERS:
        return True
    if not (first and second) or right[0].kind != "word":
        return False
    repeats_the_title = bool(stems(right[0].word) & stems(second.tool.title)) and not first.missing
    return not second.missing and (first.tool is not second.tool or repeats_the_title)


def _trimmed(part: Part) -> Part:
    kept = [position for position, token in enumerate(part) if token.word not in ("and", ",", "\n")]
    return part[kept[0] : kept[-1] + 1] if kept else []
