"""Filling a tool's parameters with what a request mentions."""

import math
import re
from dataclasses import dataclass
from itertools import pairwise, product
from typing import Any

from lib.models.stand_in.tools import JOINERS, Mention, Parameter, Tool, mentions_in
from lib.models.stand_in.wire import Call
from lib.models.stand_in.words import (
    NEGATIONS,
    Token,
    is_year,
    iso,
    number_in,
    spelling,
    stem,
    stems,
    text_of,
    tokenize,
    word_set,
    year_in,
)

ENDS = word_set("to until end last through destination target")
PLACES = word_set("city region country location place area branch site room")
SEARCHES = word_set("search query keyword keywords term name title")
# The word before a value, and the parameter names that it points to.
CUES = {
    **dict.fromkeys(word_set("to until through into"), ENDS),
    **dict.fromkeys(word_set("from since between"), word_set("from since start first origin source")),
    **dict.fromkeys(word_set("in at"), PLACES),
    **dict.fromkeys(word_set("named called matching containing about"), SEARCHES),
    **dict.fromkeys(word_set("top first"), word_set("limit top count n")),
    **dict.fromkeys(word_set("under below"), word_set("max maximum below under threshold")),
    **dict.fromkeys(word_set("over above"), word_set("min minimum above over")),
}
TAKES = {
    "sql": {"sql"},
    "prose": {"quoted"},
    "date": {"date", "quoted"},
    "number": {"number"},
    "text": {"quoted", "name", "phrase", "number", "date"},
}


_ISO = re.compile(r"(?P<year>\d{4})(?:-(?P<month>\d\d)(?:-(?P<day>\d\d))?)?")


@dataclass(frozen=True)
class Filling:
    tool: Tool
    values: dict[str, list[Any]]
    unplaced: list[Mention]

    @property
    def missing(self) -> list[Parameter]:
        return [each for each in self.tool.parameters if each.required and each.name not in self.values]

    @property
    def is_risky(self) -> bool:
        """A change is made as it was asked for, or not at all: "2 dozen" is not 2."""
        return self.tool.makes_changes and bool(self.unplaced)

    @property
    def size(self) -> int:
        """How many calls it makes."""
        return math.prod(map(len, self._options()))

    def calls(self) -> list[Call]:
        """One call for each value, where the request lists several and the parameter takes one."""
        combinations = (dict(zip(self.values, each, strict=True)) for each in product(*self._options()))
        return [Call(self.tool.name, self.tool.preset | arguments) for arguments in combinations]

    def _options(self) -> list[list[Any]]:
        lists = {each.name for each in self.tool.parameters if each.is_list}
        return [[values] if name in lists else values for name, values in self.values.items()]


def fill(tool: Tool, tokens: list[Token], usual_year: str | None = None) -> Filling:
    usual_year = year_in(text_of(tokens)) or usual_year
    mentions = mentions_in([each for token in tokens for each in _spelt_out(token, tool, usual_year)], tool)
    placed = _place(mentions, tool)
    values: dict[str, list[Any]] = {}
    for parameter in tool.parameters:
        found = [_value(each, parameter, usual_year) for each in mentions if placed.get(each) is parameter]
        found = found if parameter.is_list else list(dict.fromkeys(found))
        if found := found or _implied(parameter, tool, tokens):
            values[parameter.name] = found
    takes_all = any(each.kind == "prose" and each not in placed.values() for each in tool.parameters)
    return Filling(tool, values, [] if takes_all else [each for each in mentions if each not in placed])


def _spelt_out(token: Token, tool: Tool, usual_year: str | None) -> list[Token]:
    """To a tool that takes a date as numbers, "July 2031" says "year: 2031, month: 07"."""
    units = {each.name for each in tool.parameters if each.kind == "number"}
    found = token.kind == "date" and _ISO.fullmatch(iso(token.text, usual_year))
    if not found or units.isdisjoint(found.groupdict()):
        return [token]
    return tokenize(" ".join(f"{unit}: {number}," for unit, number in found.groupdict().items() if number))


def _place(mentions: list[Mention], tool: Tool) -> dict[Mention, Parameter]:
    """The surest pairs go first. Among equals, values fill parameters in the order in which both stand."""
    pairs = [
        (_affinity(mention, each, tool), mention, each) for mention in mentions for each in tool.parameters
    ]
    placed: dict[Mention, Parameter] = {}
    for affinity, mention, parameter in sorted(pairs, key=lambda pair: -pair[0]):
        if affinity and mention not in placed and parameter not in placed.values():
            placed[mention] = parameter
            placed |= dict.fromkeys(_listed_after(mention, parameter, mentions, tool), parameter)
    return placed


def _listed_after(first: Mention, parameter: Parameter, mentions: list[Mention], tool: Tool) -> list[Mention]:
    """The rest of "A, B and C", unless the tool has parameters of their own for them."""
    siblings = [each for each in tool.parameters if each.kind == parameter.kind and each is not parameter]
    is_range = first.cue == "between" and any(each.words & ENDS for each in siblings)
    listed: list[Mention] = []
    for previous, mention in pairwise(mentions[mentions.index(first) :]):
        is_joined = previous.after in JOINERS and mention.cue in JOINERS
        is_alike = _kind(mention, parameter) in (
            _kind(first, parameter),
            "name" if first.kind == "value" else None,
        )
        has_own = any(each.required and _affinity(mention, each, tool) for each in siblings)
        if is_range or not (is_joined and is_alike) or (has_own and not parameter.is_list):
            break
        if mention.kind == "value" and spelling(mention.text) not in parameter.known_values:
            break
        listed.append(mention)
    return listed


def _kind(mention: Mention, parameter: Parameter) -> str:
    return "date" if parameter.kind == "date" and is_year(mention.text) else mention.kind


def _affinity(mention: Mention, parameter: Parameter, tool: Tool) -> int:
    """How surely this is that parameter's value: 0 for not at all."""
    if mention.is_negated:
        return 0
    if mention.kind == "value":
        is_known = spelling(mention.text) in parameter.known_values
        return (7 + _is_cued(mention, parameter)) * is_known
    kind = _kind(mention, parameter)
    if kind not in TAKES.get(parameter.kind, ()) or parameter.name in ("request", "question", "task"):
        return 0
    if _is_labelled(mention, parameter):
        return 6
    if parameter.kind == "text" and kind in ("number", "date"):
        return 1 if parameter.required and not parameter.choices else 0
    if _is_cued(mention, parameter):
        return 5
    if parameter.required:
        return 2 + _is_a_qualifier(mention, tool) if kind == "phrase" else 4
    return _guess(mention, parameter, tool)


def _guess(mention: Mention, parameter: Parameter, tool: Tool) -> int:
    """For an optional parameter a wrong value is worse than none, so only a likely one counts."""
    if parameter.kind == "number":
        return 3 if stem(mention.after) in stems(parameter.description) else 0
    if parameter.kind == "date":
        is_an_end = bool(parameter.words & ENDS)
        return 0 if mention.kind == "quoted" or (is_an_end and "and" not in mention.before) else 3 - is_an_end
    if parameter.choices or parameter.words & {"id", "key"}:
        return 0
    if parameter.value_words and stems(mention.text) <= parameter.value_words:
        return 3
    if (
        mention.kind == "phrase" or (mention.text.isalpha() and mention.text.isupper())
    ) and not _is_a_qualifier(mention, tool):
        return 0
    return 3 if parameter.words & SEARCHES else 1 if parameter.known_values else 2


def _is_labelled(mention: Mention, parameter: Parameter) -> bool:
    """As in "priority 2", "title: Dune" and "3 nights"."""
    label = {stem(word) for word in parameter.words - ENDS} & stems(parameter.name)
    if parameter.kind == "number" and stem(mention.after) in label:
        return True
    return mention.kind != "phrase" and mention.cue in parameter.words and stem(mention.cue) in label


def _is_cued(mention: Mention, parameter: Parameter) -> bool:
    return not parameter.words.isdisjoint(CUES.get(mention.cue, ()))


def _is_a_qualifier(mention: Mention, tool: Tool) -> bool:
    """As in "the price of tea", "rooms for dogs" and "how much is a tea"."""
    is_priced = mention.cue in ("is", "are", "does", "do") and "much" in mention.before
    return is_priced or (
        mention.before[0] in ("of", "for", "in") and stem(mention.before[1]) in tool.vocabulary
    )


def _value(mention: Mention, parameter: Parameter, usual_year: str | None) -> Any:
    if mention.kind == "value":
        return parameter.known_values[spelling(mention.text)]
    if parameter.kind == "number":
        return number_in(mention.text, parameter.is_whole)
    return iso(mention.text, usual_year) if mention.kind == "date" else mention.text


def _implied(parameter: Parameter, tool: Tool, tokens: list[Token]) -> list[Any]:
    """The value of a parameter that takes no single mention: all of the words, or a yes or no."""
    if parameter.kind == "prose":
        return [text_of(tokens)]
    if parameter.kind != "boolean":
        return []
    words = [token.word for token in tokens]
    asked = stems(" ".join(words))
    name = stems(re.sub(r"^(?:include|has|with)_", "", parameter.name))
    described = asked & stems(parameter.description) - tool.terms
    signs = name if name and name <= asked else described if len(described) > 1 else frozenset()
    for position, word in enumerate(words):
        if stems(word) & signs:
            is_denied = NEGATIONS.intersection(words[max(0, position - 3) : position])
            return [not is_denied and words[position + 1 : position + 2] != ["false"]]
    return [False] if parameter.required else []
