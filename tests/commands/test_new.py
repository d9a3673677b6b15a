import ast
import socket
import subprocess
import sys
import tomllib

import pytest
from packaging.requirements import Requirement

from lib.commands.editions import new
from lib.errors import WorkshopError
from lib.workspace import Workspace
from tests.support.commands import run


@pytest.fixture
def project(tmp_path):
    new(tmp_path / "dự án")
    return tmp_path / "dự án"


def test_it_overwrites_nothing(project):
    (project / "README.md").write_text("mine", encoding="utf-8")
    for taken in (project, project / "README.md"):
        with pytest.raises(WorkshopError, match=r"holds files already|Cannot lay out"):
            new(taken)
    assert (project / "README.md").read_text(encoding="utf-8") == "mine"


def test_the_project_keeps_secrets_out_of_git_and_stands_on_libraries_that_the_workshop_tests(project):
    assert ".env" in (project / ".gitignore").read_text(encoding="utf-8").split()
    imported = set()
    for file in project.rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom | ast.Import):
                imported.add(getattr(node, "module", node.names[0].name).partition(".")[0])
    assert "mcp" in imported and "lib" not in imported

    def names(folder):
        listed = tomllib.loads((folder / "pyproject.toml").read_text(encoding="utf-8"))["project"]
        return {Requirement(line).name for line in listed["dependencies"]}

    assert names(project) <= names(Workspace.shipped().root)


def test_its_own_tests_pass_against_a_stack(stack, project):
    finished = run(sys.executable, "-m", "pytest", "-q", cwd=project, env={"HELPDESK_ISSUER": stack.url})
    assert finished.returncode == 0, finished.stdout + finished.stderr


def test_one_command_runs_it_for_a_user_with_an_email_address_and_stops_it(stack, project):
    erin = "erin@corp.example"
    stack.provider.add_user(erin, "secret")
    stack.grants.grant(erin, "helpdesk-agent", "agent:call")
    stack.grants.grant(erin, "helpdesk-server", "tickets:write")
    with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as two:
        server, agent = one.getsockname()[1], two.getsockname()[1]
    settings = [
        f"HELPDESK_ISSUER={stack.url}",
        f"HELPDESK_MCP_AUDIENCE=http://127.0.0.1:{server}/mcp",
        f"HELPDESK_AGENT_AUDIENCE=http://127.0.0.1:{agent}/a2a",
    ]
    (project / ".env").write_text("\n".join(settings), encoding="utf-8-sig", newline="\r\n")

    finished = subprocess.run(
        [sys.executable, "-m", "helpdesk", "--user", erin, "--password", "secret"],
        input='Create a ticket "The wifi is slow".\nyes\n',
        capture_output=True,
        cwd=project,
        encoding="utf-8",
        timeout=300,
    )
    assert (finished.returncode, finished.stderr) == (0, "")
    assert "Done: create_ticket" in finished.stdout and f"reporter: {erin}" in finished.stdout
    assert {entry.actor for entry in stack.audit.entries(user_id=erin, target="helpdesk-server")} == {
        "helpdesk-agent"
    }
    for port in (server, agent):
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(("127.0.0.1", port))
