"""Requests that lean on an earlier one, such as "And in Oslo?"."""

from dataclasses import replace
from itertools import pairwise

from lib.models.stand_in.arguments import Filling, fill
from lib.models.stand_in.conversation import Result
from lib.models.stand_in.tokens import Token, is_only_values
from lib.models.stand_in.tools import Tool
from lib.models.stand_in.words import NEGATIONS, OPENERS, SUPERLATIVES, stems, word_set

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
