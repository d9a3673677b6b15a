import base64
import json

import pytest
from starlette.responses import Response

from lib.web.server import listen
from tests.support.collector import PUBLIC_KEY, SECRET_KEY, Collector
from tests.tracing import scenarios


@pytest.fixture(scope="module")
def lab(play):
    """The collector after a lab that never called `flush`, with what the lab printed."""
    with Collector() as collector:
        collector.process = play(scenarios.a_lab, **collector.settings)
        yield collector


def named(spans, name):
    (span,) = (span for span in spans if span.name == name)
    return span


def test_with_keys_but_not_enabled_nothing_is_imported_or_sent(play):
    with Collector() as collector:
        process = play(scenarios.untraced, **collector.settings | {"LANGFUSE_ENABLED": ""})
    assert collector.headers == [] and process.stderr == ""


def test_a_run_is_one_trace_from_the_agent_down_to_the_sql(lab):
    trace = lab.trace_of(scenarios.SQL)
    assert lab.path_to(named(trace, "sql")) == [
        "agent",
        "execute_sql",
        "MCP send tools/call execute_sql",
        "tools/call execute_sql",
        "sql",
    ]
    generations = [span for span in trace if span.kind == "generation"]
    assert [lab.path_to(span)[:-1] for span in generations] == [["agent"], ["agent"]]
    assert json.loads(generations[0].attributes["langfuse.observation.usage_details"])["input"] > 0


def test_tracing_is_silent_and_signs_its_exports(lab):
    basic = base64.b64encode(f"{PUBLIC_KEY}:{SECRET_KEY}".encode()).decode()
    assert {headers["authorization"] for headers in lab.headers} == {f"Basic {basic}"}
    assert lab.process.stderr == ""


@pytest.mark.parametrize(
    ("question", "user_id"), [(scenarios.SQL, "analyst_duc"), ("List all products", "viewer_nam")]
)
def test_every_span_of_runs_side_by_side_names_its_own_user(lab, question, user_id):
    trace = lab.trace_of(question)
    assert {span.user_id for span in trace} == {user_id}
    assert {json.loads(span.attributes["langfuse.trace.metadata.user_id"]) for span in trace} == {user_id}


def test_building_an_agent_leaves_no_stray_traces(lab):
    assert not [span.name for span in lab.spans if "/list" in span.name or "resources/" in span.name]


def test_the_handler_alone_gives_one_trace_that_reaches_the_server(lab):
    trace = lab.trace_of("products we sell")
    assert lab.path_to(named(trace, "tools/call list_products"))[-3] == "list_products"
    assert [span.kind for span in trace].count("generation") == 2
    assert {span.user_id for span in trace} == {"analyst_mai"}


def test_the_handler_leaves_no_span_open_for_the_next_run_to_join(lab):
    assert len(lab.trace_of("The model alone")) == 1
    assert lab.trace_of("The tool alone") and lab.trace_of("Spilled")


def test_the_plain_openai_client_is_traced(lab):
    assert [span.kind for span in lab.trace_of("Plain client")] == ["generation"]


def test_a_server_span_names_the_verified_user_whatever_the_baggage_says(lab):
    assert {span.user_id for span in lab.spans if span.trace_id == "a" * 32} == {"analyst_mai"}
    assert b"admin_thiem" not in lab.raw


def test_no_secret_arrives_from_a_prompt_a_name_or_an_exception(lab):
    secrets = lab.process.stdout.split()
    assert len(secrets) == 4 and b"Raised Spilled" in lab.raw and lab.trace_of("Spilled")
    assert [secret for secret in secrets if secret.encode() in lab.raw] == []


def test_settings_count_from_the_moment_they_are_made(play):
    with Collector() as first, Collector(public_key="pk-lf-other") as second:
        keys = {"LANGFUSE_PUBLIC_KEY": PUBLIC_KEY, "LANGFUSE_SECRET_KEY": SECRET_KEY}
        play(scenarios.settings_that_change, first.url, second.url, **keys)
    assert named(first.trace_of("First"), "tools/call execute_sql")
    assert first.spans == first.trace_of("First")
    assert second.spans == second.trace_of("Second")


def test_a_host_that_is_down_gives_one_warning(play):
    with Collector() as stopped:
        settings = stopped.settings
    (warning,) = play(scenarios.two_runs, **settings).stderr.splitlines()
    assert "does not answer" in warning


def test_a_host_that_hangs_gives_one_warning(play):
    with Collector() as collector, listen() as silent:
        silent.listen()
        host = {"LANGFUSE_HOST": f"http://127.0.0.1:{silent.getsockname()[1]}"}
        (warning,) = play(scenarios.two_runs, **collector.settings | host).stderr.splitlines()
    assert "does not answer" in warning


def test_wrong_keys_give_one_warning(play):
    with Collector(status=401) as collector:
        (warning,) = play(scenarios.two_runs, **collector.settings).stderr.splitlines()
    assert "refuses the keys" in warning and SECRET_KEY not in warning


def test_a_supervised_request_is_one_trace_across_a2a_mcp_and_sql(play):
    with Collector() as collector:
        # The export at exit meets a rate limit, and must still arrive.
        collector.refusals = [Response(status_code=429, headers={"Retry-After": "1"})]
        play(scenarios.a_supervised_request, **collector.settings)
    assert collector.spans == collector.trace_of(scenarios.SQL)
    path = collector.path_to(named(collector.spans, "sql"))
    assert path[:2] == ["supervisor", "analytics_agent"] and "SendStreamingMessage" in path
    assert path[-5:-3] == ["agent", "execute_sql"]
    assert {span.user_id for span in collector.spans} == {"analyst_duc"}
