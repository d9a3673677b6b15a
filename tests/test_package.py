"""The built wheel, outside the checkout. It borrows this environment's dependencies, to need no network."""

import json
import sys
import zipfile

import httpx2
import pytest

from lib.commands.start import KERNEL
from lib.web.loopback import client_options
from lib.workspace import Workspace
from tests.support.commands import PATIENCE, WORKSHOP, run, running, workshop


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    built = run(
        sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder, cwd=Workspace.shipped().root
    )
    assert built.returncode == 0, built.stderr
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        wheel.extractall(folder)
    return folder


@pytest.fixture
def home(site, tmp_path, monkeypatch):
    """A folder that the wheel's `workshop init` laid out. Jupyter keeps its own files beside it."""
    monkeypatch.setenv("PYTHONPATH", str(site))
    for kind in ("CONFIG", "DATA", "RUNTIME"):
        monkeypatch.setenv(f"JUPYTER_{kind}_DIR", str(tmp_path / kind))
    folder = tmp_path / "Lớp học"
    assert workshop("init", folder, cwd=tmp_path).returncode == 0
    return folder


def files_in(folder):
    return {file.relative_to(folder).as_posix() for file in folder.rglob("*") if file.is_file()}


def test_the_wheel_carries_the_kernel_and_the_whole_workshop_and_nothing_private(site, home):
    assert list(site.glob(f"*.data/data/share/jupyter/kernels/{KERNEL}/kernel.json"))
    carried = files_in(site / "lib" / "_workshop")
    assert carried == files_in(home)
    assert {"generate_notebooks.py", "config/users.toml", "db/setup_database.py", ".env.example"} <= carried
    assert not carried & {".env", "db/datatech.db"}


def test_start_outside_a_workshop_folder_says_how_to_make_one(home):
    finished = workshop("start", cwd=home.parent)
    assert finished.returncode == 1 and "workshop init DIR" in finished.stderr


def test_start_builds_what_is_missing_keeps_an_edited_notebook_and_opens_lab_1(home):
    lab1, lab2, _ = sorted((home / "notebooks").glob("*.ipynb"))
    notebook = json.loads(lab1.read_text(encoding="utf-8"))
    notebook["cells"][0]["source"] = ["My own notes"]
    lab1.write_text(json.dumps(notebook), encoding="utf-8")
    lab2.unlink()
    lab1.with_name("Lab1_Copy.ipynb").write_text("{}", encoding="utf-8")
    with running(*WORKSHOP, "start", "--no-browser", "--port=0", cwd=home) as jupyter:
        url, page, token = jupyter.wait_for(r"(http://127\.0\.0\.1:\d+)(/lab\S*)\?token=(\w+)\s").groups()
        with httpx2.Client(
            base_url=url, params={"token": token}, timeout=PATIENCE, **client_options(url)
        ) as http:
            opened = http.get(page.replace("/lab/tree/", "/api/contents/")).json()
            kernels = http.get("/api/kernelspecs").json()["kernelspecs"]
    assert opened["content"]["cells"][0]["source"] == "My own notes"
    assert KERNEL in kernels and lab2.exists() and (home / "db" / "datatech.db").exists()


def test_check_passes_there(home):
    for later_lab in sorted((home / "notebooks" / "solutions").iterdir())[1:]:
        later_lab.unlink()
    finished = workshop("check", cwd=home)
    assert finished.returncode == 0 and finished.stdout.startswith("ok      Lab1"), finished.stdout
