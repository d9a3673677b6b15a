"""What a lab says to its student."""

from collections.abc import Collection, Mapping

from lib.classroom.exercises import Exercise, Verdict
from lib.classroom.show.display import Display, render
from lib.models.endpoint import Endpoint
from lib.workspace import Workspace


def welcome(number: int, url: str, endpoint: Endpoint | None, problems: Collection[object]) -> Display:
    return render("welcome", number=number, url=url, endpoint=endpoint, problems=problems)


def verdict(exercise: Exercise, verdict: Verdict) -> Display:
    return render("verdict", exercise=exercise, verdict=verdict)


def hints(exercise: Exercise, count: int) -> Display:
    has_solutions = (Workspace.find().root / "notebooks" / "solutions").is_dir()
    return render("hints", exercise=exercise, shown=exercise.hints[:count], has_solutions=has_solutions)


def progress(number: int, exercises: Collection[Exercise], verdicts: Mapping[str, Verdict]) -> Display:
    solved = sum(verdict.passed for verdict in verdicts.values())
    return render("progress", number=number, exercises=exercises, verdicts=verdicts, solved=solved)
