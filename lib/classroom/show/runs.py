"""Displays of what agents did: a run, an A2A task, a supervisor's outcome, and these side by side."""

import time
from collections.abc import AsyncIterable, Mapping
from typing import Any

from a2a.types import AgentCard
from IPython.display import DisplayHandle

from lib.a2a_framework.replies import Reply
from lib.classroom.scoring import Scorecard
from lib.classroom.show.display import MOST_ITEMS, Display, markdown, note, plain, render
from lib.classroom.show.graphs import state_tone
from lib.classroom.show.tables import scorecard, table
from lib.errors import WorkshopError
from lib.runs import Run
from lib.supervisor import Outcome


def card(card: AgentCard | dict[str, Any]) -> Display:
    """An agent card, or the JSON of one."""
    fields = plain(card)
    return render("card", card=fields, schemes=[*map(_scheme, fields.get("securitySchemes", {}).values())])


def _scheme(scheme: dict[str, Any]) -> str:
    if key := scheme.get("apiKeySecurityScheme"):
        return f"API key, in the {key.get('location')} `{key.get('name')}`"
    if flow := scheme.get("oauth2SecurityScheme", {}).get("flows", {}).get("clientCredentials"):
        return f"OAuth2 client credentials, exchanged for a token at `{flow.get('tokenUrl')}`"
    return ", ".join(scheme)


async def task(replies: AsyncIterable[Reply]) -> Reply:
    """Show a task's events as they come from `client.stream(...)`, and return the last."""

    view: Any = DisplayHandle()  # type: ignore[no-untyped-call]
    view.display(note("Waiting for the task's first event."))
    began = time.perf_counter()
    events: list[tuple[float, Reply]] = []
    async for reply in replies:
        events.append((time.perf_counter() - began, reply))
        view.update(_task_so_far(events))
    if not events:
        raise WorkshopError("The stream gave no event. One that has been read is empty: open a new one.")
    return events[-1][1]


def _task_so_far(events: list[tuple[float, Reply]]) -> Display:
    _, latest = events[-1]
    answer = markdown(latest.text) if latest.text and latest.text != latest.note else None
    return render(
        "task", events=events[-MOST_ITEMS:], total=len(events), latest=latest, answer=answer, tone=state_tone
    )


def outcome(outcome: Outcome) -> Display:
    """What the supervisor delegated, what it could not, and its answer."""
    return render("outcome", run=outcome, answer=markdown(outcome.answer), tone=state_tone)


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
    if isinstance(value, Outcome):
        return [outcome(value)]
    if isinstance(value, Run):
        return [run(value)]
    return [scorecard(value) if isinstance(value, Scorecard) else table(value)]
