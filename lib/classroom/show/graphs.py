"""Displays made of boxes and arrows, laid out from left to right with no outside program."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from graphlib import TopologicalSorter
from itertools import pairwise
from statistics import fmean
from typing import Any

from lib.classroom.show.display import Display, render, safe_text, state_tone
from lib.supervisor import Outcome

LETTER_WIDTH = 7.4
BOX_HEIGHT = 30
ROW_HEIGHT = 48
GAP = 56
MARGIN = 6
LANE = 6

MOST_BOXES = 60
LONGEST_LABEL = 48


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
