"""A workshop folder's own code, and the manual's worked example of it."""

import json
import re
import shlex

import httpx2
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from lib.errors import WorkshopError
from lib.stack import Stack
from lib.workspace import Workspace
from tests.support.commands import served, workshop
from tests.support.scripts import ROOT, run_script

PAGE = (ROOT / "docs" / "extending.md").read_text(encoding="utf-8")


async def test_the_worked_example_runs_from_init_to_an_outside_client(tmp_path):
    shop = tmp_path / "shop"
    assert workshop("init", shop).returncode == 0
    for name, text in re.findall(r"^`(\S+)`\n\n```\w+\n(.*?)```", PAGE, re.MULTILINE | re.DOTALL):
        (shop / name).parent.mkdir(exist_ok=True)
        with (shop / name).open("a", encoding="utf-8") as file:
            file.write(f"\n{text}")
    run_script("db/make_bookshop.py", cwd=shop)
    with Stack(workspace=Workspace(shop)) as stack:
        erin, duc = stack.login("erin", "erin2027"), stack.login("analyst_duc", "duc123")
        assert ["sold-out" in stack.skills_for(user).names() for user in (erin, duc)] == [True, False]
    ask, token = (shlex.split(line) for line in re.findall(r"^workshop (.*)", PAGE, re.MULTILINE))

    with served(tmp_path / "state", cwd=shop) as server:
        asked = workshop(*ask, cwd=shop)
        assert "Số đỏ" in asked.stdout and "Kiều" not in asked.stdout, asked.stdout + asked.stderr

        entry = json.loads(workshop(*token, "--url", server.url).stdout)["mcpServers"]["bookshop"]
        async with (
            httpx2.AsyncClient(headers=entry["headers"], timeout=60) as http,
            Client(streamable_http_client(entry["url"], http_client=http)) as client,
        ):
            books = await client.call_tool("run_sql", {"query": "SELECT sum(copies) FROM books"})
            members = await client.call_tool("run_sql", {"query": "SELECT * FROM members"})
    assert books.structured_content["rows"] == [[4]]
    assert members.is_error and "lan@" not in members.content[0].text


@pytest.fixture
def start_with(tmp_path, database):
    """Start a stack in a folder that has these files under `config/extensions`."""
    (tmp_path / "config" / "agent_cards").mkdir(parents=True)
    (tmp_path / "config" / "users.toml").write_bytes(Workspace.shipped().users.read_bytes())

    def start(files):
        for name, text in files.items():
            file = tmp_path / "config" / "extensions" / name
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text, encoding="utf-8")
        return Stack(workspace=Workspace(tmp_path), database=database)

    return start


def test_modules_and_packages_load_in_order_and_private_files_do_not(start_with):
    files = {
        "b/__init__.py": "from .names import NAME\ndef setup(stack): stack.loaded.append(NAME)",
        "b/names.py": "NAME = 'b'",
        "a.py": "\ufeffdef setup(stack):\r\n    stack.loaded = ['a']\r\n",
        "_draft.py": "raise ValueError",
    }
    with start_with(files) as stack:
        assert stack.loaded == ["a", "b"]


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("def setup(stack):\n    1 / 0", r"mine\.py, line 2: ZeroDivisionError"),
        ("def setup(stack):\n    stack.url_of('nothing')", r"mine\.py, line 2: .nothing. is no"),
        ("def setup(stack:", r"SyntaxError.*line 1"),
        ("", r"needs a function `def setup"),
        ("async def setup(stack): ...", "without `async`"),
    ],
)
def test_a_faulty_extension_is_named_with_its_line(start_with, code, message):
    with pytest.raises(WorkshopError, match=message):
        start_with({"mine.py": code})
