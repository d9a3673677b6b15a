import json
import tomllib

import pytest
from nbconvert import HTMLExporter

from lib.commands.start import _first_lab
from lib.workspace import MARKER, Workspace
from tests.support.commands import workshop
from tests.support.workshops import LAB, put, replace_in, small_workshop, text_of

KEY = "sk-of-the-instructor-123456"
SOLUTION = "number + number + 0"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(small_workshop(tmp_path / "mine"))
    monkeypatch.delenv("WORKSHOP_ENV_FILE")
    put(tmp_path / "mine" / ".env", f"OPENAI_API_KEY={KEY}\n")
    return tmp_path / "mine"


def files_holding(text, folder):
    return [file for file in folder.rglob("*") if file.is_file() and text.encode() in file.read_bytes()]


def test_students_get_the_instructors_material_and_nothing_private(cli, folder, tmp_path):
    put(folder / "skills" / "mine" / "SKILL.md", "My skill.")
    private = [
        ".workshop/state/key",
        "skills/mine/.env",
        "config/prod.env",
        "db/state/identity.db",
        "keys.csv",
    ]
    for name in private:
        put(folder / name, KEY)
    put(folder / "db" / "state" / "format-version", "1")
    put(folder / "scripts" / "generate_notebooks (copy).py", SOLUTION)
    put(folder / "scripts" / "last year.txt", text_of(folder / MARKER))
    handout, _ = HTMLExporter().from_filename(folder / "notebooks" / "solutions" / "Lab9_Numbers.ipynb")
    put(folder / "docs" / "handout.html", handout)
    replace_in(folder / LAB, "raise NotImplementedError", SOLUTION)
    pack = tmp_path / "pack"
    assert cli("pack", pack).returncode == 0
    assert files_holding(KEY, pack) == files_holding(SOLUTION, pack) == []
    assert not (pack / "docs" / "handout.html").exists()
    assert text_of(pack / "skills" / "mine" / "SKILL.md") == "My skill."
    assert (pack / "config" / "checks" / "numbers.py").exists() and "def double" in text_of(pack / LAB)


def test_a_pack_runs_on_its_own_and_nothing_brings_the_solutions_back(cli, folder, tmp_path, monkeypatch):
    cli("pack", tmp_path / "pack")
    pack = tmp_path / "pack"
    monkeypatch.chdir(pack)
    wheel = tomllib.loads(text_of(pack / "pyproject.toml"))["tool"]["hatch"]["build"]["targets"]["wheel"]
    needed = [
        *wheel.get("force-include", []),
        *wheel["shared-data"],
        "scripts/bootstrap.py",
        "requirements.txt",
    ]
    assert [name for name in needed if not (pack / name).exists()] == []
    fresh = (pack / LAB).read_bytes()
    (pack / LAB).unlink()
    assert _first_lab(Workspace.find()).read_bytes() == fresh
    assert workshop("update", env={"PYTHONPATH": ""}).returncode == 0
    for arguments in (["init", "."], ["check"], ["pack", tmp_path / "again"], ["grade", "."]):
        assert cli(*arguments).returncode == 1
    assert files_holding(SOLUTION, pack) == [] and not (pack / MARKER).exists()


def test_secrets_of_mcp_servers_become_variables(cli, folder, tmp_path):
    servers = {
        "web": {
            "url": "http://127.0.0.1:1/mcp?a=b&api_key=hush",
            "headers": {"Authorization": "Bearer hush"},
        },
        "box": {
            "command": "docker",
            "args": ["-e", "API_KEY=a@hush", "--header", "X-Api-Key: hush", "--path", "auth-server:2"],
            "env": {"GITHUB_PAT": "hush", "DB_PWD": "hush", "CACHE": "redis://:a@hush@127.0.0.1"},
        },
        "db": {
            "command": "server",
            "args": ["--token", "hush", "--api-key=hush", "postgres://me:hush@127.0.0.1/db", "data"],
            "env": {"API_KEY": "hush", "OTHER_KEY": "${MINE}", "COLOUR": "red"},
            "toolScopes": {"get_key": "db:read"},
        },
    }
    put(folder / "config" / "mcp.json", json.dumps({"mcpServers": servers}))
    finished = cli("pack", tmp_path / "pack")
    text = text_of(tmp_path / "pack" / "config" / "mcp.json")
    packed = json.loads(text)["mcpServers"]
    assert "hush" not in text and "Students set DB_API_KEY" in finished.stderr
    assert packed["db"]["env"] == {"API_KEY": "${DB_API_KEY}", "OTHER_KEY": "${MINE}", "COLOUR": "red"}
    assert packed["db"]["args"][-1] == "data" and packed["db"]["toolScopes"] == {"get_key": "db:read"}
    assert packed["db"]["args"][:3] == ["--token", "${DB_TOKEN}", "--api-key=${DB_API_KEY}"]
    assert packed["box"]["args"][3:] == ["X-Api-Key: ${BOX_X_API_KEY}", "--path", "auth-server:2"]
    assert packed["web"]["headers"] == {"Authorization": "Bearer ${WEB_AUTHORIZATION}"}


@pytest.mark.parametrize(
    ("name", "text"),
    [("scripts/try.py", f"key = '{KEY}'"), (".env.example", "SLACK_BOT_TOKEN=xoxb-123456789")],
)
def test_a_key_written_into_a_file_is_refused_by_name(cli, folder, tmp_path, name, text):
    put(folder / name, text)
    finished = cli("pack", tmp_path / "pack")
    assert finished.returncode == 1 and name.rpartition("/")[2] in finished.stderr
    assert KEY not in finished.stderr and not (tmp_path / "pack").exists()


def test_a_link_is_not_followed(cli, folder, tmp_path):
    (folder / "config" / "answers").symlink_to(folder / "notebooks" / "solutions")
    assert "is a link" in cli("pack", tmp_path / "pack").stderr


def test_packing_again_replaces_an_unused_pack_and_no_other_folder(cli, folder, tmp_path):
    old = put(folder / "skills" / "old.md", "Old.")
    cli("pack", tmp_path / "pack")
    old.unlink()
    assert cli("pack", tmp_path / "pack").returncode == 0
    assert not (tmp_path / "pack" / "skills" / "old.md").exists()
    replace_in(tmp_path / "pack" / LAB, "raise NotImplementedError", "return 1")
    for taken in (tmp_path / "pack", folder, folder / "config" / "pack", folder / MARKER):
        assert cli("pack", taken).returncode == 1
    assert "return 1" in text_of(tmp_path / "pack" / LAB)
