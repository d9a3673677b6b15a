"""An exercise, and the verdict on an attempt at it."""

import asyncio
import ctypes
import logging
import signal
import sys
import threading
import traceback
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from types import FrameType

from pydantic import ValidationError

from lib.errors import WorkshopError, field_faults
from lib.stack import Stack

SECONDS_TO_UNWIND = 2


class NotYet(WorkshopError):
    """Raised by a check, to say what is wrong with an answer."""


class Runaway(Exception):
    """Raised inside a student's code that is still running when its check has no more time."""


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
        # A loop that never awaits keeps this task from seeing its timeout, so a thread keeps time too.
        watchdog = threading.Timer(self.seconds, _stop_runaways)
        watchdog.daemon = True
        watchdog.start()
        try:
            with _interruptible(attempt):
                await asyncio.wait([attempt], timeout=self.seconds + SECONDS_TO_UNWIND / 4)
        finally:
            watchdog.cancel()
            late = attempt.cancel()
            if late:
                _stop_runaways()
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
            crash = server_errors.first
            if crash and isinstance(error, NotYet) and not isinstance(crash, NotYet | NotImplementedError):
                return Verdict(False, f"{error}\n\nOn the server: {_explain(crash)}")
            return Verdict(False, _explain(crash or error))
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


def _stop_runaways() -> None:
    """Raise `Runaway` in each thread where a check or a server has called into a cell's code.

    A cancelled task stops at its next `await`. An endless loop has none, and would keep a core busy for good.
    Python has no other way into a running thread, or to see where one is, than these two calls.
    """
    for thread_id, frame in sys._current_frames().items():
        files = [summary.filename for summary in traceback.extract_stack(frame)]
        callers = [file for file in files if file != threading.__file__]
        # A thread that begins in a cell's code is one that the student has started. It is theirs to end.
        if thread_id != threading.get_ident() and any(map(_is_cell, callers)) and not _is_cell(callers[0]):
            ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread_id), ctypes.py_object(Runaway))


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
    if (isinstance(error, NotImplementedError) and not str(error)) or "'ellipsis'" in str(error):
        return "There is still a part to replace with your own code."
    if isinstance(error, Runaway):
        return f"Your code ran out of time{_place_in_notebook(error)}. Does a loop never end?"
    advice = " Is an `await` missing?" if "coroutine" in str(error) else ""
    if isinstance(error, ValidationError):
        return f"{_wrong_value(error)}{_place_in_notebook(error)}.{advice}"
    return f"Trying your answer raised {type(error).__name__}: {error}{_place_in_notebook(error)}{advice}"


def _wrong_value(error: ValidationError) -> str:
    """Say in one line what pydantic says in many."""
    fault = error.errors()[0]
    # The MCP SDK checks a tool's result with a model that it names after the tool.
    if error.title.endswith("Output"):
        return (
            f"Your tool returned {fault['input']!r:.60}, which does not fit its return hint. {fault['msg']}"
        )
    if fault["type"] == "missing":
        return f"`{error.title}` needs more. {field_faults(error)}"
    field = fault["loc"][0] if fault["loc"] else "value"
    return f"`{error.title}` cannot take a {type(fault['input']).__name__} as its `{field}`"


def _is_cell(file: str) -> bool:
    """Whether this is a file name under which the kernel compiles a cell."""
    return "ipykernel_" in file and "ipykernel_launcher" not in file


def _place_in_notebook(error: BaseException) -> str:
    """The student's own line, where there is one."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if _is_cell(frame.filename)]
    return f" (at `{frames[-1].line}`)" if frames else ""
