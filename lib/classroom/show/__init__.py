"""Displays for the notebooks: `show.token(session)`, `show.run(run)` and the rest.

Each needs no network and no script, suits a light or a dark theme, and keeps credentials out of sight.
"""

from lib.classroom.show.display import Display, code, markdown, note
from lib.classroom.show.drawings import bar_chart, calls, graph, line_chart
from lib.classroom.show.runs import card, follow_runs, outcome, quietly, run, side_by_side, task, waterfall
from lib.classroom.show.tables import audit, exchange, grid, scorecard, table, token

__all__ = [
    "Display",
    "audit",
    "bar_chart",
    "calls",
    "card",
    "code",
    "exchange",
    "follow_runs",
    "graph",
    "grid",
    "line_chart",
    "markdown",
    "note",
    "outcome",
    "quietly",
    "run",
    "scorecard",
    "side_by_side",
    "table",
    "task",
    "token",
    "waterfall",
]
