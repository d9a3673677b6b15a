"""One part of a request, sent to one agent over A2A. Whatever goes wrong costs that part alone."""

import asyncio
import json
import re
import time
from collections.abc import Iterable
from contextlib import aclosing
from dataclasses import dataclass, field, replace

from langchain_core.language_models import BaseChatModel
from langgraph.runtime import Runtime

from lib import tracing
from lib.a2a_framework.client import AgentClient
from lib.a2a_framework.executor import CHECK_FIRST
from lib.a2a_framework.replies import Reply, Report
from lib.errors import WorkshopError
from lib.figures import Doubt, Source, check_figures, figures_in
from lib.identity import AccessDenied, Caller, NotAuthenticated, SessionToken
from lib.runs import Change, OnProgress, Progress
from lib.runs.progress import notify
from lib.runs.record import caveats_about

USAGE = ("model_calls", "input_tokens", "output_tokens")
UNFINISHED = ("planned", "answered", "input-required")

_OUR_TAGS = re.compile(r"<(?=\s*/?\s*(?:material|doubts)\b)", re.IGNORECASE)


@dataclass(frozen=True)
class Context:
    """What the graph's nodes need for one call. It holds the session, so it is never stored."""

    session: SessionToken | Caller
    client: AgentClient
    model: BaseChatModel
    delegation_seconds: float
    deadline: float
    on_progress: OnProgress | None
    changes: dict[str, Change]

    @property
    def seconds_left(self) -> float:
        return max(0, self.deadline - time.monotonic())

    async def tell(self, progress: Progress) -> None:
        if progress.change:
            self.changes[progress.change.id] = progress.change
        await notify(self.on_progress, progress)


@dataclass(frozen=True)
class Missing:
    """A part of the request that was not done, and why. If it had `begun`, some of it may have been."""

    request: str
    agent_id: str | None
    reason: str
    begun: bool = False

    def __str__(self) -> str:
        verdict = "Not finished" if self.begun else "Not done"
        return f"{verdict}: “{' '.join(self.request.split()):.300}”. {self.reason}"


@dataclass(frozen=True)
class DelegatedPart:
    """One part of a request, for one agent."""

    agent_id: str
    request: str
    # Its task's state, "timed-out" or "refused". Inside the graph also "planned", "answered" or "skipped".
    state: str = "planned"
    # The agent's own answer or question, or why there is none.
    answer: str = ""
    task_id: str | None = None
    # The agents whose results went with it.
    material: list[str] = field(default_factory=list)
    # In seconds since the request came.
    start: float = 0
    seconds: float = 0
    report: Report | None = field(default=None, repr=False)
    changes: list[Change] = field(default_factory=list)
    doubts: list[Doubt] = field(default_factory=list)
    caveats: list[str] = field(default_factory=list)
    # What a figure of a later text may rest on.
    sources: list[Source] = field(default_factory=list, repr=False)
    # False if the outcome's answer leaves this one out, because a later text stands for it.
    shown: bool = True

    # Its place in the plan.
    number: int = 0
    needs_results: bool = False
    is_writer: bool = False
    is_outside: bool = False

    # Its question to the user, and whether they have answered one with anything but a no.
    question_id: str | None = None
    needs_approval: bool = False
    approved: bool = False

    @property
    def key(self) -> tuple[str, str]:
        return self.agent_id, self.request

    @property
    def tools(self) -> list[str]:
        return [step.tool for step in self.report.steps] if self.report else []

    @property
    def status(self) -> str:
        """`state`, except that a task which completed without making its change is no success."""
        outcomes = {change.state for change in self.changes}
        if self.state != "completed" or outcomes <= {"made"}:
            return self.state
        return "declined" if outcomes <= {"made", "declined"} else "change-failed"

    @property
    def findings(self) -> str:
        """The answer, unless it can only be about a change that was not made: the record says that."""
        did_nothing = self.report is not None and all(step.failed for step in self.report.steps)
        return "" if self.state != "completed" or (self.changes and did_nothing) else self.answer

    @property
    def missing(self) -> Missing | None:
        if self.state == "completed" and not (self.answer.strip() or self.changes):
            return Missing(self.request, self.agent_id, f"{self.agent_id} gave no answer.", self.approved)
        if self.state in (*UNFINISHED, "completed"):
            return None
        reason = self.answer or f"The task ended as {self.state}."
        if self.changes:
            begun = any(change.state in ("made", "approved") for change in self.changes)
            return Missing(self.request, self.agent_id, reason, begun)
        if self.approved and CHECK_FIRST not in reason:
            reason += f" {CHECK_FIRST}"
        return Missing(self.request, self.agent_id, reason, begun=self.approved)

    def as_material(self) -> str:
        """Its outcome for a model to read: whole, marked as data, and with any doubt beside it."""
        paragraphs = [*map(str, self.changes), self.findings or str(self.missing or "")]
        origin = ' origin="another organization"' if self.is_outside else ""
        body = _defused("\n\n".join(filter(None, paragraphs)))
        material = f'<material from="{self.agent_id}"{origin}>\n{body}\n</material>'
        doubts = _defused("\n".join(caveats_about(self.doubts)))
        return f"{material}\n<doubts>\n{doubts}\n</doubts>" if doubts else material

    def progress(self, state: str = "") -> Progress:
        return Progress(
            "part", self.request, part=self.number, agent_id=self.agent_id, state=state or self.status
        )


def _defused(text: str) -> str:
    """The text, unable to close or forge the tags that mark it as data."""
    return _OUR_TAGS.sub("&lt;", text)


@dataclass(frozen=True)
class Order:
    """A part with all that is needed to send it. `said` and `sources` are for the check of its answer."""

    part: DelegatedPart
    text: str
    context_id: str | None
    began: float
    said: str
    sources: list[Source]


async def delegate(state: Order, runtime: Runtime[Context]) -> dict[str, list[DelegatedPart]]:
    """Send one part to its agent. Each parallel run of this node has one order for its state."""
    part, context = state.part, runtime.context
    if part.state != "skipped":
        sent = time.time()
        start = part.start if part.task_id else sent - state.began
        await context.tell(part.progress("working"))
        with tracing.span(part.agent_id, kind="agent", input=state.text) as span:
            part = await _Delegation(state, context).result()
            span.update(output=part.answer)
        part = replace(part, start=start, seconds=part.seconds + time.time() - sent)
    await context.tell(part.progress())
    return {"delegations": [part]}


class _Delegation:
    """One message to an agent, followed until its task ends or asks something."""

    def __init__(self, order: Order, context: Context) -> None:
        self._order = order
        self._context = context
        self._part = order.part

    async def result(self) -> DelegatedPart:
        seconds = min(self._context.delegation_seconds, self._context.seconds_left)
        try:
            async with asyncio.timeout(seconds):
                reply = await self._follow()
        except asyncio.CancelledError:
            await self._learn_how_it_ended()
            raise
        except TimeoutError:
            await self._learn_how_it_ended()
            reason = (
                f"{self._part.agent_id} did not finish within {seconds:.3g} s, so its task was cancelled."
            )
            return replace(self._part, state="timed-out", answer=reason)
        except NotAuthenticated:
            raise  # The session has ended, and with it the right to the other parts' results.
        except WorkshopError as error:
            state = "refused" if isinstance(error, AccessDenied) else "failed"
            return replace(self._part, state=state, answer=str(error))
        await self._note(reply.changes)
        part = self._read(reply)
        return await asyncio.to_thread(self._checked, part, reply) if part.state == "completed" else part

    async def _follow(self) -> Reply:
        """Pass on the task's progress, and return its last state. Leaving early cancels the task."""
        part, context = self._part, self._context
        replies = context.client.stream(
            context.session,
            part.agent_id,
            self._order.text,
            context_id=self._order.context_id,
            task_id=part.task_id,
            question_id=part.question_id,
        )
        reply = None
        async with aclosing(replies):
            async for reply in replies:
                self._part = replace(self._part, task_id=reply.task_id)
                progress = reply.progress
                if progress and progress.change:
                    await self._note([progress.change])
                elif progress:
                    await context.tell(replace(progress, part=part.number, agent_id=part.agent_id))
        if reply is None or reply.is_running:
            raise WorkshopError(f"{part.agent_id} stopped answering before its task had ended.")
        return reply

    async def _learn_how_it_ended(self) -> None:
        """A task that was cancelled may have made its change all the same."""
        part, context = self._part, self._context
        if part.approved and part.task_id:
            ended = await context.client.withdraw(context.session, part.agent_id, part.task_id)
            await self._note(ended.changes if ended else [])

    async def _note(self, changes: Iterable[Change]) -> None:
        part = self._part
        known = {change.id: change for change in part.changes}
        news = [change for change in changes if known.get(change.id) != change]
        known.update({change.id: change for change in news})
        self._part = replace(part, changes=list(known.values()))
        for change in news:
            await self._context.tell(
                Progress("change", change=change, part=part.number, agent_id=part.agent_id)
            )

    def _read(self, reply: Reply) -> DelegatedPart:
        part = self._part
        return replace(
            part,
            state=reply.state,
            answer=_text_of(reply),
            report=_with_earlier_usage(reply, part.report),
            caveats=reply.caveats,
            question_id=reply.question_id,
            needs_approval=reply.needs_approval,
        )

    def _checked(self, part: DelegatedPart, reply: Reply) -> DelegatedPart:
        """The part with its doubts and sources. A figure gains no source by passing from model to model."""
        report, order = part.report, self._order
        sources = [step.source for step in report.steps] if report else []
        doubts = report.doubts if report else []
        caveats = [caveat for caveat in reply.caveats if caveat not in caveats_about(doubts)]
        if part.is_writer:
            # It believes what it is handed, so its text is checked against what stands behind that.
            doubts = check_figures(part.answer, [Source(order.said), *order.sources, *sources], order.said)
        elif report:
            doubts = [*doubts, *self._doubts_about_hearsay(part, sources, doubts)]
        if not doubts and not part.is_writer:
            sources.append(Source(part.answer))
        return replace(part, sources=sources, doubts=doubts, caveats=[*caveats, *caveats_about(doubts)])

    def _doubts_about_hearsay(
        self, part: DelegatedPart, sources: list[Source], own: list[Doubt]
    ) -> list[Doubt]:
        """Doubt what the agent took for the user's words: material, or figures that our model wrote."""
        order = self._order
        added = _values_in(part.request) - _values_in(order.said)
        if not part.material and not added:
            return []
        known = {doubt.start for doubt in own}
        doubts = []
        for doubt in check_figures(part.answer, [*order.sources, *sources], order.said):
            if doubt.start not in known and (part.material or _values_in(doubt.text) & added):
                doubts.append(doubt)
        return doubts


def _values_in(text: str) -> set[float]:
    return {float(figure.value) for figure in figures_in(text)}


def _text_of(reply: Reply) -> str:
    """The agent's answer, its question, or why it gave neither. What it says of its changes is kept apart."""
    if reply.state == "completed":
        data = "" if reply.answer or reply.data is None else json.dumps(reply.data, ensure_ascii=False)
        return reply.answer or data or reply.note
    note = reply.note
    for change in reply.changes:
        note = note.replace(str(change), "")
    return note.strip()


def _with_earlier_usage(reply: Reply, before: Report | None) -> Report | None:
    """The reply's report, counting from the task's start. Its own counts start at the last question."""
    now = reply.report
    if not (now and before and reply.state in ("completed", "input-required")):
        return now
    return now.model_copy(update={name: getattr(now, name) + getattr(before, name) for name in USAGE})
