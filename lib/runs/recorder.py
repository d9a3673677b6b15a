"""Timing a run from LangChain's callbacks, with no tracing service."""

import time
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import BaseMessage
from langchain_core.outputs import LLMResult

from lib.runs.record import Span, SpanKind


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
