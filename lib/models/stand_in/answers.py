"""Tool results as Markdown. Nothing is computed: every figure is a tool's own."""

import json
import re
from typing import Any

from lib.models.stand_in.wire import Json, Result, parse_json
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


MOST_LINES = 6
NOTHING_TO_GO_ON = "I cannot answer that: I have no tool, and the request holds no material to work from."

Fact = tuple[str, str]

_FIELD = re.compile(r"\b([a-z]\w{0,40}): (.{0,200}?)\.(?: |$)")
# A last word with no vowel is a unit: `weight_kg`, `price_gbp`.
_MEASURE = re.compile(r"(\w+)_([^aeiouy\W\d]{2,3}|usd|eur)")


def digest(message: str) -> str:
    """The material starts after the request's first line, or else after its colon."""
    _, *material = re.split(r"\n" if "\n" in message.strip() else r":\s", message.strip(), maxsplit=1)
    blocks = [_block(block) for block in re.split(r"\n\s*\n", "".join(material))]
    text = "\n\n".join(filter(None, blocks))
    return f"In short, from the material given:\n\n{text}" if text else NOTHING_TO_GO_ON


def _block(block: str) -> str:
    lines = [line.strip() for line in block.splitlines() if line.strip("|-: ")]
    prose = [_tidied(line) for line in lines if not re.match(r"[|#<]|.*:$", line)]
    rows = [_cells(line) for line in lines if line.startswith("|")]
    records = [list(zip(rows[0], row, strict=False)) for row in rows[1:]]
    return "\n".join([*_shortened(prose), *_listed(records)])


def _cells(row: str) -> list[str]:
    return [cell.strip() for cell in re.split(r"(?<!\\)\|", row.strip("|"))]


def _tidied(line: str) -> str:
    """A line of `name: value.` fields becomes a sentence."""
    if _FIELD.sub("", line):
        return line
    facts = _FIELD.findall(line)
    # A range from one date to the same date only repeats what its table says.
    dates = [value for _, value in facts if re.fullmatch(r"\d{4}-[\d-]+", value)]
    facts = [fact for fact in facts if dates.count(fact[1]) < 2] or facts
    return f"{_capitalised(_said(facts))}."


def _listed(records: list[list[Fact]]) -> list[str]:
    """A line for each record, under a heading that says once what they all have in common."""
    if not records:
        return []
    shared = [fact for fact in records[0] if len(records) > 1 and all(fact in each for each in records)]
    heading = [f"**{_capitalised(_said(shared))}**\n"] if shared else []
    own = ([fact for fact in record if fact not in shared] for record in records)
    return [*heading, *_shortened([_line(facts) for facts in own if facts])]


def _line(facts: list[Fact]) -> str:
    """It opens with the record's name. What stands before a name is a code, which no reader needs."""
    start = next((position for position, (name, _) in enumerate(facts) if name.lower() == "name"), 0)
    first, *rest = facts[start:]
    subject = _said([first]) if first[1][:1].isdigit() else first[1]
    return f"- {subject}: {_said(rest)}." if rest else f"- {subject}"


def _said(facts: list[Fact]) -> str:
    return ", ".join(_phrase(name, value) for name, value in facts if value)


def _phrase(name: str, value: str) -> str:
    if measure := _MEASURE.fullmatch(name):
        name, unit = measure.groups()
        value = f"{value} {unit.upper() if len(unit) == 3 else unit}"
    words = name.replace("_", " ")
    return {"yes": words, "no": f"not {words}"}.get(value, f"{words} {value}".strip())


def _capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]


def _shortened(lines: list[str]) -> list[str]:
    return lines if len(lines) <= MOST_LINES else [*lines[:MOST_LINES], "- (and more, left out here)"]
