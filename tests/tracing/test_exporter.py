import time
from email.utils import formatdate

import httpx2
import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from starlette.responses import Response

from lib.tracing.exporter import Destination, Exporter, warn_once
from tests.support.collector import Collector


@pytest.fixture
def collector():
    warn_once.cache_clear()
    with Collector() as running:
        yield running


def export(collector, *names):
    """Export each span on its own, and give the provider."""
    exporter, provider = Exporter(), TracerProvider(shutdown_on_exit=False)
    exporter.send_to(Destination(collector.url, collector.public_key, collector.secret_key))
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    for name in names:
        provider.get_tracer("test").start_span(name).end()
    return provider


@pytest.mark.parametrize(("status", "headers"), [(429, {"Retry-After": "1"}), (503, {"Retry-After": "soon"})])
def test_spans_wait_for_a_busy_host_and_then_arrive_once_in_order(collector, caplog, status, headers):
    collector.refusals = [Response(status_code=status, headers=headers)]
    provider = export(collector, "first", "second")
    deadline = time.monotonic() + 60
    while len(collector.spans) < 2 and time.monotonic() < deadline:
        time.sleep(0.05)
    provider.shutdown()
    assert [span.name for span in collector.spans] == ["first", "second"]
    assert caplog.messages == []


@pytest.mark.parametrize(
    "wait", ["600", formatdate(time.time() + 86_400, usegmt=True)], ids=["seconds", "date"]
)
def test_a_wait_that_outlasts_the_process_is_honoured_and_named(collector, caplog, wait):
    collector.refusals = [Response(status_code=429, headers={"Retry-After": wait})]
    export(collector, "first", "second").shutdown()
    (warning,) = caplog.messages
    assert collector.spans == [] and "limits the rate" in warning and "LANGFUSE_HOST" not in warning


@pytest.mark.parametrize("answered_before", [True, False])
def test_spans_wait_for_a_host_that_is_down_and_arrive_when_it_is_back(
    collector, caplog, monkeypatch, answered_before
):
    def refuse(*arguments, **options):
        raise httpx2.ConnectError("Connection refused")

    provider = export(collector, "first") if answered_before else None
    with monkeypatch.context() as outage:
        outage.setattr(httpx2, "post", refuse)
        provider = provider or export(collector, "first")
        provider.get_tracer("test").start_span("second").end()
    deadline = time.monotonic() + 60
    while len(collector.spans) < 3 and time.monotonic() < deadline:
        provider.get_tracer("test").start_span("later").end()
        time.sleep(0.05)
    provider.shutdown()
    assert [span.name for span in collector.spans[:3]] == ["first", "second", "later"]
    assert "does not answer" in caplog.text
