"""The notebook's handle on its running stack and on the student's progress."""

import atexit
import importlib
from collections import Counter
from collections.abc import Iterable

from IPython.core.getipython import get_ipython

from lib.classroom.exercises import Exercise, NotYet, Verdict
from lib.classroom.show import feedback
from lib.classroom.show.display import Display
from lib.errors import WorkshopError, listing
from lib.identity.tokens import redact
from lib.models.endpoint import configured_endpoint
from lib.stack import Stack
from lib.web.loopback import exempt_loopback_from_proxies

# This is how a start cell that is run again finds its stack.
_running: dict[int, "Lab"] = {}


class Lab:
    """A lab's stack, exercises and verdicts. With `strict`, as in the solutions, a failed check raises."""

    def __init__(self, number: int, exercises: Iterable[Exercise], *, strict: bool = False) -> None:
        self.number = number
        self.exercises = {exercise.id: exercise for exercise in exercises}
        self.strict = strict
        self.verdicts: dict[str, Verdict] = {}
        self.stack = Stack()
        self._hints_asked: Counter[str] = Counter()

    async def check(self, exercise_id: str, *answers: object) -> None:
        """Try the answers, and show whether they solve the exercise."""
        exercise = self._exercise(exercise_id)
        verdict = self.verdicts[exercise.id] = await exercise.judge(self.stack, *answers)
        if self.strict and not verdict.passed:
            raise NotYet(f"Exercise {exercise.id}: {redact(verdict.message)}")
        feedback.verdict(exercise, verdict).show()

    def hint(self, exercise_id: str) -> None:
        """Show one more hint than the last time."""
        exercise = self._exercise(exercise_id)
        self._hints_asked[exercise.id] += 1
        feedback.hints(exercise, self._hints_asked[exercise.id]).show()

    def progress(self) -> Display:
        return feedback.progress(self.number, self.exercises.values(), self.verdicts)

    def stop(self) -> None:
        """Stop the stack. The next `start_lab` begins afresh."""
        if _running.get(self.number) is self:
            del _running[self.number]
        atexit.unregister(self.stop)
        self.stack.stop()

    def __repr__(self) -> str:
        return f"<Lab {self.number} at {self.stack.url}>"

    def _exercise(self, exercise_id: str) -> Exercise:
        if str(exercise_id) in self.exercises:
            return self.exercises[str(exercise_id)]
        raise WorkshopError(
            f"Lab {self.number} has no exercise {exercise_id!r:.40}. There is: {listing(self.exercises)}."
        )


def start_lab(number: int, *, strict: bool = False) -> Lab:
    """Start the stack, or find the one that is running, and say which model is in use."""
    exempt_loopback_from_proxies()
    endpoint = configured_endpoint()
    if number not in _running:
        _running[number] = Lab(number, _exercises_of(number))
        _stop_at_exit(_running[number])
    lab = _running[number]
    lab.strict = strict
    if lab.stack.stopped:
        lab.stack = Stack()
    feedback.welcome(number, lab.stack.url, endpoint, lab.stack.skills.problems).show()
    return lab


def _stop_at_exit(lab: Lab) -> None:
    """Stop the lab when Python ends. A kernel waits for our sandboxes' workers before it runs `atexit`."""
    atexit.register(lab.stop)
    if shell := get_ipython():
        shell.observe(lambda change: lab.stop(), "exit_now")


def _exercises_of(number: int) -> list[Exercise]:
    module = f"lib.classroom.checks.lab{number}"
    try:
        return list(importlib.import_module(module).EXERCISES)
    except ModuleNotFoundError as error:
        if error.name != module:
            raise
        raise WorkshopError(f"There is no lab {number!r:.40}: its exercises would be in {module}.") from None
