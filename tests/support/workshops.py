"""A small workshop folder of an instructor's own, and ways to work in its notebooks."""

import shutil

import nbformat

from lib.workspace import MARKER, Workspace
from nb_common import refresh

LAB = "notebooks/Lab9_Numbers.ipynb"
SOURCE = """from nb_common import *


@notebook("Lab9_Numbers")
async def lab9() -> None:
    prose("# Lab 9: Numbers")
    from lib.classroom.lab import start_lab

    lab = start_lab(9)
    prose("A constant.")
    THREE = 3

    exercise("9.1", "### Exercise 9.1: Double a number")
    import operator

    def double(number):
        if starter():
            raise NotImplementedError
        else:
            return number + number + 0

    await lab.check("9.1", double)

    exercise("9.2", "### Exercise 9.2: Triple a number")

    def triple(number):
        if starter():
            raise NotImplementedError
        else:
            return operator.mul(number, THREE)

    await lab.check("9.2", triple)
    prose("## Recap")
    lab.progress()
    # More


if __name__ == "__main__":
    main(__file__)
"""
THIRD_EXERCISE = """
    exercise("9.3", "### Exercise 9.3: Negate a number")
    negate = ...
    await lab.check("9.3", negate)
"""
CHECKS = """
from lib.classroom.checks.support import expect
from lib.classroom.exercises import Exercise


def multiplies_by(factor):
    async def check(stack, answer):
        expect(answer(5) == 5 * factor, f"5 gave {answer(5)}.")
        return "Right."

    return check


EXERCISES = [
    Exercise("9.1", "Double", multiplies_by(2), []),
    Exercise("9.2", "Triple", multiplies_by(3), []),
    Exercise("9.3", "Negate", multiplies_by(-1), []),
]
"""


def small_workshop(folder):
    shipped = Workspace.shipped().root
    shutil.copytree(shipped / "config", folder / "config")
    for name in ("nb_common.py", ".gitignore", ".env.example"):
        shutil.copy(shipped / name, folder)
    put(folder / "config" / "checks" / "numbers.py", CHECKS)
    put(folder / MARKER, SOURCE)
    refresh(folder / MARKER)
    return folder


def put(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
    return path


def text_of(path):
    return path.read_text(encoding="utf-8")


def replace_in(path, old, new):
    assert old in text_of(path)
    put(path, text_of(path).replace(old, new))


def cell_with(notebook, words):
    return next(cell for cell in notebook.cells if words in cell.source)


def answer(notebook, function, body):
    cell = cell_with(notebook, f"def {function}")
    cell.source = cell.source.replace("raise NotImplementedError", body)
    return cell


def read(path):
    return nbformat.read(path, as_version=4)
