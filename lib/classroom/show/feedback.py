"""What a lab says to its student."""

from collections.abc import Collection, Mapping

from lib.classroom.exercises import Exercise, Verdict
from lib.classroom.show.display import Display, render
from lib.models.endpoint import Endpoint


def welcome(number: int, url: str, endpoint: Endpoint | None, problems: Collection[object]) -> Display:
    return render("welcome", number=number, url=url, endpoint=endpoint, problems=problems)


def verdict(exercise: Exercise, verdict: Verdict) -> Display:
    return render("verdict", exercise=exercise, verdict=verdict)


def hints(exercise: Exercise, count: int) -> Display:
    return render("hints", exercise=exercise, shown=exercise.hints[:count])


def progress(number: int, exercises: Collection[Exercise], verdicts: Mapping[str, Verdict]) -> Display:
    solved = sum(verdict.passed for verdict in verdicts.values())
    return render("progress", number=number, exercises=exercises, verdicts=verdicts, solved=solved)
