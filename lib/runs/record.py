"""What one run of an agent leaves behind."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import BaseMessage
from langchain_core.outputs import LLMResult

NO_DATA = "No tool gave the model anything, so this answer rests on no data."
BY_STAND_IN = "The offline stand-in gave this answer. It follows simple rules and is not a language model."
CUT_SHORT = "The run ended at the step limit, so its work is not complete."
EMPTY = "The model gave an empty answer. Ask again, or try another model."
NOT_APPROVED = "It was not approved, so it was not done. It is not to be tried again unasked."
FIGURES_SHOWN = 8

SpanKind = Literal["agent", "model", "tool"]


@dataclass(frozen=True)
class Step:
    """One tool call, and what the model was told in return."""

    tool: str
    arguments: dict[str, Any]
    result: str
    failed: bool = False

    @property
    def call(self) -> str:
        return str(PendingCall(self.tool, self.arguments))


@dataclass(frozen=True)
class PendingCall:
    """A tool call that waits for the user's yes or no."""

    tool: str
    arguments: dict[str, Any]

    def __str__(self) -> str:
        return f"{self.tool}({', '.join(f'{name}={value!r}' for name, value in self.arguments.items())})"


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
    """Whoever shows `answer` shows `caveats` with it."""

    user_id: str
    question: str
    answer: str
    steps: list[Step] = field(default_factory=list)
    spans: list[Span] = field(default_factory=list, repr=False)
    model: str = ""
    by_stand_in: bool = False
    unsupported: list[str] = field(default_factory=list)
    without_data: bool = False
    cut_short: bool = False
    approval: list[PendingCall] | None = None
    thread: str | None = None

    @property
    def refusals(self) -> list[str]:
        """A sentence for each call that the user said no to. The model may well claim that it was made."""
        refused = {step.call: step.failed and NOT_APPROVED in step.result for step in self.steps}
        made = {step.call for step in self.steps if not step.failed}
        calls = [f"A repeat of {call}" if call in made else call for call, was in refused.items() if was]
        return [f"{call} was not approved, so it was not done." for call in calls]

    @property
    def caveats(self) -> list[str]:
        said = {
            **dict.fromkeys(self.refusals, True),
            CUT_SHORT: self.cut_short,
            NO_DATA: self.without_data,
            figures_caveat(self.unsupported): bool(self.unsupported),
            BY_STAND_IN: self.by_stand_in,
        }
        return [caveat for caveat, applies in said.items() if applies]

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


def figures_caveat(figures: Sequence[str]) -> str:
    more = f" and {len(figures) - FIGURES_SHOWN} more" if len(figures) > FIGURES_SHOWN else ""
    return (
        f"No source gave these figures: {'; '.join(figures[:FIGURES_SHOWN])}{more}. "
        "The model worked them out or made them up, so check them before use."
    )


class Recorder(BaseCallbackHandler):
    """Keeps a span for each model and tool call, and the system prompts, which no graph's state holds."""

    run_inline = True
    ignore_chain = True

    def __init__(self) -> None:
        self.model_name = ""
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
        self.system_prompts.update(message.text for message in messages[0] if message.type == "system")
        self._begin(self.model_name, "model", event)

    def on_llm_end(self, response: LLMResult, **event: Any) -> None:
        span = self._end(event)
        reply = getattr(response.generations[0][0], "message", None)
        if usage := getattr(reply, "usage_metadata", None):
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
