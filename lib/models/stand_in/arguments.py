"""Filling a tool's parameters with what a request mentions, and noting what is left over."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise, product
from typing import Any

from lib.errors import listing
from lib.models.stand_in.tools import Parameter, Tool
from lib.models.stand_in.wire import Call
from lib.models.stand_in.words import (
    NEGATIONS,
    PRESENTATION,
    SUPERLATIVES,
    Token,
    is_year,
    iso,
    number_in,
    spelling,
    stem,
    stems,
    text_of,
    word_set,
    year_in,
)

MOST_CALLS = 12
LONGEST_VALUE = 5
ARTICLES = word_set("the a an our my :")
JOINERS = word_set("and or , vs versus with against")
ENDS = word_set("to until end last through destination target")
SEARCHES = word_set("search query keyword keywords term name title")
# The word before a value, and the parameter names that it points to.
CUES = {
    **dict.fromkeys(word_set("to until through into"), ENDS),
    **dict.fromkeys(word_set("from between"), word_set("from since start first origin source")),
    **dict.fromkeys(word_set("in at"), word_set("city region country location place area branch site room")),
    **dict.fromkeys(word_set("named called about"), SEARCHES),
    **dict.fromkeys(word_set("against vs versus with"), word_set("prior")),
}
TAKES = {
    "sql": {"sql"},
    "prose": {"quoted"},
    "date": {"date", "quoted"},
    "number": {"number"},
    "text": {"quoted", "name", "phrase", "number", "date"},
}
# With one of these, a question that names no period is not about the latest one alone.
SPANS = word_set("total overall all many month months monthly") | SUPERLATIVES.keys()
COUNTING = word_set("many number count total most fewest")


@dataclass(frozen=True)
class Mention:
    """Its kind is a token's; or `value` if the tool lists it, `phrase` for strange words, `grammar`."""

    kind: str
    text: str
    position: int
    before: tuple[str, ...]
    after: str

    @property
    def cue(self) -> str:
        """The word that leads to it, such as "from"."""
        return next((word for word in self.before if word not in ARTICLES), "")


@dataclass(frozen=True)
class Filling:
    tool: Tool
    values: dict[str, list[Any]]
    unplaced: list[Mention]
    words: frozenset[str]

    @property
    def missing(self) -> list[Parameter]:
        return [each for each in self._left_out if each.required]

    @property
    def defaults(self) -> list[Parameter]:
        """The periods that the tool will choose, because the request names none."""
        has_date = any(each.kind == "date" and each.name in self.values for each in self.tool.parameters)
        return [each for each in self._left_out if each.kind == "date" and each.default and not has_date]

    @property
    def forms(self) -> list[Mention]:
        """Words that name a kind of report, as "annual" does. They do not change which data is meant."""
        return [each for each in self.unplaced if each.after == "report" and each.kind in ("name", "phrase")]

    @property
    def objection(self) -> str:
        """Why its calls would not be what was asked for, or "" if they would."""
        name = f"`{self.tool.name}`"
        unused = ", ".join(f"“{each.text}”" for each in self.unplaced if each not in self.forms)
        if unused:
            return f"{name} is the nearest tool, and I found no place in it for {unused}"
        if self.missing:
            needed = listing(f"`{each.name}`" for each in self.missing)
            return f"{name} needs {needed}, which I did not find in the request"
        if self.defaults and self.words & SPANS and not self.words & {"latest", "current"}:
            return f"it names no period, and {name} would give only {self.defaults[0].default}"
        if "did" in self.words and not any(
            each.kind in ("date", "prose", "sql") for each in self.tool.parameters
        ):
            return f"it asks about the past, and {name} takes no date"
        counted = stems(" ".join(re.findall(r"number of (\w+)", self.tool.description)))
        asked = stems(" ".join(self.words))
        if counted & asked and not (
            self.words & COUNTING or asked & stems(self.tool.title) or self.tool.takes_prose
        ):
            return f"{name} only counts those, and knows nothing of a single one"
        if math.prod(map(len, self._options())) > MOST_CALLS:
            return "it would take too many calls"
        return ""

    def calls(self) -> list[Call]:
        """One call for each value, where the request lists several and the parameter takes one."""
        combinations = (dict(zip(self.values, each, strict=True)) for each in product(*self._options()))
        return [Call(self.tool.name, self.tool.preset | arguments) for arguments in combinations]

    @property
    def _left_out(self) -> list[Parameter]:
        return [each for each in self.tool.parameters if each.name not in {*self.values, *self.tool.preset}]

    def _options(self) -> list[list[Any]]:
        lists = {each.name for each in self.tool.parameters if each.is_list}
        return [[values] if name in lists else values for name, values in self.values.items()]


def fill(tool: Tool, tokens: list[Token], usual_year: str | None = None) -> Filling:
    usual_year = year_in(text_of(tokens)) or usual_year
    words = ["", *(token.word for token in tokens), ""]
    if "compare" in words and "from" not in words:
        words = ["with" if word == "to" else word for word in words]
    mentions = []
    for kind, start, end in _spans(tokens, tool):
        text = tokens[start].value if end == start + 1 else text_of(tokens[start:end])
        before = tuple(reversed(words[max(0, start - 3) : start + 1]))
        mentions.append(Mention(kind, text, start, before, words[end + 1]))
    placed = _as_items(mentions, tool) or _placed(mentions, tool)
    values: dict[str, list[Any]] = {}
    for parameter in tool.parameters:
        found = [_value(each, parameter, usual_year) for each in mentions if placed.get(each) is parameter]
        found = (found if parameter.is_list else list(dict.fromkeys(found))) or _implied(parameter, tokens)
        if found:
            values[parameter.name] = found
    takes_all = any(each.kind == "prose" and each not in placed.values() for each in tool.parameters)
    unplaced = [] if takes_all else [each for each in mentions if each not in placed]
    return Filling(tool, values, unplaced, frozenset(words))


def _spans(tokens: list[Token], tool: Tool) -> Iterator[tuple[str, int, int]]:
    """The kind, start and end of everything in a request that is not one of the tool's own words."""
    values = {value for parameter in tool.parameters for value in parameter.known_values}
    start = 0
    while start < len(tokens):
        token, end = tokens[start], start + 1
        if start == 0 and _is_another_action(tokens, tool):
            yield "grammar", start, end
        elif value_end := _end_of_value(tokens, start, values):
            end = value_end
            yield "value", start, end
        elif token.word in NEGATIONS or _is_unknown_grouping(tokens[start : start + 2], tool):
            end = min(start + 2, len(tokens))
            yield "grammar", start, end
        elif _is_strange(token, tool):
            while end < len(tokens) and _is_strange(tokens[end], tool):
                end += 1
            yield "phrase", start, end
        elif token.kind not in ("word", "mark") and not _is_a_term(token, tool):
            yield token.kind, start, end
        start = end


def _end_of_value(tokens: list[Token], start: int, values: set[str]) -> int | None:
    if tokens[start].is_filler or tokens[start].kind in ("sql", "date"):
        return None
    for end in range(min(len(tokens), start + LONGEST_VALUE), start, -1):
        text = " ".join(token.value for token in tokens[start:end])
        if tokens[end - 1].kind != "mark" and spelling(text) in values:
            return end
    return None


def _is_another_action(tokens: list[Token], tool: Tool) -> bool:
    """As in "Email the members", to a tool that only finds members with their email."""
    verb, *rest = (token.word for token in tokens)
    is_explicit = {"tool", tool.name} & set(rest) or any(token.kind == "sql" for token in tokens)
    if tool.preset or is_explicit or rest[:1] not in (["the"], ["our"], ["all"]):
        return False
    is_action = verb == "call" or not (
        tokens[0].is_filler or verb in PRESENTATION or tokens[0].kind != "word"
    )
    return is_action and not stems(verb) & stems(f"{tool.name} {tool.description.partition(' ')[0]}")


def _is_unknown_grouping(pair: list[Token], tool: Tool) -> bool:
    """As in "fines per loan" and "each loan", to a tool that speaks of loans but lists branches."""
    is_grouping = len(pair) == 2 and pair[0].word in ("per", "each", "every") and pair[1].kind == "word"
    own = tool.vocabulary if tool.preset else tool.terms | tool.details
    return is_grouping and not stems(pair[1].word) <= own


def _is_strange(token: Token, tool: Tool) -> bool:
    is_grammar = token.is_filler or token.word in PRESENTATION or token.word in {*SUPERLATIVES, *NEGATIONS}
    return token.kind == "word" and not is_grammar and not stems(token.word) <= tool.vocabulary


def _is_a_term(token: Token, tool: Tool) -> bool:
    """Whether a capitalised word is the tool's own term, such as "PDF", and so no value for it."""
    known = tool.vocabulary if token.text.isupper() else tool.terms
    return token.kind == "name" and not any(map(str.isdigit, token.text)) and stems(token.value) <= known


def _as_items(mentions: list[Mention], tool: Tool) -> dict[Mention, Parameter]:
    """Place "2 apples and 3 pears", for a tool that takes a list of numbers beside a list of names."""
    lists = {each.kind: each for each in tool.parameters if each.is_list}
    placed: dict[Mention, Parameter] = {}
    for amount, item in pairwise(mentions if lists.keys() >= {"number", "text"} else []):
        if amount.kind == "number" and item.kind != "number" and item.after in {*JOINERS, "", "?"}:
            placed |= {amount: lists["number"], item: lists["text"]}
    return placed


def _placed(mentions: list[Mention], tool: Tool) -> dict[Mention, Parameter]:
    """Place the surest pairs first, and among equals keep the order. Then the rest of "A, B and C"."""
    pairs = [
        (_affinity(each, parameter, tool), each, parameter)
        for each, parameter in product(mentions, tool.parameters)
    ]
    placed: dict[Mention, Parameter] = {}
    for affinity, mention, parameter in sorted(pairs, key=lambda pair: -pair[0]):
        if affinity and mention not in placed and parameter not in placed.values():
            placed[mention] = parameter
    for previous, mention in pairwise(mentions):
        for known, other in ((previous, mention), (mention, previous)):
            is_joined = previous.after in JOINERS and mention.cue in JOINERS
            if (
                is_joined
                and known in placed
                and other not in placed
                and _affinity(other, placed[known], tool)
            ):
                placed[other] = placed[known]
    return placed


def _affinity(mention: Mention, parameter: Parameter, tool: Tool) -> int:
    """How surely this is that parameter's value: 0 for not at all."""
    is_cued = not parameter.words.isdisjoint(CUES.get(mention.cue, ()))
    if mention.kind == "value":
        return (7 + is_cued) * (spelling(mention.text) in parameter.known_values)
    kind = "date" if parameter.kind == "date" and is_year(mention.text) else mention.kind
    if kind not in TAKES.get(parameter.kind, ()) or parameter.name in ("request", "question", "task"):
        return 0
    if _is_labelled(mention, parameter):
        return 6
    if parameter.kind == "text" and kind in ("number", "date"):
        return int(parameter.required and not parameter.choices)
    if is_cued:
        return 5
    if parameter.required:
        return 2 + _is_a_qualifier(mention, tool) if kind == "phrase" else 4
    return _guess(mention, parameter, tool)


def _guess(mention: Mention, parameter: Parameter, tool: Tool) -> int:
    """The affinity for an optional parameter, where a wrong value is worse than none."""
    if parameter.kind == "date":
        if parameter.words & {*ENDS, "prior"}:
            return 2 if mention.cue == "and" and "between" in mention.before else 0
        return 0 if mention.kind == "quoted" else 3
    if parameter.kind == "number" or parameter.choices or parameter.words & {"id", "key"}:
        return 0
    is_plain_word = mention.kind == "phrase" or (mention.text.isalpha() and mention.text.isupper())
    if is_plain_word and not _is_a_qualifier(mention, tool):
        return 0
    return 3 if parameter.words & SEARCHES else 1 if parameter.known_values else 2


def _is_labelled(mention: Mention, parameter: Parameter) -> bool:
    """As in "priority 2", "title: Dune" and "3 nights"."""
    label = {stem(word) for word in parameter.words - ENDS} & stems(parameter.name)
    if parameter.kind == "number" and stem(mention.after) in label:
        return True
    return mention.kind != "phrase" and mention.cue in parameter.words and stem(mention.cue) in label


def _is_a_qualifier(mention: Mention, tool: Tool) -> bool:
    """As in "the price of tea", "rooms for the dogs" and "how much is a tea"."""
    before = [word for word in mention.before if word not in ARTICLES] + ["", ""]
    if before[0] in ("is", "are", "does", "do"):
        return before[1] == "much"
    return before[0] in ("of", "for", "in") and stem(before[1]) in tool.vocabulary


def _value(mention: Mention, parameter: Parameter, usual_year: str | None) -> Any:
    if mention.kind == "value":
        return parameter.known_values[spelling(mention.text)]
    if parameter.kind == "number":
        return number_in(mention.text, parameter.is_whole)
    return iso(mention.text, usual_year) if mention.kind == "date" else mention.text


def _implied(parameter: Parameter, tokens: list[Token]) -> list[Any]:
    """The value of a parameter that takes no single mention: all of the words, or a flag that they name."""
    if parameter.kind == "prose":
        return [text_of(tokens)]
    if parameter.kind != "boolean":
        return []
    name = stems(re.sub(r"^(?:include|has|with)_", "", parameter.name))
    is_named = bool(name) and name <= stems(" ".join(token.word for token in tokens))
    return [is_named] if is_named or parameter.required else []
