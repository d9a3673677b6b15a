"""With no tools, all that the stand-in can do is shorten the material that it is handed."""

import re

MOST_LINES = 6
NOTHING_TO_GO_ON = "I cannot answer that: I have no tool, and the request holds no material to work from."


def digest(message: str) -> str:
    """The material's own lines. It starts after the request's first line, or else after its colon."""
    _, *material = re.split(r"\n" if "\n" in message.strip() else r":\s", message.strip(), maxsplit=1)
    blocks = [_points(block) for block in re.split(r"\n\s*\n", "".join(material))]
    points = [point for block in blocks for point in _shortened(block)]
    if not points:
        return NOTHING_TO_GO_ON
    return "In short, from the material given:\n\n" + "\n".join(f"- {point}" for point in points)


def _points(block: str) -> list[str]:
    lines = [line.strip() for line in block.splitlines() if line.strip()]
    rows = [_cells(line) for line in lines if line.startswith("|") and line.strip("|-: ")]
    prose = [re.sub(r"^[-*] ", "", line) for line in lines if not re.match(r"[|#<]|.*:$", line)]
    return prose + [_sentence(rows[0], row) for row in rows[1:]]


def _sentence(header: list[str], row: list[str]) -> str:
    first, *rest = (f"{name} {cell}".strip() for name, cell in zip(header, row, strict=False))
    return f"{first}: {', '.join(rest)}" if rest else first


def _cells(row: str) -> list[str]:
    return [cell.strip() for cell in re.split(r"(?<!\\)\|", row.strip("|"))]


def _shortened(points: list[str]) -> list[str]:
    return points if len(points) <= MOST_LINES else [*points[:MOST_LINES], "(and more, left out here)"]
