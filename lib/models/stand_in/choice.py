"""Which tool a request is for, if any."""

import re

from lib.models.stand_in.arguments import Filling, fill
from lib.models.stand_in.tokens import Token
from lib.models.stand_in.tools import Tool
from lib.models.stand_in.words import stems


def choose(tools: list[Tool], tokens: list[Token], usual_year: str | None = None) -> Filling | None:
    if re.match(r"(?:please )?(?:don't|do not|never)\b", " ".join(token.word for token in tokens[:3])):
        return None
    asked = _topics(tokens)
    fillings = [fill(tool, tokens, usual_year) for tool in tools]
    fitting = [each for each in fillings if _fits(each, tokens, asked)]
    return max(fitting, key=lambda each: _score(each, asked), default=None)


def _topics(tokens: list[Token]) -> frozenset[str]:
    topics = stems(" ".join(token.value for token in tokens if token.kind in ("word", "name", "sql")))
    return topics | {"sql"} if _has_sql(tokens) else topics


def _has_sql(tokens: list[Token]) -> bool:
    return any(token.kind == "sql" for token in tokens)


def _known(filling: Filling, asked: frozenset[str]) -> frozenset[str]:
    """The request's words that the tool's description has too, or that name one of its listed values."""
    return asked & filling.tool.vocabulary.union(*(each.value_words for each in filling.tool.parameters))


def _fits(filling: Filling, tokens: list[Token], asked: frozenset[str]) -> bool:
    """Sharing a word is not enough: "the rent of each flat" is no request for a list of flats."""
    tool, known = filling.tool, _known(filling, asked)
    takes_sql = any(each.kind == "sql" for each in tool.parameters)
    if _has_sql(tokens):
        return not tool.is_guide and bool(known) and all(each.kind != "sql" for each in filling.unplaced)
    if takes_sql and filling.missing:
        return "sql" in asked
    strange = [each for each in filling.unplaced if each.kind == "phrase"]
    if tool.is_guide:
        title = stems(tool.title)
        return 2 * len(known & title) > len(title) or (
            bool(known & title) and len(known) > max(1, len(strange))
        )
    head = next((position for position, token in enumerate(tokens) if not token.is_filler), 0)
    doubt = len(strange) + any(each.position == head for each in strange) / 2
    support = (
        len(known)
        + sum(each.required and each.kind != "prose" for each in tool.parameters)
        - len(filling.missing)
    )
    return bool(asked & tool.vocabulary or (known and not strange)) and support >= doubt


def _score(filling: Filling, asked: frozenset[str]) -> float:
    tool = filling.tool
    title = stems(tool.title)
    score = len(_known(filling, asked)) + 2 * len(asked & title) / max(1, len(title))
    score += len(filling.values) / 4 + tool.is_guide
    return score / 3 if filling.missing else score
