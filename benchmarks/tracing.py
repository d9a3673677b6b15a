"""A tool call with tracing on, against tracing off. Tracing cannot be undone, so each has its own process."""

import gzip
import time
from statistics import median

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from benchmarks.folders import ADMIN, PASSWORD, revenue_in, workshop_folder
from benchmarks.processes import in_new_process, settings
from benchmarks.servers import on_loopback
from benchmarks.tables import Figure, comparison, within
from benchmarks.timing import expect, timed
from lib import tracing
from lib.mcp_framework.tools import langchain_tools
from lib.stack import Stack
from lib.web.problems import app_of
from lib.workspace import Workspace

KEYS = {"LANGFUSE_PUBLIC_KEY": "pk-lf-benchmark", "LANGFUSE_SECRET_KEY": "sk-lf-benchmark"}
WARM_UP = 100


async def measure(quick: bool) -> str:
    rounds, calls = (1, 10) if quick else (5, 1000)
    exports: list[bytes] = []

    async def collect(request: Request) -> Response:
        exports.append(await request.body())
        return Response()

    collector = app_of(Route("/api/public/otel/v1/traces", collect, methods=["POST"]))
    on, off = [], []
    with workshop_folder() as folder, on_loopback(collector) as url:
        for _ in range(rounds):
            off.append(in_new_process(run_calls, folder, calls))
            with settings(LANGFUSE_ENABLED="true", LANGFUSE_HOST=url, **KEYS):
                on.append(in_new_process(run_calls, folder, calls))
    traced = sum(span_names(export).count("query_revenue") for export in exports)
    expect(f"<{rounds * (WARM_UP + calls)} calls traced>", f"<{traced} calls traced>")
    wait, processor = ([median(run[column] for run in runs) for runs in (on, off)] for column in (0, 1))
    return comparison(
        [
            Figure("A tool call with tracing on", "tracing off", wait, within(1.25)),
            Figure("Its processor time, the export included", "tracing off", processor),
        ]
    )


async def run_calls(folder: Workspace, calls: int) -> tuple[float, float]:
    """Milliseconds for one call: the median wait, and the mean processor time."""
    with Stack(workspace=folder) as stack, tracing.span("run", user_id=ADMIN):
        tool, *_ = await langchain_tools(stack.connect(stack.login(ADMIN, PASSWORD)))
        callbacks, revenue = tracing.callbacks(), revenue_in(stack)
        call = timed(lambda: tool.ainvoke({"month": "2026-03"}, {"callbacks": callbacks}), revenue)
        for _ in range(WARM_UP):
            await call()
        tracing.flush()
        started = time.process_time()
        waits = [await call() for _ in range(calls)]
        tracing.flush()
        return median(waits), 1000 * (time.process_time() - started) / calls


def span_names(export: bytes) -> list[str]:
    resources = ExportTraceServiceRequest.FromString(gzip.decompress(export)).resource_spans
    return [span.name for resource in resources for scope in resource.scope_spans for span in scope.spans]
