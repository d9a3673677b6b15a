"""The script runs on a tiny project whose one package lies beside it, so no network is needed."""

import ast
import json
import shutil
import sys
import tomllib
import zipfile

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from lib.workspace import Workspace
from tests.support.commands import run

ROOT = Workspace.shipped().root
SCRIPT = ROOT / "scripts" / "bootstrap.py"
CLI = """
import json, sys
from lib import project_module
print(json.dumps([{version}, *sys.argv[1:]]))
sys.exit(7)
"""


def lock_version(project, version):
    """Like the real package's editable install, the wheel names the project's folder in a `.pth` file."""
    name, about = f"tiny-{version}-py3-none-any.whl", f"tiny-{version}.dist-info"
    files = {
        "lib/cli.py": CLI.format(version=version),
        "_extensible_agents.pth": str(project),
        f"{about}/METADATA": f"Metadata-Version: 2.1\nName: tiny\nVersion: {version}\n",
        f"{about}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    with zipfile.ZipFile(project / name, "w") as wheel:
        for path, text in files.items():
            wheel.writestr(path, text)
        wheel.writestr(f"{about}/RECORD", "".join(f"{path},,\n" for path in [*files, f"{about}/RECORD"]))
    (project / "requirements.txt").write_text(f"./{name}\n", encoding="utf-8")


@pytest.fixture
def project(tmp_path):
    folder = tmp_path / "Bài học của Đức"
    for part in ("scripts", "lib"):
        (folder / part).mkdir(parents=True)
    shutil.copy(SCRIPT, folder / "scripts")
    (folder / "pyproject.toml").touch()
    (folder / "lib" / "project_module.py").touch()
    lock_version(folder, 1)
    return folder


def bootstrap(project, *arguments, **env):
    offline = {"PIP_NO_INDEX": "1", "PYTHONIOENCODING": "utf-8", "PYTHONPATH": "", **env}
    return run(
        sys.executable, project / "scripts" / "bootstrap.py", *arguments, env=offline, cwd=project.parent
    )


def test_it_installs_once_hands_over_and_follows_the_lock(project):
    first = bootstrap(project, "ask", "--user", "two words")
    assert (first.returncode, json.loads(first.stdout.splitlines()[-1])) == (
        7,
        [1, "ask", "--user", "two words"],
    )
    assert "[3/3]" in first.stderr

    old_locale = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    again = bootstrap(project, "doctor", **old_locale)
    assert (again.stdout, again.stderr) == ('[1, "doctor"]\n', "")

    (project / ".venv" / "workshop-stamp").unlink()
    (project / ".venv" / "mine.txt").touch()
    lock_version(project, 2)
    assert bootstrap(project, "doctor").stdout.endswith('[2, "doctor"]\n')
    assert (project / ".venv" / "mine.txt").exists()


def test_the_project_is_found_when_python_skips_its_pth_file(project):
    (project / "lib" / "__init__.py").touch()
    (project / "lib" / "cli.py").write_text(CLI.format(version=3), encoding="utf-8")
    assert bootstrap(project, "install").returncode == 0
    (pth,) = (project / ".venv").rglob("*extensible_agents.pth")
    pth.unlink()

    assert bootstrap(project, "doctor").stdout == '[3, "doctor"]\n'
    # As a kernel or the `workshop` command starts: without this script, and in any folder.
    python = project / ".venv" / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")
    found = run(python, "-I", "-c", "import lib; print(ascii(lib.__file__))", cwd=project.parent)
    assert ast.literal_eval(found.stdout) == str(project / "lib" / "__init__.py")


def test_an_install_that_stopped_halfway_is_repaired_by_the_next_run(project):
    for _first_install_then_update in range(2):
        (project / "requirements.txt").write_text("./absent-1-py3-none-any.whl\n", encoding="utf-8")
        stopped = bootstrap(project, "doctor")
        assert stopped.returncode == 1 and "run the same command again" in stopped.stderr
        for installed in (project / ".venv").rglob("site-packages/lib/cli.py"):
            installed.write_text("half a fi", encoding="utf-8")
        lock_version(project, 1)
        assert bootstrap(project, "doctor").stdout.endswith('[1, "doctor"]\n')


def test_an_old_python_is_told_what_to_install(project):
    ast.parse(SCRIPT.read_text(encoding="utf-8"), feature_version=(3, 7))
    pretend = "import bootstrap, sys; sys.version_info = (3, 9); bootstrap.main(['start'])"
    finished = run(sys.executable, "-c", pretend, cwd=project / "scripts")
    assert finished.returncode == 1 and "needs Python 3.11 or newer" in finished.stderr
    assert not (project / ".venv").exists()


def for_this_machine(lines):
    return [each for each in map(Requirement, lines) if not each.marker or each.marker.evaluate()]


def test_the_lock_pins_every_dependency_within_its_range_and_names_no_host_or_path():
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    lines = (ROOT / "requirements.txt").read_text(encoding="utf-8").splitlines()
    editable, *pins = (line for line in lines if not line.startswith("#"))
    assert editable == "-e ."
    assert all(str(Requirement(pin).specifier).startswith("==") for pin in pins)
    pinned = {canonicalize_name(pin.name): pin.specifier for pin in for_this_machine(pins)}
    for wanted in for_this_machine(declared["dependencies"] + declared["optional-dependencies"]["dev"]):
        assert str(pinned[canonicalize_name(wanted.name)]).removeprefix("==") in wanted.specifier, wanted
