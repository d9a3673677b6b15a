"""Running students' answers against the instructor's checks.

A notebook becomes a list of steps, which a process of its own runs in IPython, in a temporary folder. If a
step runs out of time or ends the process, a new process runs the list again without that step. The processes
are forked from one that has imported the SDKs, where the system can do that, which saves most of the time.
"""

import asyncio
import gc
import json
import multiprocessing
import os
import shutil
import signal
import site
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Literal

from ipykernel.compiler import XCachingCompiler
from IPython.core.interactiveshell import InteractiveShell
from nbformat import NotebookNode
from traitlets.config import Config

from lib.classroom.exercises import Verdict
from lib.classroom.hand_ins import HandIn, Student
from lib.classroom.lab import Lab, start_lab
from lib.classroom.merging import align, exercises_of
from lib.classroom.notebooks import LabEntry, check_arguments, labs_in, parse
from lib.console import use_utf8
from lib.errors import WorkshopError, valid_unicode
from lib.identity.tokens import redact
from lib.workspace import Workspace

if sys.platform == "linux":
    import resource

START_SECONDS = 180
MOST_BYTES_OF_MEMORY = 4 * 2**30
# A whole notebook may take as long as this many cells that never end.
TIME_LIMITS_IN_A_NOTEBOOK = 20
LONGEST_MESSAGE = 600
# All that students' code gets of the instructor's environment: what Python and the system need.
KEPT_VARIABLES = {
    *("PATH", "PYTHONPATH", "PYTHONHOME", "LD_LIBRARY_PATH", "LANG", "LC_ALL", "LC_CTYPE", "TZ"),
    *("SYSTEMROOT", "WINDIR", "COMSPEC", "PATHEXT"),
}
PRELOADED = [__name__, "langfuse.langchain", "matplotlib.figure", "matplotlib.backends.backend_svg"]


@dataclass(frozen=True)
class Step:
    """A cell to run, or an exercise to judge with the answers that `code` evaluates to.

    A `spare` is the instructor's version of the cell before it, and runs only if that one failed.
    """

    kind: Literal["given", "student's", "spare", "check"]
    code: str
    exercise: str | None = None


@dataclass
class Grade:
    """A student's verdicts. An exercise that has none was not handed in."""

    name: str
    remarks: list[str]
    verdicts: dict[str, Verdict] = field(default_factory=dict)

    @property
    def solved(self) -> int:
        return _solved(self.verdicts)


def steps_for(mine: NotebookNode, fresh: NotebookNode) -> list[Step]:
    """Put the student's cells, and the instructor's checks, in the lab's order.

    An exercise's starter runs before the answer, so that a broken answer takes no import from later cells.
    """
    pairs = align(mine, fresh)
    answered = {name for cell, name in zip(mine.cells, exercises_of(mine), strict=True) if _is_code(cell)}
    steps: list[Step] = []
    check: list[Step] = []
    exercise = None
    for pair in pairs:
        if pair.new and pair.new.cell_type == "markdown":
            exercise = pair.new.metadata.get("exercise")
            starters = _starters(fresh, exercise)
            steps += [*check, *(Step("given", code) for code in starters)]
            check = []
            if exercise and exercise in answered:
                arguments = check_arguments("\n".join(starters), exercise) or []
                check = [Step("check", f"[{', '.join(arguments)}]", exercise)]
        given = pair.new.source if pair.new and _is_code(pair.new) and not exercise else None
        if pair.mine and _is_code(pair.mine) and pair.mine.source != given:
            steps.append(Step("student's", pair.mine.source, exercise))
            steps += [Step("spare", given)] if given else []
        elif given:
            steps.append(Step("given", given))
    steps += check
    while steps and steps[-1].kind != "check":
        steps.pop()
    return steps


def _starters(fresh: NotebookNode, exercise: str | None) -> list[str]:
    cells = [cell for cell in fresh.cells if exercise and cell.metadata.get("exercise") == exercise]
    return [cell.source for cell in cells if _is_code(cell)]


def _is_code(cell: NotebookNode) -> bool:
    return cell.cell_type == "code" and bool(cell.source.strip())


def _solved(verdicts: Mapping[str, Verdict]) -> int:
    return sum(verdict.passed for verdict in verdicts.values())


class Grader:
    """Grades against `edition`, a folder that holds what students were given. Each gets a copy of it."""

    def __init__(self, edition: Workspace, seconds: float) -> None:
        self.edition = edition
        self.seconds = seconds
        self.labs: dict[str, LabEntry] = {lab.name: lab for lab in labs_in(edition.root) or []}
        self.notebooks = {
            name: parse((edition.root / lab.path).read_bytes()) for name, lab in self.labs.items()
        }
        self._stopping = threading.Event()

    def grade(self, students: list[Student], jobs: int, on_done: Callable[[HandIn], object]) -> list[Grade]:
        """Grade `jobs` notebooks at a time. Of a student's copies of one lab, the best counts."""
        hand_ins = [hand_in for student in students for hand_in in student.hand_ins]
        verdicts: dict[int, dict[str, Verdict]] = {}
        with _without_instructors_variables(), ThreadPoolExecutor(jobs) as pool:
            try:
                running = {pool.submit(self._grade_notebook, hand_in): hand_in for hand_in in hand_ins}
                for done in as_completed(running):
                    verdicts[id(running[done])] = done.result()
                    on_done(running[done])
            finally:
                self._stopping.set()
                pool.shutdown(cancel_futures=True)
        grades = [Grade(student.name, list(student.remarks)) for student in students]
        for student, grade in zip(students, grades, strict=True):
            for lab in self.labs:
                copies = [hand_in for hand_in in student.hand_ins if hand_in.lab == lab]
                copies.sort(key=lambda hand_in: -_solved(verdicts[id(hand_in)]))
                grade.verdicts |= verdicts[id(copies[0])] if copies else {}
                if len(copies) > 1:
                    grade.remarks.append(f"Of {len(copies)} copies, the best counts: {copies[0].file}.")
        return grades

    def _grade_notebook(self, hand_in: HandIn) -> dict[str, Verdict]:
        steps = steps_for(hand_in.notebook, self.notebooks[hand_in.lab])
        results: dict[int, Verdict] = {}
        left_out: set[int] = set()
        deadline = time.monotonic() + START_SECONDS + TIME_LIMITS_IN_A_NOTEBOOK * self.seconds
        while steps and len(steps) - 1 not in results and time.monotonic() < deadline:
            self._run(self.labs[hand_in.lab], steps, results, left_out)
        verdicts: dict[str, Verdict] = {}
        faults: dict[str, Verdict] = {}
        for index, step in enumerate(steps):
            result = results.get(index, Verdict(False, "The notebook ran out of time before this exercise."))
            if step.exercise and step.kind == "check":
                fault = None if result.passed else faults.get(step.exercise)
                verdicts[step.exercise] = fault or result
            elif step.exercise and not result.passed:
                faults.setdefault(step.exercise, result)
        return verdicts

    def _run(self, lab: LabEntry, steps: list[Step], results: dict[int, Verdict], left_out: set[int]) -> None:
        """Run the steps in a new process, until one of them stops it. That one is left out from then on."""
        left_out |= {index for index in results if steps[index].kind == "check"}
        with self._process(lab, steps, left_out) as pipe:
            started = self._receive(pipe, START_SECONDS)
            if started is None or not started.passed:
                cause = started.message if started else "its process did not start"
                raise WorkshopError(f"{lab.name} cannot be graded: {cause}. Try `workshop check`.")
            for index in sorted(set(range(len(steps))) - left_out):
                began = time.monotonic()
                result = self._receive(pipe, self.seconds)
                if result is None:
                    is_late = time.monotonic() - began >= self.seconds
                    fate = f"gave no result within {self.seconds:g} s" if is_late else "ended Python itself"
                    results[index] = Verdict(False, f"Your code {fate}.")
                    left_out.add(index)
                    return
                results[index] = result

    def _receive(self, pipe: Connection, seconds: float) -> Verdict | None:
        """The process's next result, or None if none comes. It is JSON: a pickle could run code here."""
        deadline = time.monotonic() + seconds
        with suppress(EOFError, OSError, ValueError, TypeError):
            while time.monotonic() < deadline and not self._stopping.is_set():
                if pipe.poll(0.2):
                    passed, message = json.loads(pipe.recv_bytes(20 * LONGEST_MESSAGE))
                    return Verdict(passed is True, valid_unicode(str(message)))
        if self._stopping.is_set():
            raise WorkshopError("Grading was stopped.")
        return None

    @contextmanager
    def _process(self, lab: LabEntry, steps: list[Step], left_out: set[int]) -> Iterator[Connection]:
        if sys.platform == "win32":
            context = multiprocessing.get_context("spawn")
        else:
            context = multiprocessing.get_context("forkserver")
            context.set_forkserver_preload(PRELOADED)
        with tempfile.TemporaryDirectory(prefix="grade-", ignore_cleanup_errors=True) as scratch:
            shutil.copytree(self.edition.root, Path(scratch, "workshop"))
            here, there = context.Pipe(duplex=False)
            process = context.Process(target=_work, args=(Path(scratch), lab.number, steps, left_out, there))
            process.start()
            there.close()
            try:
                yield here
            finally:
                if sys.platform != "win32" and process.pid:
                    with suppress(ProcessLookupError, PermissionError):
                        os.killpg(process.pid, signal.SIGKILL)
                process.kill()
                process.join()
                here.close()


@contextmanager
def _without_instructors_variables() -> Iterator[None]:
    """Empty this process's environment for a while: `multiprocessing` gives its children no other."""
    before = dict(os.environ)
    kept = {name: value for name, value in before.items() if name.upper() in KEPT_VARIABLES}
    kept |= {"PYTHONUSERBASE": site.getuserbase(), "MPLBACKEND": "agg"}
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
        os.environ.clear()
        os.environ.update(kept, HOME=home, USERPROFILE=home)
        try:
            yield
        finally:
            os.environ.clear()
            os.environ.update(before)


# What follows runs in a student's process.


def _work(scratch: Path, number: int, steps: list[Step], left_out: set[int], pipe: Connection) -> None:
    def send(result: Verdict) -> None:
        pipe.send_bytes(json.dumps([result.passed, redact(result.message)[:LONGEST_MESSAGE]]).encode())

    _move_into(scratch)
    asyncio.run(_run_steps(number, steps, left_out, send))


def _move_into(scratch: Path) -> None:
    """Live in this folder, print nowhere, and end with the grader, together with whatever is started here."""
    gc.freeze()  # The SDKs' objects are shared with the other processes, until a collection touches them.
    if sys.platform != "win32":
        os.setsid()
    if sys.platform == "linux":
        with suppress(ValueError):  # A lower limit is in force.
            resource.setrlimit(resource.RLIMIT_DATA, (MOST_BYTES_OF_MEMORY, MOST_BYTES_OF_MEMORY))
    threading.Thread(target=_end_with_parent, daemon=True).start()
    os.chdir(scratch / "workshop" / "notebooks")
    os.environ.update(dict.fromkeys(["HOME", "USERPROFILE", "TMPDIR", "TEMP", "TMP"], str(scratch)))
    os.environ["WORKSHOP_HOME"] = str(scratch / "workshop")
    tempfile.tempdir = str(scratch)
    nowhere = os.open(os.devnull, os.O_RDWR)
    for descriptor in (0, 1, 2):
        os.dup2(nowhere, descriptor)
    use_utf8()


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    if parent:
        parent.join()
        if sys.platform != "win32":
            os.killpg(0, signal.SIGKILL)
        os._exit(1)


class _Shell(InteractiveShell):
    def system(self, cmd: str) -> None:
        """Skip `!command` and `%pip`: a leftover install must not change the instructor's Python."""


async def _run_steps(
    number: int, steps: list[Step], left_out: set[int], send: Callable[[Verdict], None]
) -> None:
    config = Config({"HistoryManager": {"enabled": False}})
    try:
        shell = _Shell.instance(config=config, compiler_class=XCachingCompiler)
        lab = start_lab(number)
    except Exception as error:
        send(Verdict(False, f"{type(error).__name__}: {error}".rstrip(".")))
        return
    # The notebook finds this lab running. Its own calls to these two do nothing.
    vars(lab).update(check=lambda *answers, **options: asyncio.sleep(0), stop=lambda: None)
    send(Verdict(True, "Started."))
    previous_passed = True
    for index, step in enumerate(steps):
        if index in left_out:
            previous_passed = False
            continue
        if step.kind == "check":
            result = await _judge(shell, lab, step)
        elif step.kind == "spare" and previous_passed:
            result = Verdict(True, "Not needed.")
        else:
            result = await _run_cell(shell, step.code)
        previous_passed = result.passed
        send(result)


async def _run_cell(shell: InteractiveShell, code: str) -> Verdict:
    without_magics = shell.transform_cell(code)  # type: ignore[no-untyped-call]
    ran = await shell.run_cell_async(code, transformed_cell=without_magics)
    error = ran.error_before_exec or ran.error_in_exec
    if error is None:
        return Verdict(True, "It ran.")
    said = error.msg if isinstance(error, SyntaxError) else error
    return Verdict(False, f"Your cell raised {type(error).__name__}: {said}")


async def _judge(shell: InteractiveShell, lab: Lab, step: Step) -> Verdict:
    ran = await _run_cell(shell, f"_answers = {step.code}")
    if not ran.passed:
        return ran
    return await lab.exercises[str(step.exercise)].judge(lab.stack, *shell.user_ns["_answers"])
