import re

from lib.workspace import Workspace
from tests.support.commands import workshop

COMMANDS = {
    "start",
    "serve",
    "ask",
    "token",
    "check",
    "eval",
    "run",
    "init",
    "new",
    "pack",
    "update",
    "grade",
    "doctor",
}
HEAVY = {"asyncio", "httpx2", "jupyter_client", "langchain_core", "mcp", "pydantic", "rich", "starlette"}


def test_help_lists_every_command_and_imports_no_sdk():
    finished = workshop("--help", env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert set(re.findall(r"^  (\w+)  ", finished.stdout, re.MULTILINE)) == COMMANDS
    imported = set(re.findall(r"\| +(\w+)", finished.stderr))
    assert "typer" in imported and not imported & HEAVY


def test_the_manual_has_a_section_for_every_command():
    manual = (Workspace.shipped().root / "docs" / "commands.md").read_text(encoding="utf-8")
    assert set(re.findall(r"^## `workshop (\w+)", manual, re.MULTILINE)) == COMMANDS


def test_an_expected_failure_is_one_line_without_the_password():
    finished = workshop("ask", "--user", "analyst_duc", "--password", "hunter2", "Hello?")
    assert (finished.returncode, finished.stdout, finished.stderr) == (
        1,
        "",
        "Error: Wrong user id or password.\n",
    )
