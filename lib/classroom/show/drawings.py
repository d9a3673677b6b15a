"""Displays that are drawn as SVG in the page's own colours: charts, and graphs of boxes and arrows."""

import io
import logging
import re
import warnings
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from graphlib import TopologicalSorter
from itertools import pairwise
from math import ceil
from statistics import fmean
from typing import TYPE_CHECKING, Any

from lib.classroom.show.display import Display, entry, is_number, record, render, safe_text, state_tone
from lib.errors import WorkshopError, listing
from lib.supervisor import Outcome

if TYPE_CHECKING:
    from matplotlib.axes import Axes

COLOURS = ["#3b82f6", "#e08600", "#16a34a", "#a855f7", "#ef4444", "#0d9488", "#db2777", "#888888"]
MOST_BARS = 40
MOST_TICKS = 8
LONGEST_LABEL = 50
# matplotlib knows no `currentColor`, so this one stands in for it until the SVG is written.
INK = "#010203"
STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.alpha": 0.15,
    **dict.fromkeys(["text.color", "axes.edgecolor", "grid.color", "xtick.color", "ytick.color"], INK),
}

LETTER_WIDTH = 7.4
BOX_HEIGHT = 30
ROW_HEIGHT = 48
GAP = 56
MARGIN = 6
LANE = 6
MOST_BOXES = 60


def line_chart(rows: Iterable[Any], *, x: str, y: str, by: str | None = None, title: str = "") -> Display:
    """Field `y` against field `x`, with a line for each value of field `by`."""
    lines: dict[str, dict[Any, float]] = {}
    for row in map(record, rows):
        line = lines.setdefault(str(_field(row, by)) if by else y, {})
        if _field(row, x) in line:
            raise WorkshopError(
                f"Several rows have {x} {row[x]!r:.80}. Name the field that parts them in by=."
            )
        line[row[x]] = _number(_field(row, y))
    shown = dict(list(lines.items())[: len(COLOURS)])
    steps = sorted({step for line in shown.values() for step in line})
    places = {step: step if is_number(step) else index for index, step in enumerate(steps)}

    def draw(axes: "Axes") -> None:
        drawn = []
        for line, colour in zip(shown.values(), COLOURS, strict=False):
            points = sorted((places[step], value) for step, value in line.items())
            drawn += axes.plot(
                *zip(*points, strict=True), color=colour, marker="." if len(points) < 60 else ""
            )
        ticks = steps[:: ceil(len(steps) / MOST_TICKS)]
        axes.set_xticks([places[step] for step in ticks], [safe_text(step, LONGEST_LABEL) for step in ticks])
        axes.update_datalim([(places[steps[0]], 0)])
        axes.autoscale_view()
        axes.yaxis.set_major_formatter(lambda value, _: _short(value))
        axes.grid(axis="y")
        names = [safe_text(name, LONGEST_LABEL) for name in shown]
        axes.legend(drawn, names, frameon=False, loc="upper left", bbox_to_anchor=(1, 1))

    summary = f"Line chart of {y} by {x}: {', '.join(shown)}"
    return _chart(draw, 3, title or f"{y} by {x}", summary, len(shown), len(lines))


def bar_chart(values: Mapping[str, float], *, title: str = "", unit: str = "") -> Display:
    """A bar for each label."""
    shown = [
        (safe_text(label, LONGEST_LABEL), _number(value)) for label, value in list(values.items())[:MOST_BARS]
    ]
    amounts = [f"{entry(value)} {safe_text(unit, LONGEST_LABEL)}".strip() for _, value in shown]

    def draw(axes: "Axes") -> None:
        bars = axes.barh(range(len(shown)), [value for _, value in shown], height=0.6, color=COLOURS[0])
        axes.bar_label(bars, amounts, padding=4)
        axes.set_yticks(range(len(shown)), [label for label, _ in shown])
        axes.invert_yaxis()
        axes.margins(x=0.2)
        axes.set_xticks([])
        axes.spines["bottom"].set_visible(False)

    said = (f"{label}: {amount}" for (label, _), amount in zip(shown, amounts, strict=True))
    return _chart(draw, 0.2 + 0.35 * len(shown), title, "; ".join(said), len(shown), len(values))


def _field(row: Mapping[str, Any], name: str) -> Any:
    if name not in row:
        raise WorkshopError(f"A row has no field {name!r:.80}. It has: {listing(row)}.")
    return row[name]


def _number(value: Any) -> float:
    if not is_number(value):
        raise WorkshopError(f"A chart needs numbers, and got {safe_text(repr(value), 80)}.")
    return value if isinstance(value, int) else float(value)


def _short(value: float) -> str:
    for size, word in ((1e12, "trillion"), (1e9, "billion"), (1e6, "million")):
        if abs(value) >= size:
            return f"{value / size:g} {word}"
    return f"{value:,g}"


def _chart(
    draw: Callable[["Axes"], None], height: float, title: str, summary: str, shown: int, total: int
) -> Display:
    if not total:
        return render("note", text="There is no data to draw.", tone="warn")
    return render(
        "chart", svg=Display(_svg(draw, height)), title=title, summary=summary, left_out=total - shown
    )


def _svg(draw: Callable[["Axes"], None], height: float) -> str:
    # On first use matplotlib would report that it builds its font cache, and where.
    logging.getLogger("matplotlib").setLevel(logging.ERROR)
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    picture = io.StringIO()
    with rc_context(STYLE), warnings.catch_warnings():
        # It warns of each letter that its font lacks, but the browser draws the text, in its own fonts.
        warnings.simplefilter("ignore", UserWarning)
        figure = Figure(figsize=(7, height))
        draw(figure.add_subplot())
        no_metadata = dict.fromkeys(["Creator", "Date", "Format", "Type"])
        figure.savefig(picture, format="svg", transparent=True, bbox_inches="tight", metadata=no_metadata)
    svg = picture.getvalue()
    # Its one style rule is for `*`, which would reach the whole page.
    svg = re.sub(r"<style.*?</style>", "", svg[svg.index("<svg") :], flags=re.DOTALL)
    return svg.replace(INK, "currentColor")


@dataclass(frozen=True)
class Arrow:
    source: Hashable
    target: Hashable
    label: str = ""
    tone: str = ""
    dashed: bool = False


@dataclass
class Box:
    """A box, centred on `x` and `y`. One with no label keeps a row free for an arrow that passes through."""

    label: str = ""
    tone: str = ""
    x: float = 0
    y: float = 0

    @property
    def width(self) -> float:
        return len(self.label) * LETTER_WIDTH + 24 if self.label else 0


@dataclass(frozen=True)
class Curve:
    arrow: Arrow
    path: str
    head: str
    label_at: tuple[float, float]


@dataclass(frozen=True)
class Drawing:
    boxes: list[Box]
    curves: list[Curve]
    width: float
    height: float


def graph(compiled: Any, title: str = "The graph") -> Display:
    """A compiled LangGraph. Its own `draw_mermaid_png` would call a web service."""
    drawable = compiled.get_graph()
    ends = ("__start__", "__end__")
    boxes: dict[Hashable, Box] = {
        name: Box(name.strip("_")) if name in ends else Box(name, "info") for name in drawable.nodes
    }
    arrows = [
        Arrow(edge.source, edge.target, str(edge.data or ""), dashed=edge.conditional)
        for edge in drawable.edges
    ]
    return _drawn(boxes, arrows, title, "A dashed arrow is a choice that is made during the run.")


def calls(outcome: Outcome) -> Display:
    """Who called whom in one run of the supervisor."""
    boxes: dict[Hashable, Box] = {"user": Box(outcome.user_id), "supervisor": Box("supervisor", "model")}
    arrows = [Arrow("user", "supervisor")]
    for delegation in outcome.delegations:
        agent = ("agent", delegation.agent_id)
        tone = state_tone(delegation.status)
        boxes[agent] = Box(delegation.agent_id, "info")
        arrows.append(Arrow("supervisor", agent, "" if tone == "good" else delegation.status, tone))
        declined = [(each.tool, each.arguments) for each in delegation.changes if each.state == "declined"]
        for step in delegation.report.steps if delegation.report else ():
            state = "failed" if step.failed else "completed"
            if step.failed and (step.tool, step.arguments) in declined:
                state = "declined"
            tool, tone = (agent, step.tool, state), state_tone(state)
            boxes[tool] = Box(step.tool, tone)
            arrows.append(Arrow(agent, tool, "" if tone == "good" else state, tone))
    for missing in outcome.missing:
        agent = ("agent", missing.agent_id or "")
        if missing.agent_id and agent not in boxes:
            boxes[agent] = Box(missing.agent_id, "bad")
            arrows.append(Arrow("supervisor", agent, "not called", "bad", dashed=True))
    return _drawn(boxes, arrows, "Who called whom", "Agents are called over A2A, and read data over MCP.")


def _drawn(boxes: dict[Hashable, Box], arrows: list[Arrow], title: str, legend: str) -> Display:
    shown = {
        name: replace(box, label=safe_text(box.label, LONGEST_LABEL))
        for name, box in list(boxes.items())[:MOST_BOXES]
    }
    if len(shown) < len(boxes):
        legend += f" Cut: {len(boxes) - len(shown)} more boxes are not drawn."
    arrows = [arrow for arrow in dict.fromkeys(arrows) if arrow.source in shown and arrow.target in shown]
    summary = "; ".join(
        f"{shown[arrow.source].label} → {shown[arrow.target].label}{arrow.label and f' ({arrow.label})'}"
        for arrow in arrows
    )
    return render("drawing", drawing=lay_out(shown, arrows), title=title, summary=summary, legend=legend)


def lay_out(boxes: Mapping[Hashable, Box], arrows: list[Arrow]) -> Drawing:
    backwards = _closing_cycles(boxes, arrows)
    ends = {a: (a.target, a.source) if a in backwards else (a.source, a.target) for a in arrows}
    column_of = _columns(boxes, [(left, right) for left, right in ends.values() if left != right])
    columns: list[list[Box]] = [[] for _ in range(max(column_of.values()) + 1)]
    for name, box in boxes.items():
        columns[column_of[name]].append(box)
    routes = {}
    for arrow, (left, right) in ends.items():
        passes = {index: Box() for index in range(column_of[left] + 1, column_of[right])}
        for index, box in passes.items():
            columns[index].append(box)
        routes[arrow] = [boxes[left], *passes.values(), boxes[right]]
    width, height = _place(columns, routes)
    pairs = list(ends.values())
    curves = [_curve(a, routes[a], a in backwards, pairs.count(ends[a]) > 1) for a in routes]
    return Drawing(list(boxes.values()), curves, width, height)


def _closing_cycles(names: Iterable[Hashable], arrows: list[Arrow]) -> set[Arrow]:
    """The arrows that lead back to where a walk from the first box has come from."""
    visited: set[Hashable] = set()
    closing = set()

    def walk(name: Hashable, path: set[Hashable]) -> None:
        if name in visited:
            return
        visited.add(name)
        for arrow in arrows:
            if arrow.source == name and arrow.target in path:
                closing.add(arrow)
            elif arrow.source == name:
                walk(arrow.target, path | {arrow.target})

    for name in names:
        walk(name, {name})
    return closing


def _columns(names: Iterable[Hashable], links: list[tuple[Hashable, Hashable]]) -> dict[Hashable, int]:
    before = {name: [left for left, right in links if right == name] for name in names}
    column_of: dict[Hashable, int] = {}
    for name in TopologicalSorter(before).static_order():
        column_of[name] = max((column_of[left] + 1 for left in before[name]), default=0)
    return column_of


def _place(columns: list[list[Box]], routes: Mapping[Arrow, list[Box]]) -> tuple[float, float]:
    """Put each box near those that point at it, so that few arrows cross. Return the size of it all."""
    feeding: dict[int, list[Box]] = {}
    label_width: dict[int, float] = {}
    for arrow, route in routes.items():
        label_width[id(route[0])] = max(label_width.get(id(route[0]), 0), len(arrow.label) * LETTER_WIDTH)
        for left, right in pairwise(route):
            feeding.setdefault(id(right), []).append(left)
    height = max(map(len, columns)) * ROW_HEIGHT + 4 * MARGIN
    x = width = float(MARGIN)
    for column in columns:
        column.sort(key=lambda box: fmean([left.y for left in feeding.get(id(box), [box])]))
        widest = max(box.width for box in column)
        for row, box in enumerate(column):
            box.x, box.y = x + widest / 2, height / 2 + (row - (len(column) - 1) / 2) * ROW_HEIGHT
        width = x + widest + MARGIN
        x += widest + GAP + max(label_width.get(id(box), 0) for box in column)
    return width, height


def _curve(arrow: Arrow, route: list[Box], backwards: bool, shares_ends: bool) -> Curve:
    first, last = route[0], route[-1]
    if first is last:
        top = first.y - BOX_HEIGHT / 2
        loop, head = f"M{first.x - 12:g},{top:g} c0,-22 24,-22 24,0", f"M{first.x + 12:g},{top:g} l-5,-7 h8z"
        return Curve(arrow, loop, head, (first.x, top - 19))
    lane = 0
    if shares_ends:
        lane = LANE if backwards else -LANE
    points = [
        (first.x + first.width / 2, first.y + lane),
        *((box.x, box.y) for box in route[1:-1]),
        (last.x - last.width / 2, last.y + lane),
    ]
    # The label stands on a straight piece, where no other arrow of the same box runs.
    x, y = points[1]
    label_width = len(arrow.label) * LETTER_WIDTH
    points.insert(1, (x - label_width, y))
    path = "M{:g},{:g}".format(*points[0])
    for (x1, y1), (x2, y2) in pairwise(points):
        path += f" C{(x1 + x2) / 2:g},{y1:g} {(x1 + x2) / 2:g},{y2:g} {x2:g},{y2:g}"
    tip, length = (points[0], 8) if backwards else (points[-1], -8)
    head = f"M{tip[0]:g},{tip[1]:g} l{length},-4 v8z"
    return Curve(arrow, path, head, (x - label_width / 2 - 4, y + (14 if lane > 0 else -6)))
