import re
import sys

import nbformat
import pytest

import nb_common
from lib.classroom.execution import execute
from lib.errors import WorkshopError

MEET = """
import pathlib, time
pathlib.Path({mine!r}).touch()
for _ in range(2400):
    if pathlib.Path({other!r}).exists():
        break
    time.sleep(0.05)
else:
    raise TimeoutError
"""
NOTEBOOKS = {
    "shows": [
        "import sys; print(sys.executable)",
        "view = display('old', display_id=True); view.update('Đà Nẵng')",
        "from lib.classroom import show; show.bar_chart({'Hanoi': 3})",
        MEET.format(mine="a", other="b"),
        "import gc, debugpy; print(gc.isenabled(), sys._xoptions['frozen_modules'] == 'off')",
        "import ipykernel; print(ipykernel.get_connection_info(unpack=True)['transport'])",
        "async def mine(stack):\n    return {}['month']",
        "from lib.classroom.exercises import Exercise; print(await Exercise('1', '', mine, []).judge(None))",
    ],
    "raises": [MEET.format(mine="b", other="a"), "1 / 0  # Oops.", "print('never')"],
    "dies": ["import os; os._exit(1)"],
}


def written(folder, name, codes):
    cells = [nb_common.Cell("code", code, code) for code in codes]
    path = folder / f"{name}.ipynb"
    nb_common.write(path, nb_common.build(nb_common.Lab(name, cells), solved=False))
    return path


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    folder = tmp_path_factory.mktemp("notebooks")
    paths = [written(folder, name, codes) for name, codes in NOTEBOOKS.items()]
    reported = []
    executions = execute(paths, on_done=reported.append)
    assert sorted(each.path for each in reported) == sorted(paths)
    return {each.path.stem: each for each in executions}


def test_notebooks_run_at_the_same_time_in_this_interpreter(ran):
    assert ran["shows"].failure is None
    assert ran["shows"].notebook["cells"][0]["outputs"][0]["text"].strip() == sys.executable


def test_kernel_is_the_one_that_students_get(ran):
    assert ran["shows"].notebook["cells"][4]["outputs"][0]["text"] == "True True\n"


@pytest.mark.skipif(sys.platform == "win32", reason="ZeroMQ has only ports there.")
def test_kernels_do_not_race_for_ports(ran):
    assert ran["shows"].notebook["cells"][5]["outputs"][0]["text"] == "ipc\n"


def test_result_is_a_valid_notebook_and_the_file_is_untouched(ran):
    nbformat.validate(ran["shows"].notebook)
    assert not any(cell.outputs for cell in nbformat.read(ran["shows"].path, as_version=4).cells)


def test_updated_display_keeps_its_last_state(ran):
    (output,) = ran["shows"].notebook["cells"][1]["outputs"]
    assert output["data"]["text/plain"] == "'Đà Nẵng'"


def test_verdict_points_at_the_students_own_line(ran):
    assert "(at `return {}['month']`)" in ran["shows"].notebook["cells"][-1]["outputs"][0]["text"]


def test_failure_names_the_cell_and_ends_that_notebook(ran):
    assert ran["raises"].failure == "Cell 2 (`1 / 0  # Oops.`): ZeroDivisionError: division by zero"
    assert ran["raises"].notebook["cells"][2]["outputs"] == []


def test_dead_kernel_is_a_failure_and_not_a_hang(ran):
    assert ran["dies"].failure.endswith("the kernel died.")


def test_cell_that_never_ends_is_a_failure(tmp_path):
    (execution,) = execute([written(tmp_path, "hangs", ["while True: pass"])], cell_seconds=0.2)
    assert execution.failure == (
        "Cell 1 (`while True: pass`): no result within 0.2 s. With a slow model, raise MODEL_TIMEOUT."
    )


def test_handout_needs_no_script_and_no_other_file(ran, tmp_path):
    page = ran["shows"].write_html(tmp_path / "new").read_text(encoding="utf-8")
    assert "Đà Nẵng" in page and "<svg" in page
    assert not re.search(r"""<script|<link|@import|(src=|url\()["']?(https?:|//)""", page)


def test_file_that_is_no_notebook_is_named(tmp_path):
    (path := tmp_path / "broken.ipynb").write_text("{", encoding="utf-8")
    with pytest.raises(WorkshopError, match=r"broken\.ipynb: it is not a notebook"):
        execute([path])
