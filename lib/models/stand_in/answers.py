"""Tool results as Markdown. Nothing is computed: every figure is a tool's own."""

import json
import re
from typing import Any

from lib.models.stand_in.conversation import Result, parse_json
from lib.models.stand_in.wire import Json
from lib.models.stand_in.words import SUPERLATIVES, stems, words_in

MOST_ROWS = 100
PRICE_WORDS = {"cheapest", "priciest", "expensive"}


def is_document(text: str) -> bool:
    return bool(re.match(r"\s*#{1,3} \S", text))


def report(result: Result, request: str) -> str:
    """The call is always named, so that the reader sees which question the data answers."""
    if is_document(result.text):
        return result.text.strip()
    shown = ", ".join(
        f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in result.arguments.items()
    )
    call = " ".join(f"{result.tool}({shown})".replace("`", "'").split())
    return f"`{call}` returned:\n\n{_markdown(parse_json(result.text), request)}"


def _markdown(value: object, request: str) -> str:
    if isinstance(value, list):
        return _list(value, request) if value else "Nothing."
    if not isinstance(value, dict):
        return (value.strip() or "Nothing.") if isinstance(value, str) else _cell(value)
    fields = _with_records(value)
    is_partial = bool(fields.get("truncated"))
    blocks = [_markdown(each, "" if is_partial else request) for each in fields.values() if _is_long(each)]
    line = " ".join(
        f"{name}: {'none' if each == [] else _cell(each, name).rstrip('.')}."
        for name, each in fields.items()
        if not _is_long(each) and (name, each) != ("truncated", False)
    )
    return "\n\n".join([*blocks, line]).strip() or "Nothing."


def _with_records(fields: Json) -> Json:
    """Turn `columns` and `rows`, as database tools give them, into records."""
    columns, rows = fields.get("columns"), fields.get("rows")
    if not (
        isinstance(columns, list) and isinstance(rows, list) and all(isinstance(row, list) for row in rows)
    ):
        return fields
    # Two columns may share a name; trailing spaces keep both, and do not show.
    names = [str(name) + " " * columns[:position].count(name) for position, name in enumerate(columns)]
    rest = {name: value for name, value in fields.items() if name != "columns"}
    return rest | {"rows": [dict(zip(names, row, strict=False)) for row in rows]}


def _is_long(value: object) -> bool:
    return _are_records(value) or (isinstance(value, str) and "\n" in value)


def _are_records(value: object) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(each, dict) and each for each in value)


def _list(items: list[Any], request: str) -> str:
    shown = items[:MOST_ROWS]
    blocks = [_table(shown)] if _are_records(items) else ["\n".join(f"- {_cell(item)}" for item in shown)]
    if len(items) > MOST_ROWS:
        blocks.append("There are more, which I left out.")
    return "\n\n".join([*_extreme(items, request), *blocks] if _are_records(items) else blocks)


def _table(records: list[Json]) -> str:
    columns = list(dict.fromkeys(name for record in records for name in record))
    rows = [[_cell(record.get(name), name) for name in columns] for record in records]
    return "\n".join(
        f"| {' | '.join(row)} |" for row in [[_cell(name) for name in columns], ["---"] * len(columns), *rows]
    )


def _cell(value: object, column: str = "") -> str:
    if isinstance(value, bool) or value is None:
        return {True: "yes", False: "no", None: ""}[value]
    if isinstance(value, int | float):
        is_amount = abs(value) >= 10_000 and not {"id", "code", "number"} & set(words_in(column))
        return f"{value:,}" if is_amount else str(value)
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return " ".join(text.split()).replace("|", "\\|")


def _extreme(records: list[Json], request: str) -> list[str]:
    """Point at the highest or lowest row, if the request names one column and no sum is needed."""
    words = words_in(request)
    asked = stems(request) | (stems("price") if PRICE_WORDS & set(words) else set())
    picks = {SUPERLATIVES[word] for word in words if word in SUPERLATIVES}
    named = [name for name in records[0] if stems(name) & asked]
    measures = [name for name in named if all(type(record.get(name)) in (int, float) for record in records)]
    texts = [name for name, value in records[0].items() if isinstance(value, str)]
    labels = [name for name in texts if name in named] or texts[:2]
    names = [" ".join(_cell(record.get(label)) for label in labels) for record in records]
    if not picks or len(records) == 1:
        return []
    if len(picks) > 1 or len(measures) != 1 or len(set(names)) < len(names):
        return ["I cannot tell from these rows which is the highest or lowest in the sense that you mean."]
    pick, measure = picks.pop(), measures[0]
    best = pick(record[measure] for record in records)
    holders = ", ".join(name for name, record in zip(names, records, strict=True) if record[measure] == best)
    return [f"Of these, the {'highest' if pick is max else 'lowest'} {measure} is {_cell(best)}: {holders}."]
