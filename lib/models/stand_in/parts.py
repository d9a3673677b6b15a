"""A request in several parts: "A, and B. Then C" is the stages [A, B] and [C]."""

from collections.abc import Iterator
from itertools import islice

from lib.models.stand_in.choice import choose
from lib.models.stand_in.tokens import Token, is_only_values
from lib.models.stand_in.tools import Tool
from lib.models.stand_in.words import OPENERS, stems

Part = list[Token]

# Each place that is tried as a joint costs a pass over all the tools.
MOST_JOINTS = 12


def stages_of(tokens: list[Token], tools: list[Tool]) -> list[list[Part]]:
    stages = (
        [part for sentence in _sentences(stage) for part in _clauses(sentence, tools)]
        for stage in _cut_after(tokens, {"then"})
    )
    return [stage for stage in stages if stage]


def _cut_after(tokens: list[Token], separators: set[str]) -> Iterator[Part]:
    cuts = [position + 1 for position, token in enumerate(tokens) if token.word in separators]
    return (tokens[start:end] for start, end in zip([0, *cuts], [*cuts, len(tokens)], strict=True))


def _sentences(tokens: list[Token]) -> list[Part]:
    sentences: list[Part] = []
    for sentence in _cut_after(tokens, {";", ".", "?", "!"}):
        if sentences and (is_only_values(sentence) or is_only_values(sentences[-1])):
            sentences[-1] += sentence
        else:
            sentences.append(sentence)
    return [_trimmed(each) for each in sentences if not all(token.is_filler for token in each)]


def _clauses(sentence: Part, tools: list[Tool], tries: int = MOST_JOINTS) -> list[Part]:
    joints = (position for position, token in enumerate(sentence) if token.word in ("and", ","))
    for tried, joint in enumerate(islice(joints, tries), 1):
        left, right = _trimmed(sentence[:joint]), _trimmed(sentence[joint + 1 :])
        if _has_a_subject(left) and not all(token.is_filler for token in right):
            if right[0].kind == "number" and (again := _another_amount(left, right, tools)):
                return [left, *_clauses(again, tools, tries - tried)]
            if right[0].kind == "word" and _are_two_requests(left, right, tools):
                return [left, *_clauses(right, tools, tries - tried)]
    return [sentence]


def _has_a_subject(part: Part) -> bool:
    return any(token.kind in ("word", "sql") and not token.is_filler for token in part)


def _are_two_requests(left: Part, right: Part, tools: list[Tool]) -> bool:
    """Tell "the weather and the trains" from "the weather in Oslo and Bergen"."""
    if right[0].word in OPENERS:
        return True
    first, second = choose(tools, left), choose(tools, right)
    if not (first and second) or second.missing:
        return False
    repeats_the_title = bool(stems(right[0].word) & stems(second.tool.title)) and not first.missing
    return first.tool is not second.tool or repeats_the_title


def _another_amount(left: Part, right: Part, tools: list[Tool]) -> Part | None:
    """The second request of "buy 2 apples and 3 pears": "buy 3 pears"."""
    verb = left[: next((position for position, token in enumerate(left) if token.kind == "number"), 0)]
    first, second = choose(tools, left), choose(tools, verb + right)
    if not (verb and first and second) or first.missing or second.missing:
        return None
    return verb + right if len(first.values) > 1 and first.values.keys() == second.values.keys() else None


def _trimmed(part: Part) -> Part:
    """Without the joints at its ends. An "And" that opens the request stays: it marks a follow-up."""
    kept = [
        position
        for position, token in enumerate(part)
        if token.word not in {"and", "then", *",;.\n"} or (token.word == "and" and not token.space)
    ]
    return part[kept[0] : kept[-1] + 1] if kept else []
