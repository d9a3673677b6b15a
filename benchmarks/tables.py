"""Figures and their targets, as Markdown."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple


class Target(NamedTuple):
    words: str
    is_met: Callable[[float, float], bool]


class Figure(NamedTuple):
    """Less is better, in every unit."""

    work: str
    baseline_name: str
    ours_and_theirs: Sequence[float]
    target: Target | None = None
    unit: str = "ms"


def faster(times: float) -> Target:
    return Target(f"{times:g}× faster" if times > 1 else "no slower", lambda ours, base: ours * times <= base)


def within(times: float) -> Target:
    return Target(f"at most {times:g}×", lambda ours, base: ours <= times * base)


def under(limit: float) -> Target:
    return Target(f"under {limit:g}", lambda ours, _: ours < limit)


def comparison(figures: Iterable[Figure]) -> str:
    return table(["Work", "Baseline", "Ours", "Theirs", "Ours ÷ theirs", "Target"], map(_row, figures))


def _row(figure: Figure) -> list[str]:
    work, name, (ours, baseline), target, unit = figure
    goal = verdict(target.words, target.is_met(ours, baseline)) if target else ""
    return [work, name, f"{number(ours)} {unit}", f"{number(baseline)} {unit}", number(ours / baseline), goal]


def verdict(target: str, is_met: bool) -> str:
    return f"{target}: {'met' if is_met else '**missed**'}"


def number(value: float) -> str:
    """Three digits are more than a timing can promise."""
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def table(header: Sequence[str], rows: Iterable[Sequence[str | float]]) -> str:
    cells = [[cell if isinstance(cell, str) else number(cell) for cell in row] for row in rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in [header, ["---"] * len(header), *cells])
