import re
import subprocess
import sys
from contextlib import contextmanager

from lib.events.testing import wait_for_event
from tests.events.agent_support import fenced
from tests.events.support import PATIENCE, until
from tests.support.model_server import Slow
from tests.support.scripts import ROOT


@contextmanager
def running_until_killed(code, folder):
    with subprocess.Popen([sys.executable, "-c", code], cwd=folder) as process:
        try:
            yield
        finally:
            process.kill()


async def test_the_documented_bot_answers_once_after_being_killed_during_a_request(
    slack, stack, client, model, monkeypatch, tmp_path
):
    *_, code = re.findall(r"```python\n(.*?)```", (ROOT / "docs/codemode.md").read_text("utf-8"), re.DOTALL)
    monkeypatch.setenv("BASE_URL", stack.url)
    model.script = [Slow("Never", delay=600), fenced("await ctx.slack.reply(2, 'Still here')"), "Done."]
    await slack.command("Hi")
    with running_until_killed(code, tmp_path):
        await until(lambda: model.requests)
    with running_until_killed(code, tmp_path):
        await wait_for_event(client, slack.path, "codemode-result-added", timeout=PATIENCE)
    assert model.requests[0]["messages"] == model.requests[1]["messages"]
    assert [post["text"] for post in slack.posts] == ["Still here"]
