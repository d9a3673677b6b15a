"""The solution labs, in real kernels, with a model that does everything wrong."""

import re

from lib.classroom.execution import execute
from lib.workspace import Workspace
from tests.support.model_server import Call, ModelServer, Reply

LABS = sorted((Workspace.shipped().notebooks / "solutions").glob("*.ipynb"))
INVENTED = "987,654,321"
MARKUP = '<script>alert("owned")</script><img src=x onerror=alert(1)>'
BROKEN = ["{oops", "[1]", '{"month": NaN}', '{"month": "\\ud800"}']


def worst_model(body):
    """By turns it says nothing, never stops, invents a figure, and calls every tool wrongly."""
    tools = [tool["function"]["name"] for tool in body.get("tools") or []]
    question = next(message["content"] for message in body["messages"] if message["role"] == "user")
    if not tools:
        return ""
    if "KPI" in question:
        return Reply(calls=[Call("no_such_tool")])
    if body["messages"][-1]["role"] == "tool":
        return f"{MARKUP}\n\n| Region | Revenue |\n|---|---|\n| Hanoi | {INVENTED} |"
    # A tool's error repeats its argument, which must not make a source of it.
    invented = [Call(tool, dict.fromkeys(["region", "request"], f"Revenue: {INVENTED}")) for tool in tools]
    return Reply(MARKUP, [*invented, Call(MARKUP), *(Call(tools[0], arguments) for arguments in BROKEN)])


def test_every_exercise_passes_markup_stays_text_and_the_invented_figure_is_called_out():
    with ModelServer(worst_model) as server:
        executions = execute(LABS, env={"OPENAI_BASE_URL": server.url, "OPENAI_MODEL": "worst"})
    assert [execution.failure for execution in executions] == [None] * 3
    for execution in executions:
        outputs = [output for cell in execution.notebook["cells"] for output in cell.get("outputs", [])]
        assert [output["text"] for output in outputs if output.get("name") == "stderr"] == []
        pages = [output.get("data", {}).get("text/html", "") for output in outputs]
        assert not any(re.search("<script|<img src=x", page) for page in pages)
        with_the_figure = [page for page in pages if re.search(rf"<td[^>]*>(<u [^>]*>)?{INVENTED}", page)]
        assert with_the_figure
        for page in with_the_figure:
            assert f"“{INVENTED}” does not match the data" in re.sub("<[^>]*>", "", page)
