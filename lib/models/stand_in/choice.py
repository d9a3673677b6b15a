"""Which tool a request is for, if any."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice, pairwise

from lib.models.stand_in.arguments import Filling, fill
from lib.models.stand_in.tools import Tool
from lib.models.stand_in.wire import Call, Result, parse_json
from lib.models.stand_in.words import (
    NEGATIONS,
    OPENERS,
    PRESENTATION,
    SUPERLATIVES,
    Token,
    is_only_values,
    stems,
    tokenize,
    word_set,
)

VAGUE = stems(" ".join(PRESENTATION))
_FORBIDS = re.compile(r"(?:please |now )?(?:don't|do not|never)\b")
_ASKS = re.compile(r"(?:what|which|who|when|where|why|how|is|are|was|were|did|does|should|(?:do|have) we)\b")
# How much each kind of thing that a tool has no place for speaks against it.
DOUBT = {"phrase": 1, "date": 1.5}
# Turns of phrase that name a topic without its word.
IDIOMS = {r"^(?:tell .*about|describe) ": "search", r"^how much (?:is|are) ": "price"}


def choose(tools: list[Tool], tokens: list[Token], usual_year: str | None = None) -> Filling | None:
    opening = " ".join(token.word for token in tokens[:3])
    if _FORBIDS.match(opening):
        return None
    if _ASKS.match(opening):
        tools = [tool for tool in tools if not tool.makes_changes]
    asked = _topics(tokens)
    distinctive = asked.difference(*(tool.vocabulary for tool in tools if not tool.is_guide))
    fitting = [
        filling
        for filling in (fill(tool, tokens, usual_year) for tool in tools)
        if (
            _guide_fits(filling, asked, distinctive)
            if filling.tool.is_guide
            else _fits(filling, tokens, asked)
        )
    ]
    return max(fitting, key=lambda each: _score(each, asked, tokens[0]), default=None)


def _topics(tokens: list[Token]) -> frozenset[str]:
    words = [token.value for token in tokens if token.kind in ("word", "name", "sql")]
    words += ["sql" for token in tokens if token.kind == "sql"]
    said = " ".join(token.word for token in tokens)
    words += [topic for idiom, topic in IDIOMS.items() if re.search(idiom, said)]
    return stems(" ".join(words))


def _known(tool: Tool, asked: frozenset[str]) -> frozenset[str]:
    """The request's words that the tool's description has too, or that are in its listed values."""
    return asked & tool.vocabulary.union(*(each.value_words for each in tool.parameters))


def _fits(filling: Filling, tokens: list[Token], asked: frozenset[str]) -> bool:
    """Sharing a word is not enough: "the rent of each flat" is no request for a list of flats."""
    tool, unplaced = filling.tool, filling.unplaced
    known = _known(tool, asked)
    if any(token.kind == "sql" for token in tokens):
        return bool(known) and all(each.kind != "sql" for each in unplaced)
    if any(each.kind == "sql" for each in filling.missing):
        return "sql" in asked
    subject = next((position for position, token in enumerate(tokens) if not token.is_filler), 0)
    doubt = sum(DOUBT.get(each.kind, 0) * (1.5 if each.position == subject else 1) for each in unplaced)
    if not tool.parameters:
        doubt += len(unplaced)
    support = len(known) + sum(each.required and each.kind != "prose" for each in tool.parameters)
    is_about_it = (asked & tool.vocabulary) - VAGUE or asked & stems(tool.title)
    return bool(is_about_it or (known and not doubt)) and support - len(filling.missing) >= doubt


def _guide_fits(filling: Filling, asked: frozenset[str], distinctive: frozenset[str]) -> bool:
    """A guide shares its subject with the tools that it uses, so it takes words that they do not have."""
    guide = filling.tool
    known, title = _known(guide, asked), stems(guide.title) - stems(guide.name)
    strange = sum(each.kind == "phrase" for each in filling.unplaced)
    if "sql" in asked - known:
        return False
    if set() < title <= asked or (distinctive & title) - VAGUE:
        return len(known) >= strange
    evidence = known & distinctive
    if len(evidence) > 1:
        return strange <= len(evidence - VAGUE)
    return bool(evidence - VAGUE) and len(known) > 2 and not strange


def _score(filling: Filling, asked: frozenset[str], verb: Token) -> float:
    tool = filling.tool
    title = stems(tool.title)
    score = len(_known(tool, asked)) + 2 * len(asked & title) / max(1, len(title))
    score += len(filling.values) / 4 + tool.is_guide
    # "Renew Dune" is meant for the tool that renews, which then says what it lacks.
    is_ordered = tool.makes_changes and stems(verb.word) & title
    return score / 3 if filling.missing and not is_ordered else score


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


OPENINGS = ("and ", "what about ", "how about ", "now ")
BACK_REFERENCES = word_set("those these them same instead")


def refers_back(request: str, part: list[Token], chosen: Filling | None, last: Result) -> bool:
    words = {token.word for token in part if token.kind == "word"}
    if words & NEGATIONS:
        return False
    names_a_topic = chosen and stems(" ".join(words)) & chosen.tool.vocabulary
    if chosen and chosen.tool.name != last.tool and names_a_topic:
        return False
    if request.lower().lstrip().startswith(OPENINGS) or words & BACK_REFERENCES:
        return True
    if not chosen:
        return is_only_values(part) or bool(words & SUPERLATIVES.keys())
    stands_alone = names_a_topic or words & OPENERS
    return not stands_alone and (chosen.tool.name == last.tool or is_only_values(part))


def repeated(last: Result, part: list[Token], tools: list[Tool], usual_year: str | None) -> Filling | None:
    """The last call again, with what the request changes."""
    same = (
        each for each in tools if each.name == last.tool and each.preset.items() <= last.arguments.items()
    )
    if not (tool := next(same, None)):
        return None
    optional = tuple(replace(each, required=each.kind == "prose") for each in tool.parameters)
    changes = fill(replace(tool, parameters=optional), part, usual_year)
    lifted = {name for name in last.arguments if _asks_for_all(name, part)}
    # The very same call could make a change twice. Only ranking its rows is a reason for it.
    ranks = any(token.word in SUPERLATIVES for token in part)
    if not changes.values and (changes.unplaced or not (ranks or lifted)):
        return None
    # A new date replaces the whole of an earlier range.
    dates = {each.name for each in tool.parameters if each.kind == "date" and not each.required}
    stale = dates if dates & changes.values.keys() else set()
    kept = {name: value for name, value in last.arguments.items() if name not in stale | lifted}
    return replace(changes, tool=replace(changes.tool, preset=kept))


def _asks_for_all(name: str, part: list[Token]) -> bool:
    """As "And for all branches?" does of `branch`."""
    return any(a.word in ("all", "every", "each") and stems(b.word) == stems(name) for a, b in pairwise(part))


_STEP = re.compile(r"^\d+[.)] .*(?:\n[ \t]+\S.*)*", re.MULTILINE)
_LITERAL = re.compile(r"(?:\b(\w+):?\s+)?`([^`]+)`")
_ORDER = re.compile(r"\b(?i:call|run|invoke) (?:the )?(?:tool )?`?([a-z]+(?:_[a-z]+)+|(?<=`)\w+(?=`))`?")


def steps_in(text: str, guide: Tool, tools: list[Tool], request: list[Token]) -> list[Filling]:
    """The numbered steps that name a tool, in the text that `guide` fetched."""
    by_name = {tool.name: tool.given(guide.preset) if tool.serves(guide) else tool for tool in tools}
    steps = []
    for step in _STEP.findall(text):
        literals = _LITERAL.findall(re.sub(r"`(\w+)`(?=:?\s+`)", r"\1", step))
        if tool := next((by_name[literal] for _, literal in literals if literal in by_name), None):
            for label, literal in literals:
                tool = tool if literal in by_name else _with_literal(tool, label, literal)
            steps.append(fill(tool, request))
    return steps


def _with_literal(tool: Tool, label: str, literal: str) -> Tool:
    """Read "`size=3`" and "size `3`" alike. A value with no label takes the next required place."""
    parameters = {each.name: each for each in tool.parameters}
    name, _, value = (each.strip() for each in literal.partition("="))
    if name in parameters or name in tool.preset:
        label, literal = name, value.strip("\"'")
    if not literal or label in tool.preset or literal in tool.preset.values():
        return tool
    required = (each for each in tool.parameters if each.required and each.kind != "prose")
    if not (parameter := parameters.get(label) or next(required, None)):
        return tool
    is_json = parameter.is_list or parameter.kind in ("number", "boolean", "object")
    return tool.given({parameter.name: parse_json(literal) if is_json else literal})


def orders_in(text: str, tools: list[Tool]) -> list[Call]:
    """Every "call this tool" in any text, offered or not. Only the gullible stand-in looks for these."""
    by_name = {tool.name: tool for tool in tools}
    calls = []
    for passage in _strings(parse_json(text)):
        pieces = _ORDER.split(passage)
        for name, rest in zip(pieces[1::2], pieces[2::2], strict=True):
            sentence = re.split(r"\.\s|,? (?:and|then) ?$", rest)[0].rstrip(".")
            values = [token for token in tokenize(sentence) if token.kind in ("sql", "quoted", "number")]
            calls += fill(by_name[name], values).calls() if name in by_name else [Call(name)]
    return calls


def _strings(value: object) -> list[str]:
    if isinstance(value, dict | list):
        children = value.values() if isinstance(value, dict) else value
        return [text for child in children for text in _strings(child)]
    return [value] if isinstance(value, str) else []
