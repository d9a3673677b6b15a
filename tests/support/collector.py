"""A stand-in for Langfuse on loopback, which decodes the OTLP exports that it is sent."""

import gzip
from dataclasses import dataclass

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from starlette.requests import Request
from starlette.responses import Response

from lib.web.background import BackgroundLoop
from lib.web.server import listen, serving

PUBLIC_KEY = "pk-lf-for-tests"
SECRET_KEY = "sk-lf-for-tests"


@dataclass
class ExportedSpan:
    name: str
    trace_id: str
    span_id: str
    parent_id: str
    attributes: dict

    @property
    def user_id(self):
        return self.attributes.get("user.id")

    @property
    def kind(self):
        return self.attributes.get("langfuse.observation.type")


class Collector:
    """Give `settings` to a process as its environment. Tracing cannot be undone, so let it be a new one."""

    def __init__(self, status=200):
        self.status = status
        self.spans = []
        self.raw = b""
        self.headers = []

    def __enter__(self):
        self._listener = listen()
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        self._loop = BackgroundLoop()
        self._loop.run(self._loop.hold(serving(self._serve, self._listener)))
        return self

    def __exit__(self, *exception):
        self._loop.close()
        self._listener.close()

    @property
    def settings(self):
        return {
            "LANGFUSE_ENABLED": "true",
            "LANGFUSE_PUBLIC_KEY": PUBLIC_KEY,
            "LANGFUSE_SECRET_KEY": SECRET_KEY,
            "LANGFUSE_HOST": self.url,
        }

    def trace_of(self, text):
        """Every span of the one trace whose root has `text` in its input."""
        (root,) = (
            span
            for span in self.spans
            if not span.parent_id and text in span.attributes.get("langfuse.observation.input", "")
        )
        return [span for span in self.spans if span.trace_id == root.trace_id]

    def path_to(self, span):
        """The names from the trace's root down to `span`. A parent that never arrived raises."""
        if not span.parent_id:
            return [span.name]
        (parent,) = (other for other in self.spans if other.span_id == span.parent_id)
        return [*self.path_to(parent), span.name]

    async def _serve(self, scope, receive, send):
        request = Request(scope, receive)
        status = self.status if scope["path"] == "/api/public/otel/v1/traces" else 404
        if status == 200:
            self.headers.append(dict(request.headers))
            self._keep(gzip.decompress(await request.body()))
        await Response(status_code=status)(scope, receive, send)

    def _keep(self, body):
        self.raw += body
        for resource in ExportTraceServiceRequest.FromString(body).resource_spans:
            self.spans += [_decoded(span) for scope in resource.scope_spans for span in scope.spans]


def _decoded(span):
    attributes = {item.key: getattr(item.value, item.value.WhichOneof("value")) for item in span.attributes}
    ids = span.trace_id.hex(), span.span_id.hex(), span.parent_span_id.hex()
    return ExportedSpan(span.name, *ids, attributes)
