"""What one run of an agent leaves behind."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, AnyMessage, BaseMessage, ToolMessage
from langchain_core.outputs import LLMResult

from lib.figures import Doubt, Source
from lib.mcp_framework.tools import NOT_APPROVED, NOT_CHANGED
from lib.runs.approvals import Change, PendingCall, call_text, decisions_in

NO_DATA = "No tool gave the model anything, so this answer rests on no data."
BY_STAND_IN = "The offline stand-in gave this answer. It follows simple rules and is not a language model."
CUT_SHORT = "The run ended at the step limit, so its work is not complete."
EMPTY = "The model gave an empty answer. Ask again, or try another model."
DOUBTS_SHOWN = 8

SpanKind = Literal["agent", "model", "tool"]


@dataclass(frozen=True)
class Step:
    """One tool call, and what the model was told in return. A call that the user declined has failed."""

    tool: str
    arguments: dict[str, Any]
    result: str
    failed: bool = False
    declined: bool = False

    @property
    def call(self) -> str:
        return call_text(self.tool, self.arguments)

    @property
    def source(self) -> Source:
        return Source(self.result, self.arguments, self.failed)


@dataclass
class Span:
    """One bar of a waterfall. `start` is in seconds since the run began."""

    name: str
    kind: SpanKind
    start: float
    seconds: float = 0
    depth: int = 0
    input_tokens: int = 0
    output_tokens: int = 0


@dataclass(frozen=True)
class Run:
    """An answer, exactly as the model wrote it, and how it came about. Show `caveats` and `notice` with it.

    `incomplete` says why the model's reply broke off, if it did.
    """

    user_id: str
    question: str
    answer: str
    steps: list[Step] = field(default_factory=list)
    spans: list[Span] = field(default_factory=list, repr=False)
    model: str = ""
    by_stand_in: bool = False
    doubts: list[Doubt] = field(default_factory=list)
    without_data: bool = False
    cut_short: bool = False
    incomplete: str = ""
    approval: list[PendingCall] | None = None
    changes: list[Change] = field(default_factory=list)
    thread: str | None = None

    @property
    def caveats(self) -> list[str]:
        """Warnings only: a complete and right answer has none."""
        caveats = [self.incomplete, *self.refusals, *self._never_asked()]
        if self.cut_short:
            caveats.append(CUT_SHORT)
        if self.without_data:
            caveats.append(NO_DATA)
        return [*filter(None, caveats), *caveats_about(self.doubts)]

    @property
    def notice(self) -> str:
        """The label of an answer that no real model gave."""
        return BY_STAND_IN if self.by_stand_in else ""

    @property
    def refusals(self) -> list[str]:
        """A sentence for each change that was not made. The model may well claim that it was."""
        return [str(change) for change in self.changes if change.state != "made"]

    @property
    def unsupported(self) -> list[str]:
        """The figures in doubt."""
        return list(dict.fromkeys(doubt.text for doubt in self.doubts))

    @property
    def model_calls(self) -> int:
        return sum(span.kind == "model" for span in self.spans)

    @property
    def input_tokens(self) -> int:
        return sum(span.input_tokens for span in self.spans)

    @property
    def output_tokens(self) -> int:
        return sum(span.output_tokens for span in self.spans)

    @property
    def seconds(self) -> float:
        return self.spans[0].seconds if self.spans else 0

    def _never_asked(self) -> list[str]:
        """The reason why a server refused a change before the user was asked, unless the model mended it."""
        asked = {change.tool for change in self.changes} | {call.tool for call in self.approval or []}
        refused = {}
        for step in self.steps:
            if step.failed and step.result.startswith(NOT_CHANGED) and step.tool not in asked:
                refused[step.tool] = step.result
        return list(refused.values())


def caveats_about(doubts: Sequence[Doubt]) -> list[str]:
    messages = list(dict.fromkeys(doubt.message for doubt in doubts))
    if len(messages) > DOUBTS_SHOWN + 1:
        return [*messages[:DOUBTS_SHOWN], f"{len(messages) - DOUBTS_SHOWN} more figures are in doubt."]
    return messages


def steps_in(messages: Sequence[AnyMessage]) -> dict[tuple[str | None, str], Step]:
    """Each tool result with its call, by the ids of the reply and the call: a call's id may come again."""
    steps = {}
    reply = AIMessage("")
    for message in messages:
        if isinstance(message, AIMessage):
            reply = message
        elif isinstance(message, ToolMessage):
            steps[reply.id, message.tool_call_id] = _step(reply, message)
    return steps


def _step(reply: AIMessage, result: ToolMessage) -> Step:
    tool, arguments = result.name or "", {}
    for call in reply.tool_calls:
        if call["id"] == result.tool_call_id:
            tool, arguments = call["name"], call["args"]
    decision = decisions_in(reply).get(result.tool_call_id)
    if decision and decision.state == "declined":
        return Step(tool, arguments, NOT_APPROVED, failed=True, declined=True)
    return Step(tool, arguments, str(result.text), failed=result.status == "error")


class Recorder(BaseCallbackHandler):
    """Keeps what no graph's state holds: a span for each model and tool call, and the system prompts."""

    run_inline = True
    ignore_chain = True

    def __init__(self) -> None:
        self.model_name = ""
        self.offered_tools = False
        self.system_prompts: set[str] = set()
        self._began = time.perf_counter()
        self._spans: dict[UUID, Span] = {}

    def spans(self) -> list[Span]:
        """The run as a whole, then its parts in the order they began."""
        return [Span("agent", "agent", 0, self._now()), *self._spans.values()]

    def on_chat_model_start(
        self, serialized: dict[str, Any], messages: list[list[BaseMessage]], **event: Any
    ) -> None:
        self.model_name = (event.get("metadata") or {}).get("ls_model_name") or serialized.get("name", "")
        self.offered_tools |= bool((event.get("invocation_params") or {}).get("tools"))
        self.system_prompts.update(message.text for message in messages[0] if message.type == "system")
        self._begin(self.model_name, "model", event)

    def on_llm_end(self, response: LLMResult, **event: Any) -> None:
        span = self._end(event)
        reply = getattr(response.generations[0][0], "message", None)
        usage = getattr(reply, "usage_metadata", None)
        if usage:
            span.input_tokens, span.output_tokens = usage["input_tokens"], usage["output_tokens"]

    def on_tool_start(self, serialized: dict[str, Any], input_str: str, **event: Any) -> None:
        self._begin(serialized["name"], "tool", event)

    def on_tool_end(self, output: Any, **event: Any) -> None:
        self._end(event)

    def on_tool_error(self, error: BaseException, **event: Any) -> None:
        self._end(event)

    def on_llm_error(self, error: BaseException, **event: Any) -> None:
        self._end(event)

    def _begin(self, name: str, kind: SpanKind, event: dict[str, Any]) -> None:
        parent = self._spans.get(event["parent_run_id"])
        self._spans[event["run_id"]] = Span(name, kind, self._now(), depth=parent.depth + 1 if parent else 1)

    def _end(self, event: dict[str, Any]) -> Span:
        span = self._spans[event["run_id"]]
        span.seconds = self._now() - span.start
        return span

    def _now(self) -> float:
        return time.perf_counter() - self._began
