"""A stand-in for Langfuse on loopback. It takes real OTLP exports, and keeps their spans to be read."""

import atexit
import base64
import gzip
import json
import secrets
from dataclasses import dataclass, field
from typing import Any, Self

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from lib.errors import WorkshopError
from lib.tracing.exporter import TRACES_PATH
from lib.web.background import BackgroundLoop
from lib.web.problems import app_of
from lib.web.server import listen, serving


@dataclass(frozen=True)
class ExportedSpan:
    """One step of a trace. `kind` is Langfuse's observation type, such as "generation" or "tool"."""

    name: str
    kind: str | None
    user_id: str | None
    seconds: float
    input_tokens: int
    output_tokens: int
    trace_id: str = field(repr=False)
    span_id: str = field(repr=False)
    parent_id: str = field(repr=False)
    attributes: dict[str, Any] = field(repr=False)


class Collector:
    """Runs from the moment it is made until `stop()`, or the end of a `with` block.

    Each has keys of its own, because the Langfuse SDK keeps one client for each public key.
    """

    def __init__(self) -> None:
        self.spans: list[ExportedSpan] = []
        self.public_key = f"pk-lf-{secrets.token_hex(8)}"
        self.secret_key = f"sk-lf-{secrets.token_hex(8)}"
        self._listener = listen()
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        app = app_of(Route(TRACES_PATH, self.receive, methods=["POST"]))
        self._loop = BackgroundLoop()
        self._loop.run(self._loop.hold(serving(app, self._listener)))
        atexit.register(self.stop)

    def stop(self) -> None:
        atexit.unregister(self.stop)
        self._loop.close()
        self._listener.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def __repr__(self) -> str:
        return f"<Collector at {self.url}, with {len(self.spans)} spans>"

    @property
    def settings(self) -> dict[str, str]:
        """The variables that make `lib.tracing` send here."""
        return {
            "LANGFUSE_ENABLED": "true",
            "LANGFUSE_PUBLIC_KEY": self.public_key,
            "LANGFUSE_SECRET_KEY": self.secret_key,
            "LANGFUSE_HOST": self.url,
        }

    def trace(self, trace_id: str) -> list[ExportedSpan]:
        return [span for span in self.spans if span.trace_id == trace_id]

    def trace_of(self, text: str) -> list[ExportedSpan]:
        """Every span of the one trace whose root has `text` in its input."""
        roots = [span for span in self.spans if not span.parent_id]
        found = [root for root in roots if text in root.attributes.get("langfuse.observation.input", "")]
        if len(found) != 1:
            raise WorkshopError(
                f"{len(found)} of {len(roots)} traces have {text!r:.80} in their input. "
                "Flush the client first, and give a text that only one has."
            )
        return self.trace(found[0].trace_id)

    def path_to(self, span: ExportedSpan) -> list[str]:
        """The names from the trace's root down to `span`. A parent that never arrived raises."""
        if not span.parent_id:
            return [span.name]
        (parent,) = (other for other in self.spans if other.span_id == span.parent_id)
        return [*self.path_to(parent), span.name]

    async def receive(self, request: Request) -> Response:
        """Take one export, if it comes with this collector's keys."""
        keys = base64.b64encode(f"{self.public_key}:{self.secret_key}".encode()).decode()
        if request.headers.get("authorization") != f"Basic {keys}":
            return Response(status_code=401)
        body = await request.body()
        if request.headers.get("content-encoding") == "gzip":
            body = gzip.decompress(body)
        for resource in ExportTraceServiceRequest.FromString(body).resource_spans:
            for scope in resource.scope_spans:
                self.spans += map(_decoded, scope.spans)
        return Response(media_type="application/x-protobuf")


def _decoded(span: Span) -> ExportedSpan:
    attributes = {}
    for item in span.attributes:
        if value_field := item.value.WhichOneof("value"):
            attributes[item.key] = getattr(item.value, value_field)
    usage = json.loads(attributes.get("langfuse.observation.usage_details", "{}"))
    return ExportedSpan(
        name=span.name,
        kind=attributes.get("langfuse.observation.type"),
        user_id=attributes.get("user.id"),
        seconds=(span.end_time_unix_nano - span.start_time_unix_nano) / 1e9,
        # Langfuse counts cached and reasoning tokens apart, as in `input_cache_read`.
        input_tokens=sum(count for name, count in usage.items() if name.startswith("input")),
        output_tokens=sum(count for name, count in usage.items() if name.startswith("output")),
        trace_id=span.trace_id.hex(),
        span_id=span.span_id.hex(),
        parent_id=span.parent_span_id.hex(),
        attributes=attributes,
    )
