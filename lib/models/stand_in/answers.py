"""What the stand-in writes: a tool's result as Markdown or, with no tools, a digest of its material.

Nothing is computed: every figure is a tool's own.
"""

import json
import re
from itertools import pairwise

from lib.models.stand_in.wire import Json, Result, parse_json
from lib.models.stand_in.words import SUPERLATIVES, Token, stems, topics_of, words_in

MOST_ROWS = 100
MOST_LINES = 6
REAL_MODEL = (
    "I am the offline stand-in, and go by words alone. "
    "A real model could answer yours, if your tools hold the data: see docs/models.md."
)
KINDS_OF_SUMMARY = stems("summary memo email briefing report note line up")

Fact = tuple[str, str]

_FIELD = re.compile(r"\b([a-z]\w{0,40}): (.{0,200}?)\.(?: |$)")
# A last word with no vowel is a unit: `weight_kg`, `price_gbp`.
_MEASURE = re.compile(r"(\w+)_([^aeiouy\W\d]{2,3}|usd|eur)")


class Unanswered(Exception):
    """A result does not hold what was asked for. The message says what it lacks."""


def report(result: Result, question: list[Token], period: str = "", *, alone: bool = True) -> str:
    """A result under the call that gave it, so that the reader sees which question the data answers."""
    if re.match(r"\s*#{1,3} \S", result.text):
        return result.text.strip()
    shown = ", ".join(
        f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in result.arguments.items()
    )
    call = " ".join(f"{result.tool}({shown})".replace("`", "'").split())
    return (
        f"`{call}` returned{period}:\n\n{_markdown(parse_json(result.text), question, alone) or 'Nothing.'}"
    )


def _markdown(value: object, question: list[Token], alone: bool) -> str:
    """One table, which is the one that the question names or else the first, and then the single values."""
    if not isinstance(value, dict | list):
        return value.strip() if isinstance(value, str) else _cell(value)
    if isinstance(value, list) and not _are_records(value):
        return "\n".join(f"- {_cell(item)}" for item in value[:MOST_ROWS])
    fields = _with_records(value) if isinstance(value, dict) else {"rows": value}
    tables = {name: each for name, each in fields.items() if _are_records(each)}
    singles = {name: each for name, each in fields.items() if name not in tables}
    blocks = []
    if tables:
        asked = topics_of(question)
        named = [name for name in tables if set() < stems(name) <= asked]
        records = tables[named[0] if len(named) == 1 else next(iter(tables))]
        singles = {name: each for name, each in singles.items() if not isinstance(each, dict)}
        blocks = [*_findings(records, singles, question, alone), _table(records[:MOST_ROWS])]
        if len(records) > MOST_ROWS:
            blocks.append("There are more, which I left out.")
    blocks += [each for each in singles.values() if isinstance(each, str) and "\n" in each]
    line = " ".join(
        f"{name}: {'none' if each == [] else _cell(each, name).rstrip('.')}."
        for name, each in singles.items()
        if each not in blocks and (name, each) != ("truncated", False)
    )
    return "\n\n".join([*blocks, line]).strip()


def _findings(records: list[Json], singles: Json, question: list[Token], alone: bool) -> list[str]:
    """The highest or lowest row, if that is asked. It raises if the answer would need any arithmetic."""
    words, asked = {token.word for token in question}, topics_of(question)
    if "sql" in asked:
        return []
    numbers = [name for name, each in singles.items() if type(each) in (int, float)]
    columns = [name for name in records[0] if all(type(each.get(name)) in (int, float) for each in records)]
    measures = [name for name in columns if stems(name) & asked]
    totals = [name for name in numbers if "total" in words_in(name)]
    if words & {"total", "overall"} and not (alone and (totals or len(records) == 1 or "many" in words)):
        raise Unanswered("the result has no such total, and I do no sums")
    texts = [name for name, value in records[0].items() if isinstance(value, str)]
    counted = [second.word for first, second in pairwise(question) if first.word == "many"]
    has_count = "count" in numbers and not stems(" ".join(counted)) & stems(" ".join(texts))
    if words & {"many", "count", "number"} and not (measures or has_count):
        raise Unanswered("the result has no such count, and I do not count")
    if "much" in words and not (measures or totals):
        raise Unanswered("the result has no such amount")
    picks = {SUPERLATIVES[word] for word in words & SUPERLATIVES.keys()}
    if not picks:
        return []
    labels = [name for name in texts if stems(name) & asked] or texts[:2]
    names = [" ".join(_cell(record.get(label)) for label in labels) for record in records]
    is_whole = alone and not singles.get("truncated") and not words & {"each", "every", "per"}
    if not is_whole or len(picks) > 1 or len(measures) != 1 or len(set(names)) < len(names):
        raise Unanswered(
            "I can rank only the rows of one whole result, by one column that the question names"
        )
    pick, measure = picks.pop(), measures[0]
    best = pick(record[measure] for record in records)
    holders = ", ".join(name for name, record in zip(names, records, strict=True) if record[measure] == best)
    return [f"Of these, the {'highest' if pick is max else 'lowest'} {measure} is {_cell(best)}: {holders}."]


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


def _are_records(value: object) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(each, dict) and each for each in value)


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


def digest(message: str) -> str:
    """Shorten and tidy the material, which starts after the request's first line, or else after its colon."""
    request, *material = re.split(r"\n" if "\n" in message.strip() else r":\s", message.strip(), maxsplit=1)
    blocks = [_block(block) for block in re.split(r"\n\s*\n", "".join(material))]
    text = "\n\n".join(filter(None, blocks))
    if text and stems(request) & KINDS_OF_SUMMARY:
        return f"In short, from the material given:\n\n{text}"
    return (
        "I cannot answer that: with no tool, I can only shorten material that comes with the request. "
        f"Ask for the figures, and add “Then write a summary.” {REAL_MODEL}"
    )


def _block(block: str) -> str:
    lines = [line.strip() for line in block.splitlines() if line.strip("|-: ")]
    prose = [_tidied(line) for line in lines if not re.match(r"[|#<]|.*:$", line) and REAL_MODEL not in line]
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
