"""Trials: work that is timed, checked, and run in turns with its baseline."""

import inspect
import math
import time
from collections.abc import Awaitable, Callable
from statistics import median

Trial = Callable[[], Awaitable[float]]


class WrongAnswer(Exception):
    """A quick wrong answer is not a figure."""


def expect(expected: object, answer: object) -> None:
    if str(expected) not in str(answer):
        raise WrongAnswer(f"Expected {expected!r} in: {answer!s:.1000}")


def timed(work: Callable[[], object], expected: object) -> Trial:
    """The milliseconds that `work`, plain or async, takes to give an answer that holds `expected`."""

    async def trial() -> float:
        started = time.perf_counter()
        answer = work()
        if inspect.isawaitable(answer):
            answer = await answer
        seconds = time.perf_counter() - started
        expect(expected, answer)
        return 1000 * seconds

    return trial


async def medians(rounds: int, *trials: Trial) -> list[float]:
    """The trials take turns, so that a busy moment hits them all. The first rounds only warm up."""
    results: list[list[float]] = [[] for _ in trials]
    for _ in range(math.ceil((rounds - 1) / 10) + rounds):
        for trial, times in zip(trials, results, strict=True):
            times.append(await trial())
    return [median(times[-rounds:]) for times in results]
