import pytest

from lib.events import Event
from scripts.crash_streams import faults_in
from tests.support.commands import served
from tests.support.scripts import ROOT, run_script


@pytest.fixture
def streams_after(stack, api, monkeypatch, run_here):
    """Run a script against the stack. Give what it left in each stream, by the path below its fresh one."""
    monkeypatch.setenv("ALLOWED_HOSTS", "127.0.0.1")

    def run(script):
        run_here(f"scripts/{script}.py", BASE_URL=stack.url)
        fresh, *below = [event["payload"]["child_path"] for event in api.get("/?after=2").json()["events"]]
        return {
            path.removeprefix(fresh): [
                (event["type"], *event["payload"].values())
                for event in api.get(f"{path}?after=1").json()["events"]
                if event["type"] != "child-stream-created"
            ]
            for path in (fresh, *below)
        }

    return run


def test_hello_world_appends_and_reads_back_on_a_stack_of_its_own():
    printed = run_script("scripts/examples/01_hello_world.py", PYTHONIOENCODING="ascii")
    assert printed.endswith("1 stream-initialized {}\n2 hello-world {'text': 'Xin chào!'}\n")


def test_the_processor_example_reduces_and_writes_to_child_and_parent(streams_after):
    streams = streams_after("examples/02_processor")
    assert [total for kind, total in streams["/hanoi"] if kind == "total-changed"] == [2, 6, 7]
    assert streams["/hanoi/receipts"] == [("receipt-issued", quantity) for quantity in (2, 4, 1)]
    assert [kind for kind, _ in streams[""]] == ["target-reached"]


def test_the_pattern_example_answers_every_ping_on_matching_streams_only(streams_after):
    assert streams_after("examples/03_pattern_processor") == {
        "": [("ping",)],
        "/mai": [("ping",), ("pong", 1), ("ping",), ("pong", 2)],
        "/duc": [],
        "/duc/notes": [("ping",), ("pong", 1)],
    }


def test_the_deployed_example_counts_on_after_its_restart(streams_after):
    assert streams_after("examples/deployed_processor") == {
        "": [("ping",), ("pong", 1), ("ping",), ("pong", 2)]
    }


def test_the_deployed_example_allows_loopback_on_a_stack_of_its_own(run_here):
    assert "{'pings': 2}" in run_here("scripts/examples/deployed_processor.py")


def test_the_tutorials_settings_let_slack_and_pushes_through_a_served_stack(tmp_path, monkeypatch, run_here):
    page = (ROOT / "docs" / "event-streams.md").read_text(encoding="utf-8")
    (tmp_path / ".env").write_text(page.split("```ini")[1].split("```")[0], encoding="utf-8")
    monkeypatch.setenv("WORKSHOP_ENV_FILE", str(tmp_path / ".env"))
    with served(tmp_path / "state") as server:
        for script, wanted in (("05_*/*.py", "Noted: Da Nang."), ("deployed_*.py", "{'pings': 2}")):
            (path,) = ROOT.glob(f"scripts/examples/{script}")
            assert wanted in run_here(path, BASE_URL=server.url)


def test_the_scratch_script_runs(streams_after):
    assert streams_after("scratch") == {"": [("guest-arrived",), ("guest-greeted", "Welcome, guest 1!")]}


def test_killing_the_service_or_a_runner_loses_and_repeats_nothing():
    assert "exactly one pong" in run_script("scripts/crash_streams.py", "--kills", 3)


def test_the_crash_script_would_notice_each_fault():
    def event(offset, kind, **payload):
        return Event(stream_path="/", offset=offset, type=kind, payload=payload, created_at=0, author="me")

    ping, pong, again = event(1, "ping"), event(2, "pong", to=1, pings=1), event(3, "pong", to=1, pings=1)
    assert faults_in([ping, pong], [ping]) == []
    assert faults_in([ping, again], [ping]) == ["an offset is skipped"]
    assert faults_in([], [ping]) == ["the stored pings are not the acknowledged ones"]
    assert faults_in([ping], [ping]) == faults_in([ping, pong, again], [ping]) != []


def test_the_snippet_in_the_reference_runs():
    page = (ROOT / "docs" / "streams.md").read_text(encoding="utf-8")
    assert run_script("-c", page.split("```python")[1].split("```")[0]) == "3\n"
