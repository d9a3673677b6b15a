"""Displays of A2A agents: their cards, their tasks, and what a supervisor made of them."""

import time
from collections.abc import AsyncIterable
from typing import Any

from a2a.types import AgentCard
from IPython.display import DisplayHandle

from lib.a2a_framework.replies import Reply
from lib.classroom.show.display import Display, render
from lib.classroom.show.graphs import state_tone
from lib.classroom.show.values import MOST_ITEMS, plain
from lib.classroom.show.words import markdown, note
from lib.errors import WorkshopError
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
