"""With no tools, all that the stand-in can do is shorten and tidy the material that it is handed."""

import re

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
