"""Makes Jupyter's stop button end a cell promptly, with one plain line and no damage.

By itself, ipykernel does not wake a cell that waits in `await`, cannot end one that mixes `await` with
blocking code, and interrupts an import half way, which leaves that module broken until a restart.
"""

import _thread
import asyncio
import builtins
import signal
import threading
import time
import traceback
from types import FrameType
from typing import Any

TICK_SECONDS = 0.2
BLOCKED_SECONDS = 0.6
IMPORT_SECONDS = 30


class StopButton:
    """Wraps the kernel's SIGINT handler while a cell runs."""

    def __init__(self) -> None:
        self._pressed_at: float | None = None
        self._cancel_is_pending = False
        self._cell: asyncio.Task[Any] | None = None
        self._usual: Any = None
        self._next_tick: asyncio.TimerHandle | None = None
        self._next_press: threading.Timer | None = None

    @classmethod
    def install(cls) -> None:
        """Take effect in the running cell and all later ones. Outside a Jupyter kernel, do nothing."""
        shell = getattr(builtins, "get_ipython", lambda: None)()
        if shell is None or not hasattr(shell, "kernel"):
            return
        button = cls()
        shell.events.register("pre_run_cell", button._before_cell)
        shell.events.register("post_run_cell", button._after_cell)
        shell.set_custom_exc((asyncio.CancelledError, KeyboardInterrupt), button._show)
        button._before_cell(None)

    def _before_cell(self, info: object) -> None:
        # A subshell runs in a thread, which gets no signals. `%%time` and its like run a cell within a cell.
        if threading.current_thread() is not threading.main_thread() or self._cell:
            return
        self._pressed_at = None
        self._cell = asyncio.current_task()
        self._usual = signal.signal(signal.SIGINT, self._on_press)
        self._tick()

    def _after_cell(self, result: object) -> None:
        if threading.current_thread() is not threading.main_thread() or not self._cell:
            return
        self._cell = None
        for timer in (self._next_tick, self._next_press):
            if timer:
                timer.cancel()
        signal.signal(signal.SIGINT, self._usual)

    def _tick(self) -> None:
        """Wake the event loop, so that it acts on a press."""
        self._cancel_is_pending = False
        self._next_tick = asyncio.get_running_loop().call_later(TICK_SECONDS, self._tick)

    def _on_press(self, number: int, frame: FrameType | None) -> None:
        self._pressed_at = self._pressed_at or time.monotonic()
        if _is_importing(frame) and time.monotonic() - self._pressed_at < IMPORT_SECONDS:
            self._press_again(TICK_SECONDS / 4)
        elif self._cancel_is_pending and asyncio.current_task() is self._cell and _is_cell_code(frame):
            raise KeyboardInterrupt
        elif callable(self._usual):
            # This raises in a plain cell. In one with `await` it cancels, once the event loop gets a turn.
            self._usual(number, frame)
            self._cancel_is_pending = True
            self._press_again(BLOCKED_SECONDS)

    def _press_again(self, seconds: float) -> None:
        if self._next_press:
            self._next_press.cancel()
        self._next_press = threading.Timer(seconds, self._press_if_unanswered, [self._cancel_is_pending])
        self._next_press.daemon = True
        self._next_press.start()

    def _press_if_unanswered(self, was_pending: bool) -> None:
        """A cell whose event loop has had a turn is unwinding, and may take its time over that."""
        if self._cancel_is_pending or not was_pending:
            _interrupt_main_thread()

    def _show(self, shell: Any, kind: type, error: BaseException, *rest: object, **options: object) -> None:
        """Show a stop as one line. Notes on the error say which approved changes were made before it."""
        if self._pressed_at is None:
            shell.showtraceback()
        else:
            line = " ".join(["Stopped.", *getattr(error, "__notes__", [])])
            print(line)
            # IPython would spend seconds on formatting the traceback for its history.
            error._render_traceback_ = lambda: [line]  # type: ignore[attr-defined]


def _is_importing(frame: FrameType | None) -> bool:
    callers = traceback.walk_stack(frame)
    return any(caller.f_code.co_filename.startswith("<frozen importlib") for caller, _ in callers)


def _is_cell_code(frame: FrameType | None) -> bool:
    """Whether IPython would catch an interrupt raised here. Anywhere else it would end the kernel."""
    return any(caller.f_code.co_name == "run_code" for caller, _ in traceback.walk_stack(frame))


def _interrupt_main_thread() -> None:
    """A real signal also ends a blocking call, where the system has such signals."""
    main_thread = threading.main_thread().ident
    if main_thread and hasattr(signal, "pthread_kill"):
        signal.pthread_kill(main_thread, signal.SIGINT)
    else:
        _thread.interrupt_main()
