"""The notebook's handle on its running stack and on the student's progress."""

import atexit
import importlib
import json
import pkgutil
import runpy
from collections import Counter
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from IPython.core.getipython import get_ipython

from lib.classroom import checks, show
from lib.classroom.exercises import Exercise, NotYet, Verdict
from lib.classroom.notebooks import LabEntry, labs_in, write_atomically
from lib.classroom.show import feedback
from lib.classroom.show.display import Display
from lib.errors import WorkshopError, listing
from lib.identity.tokens import redact
from lib.models.endpoint import configured_endpoint
from lib.stack import Stack
from lib.web.loopback import exempt_loopback_from_proxies
from lib.workspace import Workspace

PROGRESS_VERSION = 1

# This is how a start cell that is run again finds its stack.
_running: dict[int, "Lab"] = {}


class Lab:
    """A lab's stack, exercises and verdicts. With `strict`, as in the solutions, a failed check raises."""

    def __init__(self, number: int, *, strict: bool = False) -> None:
        self.number = number
        self.strict = strict
        self.load_exercises()
        self.verdicts = self._saved_verdicts()
        self.stack = Stack()
        self._hints_asked: Counter[str] = Counter()

    def load_exercises(self) -> None:
        """Find which exercises this lab holds, and their checks."""
        workspace = Workspace.find()
        self._parts = _entry_of(self.number, workspace).exercises
        self._checks = load_checks(workspace)
        missing = self._parts.keys() - self._checks.keys()
        if missing:
            raise WorkshopError(f"No file in config/checks/ has {listing(missing)} in its EXERCISES.")
        self.exercises = {exercise_id: self._checks[exercise_id] for exercise_id in self._parts}

    async def check(self, exercise_id: str, *answers: object) -> None:
        """Try the answers, and show whether they solve the exercise."""
        exercise = self._exercise(exercise_id)
        with show.quietly():
            verdict = await exercise.judge(self.stack, *answers)
        self.verdicts[exercise.id] = verdict
        self._save(exercise.id, verdict)
        if self.strict and not verdict.passed:
            raise NotYet(f"Exercise {exercise.id}: {redact(verdict.message)}")
        feedback.verdict(exercise, verdict).show()

    def hint(self, exercise_id: str) -> None:
        """Show one more hint than the last time."""
        exercise = self._exercise(exercise_id)
        self._hints_asked[exercise.id] += 1
        feedback.hints(exercise, self._hints_asked[exercise.id]).show()

    def progress(self) -> Display:
        """Show the first part's exercises, and the second's too once one of them has been tried."""
        tried = {name: verdict for name, verdict in self.verdicts.items() if name in self.exercises}
        reached = max((self._parts[name] for name in tried), default=min(self._parts.values(), default=1))
        shown = [exercise for name, exercise in self.exercises.items() if self._parts[name] <= reached]
        return feedback.progress(self.number, shown, tried)

    def stop(self) -> None:
        """Stop the stack. The next `start_lab` begins afresh."""
        if _running.get(self.number) is self:
            del _running[self.number]
        atexit.unregister(self.stop)
        self.stack.stop()

    def __repr__(self) -> str:
        return f"<Lab {self.number} at {self.stack.url}>"

    def _exercise(self, exercise_id: str) -> Exercise:
        name = str(exercise_id)
        # A student's notebook may still have an exercise that the instructor has cut since.
        if name in self.exercises or (name in self._checks and name.startswith(f"{self.number}.")):
            return self._checks[name]
        raise WorkshopError(
            f"Lab {self.number} has no exercise {exercise_id!r:.40}. There is: {', '.join(self.exercises)}."
        )

    @property
    def _progress_file(self) -> Path | None:
        """Where verdicts outlive a kernel. Those of the solutions, and of scripts, are nobody's progress."""
        if self.strict or not hasattr(get_ipython(), "kernel"):
            return None
        return Workspace.find().home / ".workshop" / "progress" / f"lab{self.number}.json"

    def _saved_verdicts(self) -> dict[str, Verdict]:
        """A file that cannot be read counts as none: running the checks again fills it."""
        with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
            saved = json.loads(self._progress_file.read_bytes()) if self._progress_file else {}
            if saved.get("format_version") == PROGRESS_VERSION:
                return {name: Verdict(**fields) for name, fields in saved["verdicts"].items()}
        return {}

    def _save(self, exercise_id: str, verdict: Verdict) -> None:
        """Add to what is saved, which another kernel may have added to. A read-only folder is no fault."""
        if not self._progress_file:
            return
        verdicts = self._saved_verdicts() | {exercise_id: Verdict(verdict.passed, redact(verdict.message))}
        fields = {name: asdict(each) for name, each in verdicts.items()}
        content = json.dumps({"format_version": PROGRESS_VERSION, "verdicts": fields})
        with suppress(OSError):
            write_atomically(self._progress_file, content.encode())


def start_lab(number: int, *, strict: bool = False) -> Lab:
    """Start the stack, or find the one that is running, and say which model is in use."""
    exempt_loopback_from_proxies()
    show.follow_runs()
    endpoint = configured_endpoint()
    if number in _running:
        _running[number].load_exercises()
    else:
        _running[number] = Lab(number, strict=strict)
        _stop_at_exit(_running[number])
    lab = _running[number]
    lab.strict = strict
    if lab.stack.stopped:
        lab.stack = Stack()
    feedback.welcome(number, lab.stack.url, endpoint, lab.stack.skills.problems).show()
    return lab


def load_checks(workspace: Workspace) -> dict[str, Exercise]:
    """Every check by its exercise's id: the shipped ones, and over them those in `config/checks/`."""
    shipped = pkgutil.iter_modules(checks.__path__, f"{checks.__name__}.")
    modules = [vars(importlib.import_module(module.name)) for module in shipped]
    for file in sorted((workspace.root / "config" / "checks").glob("[!.]*.py")):
        try:
            modules.append(runpy.run_path(str(file), run_name=file.stem))
        except Exception as error:
            raise WorkshopError(f"{file} cannot be loaded: {type(error).__name__}: {error}") from error
    return {exercise.id: exercise for module in modules for exercise in module.get("EXERCISES", [])}


def _entry_of(number: int, workspace: Workspace) -> LabEntry:
    """A folder that does not list its labs has the shipped ones."""
    for lab in labs_in(workspace.root) or labs_in(Workspace.shipped().root) or []:
        if lab.number == number:
            return lab
    raise WorkshopError(
        f"There is no lab {number!r:.40} in {workspace.root}. If it is new, run: python generate_notebooks.py"
    )


def _stop_at_exit(lab: Lab) -> None:
    """Stop the lab when Python ends. A kernel waits for our sandboxes' workers before it runs `atexit`."""
    atexit.register(lab.stop)
    if shell := get_ipython():
        shell.observe(lambda change: lab.stop(), "exit_now")
