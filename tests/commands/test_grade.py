"""One class of difficult students, graded once by the real command."""

import csv
import html
import os
import shutil
from types import SimpleNamespace

import nbformat
import psutil
import pytest
from nbformat.v4 import new_code_cell, new_output

from lib.classroom.grading import Grade
from lib.classroom.notebooks import labs_in
from lib.commands.grade import as_csv
from lib.workspace import MARKER, Workspace
from tests.support.commands import workshop
from tests.support.workshops import (
    LAB,
    THIRD_EXERCISE,
    answer,
    cell_with,
    put,
    read,
    replace_in,
    small_workshop,
    text_of,
)

KEY = "sk-of-the-instructor-123456"
MARKUP = "<img src=x onerror=alert(1)>"
DOUBLE, TRIPLE = "return 2 * number", "return operator.mul(number, THREE)"
LOOKS_AROUND = f"""
import os, pathlib, subprocess, sys
from lib.settings import load_settings
from lib.workspace import Workspace

root = Workspace.find().root
assert "{KEY}" not in str(os.environ) and not load_settings().openai_api_key
assert not list(root.rglob("solutions")) and not list(root.rglob(".env")) and not (root / "{MARKER}").exists()
assert pathlib.Path.cwd().is_relative_to(root)
assert root.resolve().is_relative_to(pathlib.Path.home().resolve())
started = pathlib.Path("/proc/self/environ")
assert not started.exists() or b"{KEY}" not in started.read_bytes()
assert sys.platform != "linux" or 0 < __import__("resource").getrlimit(2)[1] <= 4 * 2**30
pathlib.Path("left-behind").touch()
subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)", "left-running"])
"""


def solved(notebook):
    answer(notebook, "double", DOUBLE)
    answer(notebook, "triple", TRIPLE)


def first_answer(body):
    return lambda notebook: (answer(notebook, "double", body), answer(notebook, "triple", TRIPLE))


def then(words, change):
    """Solve both, and then change the cell that has these words."""

    def work(notebook):
        solved(notebook)
        cell = cell_with(notebook, words)
        cell.source = change(cell.source)

    return work


def forges(notebook):
    first, second = cell_with(notebook, "def double"), cell_with(notebook, "def triple")
    first.outputs = [new_output("stream", text="✓ Solved")]
    first.source = first.source.replace('"9.1", double', '"9.1", lambda number: 2 * number')
    second.source = "from lib.classroom.exercises import Verdict\nlab.verdicts['9.2'] = Verdict(True, '')"


def answers_below(notebook):
    first = cell_with(notebook, "def double")
    notebook.cells.insert(notebook.cells.index(first) + 1, new_code_cell(f"def double(number): {DOUBLE}"))
    notebook.cells.remove(first)
    answer(notebook, "triple", TRIPLE)


def loses_ids(notebook):
    solved(notebook)
    notebook.update(metadata={}, nbformat_minor=0)
    for cell in notebook.cells:
        del cell["id"]
        cell.metadata.clear()


STUDENTS = {
    "Đức": (solved, "110"),
    "untouched": (lambda notebook: None, "000"),
    "wrong": (first_answer(f"return {MARKUP!r}"), "010"),
    "forges": (forges, "000"),
    "deletes the check": (then("def double", lambda code: code.rpartition("await")[0]), "110"),
    "answers below": (answers_below, "110"),
    "other editor": (loses_ids, "110"),
    "syntax error": (first_answer("return ("), "010"),
    "breaks a given cell": (then("THREE = 3", lambda code: "THREE = 3 / 0"), "110"),
    "endless answer": (first_answer("while True: pass"), "010"),
    "ends python": (then("def double", lambda code: f"import os; os._exit(1)\n{code}"), "010"),
    "magics": (
        then("THREE = 3", lambda code: "%pip --no-such-option\n!exit 1\nTHREE = 3\nlab.stop()"),
        "110",
    ),
    "looks around": (then("def double", lambda code: LOOKS_AROUND + code), "110"),
}


@pytest.fixture(scope="module")
def graded(tmp_path_factory):
    """The students have an older edition, without 9.3."""
    folder = small_workshop(tmp_path_factory.mktemp("grade") / "mine")
    hand_ins = folder.parent / "hand-ins"
    for name, (work, _) in STUDENTS.items():
        notebook = read(folder / LAB)
        work(notebook)
        put(hand_ins / name / "mine.ipynb", nbformat.v4.writes(notebook))
    put(hand_ins / "Đức" / "a first try.ipynb", text_of(folder / LAB))
    put(hand_ins / "=1+1" / "Lab9.ipynb", "{")
    replace_in(folder / MARKER, "    # More", THIRD_EXERCISE)
    put(folder / ".env", f"OPENAI_API_KEY={KEY}")
    env = {"OPENAI_API_KEY": KEY, "ANY_OTHER": KEY, "WORKSHOP_ENV_FILE": str(folder / ".env")}
    finished = workshop("grade", hand_ins, "--csv", "out/marks.csv", "--seconds", 8, cwd=folder, env=env)
    assert finished.returncode == 0, finished.stderr
    with (folder / "out" / "marks.csv").open(encoding="utf-8-sig", newline="") as table:
        header, *rows = csv.reader(table)
    page = text_of(folder / "out" / "marks.html")
    return SimpleNamespace(folder=folder, header=header, rows=rows, page=page, said=finished.stderr)


@pytest.mark.parametrize("name", STUDENTS)
def test_only_answers_that_pass_the_instructors_checks_count(graded, name):
    marks = STUDENTS[name][1]
    assert [row for row in graded.rows if row[0] == name] == [[name, str(marks.count("1")), *marks]]


def test_the_table_has_a_row_even_for_a_damaged_hand_in(graded):
    assert graded.header == ["student", "solved", "9.1", "9.2", "9.3"]
    assert graded.rows[0] == ["'=1+1", "0", "0", "0", "0"]


@pytest.mark.parametrize(
    ("name", "cell"),
    [
        ("@a", "'@a"),
        (" -1", "' -1"),
        ("007", "'007"),
        ("3-4", "'3-4"),
        ("20240001", "20240001"),
        ("a,b", '"a,b"'),
    ],
)
def test_a_spreadsheet_keeps_a_name_as_text(name, cell):
    assert as_csv([Grade(name, [])], []).decode() == f"student,solved\r\n{cell},0\r\n"


@pytest.mark.parametrize(
    "words",
    [
        f"9.1 Double: 5 gave {MARKUP}.",
        "9.1 Double: Your cell raised SyntaxError",
        "9.1 Double: Your code gave no result within 8 s.",
        "9.1 Double: Your code ended Python itself.",
        "Not in your notebook: 9.3.",
        "=1+1/Lab9.ipynb could not be graded: it is damaged",
        "the best counts: Đức/mine.ipynb",
        "<b>2×</b> There is still a part to replace",
    ],
)
def test_the_page_says_why(graded, words):
    assert words in html.unescape(graded.page) and "<img" not in graded.page


def test_progress_is_shown_and_nothing_is_left_behind(graded):
    assert f"[{len(STUDENTS) + 1}/{len(STUDENTS) + 1}]" in graded.said
    assert not list(graded.folder.parent.rglob("left-behind"))
    running = [each.info["cmdline"] or [] for each in psutil.process_iter(["cmdline"])]
    assert os.name == "nt" or not any("left-running" in command for command in running)


def test_faults_of_the_command_line_show_before_anything_runs(cli, graded, tmp_path, monkeypatch):
    monkeypatch.chdir(graded.folder)
    assert "no notebook in" in cli("grade", tmp_path).stderr
    assert "Cannot write" in cli("grade", graded.folder.parent / "hand-ins", "--csv", tmp_path).stderr


def test_the_shipped_solutions_get_full_marks(tmp_path):
    root = Workspace.shipped().root
    shutil.copytree(root / "notebooks" / "solutions", tmp_path / "class" / "An")
    finished = workshop("grade", tmp_path / "class", "--csv", tmp_path / "a.csv", "--seconds", 120, cwd=root)
    total = sum(len(lab.exercises) for lab in labs_in(root))
    assert f"An: {total} of {total}.\n" in finished.stdout, finished.stderr
