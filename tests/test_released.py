"""What users made with release 0.1.0 works today: its solved notebooks, its scripts and its state folder.

The release is taken from the repository's history, so these are its real files.
"""

import json
import shutil
import subprocess
from zipfile import ZipFile

import pytest

from lib.classroom.execution import execute
from lib.events import Login, create_events_client
from lib.identity import NotAuthenticated
from lib.stack import ANALYTICS, INVENTORY, Stack
from tests.support.scripts import ROOT, python, run_script

RELEASE = "7e1733e"
RESTOCK = {"product": "Mekong Max Phone", "quantity": 7, "request_id": "kept"}

USE_A_STATE_FOLDER = f"""
import asyncio, json, sys
from pathlib import Path
import lib
from lib.events import Login, create_events_client
from lib.stack import ANALYTICS, INVENTORY, Stack

assert Path(lib.__file__).parent.parent.samefile(".")

async def use(stack):
    admin, nam = stack.login("admin_thiem", "admin456"), stack.login("viewer_nam", "nam789")
    stack.logout(nam)
    stack.provider.add_user("erin", "a long password")
    stack.grants.grant_mcp("erin", ANALYTICS, "products:read")
    stack.grants.withdraw_agent("analyst_mai", "analytics_agent")
    send = stack.agents.client.send
    answered = await send(admin, "analytics_agent", "Revenue in Hanoi in March 2026")
    waiting = await send(admin, "inventory_agent", "Restock 50 units of Mekong Max Phone")
    async with create_events_client(stack.url, login=Login("admin_thiem", "admin456")) as events:
        await events.append("/kept", {{"type": "note", "payload": {{"text": "Xin chào"}}}})
    return dict(
        port=int(stack.url.rpartition(":")[2]), admin=str.__str__(admin.token), nam=str.__str__(nam.token),
        answered=[answered.task_id, answered.text], waiting=waiting.task_id,
        restock=await stack.connect(admin, INVENTORY).call("request_restock", **{RESTOCK}),
        audit=[entry.action for entry in stack.audit.entries()],
    )

with Stack(state=Path(sys.argv[1])) as stack:
    print(json.dumps(asyncio.run(use(stack))))
"""

RUN_EACH = """
import runpy, sys
for script in sys.argv[1:]:
    sys.argv = [script]
    runpy.run_path(script, run_name="__main__")
    print("FINISHED", script)
"""


@pytest.fixture
def release(tmp_path):
    """A checkout of the release."""
    command = ["git", "archive", "--output", tmp_path / "release.zip", RELEASE]
    if not shutil.which("git") or subprocess.run(command, cwd=ROOT, capture_output=True).returncode:
        pytest.skip(f"commit {RELEASE} is not in this copy's history")
    with ZipFile(tmp_path / "release.zip") as archive:
        archive.extractall(tmp_path / "release")
    return tmp_path / "release"


@pytest.fixture
def folder(release):
    """The release's workshop folder, with today's `lib` in place of its own."""
    shutil.rmtree(release / "lib")
    return release


def test_its_solved_notebooks_pass_every_check(folder):
    executions = execute(sorted(folder.glob("notebooks/solutions/*.ipynb")))
    assert [execution.failure for execution in executions if execution.failure] == []
    assert len(executions) == 3


def test_its_scripts_run(folder):
    demos = ["mcp_server_demo", "a2a_demo", "supervisor_flow", "scratch"]
    scripts = [*(f"scripts/{name}.py" for name in demos), *sorted(folder.glob("scripts/examples/**/0*.py"))]
    assert run_script("-c", RUN_EACH, *scripts, cwd=folder).count("FINISHED") == 11


async def test_its_state_folder_opens_whole(release, tmp_path, database):
    made = python("-c", USE_A_STATE_FOLDER, tmp_path / "state", cwd=release)
    assert made.returncode == 0, made.stderr
    old = json.loads(made.stdout)

    with Stack(state=tmp_path / "state", port=old["port"], database=database) as stack:
        assert [entry.action for entry in stack.audit.entries()] == old["audit"]
        admin = stack.provider.verify(old["admin"])
        with pytest.raises(NotAuthenticated, match="logout"):
            stack.provider.verify(old["nam"])
        assert stack.login("erin", "a long password").user_id == "erin"
        assert stack.grants.scopes("erin", ANALYTICS) == {"products:read"}
        assert stack.grants.agents("analyst_mai") == []

        again = await stack.connect(admin, INVENTORY).call("request_restock", **RESTOCK)
        assert again["requested_at"] == old["restock"]["requested_at"]

        task_id, text = old["answered"]
        assert (await stack.agents.client.get(admin, "analytics_agent", task_id)).text == text
        done = await stack.agents.client.send(admin, "inventory_agent", "yes", task_id=old["waiting"])
        assert done.state == "completed", done.text
        assert [entry.action for entry in stack.audit.entries()].count("call request_restock") == 3

        async with create_events_client(stack.url, login=Login("admin_thiem", "admin456")) as events:
            assert [event.payload for event in await events.read("/kept")] == [{}, {"text": "Xin chào"}]
