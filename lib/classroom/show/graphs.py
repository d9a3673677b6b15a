"""Displays made of boxes and arrows."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

from lib.classroom.show.display import Display, render
from lib.classroom.show.layout import Arrow, Box, lay_out
from lib.classroom.show.values import text
from lib.supervisor import Outcome

MOST_BOXES = 60
LONGEST_LABEL = 48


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
        tone = state_tone(delegation.state)
        boxes[agent] = Box(delegation.agent_id, "info")
        arrows.append(Arrow("supervisor", agent, "" if tone == "good" else delegation.state, tone))
        for step in delegation.report.steps if delegation.report else ():
            tool, tone = (agent, step.tool, step.failed), "bad" if step.failed else "good"
            boxes[tool] = Box(step.tool, tone)
            arrows.append(Arrow(agent, tool, "failed" if step.failed else "", tone))
    for missing in outcome.missing:
        if missing.agent_id and (agent := ("agent", missing.agent_id)) not in boxes:
            boxes[agent] = Box(missing.agent_id, "bad")
            arrows.append(Arrow("supervisor", agent, "not called", "bad", dashed=True))
    return _drawn(boxes, arrows, "Who called whom", "Agents are called over A2A, and read data over MCP.")


def state_tone(state: str) -> str:
    """The colour of an A2A task's state."""
    tones = {"completed": "good", "submitted": "info", "working": "info", "input-required": "warn"}
    return tones.get(state, "bad")


def _drawn(boxes: dict[Hashable, Box], arrows: list[Arrow], title: str, legend: str) -> Display:
    shown = {
        name: replace(box, label=text(box.label, LONGEST_LABEL))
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
