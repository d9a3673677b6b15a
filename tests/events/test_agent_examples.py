import pytest

from tests.support.collector import Collector
from tests.support.model_server import ModelServer
from tests.support.scripts import ROOT, run_script


@pytest.fixture
def example(tmp_path, run_here):
    """Run one from a folder that is not the checkout, and give what it printed."""

    def run(number, **environment):
        (script,) = ROOT.glob(f"scripts/examples/{number}_*/*.py")
        # Tracing cannot be undone, so it needs a process of its own.
        if "LANGFUSE_ENABLED" in environment:
            printed = run_script(script, cwd=tmp_path, **environment)
        else:
            printed = run_here(script, **environment)
        assert ("replies are scripted" in printed) == ("OPENAI_BASE_URL" not in environment)
        return printed

    return run


def received(printed):
    return printed.partition("Slack received:")[2].strip().splitlines()


def test_the_agent_example_cancels_runs_a_block_and_messages_another_agent(
    example, stack, api, login, tmp_path
):
    example("04", BASE_URL=stack.url)
    team = api.get("/agents").json()["events"][1]["payload"]["child_path"]
    alice, bob = (api.get(f"{team}/{name}").json()["events"] for name in ("alice", "bob"))
    answers = [event["payload"]["text"] for event in alice if event["type"] == "llm-request-completed"]
    total = answers[1].removeprefix("The revenue was ")
    assert [event["type"] for event in alice].count("llm-request-canceled") == 1
    assert total.endswith(",000 VND.") and not any("Once" in answer for answer in answers)
    assert bob[1]["payload"]["content"].endswith(total)
    assert bob[-1]["payload"]["text"] == "Thank you, Alice."
    assert "query_revenue" in (tmp_path / f".codemode/analyst_duc{team}/alice/1/code.py").read_text("utf-8")


def test_the_slack_example_prompts_with_yaml_replies_and_remembers(example):
    printed = example("05")
    assert printed.index("invalid-event-appended") < printed.index("text: My favourite region is Da Nang.")
    assert received(printed) == [
        "response_url: 'Noted: Da Nang.'",
        "chat.postMessage: 'You told me that you like Da Nang.'",
    ]


def test_the_composition_example_normalises_thinks_and_runs(example, stack, monkeypatch):
    monkeypatch.setenv("SLACK_SIGNING_SECRET", "shared-with-the-stack")
    printed = example("06", BASE_URL=stack.url)
    assert (
        printed.index("question-asked")
        < printed.index("codemode-block-added")
        < printed.index("result-added")
    )
    assert received(printed) == ["['17 * 23 = 391']"]


def test_the_tools_example_calls_its_tool_directly_and_by_the_agent_and_uses_the_web_api(example):
    assert received(example("07")) == [
        "response_url: 'One moment, please.'",
        "response_url: 'Hello, Mai!'",
        "chat.postMessage: 'Mai is here.'",
    ]


def test_with_a_model_and_tracing_an_example_uses_both(example):
    block = "```python\nawait ctx.slack.reply(2, 'From the model')\n```"
    with ModelServer(block, "Done.") as model, Collector() as collector:
        printed = example("05", OPENAI_BASE_URL=model.url, **collector.settings)
    assert received(printed) == ["response_url: 'From the model'"]
    assert "Da Nang" in model.requests[-1]["messages"][1]["content"]
    assert sorted(span.kind for span in collector.spans) == ["agent"] * 3 + ["generation"] * 3 + ["tool"]
    assert {span.user_id for span in collector.spans} == {"analyst_duc"}
