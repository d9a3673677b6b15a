"""An exercise, and the verdict on an attempt at it."""

import asyncio
import logging
import signal
import threading
import traceback
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from types import FrameType

from lib.errors import WorkshopError
from lib.stack import Stack

SECONDS_TO_UNWIND = 2


class NotYet(WorkshopError):
    """Raised by a check, to say what is wrong with an answer."""


@dataclass(frozen=True)
class Verdict:
    passed: bool
    message: str


@dataclass(frozen=True)
class Exercise:
    """An exercise's check and hints.

    `check(stack, *answers)` raises `NotYet`, or returns praise. `hints` go from gentle to plain.
    """

    id: str
    title: str
    check: Callable[..., Awaitable[str]]
    hints: Sequence[str]
    seconds: float = 60

    async def judge(self, stack: Stack, *answers: object) -> Verdict:
        """Run the check. Whatever the student's code does, the result is a verdict."""
        if any(answer is ... for answer in answers):
            return Verdict(False, "There is still a `...` to replace with your own code.")
        attempt = asyncio.create_task(self._attempt(stack, answers))
        try:
            with _interruptible(attempt):
                await asyncio.wait([attempt], timeout=self.seconds)
        finally:
            late = attempt.cancel()
        if late:
            await asyncio.wait([attempt], timeout=SECONDS_TO_UNWIND)
            return Verdict(False, f"No result came within {self.seconds:g} s. Does your code wait for ever?")
        return Verdict(False, "Your code was cancelled.") if attempt.cancelled() else attempt.result()

    async def _attempt(self, stack: Stack, answers: Sequence[object]) -> Verdict:
        server_errors = _ServerErrors(logging.ERROR)
        logging.root.addHandler(server_errors)
        try:
            return Verdict(True, await self.check(stack, *answers))
        except KeyboardInterrupt as stop:
            return Verdict(False, f"It was interrupted{_place_in_notebook(stop)}. Does a loop never end?")
        except (Exception, SystemExit) as error:
            return Verdict(False, _explain(server_errors.first or error))
        finally:
            logging.root.removeHandler(server_errors)


@contextmanager
def _interruptible(attempt: asyncio.Task[Verdict]) -> Iterator[None]:
    """Let the stop button end an endless loop. In a cell with `await`, Jupyter only cancels the task."""
    usual = signal.getsignal(signal.SIGINT)
    if not callable(usual) or threading.current_thread() is not threading.main_thread():
        yield
        return

    def interrupt(number: int, frame: FrameType | None) -> None:
        if asyncio.current_task(attempt.get_loop()) is attempt:
            raise KeyboardInterrupt
        usual(number, frame)

    signal.signal(signal.SIGINT, interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, usual)


class _ServerErrors(logging.Handler):
    """Keeps the first crash that a server logs. Its caller is not told, but here the caller is its author."""

    first: BaseException | None = None

    def emit(self, record: logging.LogRecord) -> None:
        error = record.exc_info[1] if record.exc_info else getattr(record, "error", None)
        while error and error.__cause__:
            error = error.__cause__
        self.first = self.first or error


def _explain(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, NotYet):
        return str(error)
    if isinstance(error, NotImplementedError) or "'ellipsis'" in str(error):
        return "There is still a part to replace with your own code."
    advice = " Is an `await` missing?" if "coroutine" in str(error) else ""
    return f"Trying your answer raised {type(error).__name__}: {error}{_place_in_notebook(error)}{advice}"


def _place_in_notebook(error: BaseException) -> str:
    """The student's own line, where there is one. The kernel compiles cells under such a file name."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if "ipykernel_" in frame.filename]
    return f" (at `{frames[-1].line}`)" if frames else ""
