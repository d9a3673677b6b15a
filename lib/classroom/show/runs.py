"""Displays of what agents do and did: a run, an A2A task and a supervisor's outcome, live or side by side."""

import asyncio
import time
from collections.abc import AsyncIterable, Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from a2a.types import AgentCard
from IPython.core.getipython import get_ipython
from IPython.display import DisplayHandle

from lib.a2a_framework.replies import Reply
from lib.classroom.scoring import Scorecard
from lib.classroom.show.display import MOST_ITEMS, Display, markdown, note, plain, render
from lib.classroom.show.tables import scorecard, table
from lib.errors import WorkshopError
from lib.runs import Change, Progress, Run, Step, set_display
from lib.supervisor import DelegatedPart, Outcome

REDRAW_SECONDS = 0.1
LIVE_RUNS = 8
LIVE_STEPS = 8
NOTHING = {"text/html": "", "text/plain": ""}

_is_quiet = ContextVar("is_quiet", default=False)


def run(run: Run, *, with_user: bool = True) -> Display:
    """The question, each tool call with its result, the answer and its caveats."""
    told = [str(change) for change in run.changes]
    return render(
        "run",
        run=run,
        with_user=with_user,
        steps=run.steps[:MOST_ITEMS],
        changing_tools={change.tool for change in run.changes},
        answer=markdown(run.answer, run.doubts),
        caveats=[caveat for caveat in run.caveats if caveat not in told],
    )


def outcome(outcome: Outcome, *, with_user: bool = True) -> Display:
    """What the supervisor delegated, what it could not, and its answer."""
    return render(
        "outcome",
        run=outcome,
        markdown=markdown,
        with_user=with_user,
        answer=markdown(outcome.answer, outcome.doubts),
        caveats=[caveat for caveat in outcome.caveats if caveat not in outcome.answer],
    )


def waterfall(run: Run) -> Display:
    """Where a run's time and tokens went."""
    return render("waterfall", run=run, spans=run.spans[:MOST_ITEMS], total=run.seconds or 1)


def side_by_side(panels: Mapping[str, Any]) -> Display:
    """A panel for each label: a display, a run, an outcome, a scorecard, text, or a list of these.

    Panels that do not fit beside each other stand below each other.
    """
    return render("side_by_side", panels={label: _displays(value, label) for label, value in panels.items()})


def _displays(value: Any, label: str) -> list[Display]:
    if isinstance(value, list | tuple) and not any(isinstance(item, Mapping) for item in value):
        return [display for item in value for display in _displays(item, label)]
    if isinstance(value, Display):
        return [value]
    if isinstance(value, str):
        return [markdown(value)]
    if isinstance(value, Exception):
        return [note(str(value), "bad")]
    if isinstance(value, Outcome):
        return [outcome(value, with_user=value.user_id not in str(label))]
    if isinstance(value, Run):
        return [run(value, with_user=value.user_id not in str(label))]
    return [scorecard(value) if isinstance(value, Scorecard) else table(value)]


def card(card: AgentCard | dict[str, Any]) -> Display:
    """An agent card, or the JSON of one."""
    fields = plain(card)
    return render("card", card=fields, schemes=[*map(_scheme, fields.get("securitySchemes", {}).values())])


def _scheme(scheme: dict[str, Any]) -> str:
    if key := scheme.get("apiKeySecurityScheme"):
        return f"API key, in the {key.get('location')} `{key.get('name')}`"
    if http := scheme.get("httpAuthSecurityScheme"):
        kind = http.get("bearerFormat") or "credential"
        return f"A {kind}, in the header `Authorization: {str(http.get('scheme')).title()} …`"
    if flow := scheme.get("oauth2SecurityScheme", {}).get("flows", {}).get("clientCredentials"):
        return f"OAuth2 client credentials, exchanged for a token at `{flow.get('tokenUrl')}`"
    return ", ".join(name.removesuffix("SecurityScheme") for name in scheme)


async def task(replies: AsyncIterable[Reply]) -> Reply:
    """Show a task's events as they come from `client.stream(...)`, and return the last."""
    began = time.perf_counter()
    rows: list[tuple[float, Reply]] = []
    latest: Reply | None = None
    output = _LiveOutput(lambda: _task_so_far(rows, latest))
    output.draw()
    try:
        async for latest in replies:
            # A further piece of the answer only lengthens the answer.
            if rows and _row_of(latest) == _row_of(rows[-1][1]):
                output.draw_soon()
            else:
                rows.append((time.perf_counter() - began, latest))
                output.draw()
    finally:
        output.draw()
    if not latest:
        raise WorkshopError("The stream gave no event. One that has been read is empty: open a new one.")
    return latest


def _row_of(reply: Reply) -> tuple[str, str, int]:
    return reply.state, reply.note, len(reply.task.artifacts)


def _task_so_far(rows: list[tuple[float, Reply]], latest: Reply | None) -> Display:
    if not latest:
        return note("Waiting for the task's first event.")
    doubts = latest.report.doubts if latest.report else []
    return render(
        "task",
        events=rows[-MOST_ITEMS:],
        total=len(rows),
        latest=latest,
        status=DelegatedPart(latest.agent_id, "", latest.state, changes=latest.changes).status,
        answer=markdown(latest.answer, doubts) if latest.answer and latest.answer != latest.note else None,
    )


def follow_runs() -> None:
    """From now on, show steps and text while a cell waits for `ask` or a supervisor, and clear them after."""
    if get_ipython():
        set_display(_LiveRuns().follow)


@contextmanager
def quietly() -> Iterator[None]:
    """Show no live runs inside the block."""
    token = _is_quiet.set(True)
    try:
        yield
    finally:
        _is_quiet.reset(token)


class _LiveOutput:
    """One output of a cell that is drawn again and again. It is empty while `picture` gives None."""

    def __init__(self, picture: Callable[[], Display | None]) -> None:
        self._picture = picture
        self._handle: Any = None
        self._timer: asyncio.TimerHandle | None = None

    def draw_soon(self) -> None:
        """Draw in a moment. A model sends far more pieces a second than a browser can draw."""
        self._timer = self._timer or asyncio.get_running_loop().call_later(REDRAW_SECONDS, self.draw)

    def draw(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
        picture = self._picture()
        if self._handle:
            self._handle.update(picture or NOTHING, raw=not picture)
        elif picture:
            self._handle = DisplayHandle()  # type: ignore[no-untyped-call]
            self._handle.display(picture)


@dataclass
class _Work:
    """What one agent has done so far."""

    agent_id: str = ""
    request: str = ""
    state: str = ""
    steps: list[Step] = field(default_factory=list)
    calls: list[str] = field(default_factory=list)
    text: str = ""


@dataclass(eq=False)
class _LiveRun:
    """A run so far. A supervisor's parts are under their numbers, and a run's own work is under None."""

    user_id: str
    question: str
    work: dict[int | None, _Work] = field(default_factory=dict)
    changes: dict[str, Change] = field(default_factory=dict)

    def take(self, event: Progress) -> None:
        work = self.work.setdefault(event.part, _Work(event.agent_id))
        if event.kind == "text":
            work.text += event.text
        elif event.kind == "call":
            work.calls.append(event.text)
            work.text = ""
        elif event.kind == "part":
            work.request, work.state = event.text, event.state
        elif event.step:
            work.steps.append(event.step)
            if work.calls:
                work.calls.remove(event.step.call if event.step.call in work.calls else work.calls[0])
        elif event.change:
            self.changes[event.change.id] = event.change


class _LiveRuns:
    """The runs that a notebook waits for. Those that overlap share one output, a panel each."""

    def __init__(self) -> None:
        self._runs: list[_LiveRun] = []
        self._left_over: list[Change] = []
        self._output = _LiveOutput(self._picture)

    @contextmanager
    def follow(self, user_id: str, question: str) -> Iterator[Callable[[Progress], None] | None]:
        if _is_quiet.get():
            yield None
            return
        if not self._runs:
            self._output, self._left_over = _LiveOutput(self._picture), []
        live = _LiveRun(user_id, question)

        def on_progress(event: Progress) -> None:
            live.take(event)
            self._output.draw_soon()

        self._runs.append(live)
        self._output.draw_soon()
        try:
            yield on_progress
        except BaseException:
            # No final display will follow, and the user must still learn what was changed.
            self._left_over += live.changes.values()
            raise
        finally:
            self._runs.remove(live)
            self._output.draw()

    def _picture(self) -> Display | None:
        if not self._runs and not self._left_over:
            return None
        return render(
            "live",
            runs=self._runs[:LIVE_RUNS],
            total=len(self._runs),
            left_over=self._left_over,
            markdown=markdown,
            most_steps=LIVE_STEPS,
        )
