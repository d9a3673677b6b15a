"""Displays of what an agent did."""

from collections.abc import Mapping
from typing import Any

from lib.classroom.show.agents import outcome
from lib.classroom.show.display import Display, render
from lib.classroom.show.tables import scorecard, table
from lib.classroom.show.values import MOST_ITEMS
from lib.classroom.show.words import markdown, note
from lib.runs import Run


def run(run: Run) -> Display:
    """The question, each tool call with its result, the answer and its caveats."""
    return render("run", run=run, steps=run.steps[:MOST_ITEMS], answer=markdown(run.answer))


def waterfall(run: Run) -> Display:
    """Where a run's time and tokens went."""
    return render("waterfall", run=run, spans=run.spans[:MOST_ITEMS], total=run.seconds or 1)


def side_by_side(panels: Mapping[str, Any]) -> Display:
    """A panel for each label: a display, a run, an outcome, a scorecard, text, or a list of these."""
    return render("side_by_side", panels={label: _displays(value) for label, value in panels.items()})


def _displays(value: Any) -> list[Display]:
    if isinstance(value, list | tuple) and not any(isinstance(item, Mapping) for item in value):
        return [display for item in value for display in _displays(item)]
    if isinstance(value, Display):
        return [value]
    if isinstance(value, str):
        return [markdown(value)]
    if isinstance(value, Exception):
        return [note(str(value), "bad")]
    # Known by a field, since importing their classes would import LangChain.
    by_field: dict[str, Any] = {"delegations": outcome, "steps": run, "points": scorecard}
    return [next((show for field, show in by_field.items() if hasattr(value, field)), table)(value)]
