"""`workshop grade`: grade a class's notebooks, and write a CSV and a page."""

import csv
import io
import os
import re
import tempfile
from collections import Counter
from collections.abc import Mapping, Sequence
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from lib.commands.editions import instructors_workspace, students_files, write_files
from lib.console import note, say
from lib.errors import WorkshopError
from lib.workspace import Workspace

if TYPE_CHECKING:
    from lib.classroom.grading import Grade
    from lib.classroom.notebooks import LabEntry

COMMONEST = 3
# What a spreadsheet would take for a formula, or for a number or a date that it then writes another way.
NOT_TEXT = re.compile(r"\s*[=+@-]|[\t\r]|0\d+$|\d{12,}$|\d+([./:eE-]\d+)+$")


def grade(
    hand_ins: Annotated[Path, typer.Argument(metavar="DIR", help="What was handed in: a folder or a ZIP.")],
    table: Annotated[Path, typer.Option("--csv", metavar="FILE", help="Where the table goes.")] = Path(
        "grades.csv"
    ),
    page: Annotated[
        Path | None,
        typer.Option("--html", metavar="FILE", help="Where the page goes. Default: beside the table."),
    ] = None,
    seconds: Annotated[
        float, typer.Option(min=1, max=3600, help="The time limit of one cell or check.")
    ] = 30,
    jobs: Annotated[
        int | None, typer.Option(min=1, help="Notebooks at once. Default: one a core, up to 8.")
    ] = None,
) -> None:
    """Run students' answers against this folder's checks."""
    from rich.console import Console
    from rich.progress import Progress

    from lib.classroom.grading import Grader
    from lib.classroom.hand_ins import HandIn, find_students
    from lib.classroom.lab import load_checks
    from lib.datatech import ensure_database

    workspace, table = instructors_workspace(), table.expanduser()
    page = (page or table.parent / f"{table.stem}.html").expanduser()
    if page.resolve() == table.resolve():
        raise WorkshopError(
            f"The table and the page would both be {page}. Give --csv a name that ends in .csv."
        )
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        edition = Workspace(Path(scratch))
        write_files(edition.root, students_files(workspace))
        titles = {name: exercise.title for name, exercise in load_checks(workspace).items()}
        grader = Grader(edition, seconds)
        students = find_students(hand_ins.expanduser(), grader.notebooks)
        if not students:
            raise WorkshopError(f"There is no notebook in {hand_ins}. Put a folder for each student there.")
        _require_writable(table, page)
        ensure_database(edition.database)
        total, console = sum(len(student.hand_ins) for student in students), Console(stderr=True)
        note(f"Students: {len(students)}. Notebooks to grade: {total}.")
        with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
            bar = progress.add_task("Grading", total=total)

            def show(done: HandIn) -> None:
                progress.advance(bar)
                note(f"[{progress.tasks[0].completed:.0f}/{total}] {done.file}")

            grades = grader.grade(students, jobs or min(os.cpu_count() or 1, 8), show)
    labs = [lab for lab in grader.labs.values() if lab.exercises]
    exercises = [name for lab in labs for name in lab.exercises]
    write_files(Path(), {table: as_csv(grades, exercises), page: as_html(grades, labs, titles).encode()})
    for each in grades:
        say(" ".join([f"{each.name}: {each.solved} of {len(exercises)}.", *each.remarks]))
    say(f"Wrote {table} and {page}")


def _require_writable(*paths: Path) -> None:
    """Try the files now, so that a fault shows before a run that takes minutes."""
    for path in paths:
        try:
            existed = path.exists()
            path.parent.mkdir(parents=True, exist_ok=True)
            path.open("ab").close()
            if not existed:
                path.unlink()
        except OSError as error:
            raise WorkshopError(
                f"Cannot write {path}: {error.strerror}. Close it, or name another."
            ) from None


def as_csv(grades: Sequence["Grade"], exercises: Sequence[str]) -> bytes:
    """One row a student, with 1 or 0 for each exercise. Excel reads accents only after a byte order mark."""
    text = io.StringIO()
    rows = csv.writer(text)
    rows.writerow(["student", "solved", *exercises])
    for each in grades:
        solved = {name for name, verdict in each.verdicts.items() if verdict.passed}
        student = f"'{each.name}" if NOT_TEXT.match(each.name) else each.name
        rows.writerow([student, each.solved, *(int(name in solved) for name in exercises)])
    return text.getvalue().encode("utf-8" if text.getvalue().isascii() else "utf-8-sig")


def as_html(grades: Sequence["Grade"], labs: Sequence["LabEntry"], titles: Mapping[str, str]) -> str:
    """One page that needs no other file: the class, each exercise's commonest messages, and the feedback."""
    from jinja2 import Environment, StrictUndefined

    exercises = [name for lab in labs for name in lab.exercises]
    solved: Counter[str] = Counter()
    messages: dict[str, Counter[str]] = {name: Counter() for name in exercises}
    for each in grades:
        for name, verdict in each.verdicts.items():
            if verdict.passed:
                solved[name] += 1
            else:  # A check's temporary user has another name each time.
                messages[name][re.sub(r"\bchecker-[0-9a-f]+", "checker", verdict.message)] += 1
    template = (files("lib.classroom") / "grades.html").read_text(encoding="utf-8")
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    return environment.from_string(template).render(
        grades=grades,
        labs=labs,
        exercises=exercises,
        titles=titles,
        solved=solved,
        commonest={name: counts.most_common(COMMONEST) for name, counts in messages.items()},
        feedback=[_feedback(each, labs, titles) for each in grades],
    )


def _feedback(student: "Grade", labs: Sequence["LabEntry"], titles: Mapping[str, str]) -> str:
    """Plain text to paste into a message. It names no other student."""
    total = sum(len(lab.exercises) for lab in labs)
    lines = [f"{student.name}: you solved {student.solved} of {total} exercises.", *student.remarks]
    for lab in labs:
        verdicts = {name: student.verdicts[name] for name in lab.exercises if name in student.verdicts}
        passed = [name for name, verdict in verdicts.items() if verdict.passed]
        absent = [name for name in lab.exercises if name not in verdicts]
        lines += ["", f"Lab {lab.number}" if verdicts else f"Lab {lab.number}: not handed in."]
        if passed:
            lines.append(f"Solved: {', '.join(passed)}.")
        lines += [
            f"Not yet, {name} {titles[name]}: {each.message}"
            for name, each in verdicts.items()
            if not each.passed
        ]
        if verdicts and absent:
            lines.append(
                f"Not in your notebook: {', '.join(absent)}. `workshop update` brings in new exercises."
            )
    return "\n".join(lines)
