"""What one request to the supervisor leaves behind."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from lib.a2a_framework.executor import CHECK_FIRST
from lib.a2a_framework.replies import Reply, Report
from lib.figures import unsupported

UNVERIFIED = "[unverified]"
WITHHELD = "[figure withheld]"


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
    def missing(self) -> "Missing | None":
        if self.state in ("planned", "answered", "input-required", "completed"):
            return None
        reason = self.answer or f"The task ended as {self.state}."
        if self.approved and CHECK_FIRST not in reason:
            reason += f" {CHECK_FIRST}"
        return Missing(self.request, self.agent_id, reason, begun=self.approved)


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
class Outcome:
    """`answer` says what is missing and marks doubtful figures. The counts include the remote agents'."""

    user_id: str
    question: str
    answer: str
    delegations: list[DelegatedPart] = field(default_factory=list)
    missing: list[Missing] = field(default_factory=list)
    approval: DelegatedPart | None = None
    unsupported: list[str] = field(default_factory=list)
    caveats: list[str] = field(default_factory=list)
    model: str = ""
    by_stand_in: bool = False
    model_calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    seconds: float = 0
