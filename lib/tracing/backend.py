"""The Langfuse SDK, set up so that one run is one trace and every span names its user."""

import json
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import copy_context
from typing import Any

from langfuse import Langfuse
from langfuse import LangfuseOtelSpanAttributes as Attribute
from langfuse.langchain import CallbackHandler
from opentelemetry import propagate, trace
from opentelemetry.context import Context
from opentelemetry.sdk.trace import Span, SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.sampling import Decision, ParentBased, Sampler, SamplingResult
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from lib.identity import NotAuthenticated, current_caller
from lib.tracing.exporter import Destination, Exporter


class Handler(CallbackHandler):
    """Langfuse's handler for LangChain, fitted to a trace that crosses servers.

    It runs inline, so that a tool's span is the current one when the tool calls its server.
    Other spans begin in a copy of the context. LangChain ends them from another task, so they would
    stay current in the caller's, and the next run, perhaps another user's, would join their trace.
    """

    run_inline = True

    def on_chain_start(self, *args: Any, **event: Any) -> None:
        copy_context().run(super().on_chain_start, *args, **event)

    def on_chat_model_start(self, *args: Any, **event: Any) -> None:
        copy_context().run(super().on_chat_model_start, *args, **event)


class CallsOnlyHandler(Handler):
    """Traces model and tool calls only. A span for each node would copy the conversation at every step."""

    ignore_chain = True

    def on_tool_start(self, serialized: dict[str, Any] | None, input_str: str, **event: Any) -> None:
        """Leave out the graph's bookkeeping. Each piece would become an attribute, and slow every call."""
        wanted = {name: event.get(name) for name in ("parent_run_id", "inputs")}
        super().on_tool_start(serialized, input_str, run_id=event["run_id"], **wanted)


class Backend:
    """Holds the SDK, which starts once. A later change of settings only changes where the exporter sends."""

    def __init__(self) -> None:
        self.public_key = ""
        self._exporter = Exporter()
        self._starting = threading.Lock()

    @property
    def is_on(self) -> bool:
        return self._exporter.destination is not None

    @property
    def is_in_a_trace(self) -> bool:
        return trace.get_current_span().is_recording()

    def send_to(self, destination: Destination | None) -> None:
        with self._starting:
            if destination != self._exporter.destination:
                if self.is_on:
                    self.flush()
                elif destination and not self.public_key:
                    self._start(destination)
                self._exporter.send_to(destination)

    @contextmanager
    def span(
        self, name: str, user_id: str | None, thread: str | None, kind: str, input: Any
    ) -> Iterator["_TracedSpan"]:
        """A plain OpenTelemetry span with Langfuse's attributes, at half the cost of the SDK's wrapper."""
        attributes = {Attribute.OBSERVATION_TYPE: kind, Attribute.OBSERVATION_INPUT: _as_text(input)}
        with self._tracer.start_as_current_span(name, attributes=attributes) as opened:
            if user_id:
                _label(opened, user_id, thread and f"{user_id}/{thread}")
            yield _TracedSpan(opened)

    def handler(self) -> Handler:
        return Handler(public_key=self.public_key)

    def calls_only_handler(self) -> CallsOnlyHandler:
        return CallsOnlyHandler(public_key=self.public_key)

    def trace_openai_clients(self) -> None:
        """Wrap every OpenAI client. ChatOpenAI's calls, which ask for raw responses, have spans already."""
        os.environ.setdefault("LANGFUSE_OPENAI_SKIP_RAW_RESPONSES", "true")
        import langfuse.openai  # noqa: F401

    def flush(self) -> None:
        self._provider.force_flush()

    def _start(self, destination: Destination) -> None:
        # The MCP and A2A SDKs report to the global provider, and pass the trace along in each request.
        if not isinstance(trace.get_tracer_provider(), TracerProvider):
            trace.set_tracer_provider(TracerProvider(ParentBased(_RunSampler(self))))
        provider = trace.get_tracer_provider()
        assert isinstance(provider, TracerProvider)
        self._provider, self._tracer = provider, provider.get_tracer("lib.tracing")
        # No baggage: it is the caller's word, and Langfuse would take the user's name from it.
        propagate.set_global_textmap(TraceContextTextMapPropagator())
        Langfuse(
            public_key=destination.public_key,
            secret_key=destination.secret_key,
            base_url=destination.url,
            tracer_provider=provider,
            span_exporter=self._exporter,
            should_export_span=lambda span: True,
        )
        provider.add_span_processor(_UserLabeller())
        self.public_key = destination.public_key


class _TracedSpan:
    def __init__(self, span: trace.Span) -> None:
        self._span = span

    def update(self, *, output: Any) -> None:
        self._span.set_attribute(Attribute.OBSERVATION_OUTPUT, _as_text(output))


class _UserLabeller(SpanProcessor):
    """Labels a span with its parent's user, and a server's first span with the verified caller."""

    def on_start(self, span: Span, parent_context: Context | None = None) -> None:
        parent = trace.get_current_span(parent_context)
        for labelled in parent, span:
            labels = getattr(labelled, "attributes", {})
            if Attribute.TRACE_USER_ID in labels:
                _label(span, labels[Attribute.TRACE_USER_ID], labels.get(Attribute.TRACE_SESSION_ID))
                return
        with suppress(NotAuthenticated):
            _label(span, current_caller().user_id)


class _RunSampler(Sampler):
    """Drops the MCP requests that set an agent up. Outside a run, each would be a trace of its own."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    def should_sample(
        self,
        parent_context: Context | None,
        trace_id: int,
        name: str,
        kind: trace.SpanKind | None = None,
        attributes: Any = None,
        *args: Any,
        **options: Any,
    ) -> SamplingResult:
        is_set_up = (attributes or {}).get("mcp.method.name") not in (None, "tools/call")
        keep = self._backend.is_on and not is_set_up
        return SamplingResult(Decision.RECORD_AND_SAMPLE if keep else Decision.DROP, attributes)

    def get_description(self) -> str:
        return type(self).__name__


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def _label(span: trace.Span, user_id: str, session_id: str | None = None) -> None:
    labels = {Attribute.TRACE_USER_ID: user_id, f"{Attribute.TRACE_METADATA}.user_id": json.dumps(user_id)}
    span.set_attributes(labels | ({Attribute.TRACE_SESSION_ID: session_id} if session_id else {}))


BACKEND = Backend()
