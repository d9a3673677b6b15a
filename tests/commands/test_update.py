import itertools
import shutil
import signal
import sys

import nbformat
import pytest

from lib.classroom.merging import exercises_of
from lib.classroom.notebooks import labs_in
from lib.workspace import MARKER, Workspace
from nb_common import refresh
from tests.support.commands import run, workshop
from tests.support.workshops import (
    LAB,
    THIRD_EXERCISE,
    answer,
    put,
    read,
    replace_in,
    small_workshop,
    text_of,
)

ROOT = Workspace.shipped().root
RELEASE = "7e1733e"
USERS = "config/users.toml"
MINE = "return 2 * number  # Của tôi."


def git(folder, *arguments):
    done = run("git", "-c", "user.name=A", "-c", "user.email=a@example.com", *arguments, cwd=folder)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def commit(folder):
    git(folder, "add", "--all")
    git(folder, "commit", "-m", "Work")


def work_in(folder):
    notebook = read(folder / LAB)
    answer(notebook, "double", MINE)
    nbformat.write(notebook, folder / LAB)
    put(folder / USERS, text_of(folder / USERS) + "# Mine.\n")


def improve(folder):
    replace_in(folder / MARKER, "    # More", THIRD_EXERCISE)
    replace_in(folder / MARKER, "A constant.", "A better sentence.")
    put(folder / USERS, text_of(folder / USERS) + "# Theirs.\n")
    put(folder / "skills" / "new.md", "New.")
    (folder / "config" / "agent_cards" / "writer_agent.json").unlink()
    refresh(folder / MARKER)


def assert_updated(folder):
    notebook = text_of(folder / LAB)
    assert MINE in notebook and "Exercise 9.3" in notebook and "A better sentence." in notebook
    assert "A constant." not in notebook and "<<<<" not in notebook
    assert list(labs_in(folder)[0].exercises) == ["9.1", "9.2", "9.3"]
    assert text_of(folder / USERS).endswith("# Mine.\n")
    assert text_of(folder / f"{USERS}.new").endswith("# Theirs.\n")
    assert (folder / "skills" / "new.md").exists()
    assert not (folder / "config" / "agent_cards" / "writer_agent.json").exists()


@pytest.fixture
def instructor(tmp_path):
    return small_workshop(tmp_path / "instructor")


@pytest.fixture
def clone(instructor, tmp_path, monkeypatch):
    """A student's checkout with work in it, one commit behind."""
    git(instructor, "init")
    commit(instructor)
    git(tmp_path, "clone", instructor, "Lớp học")
    work_in(tmp_path / "Lớp học")
    improve(instructor)
    commit(instructor)
    monkeypatch.chdir(tmp_path / "Lớp học" / "notebooks")
    return tmp_path / "Lớp học"


@pytest.mark.parametrize("has_committed", [False, True])
def test_a_checkout_follows_its_upstream(cli, clone, instructor, has_committed):
    if has_committed:
        commit(clone)
    before, head = (clone / LAB).read_bytes(), git(clone, "rev-parse", "HEAD")
    finished = cli("update")
    assert finished.returncode == 0, finished.stderr
    assert_updated(clone)
    assert "New exercises: 9.3." in finished.stdout and "users.toml.new" in finished.stdout
    assert [file.read_bytes() for file in (clone / "notebooks" / "earlier").iterdir()] == [before]
    for earlier in (head, git(instructor, "rev-parse", "HEAD")):
        git(clone, "merge-base", "--is-ancestor", earlier, "HEAD")
    assert git(clone, "diff", "HEAD", "--name-only").split() == [USERS, LAB]
    after = (clone / LAB).read_bytes()
    assert cli("update").stdout == "Your notebooks are up to date.\n"
    assert (clone / LAB).read_bytes() == after


def test_an_upstream_that_cannot_be_reached_changes_nothing(cli, clone, instructor):
    before = (clone / LAB).read_bytes()
    instructor.rename(instructor.with_name("moved"))
    finished = cli("update")
    assert finished.returncode == 1 and "Your work is untouched" in finished.stderr
    assert (clone / LAB).read_bytes() == before


KILLED_AT_A_SWAP = """
import os, signal, sys
from lib.cli import main

swaps_left = int(sys.argv[1])

def watch(event, arguments):
    global swaps_left
    if event == "os.rename" and ".draft" in str(arguments[0]):
        swaps_left -= 1
        if swaps_left < 0:
            os.kill(os.getpid(), signal.SIGKILL)

sys.addaudithook(watch)
main(["update"])
"""


@pytest.mark.skipif(sys.platform == "win32", reason="It has no SIGKILL.")
def test_a_kill_between_its_writes_loses_nothing_and_the_next_run_finishes(clone):
    # Each run gets through one more write than the last, and is killed just before the next.
    for runs in itertools.count():
        finished = run(sys.executable, "-c", KILLED_AT_A_SWAP, runs, cwd=clone)
        assert MINE in "".join(cell.source for cell in read(clone / LAB).cells)
        if finished.returncode != -signal.SIGKILL or runs > 20:
            break
    assert (finished.returncode, runs >= 3) == (0, True), finished.stderr
    assert_updated(clone)


def test_a_pack_follows_a_newer_pack_and_refuses_an_older_one(cli, instructor, tmp_path, monkeypatch):
    monkeypatch.chdir(instructor)
    cli("pack", tmp_path / "first")
    replace_in(tmp_path / "first" / "config" / "pack.json", '"packed_at": "2', '"packed_at": "1')
    student = shutil.copytree(tmp_path / "first", tmp_path / "student")
    work_in(student)
    improve(instructor)
    cli("pack", tmp_path / "second")
    archive = shutil.make_archive(tmp_path / "week 2", "zip", tmp_path, "second")
    monkeypatch.chdir(student)
    assert cli("update", archive).returncode == 0
    assert_updated(student)
    assert not list(student.rglob("solutions"))
    assert "yours is newer" in cli("update", tmp_path / "first").stderr
    assert "is not a students' edition" in cli("update", tmp_path / "nothing").stderr


def test_without_git_or_a_pack_the_folders_own_source_is_the_material(cli, instructor, monkeypatch):
    work_in(instructor)
    replace_in(instructor / MARKER, "    # More", THIRD_EXERCISE)
    monkeypatch.chdir(instructor)
    assert cli("update").returncode == 0
    assert MINE in text_of(instructor / LAB) and "Exercise 9.3" in text_of(instructor / LAB)


def test_a_damaged_notebook_is_left_as_it_is(cli, clone):
    put(clone / LAB, '{"cells": ["my answer')
    assert "is damaged, so it is kept" in cli("update").stdout
    assert text_of(clone / LAB) == '{"cells": ["my answer'


def test_notebooks_solved_with_the_first_release_gain_the_second_parts(tmp_path):
    if run("git", "cat-file", "-e", RELEASE, cwd=ROOT).returncode:
        pytest.skip(f"commit {RELEASE} is not in this copy's history")
    upstream, student = tmp_path / "upstream", tmp_path / "student"
    git(tmp_path, "clone", "--no-checkout", ROOT, upstream)
    git(upstream, "checkout", "-B", "course", git(ROOT, "rev-parse", "HEAD"))
    git(tmp_path, "clone", upstream, student)
    git(student, "reset", "--hard", RELEASE)
    answers = {}
    for path in (student / "notebooks").glob("*.ipynb"):
        notebook = read(path)
        for cell, solved in zip(
            notebook.cells, read(path.parent / "solutions" / path.name).cells, strict=True
        ):
            cell.source = solved.source if "lab.check(" in cell.source else cell.source
        answers[path] = [cell.source for cell in notebook.cells if "lab.check(" in cell.source]
        nbformat.write(notebook, path)
    # The changelog's step: that release has no `workshop update` of its own.
    git(student, "fetch")
    git(
        student,
        "restore",
        "--source=@{u}",
        "lib",
        "pyproject.toml",
        "requirements.txt",
        "scripts/bootstrap.py",
    )
    finished = workshop("update", cwd=student)
    assert finished.returncode == 0, finished.stderr
    for lab in labs_in(student):
        notebook = read(student / lab.path)
        checks = [
            cell.source for cell in notebook.cells if cell.cell_type == "code" and "lab.check(" in cell.source
        ]
        assert checks[: len(answers[student / lab.path])] == answers[student / lab.path]
        assert len(checks) == len(lab.exercises) and 2 in lab.exercises.values()
        assert [name for name in dict.fromkeys(exercises_of(notebook)) if name] == list(lab.exercises)
    assert git(student, "status", "--porcelain").split() == [
        word for lab in labs_in(student) for word in ("M", lab.path.as_posix())
    ]
