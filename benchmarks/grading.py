"""Grading a class, against executing the same notebooks one by one with nbconvert."""

import csv
import random
import time
from pathlib import Path

from benchmarks.folders import workshop_folder
from benchmarks.processes import WORKSHOP, python
from benchmarks.tables import Figure, comparison, faster
from benchmarks.timing import WrongAnswer
from lib.classroom.notebooks import LabEntry, labs_in, parse, write
from lib.workspace import Workspace

STUDENTS = 30
# nbconvert starts afresh for each notebook, so its time for the class is that of a sample, scaled.
SAMPLE = 3


async def measure(quick: bool) -> str:
    students, sample = (1, 1) if quick else (STUDENTS, SAMPLE)
    with workshop_folder() as folder:
        labs = labs_in(folder.root) or []
        labs = labs[1:2] if quick else labs
        hand_ins, table = folder.root / "hand-ins", folder.root / "grades.csv"
        names = [f"student-{number:02}" for number in range(students)]
        expected = {name: sum(_hand_in(folder, lab, hand_ins / name) for lab in labs) for name in names}
        ours = _seconds(folder, *WORKSHOP, "grade", hand_ins, "--csv", table)
        with table.open(encoding="utf-8-sig", newline="") as rows:
            solved = {row["student"]: int(row["solved"]) for row in csv.DictReader(rows)}
        if solved != expected:
            raise WrongAnswer(f"Expected {expected}, and the grades are {solved}.")
        notebooks = [hand_ins / name / lab.path.name for name in names[:sample] for lab in labs]
        execute = ["-m", "nbconvert", "--execute", "--to", "notebook", "--inplace"]
        theirs = sum(_seconds(folder, *execute, notebook) for notebook in notebooks) * students / sample
    work = f"Grade {students} students, {len(labs)} labs each"
    baseline = f"nbconvert, one by one (timed on {sample} students)"
    return comparison([Figure(work, baseline, [ours, theirs], faster(2), "s")])


def _hand_in(folder: Workspace, lab: LabEntry, place: Path) -> int:
    """Write a student's notebook that is solved up to some exercise in its second half, and count those."""
    count = random.Random(f"{place.name} {lab.name}").randint(len(lab.exercises) // 2, len(lab.exercises))
    solved = list(lab.exercises)[:count]
    notebook = parse((folder.root / lab.path).read_bytes())
    solutions = parse((folder.notebooks / "solutions" / lab.path.name).read_bytes())
    for cell, solution in zip(notebook.cells, solutions.cells, strict=True):
        if cell.metadata.get("exercise") in solved:
            cell.source = solution.source
    write(place / lab.path.name, notebook)
    return count


def _seconds(folder: Workspace, *arguments: object) -> float:
    started = time.perf_counter()
    python(*arguments, home=folder.root)
    return time.perf_counter() - started
