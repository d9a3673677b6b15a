import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_notebook


@pytest.fixture
def solution(tmp_path, monkeypatch):
    monkeypatch.setenv("WORKSHOP_HOME", str(tmp_path))
    folder = tmp_path / "notebooks" / "solutions"
    folder.mkdir(parents=True)
    return lambda name, code: nbformat.write(new_notebook(cells=[new_code_cell(code)]), folder / name)


def test_a_failing_notebook_is_named_and_only_the_passing_one_becomes_a_handout(cli, solution, tmp_path):
    solution("Good.ipynb", "111 * 111")
    solution("Bad.ipynb", "1 / 0")
    finished = cli("check", "--html", tmp_path / "handouts")
    assert finished.returncode == 1 and "1 of 2 failed" in finished.stderr
    assert "ok      Good.ipynb" in finished.stdout
    assert "FAILED  Bad.ipynb" in finished.stdout and "ZeroDivisionError" in finished.stdout
    (handout,) = (tmp_path / "handouts").iterdir()
    assert "12321" in handout.read_text(encoding="utf-8")


def test_having_no_notebooks_is_a_failure(cli, solution):
    finished = cli("check")
    assert finished.returncode == 1 and "python generate_notebooks.py" in finished.stderr


def test_a_file_in_place_of_the_handouts_folder_is_refused_before_anything_runs(cli, solution, tmp_path):
    solution("Good.ipynb", "1")
    (tmp_path / "taken").touch()
    finished = cli("check", "--html", tmp_path / "taken")
    assert (finished.returncode, finished.stdout) == (1, "")
    assert "Cannot write handouts" in finished.stderr


def test_solutions_older_than_their_source_are_refused(cli, tmp_path, monkeypatch):
    cli("init", tmp_path)
    monkeypatch.setenv("WORKSHOP_HOME", str(tmp_path))
    source = tmp_path / "generate_notebooks.py"
    source.write_bytes(source.read_bytes().replace(b"lab = start_lab(2)", b"lab = start_lab(2) / 0"))
    finished = cli("check")
    assert (finished.returncode, finished.stdout) == (1, "")
    assert "Lab2_Skills_Better_Output.ipynb is outdated. Run: python generate_notebooks.py" in finished.stderr
