import json
import os
import shutil
import sys
import venv
from contextlib import closing
from importlib import metadata

import pytest
from starlette.responses import HTMLResponse, JSONResponse

from lib.commands import doctor
from lib.commands.start import KERNEL
from lib.errors import WorkshopError
from lib.web.background import BackgroundLoop
from lib.web.server import listen, serving
from lib.workspace import Workspace
from tests.support.commands import run
from tests.support.model_server import ModelServer, calls, failure

SCRIPT = Workspace.shipped().root / "scripts" / "setup_check.py"


def test_a_sound_set_up_passes_every_check_and_the_stand_in_is_named():
    finished = run(sys.executable, SCRIPT)
    assert (finished.returncode, finished.stderr) == (0, ""), finished.stdout
    assert [line.split()[0] for line in finished.stdout.splitlines()] == ["ok"] * 9
    assert "the offline stand-in called list_products" in finished.stdout


def test_the_script_says_how_to_install_when_nothing_is():
    finished = run(sys.executable, "-I", "-S", SCRIPT)
    assert finished.returncode == 1 and "python scripts/bootstrap.py" in finished.stderr


def test_a_failure_is_reported_with_its_remedy_and_the_other_checks_still_run(cli, tmp_path, monkeypatch):
    spec = tmp_path / "kernels" / KERNEL / "kernel.json"
    spec.parent.mkdir(parents=True)
    spec.write_text(json.dumps({"argv": ["another/python"], "display_name": "Old"}), encoding="utf-8")
    monkeypatch.setenv("JUPYTER_PATH", str(tmp_path))
    with ModelServer(failure(401)) as model:
        model.configure(monkeypatch)
        finished = cli("doctor")
    assert (finished.returncode, finished.stderr) == (1, "Error: These need attention: Kernel, Model.\n")
    assert "runs another Python, another/python. Run `workshop start`" in finished.stdout
    assert "Check OPENAI_API_KEY" in finished.stdout and "ok      Langfuse" in finished.stdout


def test_the_configured_model_must_really_call_a_tool(monkeypatch):
    with ModelServer(calls("list_products"), "Done.", "We sell three things.") as model:
        model.configure(monkeypatch)
        assert doctor.check_model().endswith("called list_products")
        with pytest.raises(WorkshopError, match="Set OPENAI_MODEL to a model that calls tools"):
            doctor.check_model()


def test_ollama_is_asked_for_the_window_that_it_gave_the_model(monkeypatch):
    def script(window):
        loaded = [
            {"name": "other", "context_length": 2048},
            {"name": "mock:latest", "context_length": window},
        ]
        return [calls("list_products"), "Done.", JSONResponse({"models": loaded})]

    with ModelServer(*script(16384), *script(4096)) as model:
        model.configure(monkeypatch)
        monkeypatch.setattr("lib.models.endpoint.OLLAMA_PORT", int(model.origin.rpartition(":")[2]))
        assert doctor.check_model().endswith("called list_products")
        with pytest.raises(WorkshopError, match=r"4,096 tokens.*OLLAMA_CONTEXT_LENGTH"):
            doctor.check_model()
    assert model.paths[-1] == "/api/ps"


def test_a_python_that_skips_the_pth_file_is_noticed(tmp_path, monkeypatch):
    venv.create(tmp_path, symlinks=os.name != "nt")
    monkeypatch.setattr(sys, "executable", str(next(tmp_path.glob("[bS]*/python*"))))
    with pytest.raises(WorkshopError, match=r"hidden \.pth file.*chflags -R nohidden"):
        doctor.check_packages()


@pytest.mark.parametrize("name", ["OPENAI_API_BASE", "OPENAI_API_VERSION", "OPENAI_API_TYPE", "OPENAI_PROXY"])
def test_a_variable_of_the_sdks_is_not_taken_for_a_mistyped_key(home, name):
    (home / ".env").write_text(f"{name}=http://localhost:11434/v1\n", encoding="utf-8")
    assert doctor.check_settings().startswith("read from")


def test_a_package_outside_its_range_is_named(monkeypatch):
    version = metadata.version
    monkeypatch.setattr(metadata, "version", lambda name: "1.0" if name == "mcp" else version(name))
    with pytest.raises(WorkshopError, match=r"mcp is 1\.0, and must be .*requirements\.txt"):
        doctor.check_packages()


def test_settings_that_an_editor_saved_under_another_name_are_noticed(tmp_path, monkeypatch):
    monkeypatch.setenv("WORKSHOP_ENV_FILE", str(tmp_path / ".env"))
    (tmp_path / ".env.txt").touch()
    with pytest.raises(WorkshopError, match=r"Rename it to \.env\."):
        doctor.check_settings()


@pytest.fixture
def home(tmp_path, monkeypatch):
    for name in ("config", "skills"):
        shutil.copytree(Workspace.shipped().root / name, tmp_path / name)
    monkeypatch.setenv("WORKSHOP_HOME", str(tmp_path))
    monkeypatch.setenv("WORKSHOP_ENV_FILE", str(tmp_path / ".env"))
    (tmp_path / ".env").write_text("ANTHROPIC_API_KEY=a\nOPENAI_ORG_ID=b\nopenai_model=c\n", encoding="utf-8")
    return tmp_path


@pytest.mark.parametrize(
    ("check", "file", "right", "typed", "finding"),
    [
        (doctor.check_settings, ".env", "ANTHROPIC_API_KEY", "OPENAI_KEY", "almost OPENAI_API_KEY"),
        (doctor.check_config, "config/users.toml", '"products:read"', '"product:read"', "almost products:"),
        (doctor.check_config, "config/users.toml", '"writer_agent"', '"writter_agent"', "almost writer_"),
        (
            doctor.check_config,
            "config/agent_cards/writer_agent.json",
            '"version"',
            '"v"',
            "writer_agent.json",
        ),
        (doctor.check_skills, "skills/kpi-report-skill/SKILL.md", "description:", "descr:", "SKILL.md"),
    ],
)
def test_a_mistyped_name_is_found(home, check, file, right, typed, finding):
    check()
    text = (home / file).read_text(encoding="utf-8")
    (home / file).write_text(text.replace(right, typed, 1), encoding="utf-8")
    with pytest.raises(WorkshopError, match=finding):
        check()


@pytest.fixture
def langfuse(monkeypatch):
    """Langfuse's `GET /api/public/projects`, which takes the two keys as basic authentication."""

    async def answer(scope, receive, send):
        known = (b"authorization", b"Basic cGs6c2s=") in scope["headers"]
        projects = JSONResponse({"data": [{"id": "p"}]}) if known else JSONResponse({}, 401)
        response = projects if scope["path"] == "/api/public/projects" else HTMLResponse("Sign in")
        await response(scope, receive, send)

    with listen() as listener, closing(BackgroundLoop()) as loop:
        loop.run(loop.hold(serving(answer, listener)))
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        for name, value in {"ENABLED": "true", "PUBLIC_KEY": "pk", "SECRET_KEY": "sk", "HOST": url}.items():
            monkeypatch.setenv(f"LANGFUSE_{name}", value)
        yield url


def test_langfuse_is_asked_whether_it_knows_the_keys(langfuse):
    assert doctor.check_langfuse() == "127.0.0.1 accepts the keys"


@pytest.mark.parametrize(
    ("name", "value", "remedy"),
    [
        ("SECRET_KEY", "wrong", "refused the keys"),
        ("SECRET_KEY", "", "Set LANGFUSE_PUBLIC_KEY, LANGFUSE_SECRET_KEY"),
        ("HOST", "{url}/project/p", "is not Langfuse's"),
        ("HOST", "http://127.0.0.1:{silent}", "cannot be reached"),
    ],
)
def test_each_langfuse_fault_has_its_remedy(langfuse, monkeypatch, name, value, remedy):
    with listen() as silent, pytest.raises(WorkshopError, match=remedy):
        monkeypatch.setenv(f"LANGFUSE_{name}", value.format(url=langfuse, silent=silent.getsockname()[1]))
        doctor.check_langfuse()
