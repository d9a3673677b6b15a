"""One part of a request, sent to one agent over A2A. Whatever goes wrong costs that part alone."""

import asyncio
import json
import re
import time
from collections.abc import Iterable
from contextlib import aclosing, suppress
from dataclasses import dataclass, field, replace

from langchain_core.language_models import BaseChatModel
from langgraph.runtime import Runtime

from lib import tracing
from lib.a2a_framework.client import AgentClient
from lib.a2a_framework.executor import CHECK_FIRST
from lib.a2a_framework.replies import Reply, Report
from lib.errors import WorkshopError
from lib.figures import unsupported
from lib.identity import AccessDenied, NotAuthenticated, SessionToken

CANCEL_SECONDS = 5
UNVERIFIED = "[unverified]"
WITHHELD = "[figure withheld]"
USAGE = ("model_calls", "input_tokens", "output_tokens")


@dataclass(frozen=True)
class Context:
    session: SessionToken
    client: AgentClient
    model: BaseChatModel
    delegation_seconds: float
    deadline: float

    @property
    def seconds_left(self) -> float:
        return max(0, self.deadline - time.monotonic())


@dataclass(frozen=True)
class Missing:
    """A part of the request that was not done, and why."""

    request: str
    agent_id: str | None
    reason: str
    begun: bool = False

    def __str__(self) -> str:
        verdict = "Not finished" if self.begun else "Not done"
        return f"{verdict}: “{' '.join(self.request.split()):.300}”. {self.reason}"


@dataclass(frozen=True)
class DelegatedPart:
    """One part of a request, for one agent.

    `state` is its task's, or "timed-out", or "refused". Inside the graph it may also be "planned",
    "answered" (by the user) or "skipped". `answer` is the agent's answer or question, or why there is none.
    `material` names the agents whose results went with it. `start` is in seconds since the request came.
    `approved` says that the user has answered one of its questions with anything but a no.
    """

    agent_id: str
    request: str
    state: str = "planned"
    answer: str = ""
    task_id: str | None = None
    material: list[str] = field(default_factory=list)
    start: float = 0
    seconds: float = 0
    report: Report | None = field(default=None, repr=False)
    sources: list[str] = field(default_factory=list, repr=False)
    approved: bool = False

    @property
    def key(self) -> tuple[str, str]:
        return self.agent_id, self.request

    @property
    def tools(self) -> list[str]:
        return [step.tool for step in self.report.steps] if self.report else []

    @property
    def missing(self) -> Missing | None:
        if self.state in ("planned", "answered", "input-required", "completed"):
            return None
        reason = self.answer or f"The task ended as {self.state}."
        if self.approved and CHECK_FIRST not in reason:
            reason += f" {CHECK_FIRST}"
        return Missing(self.request, self.agent_id, reason, begun=self.approved)


@dataclass(frozen=True)
class Order:
    """A delegation with all that is needed to send it."""

    part: DelegatedPart
    text: str
    is_writer: bool
    context_id: str | None
    began: float


async def delegate(state: Order, runtime: Runtime[Context]) -> dict[str, list[DelegatedPart]]:
    """Each parallel run of this node has one order for its state."""
    part, sent = state.part, time.time()
    if part.state == "skipped":
        return {"delegations": [part]}
    with tracing.span(part.agent_id, kind="agent", input=state.text) as span:
        result = await _Attempt(state, runtime.context).result()
        span.update(output=result.answer)
    start = part.start if part.task_id else sent - state.began
    return {"delegations": [replace(result, start=start, seconds=part.seconds + time.time() - sent)]}


class _Attempt:
    def __init__(self, order: Order, context: Context) -> None:
        self._order = order
        self._context = context
        self._part = order.part
        self._reply: Reply | None = None
        self._heard = asyncio.Event()

    async def result(self) -> DelegatedPart:
        agent_id = self._part.agent_id
        seconds = min(self._context.delegation_seconds, self._context.seconds_left)
        following = asyncio.create_task(self._follow())
        following.add_done_callback(lambda _: self._heard.set())
        try:
            async with asyncio.timeout(seconds):
                return await asyncio.shield(following)
        except TimeoutError:
            reason = f"{agent_id} did not finish within {seconds:.3g} s, so its task was cancelled."
            return replace(self._part, state="timed-out", answer=reason)
        except NotAuthenticated:
            raise  # The session has ended, and with it the right to the other parts' results.
        except WorkshopError as error:
            state = "refused" if isinstance(error, AccessDenied) else "failed"
            return replace(self._part, state=state, answer=str(error))
        finally:
            await self._let_go(following)

    async def _let_go(self, following: asyncio.Task[DelegatedPart]) -> None:
        """Leave no task running. One that was only just sent can be cancelled once its id has arrived."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self._heard.wait(), CANCEL_SECONDS)
        following.cancel()
        await asyncio.gather(following, return_exceptions=True)
        if self._reply and self._reply.is_running:
            await withdraw(self._part, self._context)

    async def _follow(self) -> DelegatedPart:
        """Streamed, because only so do we learn the task's id in time to cancel it."""
        order, context = self._order, self._context
        replies = context.client.stream(
            context.session,
            order.part.agent_id,
            order.text,
            context_id=order.context_id,
            task_id=order.part.task_id,
        )
        async with aclosing(replies):
            async for self._reply in replies:
                self._part = replace(self._part, task_id=self._reply.task_id)
                self._heard.set()
        if not (reply := self._reply) or reply.is_running:
            raise WorkshopError(f"{order.part.agent_id} stopped answering before its task had ended.")
        sent = f"{order.part.request}\n{order.text}"
        sources = sources_in(reply, sent, order.is_writer) if reply.state == "completed" else []
        report = _with_earlier_use(reply, order.part)
        return replace(self._part, state=reply.state, answer=reply.text, report=report, sources=sources)


def _with_earlier_use(reply: Reply, part: DelegatedPart) -> Report | None:
    """A report counts the model's work since the last question to the user."""
    now, before = reply.report, part.report
    if not (now and before and reply.state in ("completed", "input-required")):
        return now
    return now.model_copy(update={name: getattr(now, name) + getattr(before, name) for name in USAGE})


async def withdraw(part: DelegatedPart, context: Context) -> None:
    """Cancel a task that nobody will wait for. It may have ended by now, or our right to it may have."""
    with suppress(WorkshopError, TimeoutError):
        async with asyncio.timeout(CANCEL_SECONDS):
            await context.client.cancel(context.session, part.agent_id, str(part.task_id))


def sources_in(reply: Reply, sent: str, is_writer: bool) -> list[str]:
    """What a completed task vouches for: its data, and figures that it neither was told nor made up."""
    own_figures = unsupported(reply.text, [sent])
    if report := reply.report:
        results = [_as_text(step.result) for step in report.steps if not step.failed]
        return [*results, *(figure for figure in own_figures if figure not in report.unsupported)]
    data = [] if reply.data is None else [_as_text(reply.data)]
    return data if is_writer else [*data, *own_figures]


def marked(text: str, figures: Iterable[str]) -> str:
    return _replaced(text, figures, rf"\g<0> {UNVERIFIED}")


def as_material(agent_id: str, answer: str, sources: list[str]) -> str:
    """An answer fit to hand on: a writer would state a doubtful figure as fact."""
    checked = _replaced(answer, unsupported(answer, sources), WITHHELD).replace("</material", "< /material")
    return f'<material from="{agent_id}">\n{checked}\n</material>'


def _replaced(text: str, figures: Iterable[str], replacement: str) -> str:
    """Whole figures only: 12 is not in 112, in 12.5 or in 2026-12."""
    any_figure = "|".join(map(re.escape, sorted(figures, key=len, reverse=True)))
    whole = rf"(?<!\d)(?<!\d[.,])(?<!\b\d{{4}}-)(?:{any_figure})(?![.,]?\d)"
    return re.sub(whole, replacement, text) if any_figure else text


def _as_text(data: object) -> str:
    return data if isinstance(data, str) else json.dumps(data, ensure_ascii=False)
