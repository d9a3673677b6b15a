"""Which tool a request is for, if any."""

import re

from lib.models.stand_in.arguments import Filling, fill
from lib.models.stand_in.tokens import Token
from lib.models.stand_in.tools import Tool
from lib.models.stand_in.words import PRESENTATION, stems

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
