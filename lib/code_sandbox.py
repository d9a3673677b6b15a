"""Runs untrusted Python in Monty: a worker process with no files, network or environment.

Code reaches the world only through the host functions that it is given, and answers by printing.
"""

import asyncio
import threading
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from types import ModuleType, SimpleNamespace
from typing import TYPE_CHECKING, Any, TypeAlias

from lib.errors import WorkshopError
from lib.web.background import BackgroundLoop, StackStopped

if TYPE_CHECKING:
    from pydantic_monty import AsyncMonty, ResourceLimits

HostFunction: TypeAlias = Callable[..., Awaitable[Any]]
HostFunctions: TypeAlias = Mapping[str, "HostFunction | HostFunctions"]

MAX_WORKERS = 16
MAX_CODE_CHARACTERS = 256_000
MAX_ARGUMENT_SIZE = 2_000_000
MAX_ERROR_CHARACTERS = 4_000
SETTLING_SECONDS = 0.05


class SandboxUnavailable(WorkshopError):
    """Monty is not installed."""


@dataclass(frozen=True)
class Limits:
    """What one run may use. `run_seconds` counts computing alone, and `deadline_seconds` waiting too."""

    run_seconds: float = 5
    deadline_seconds: float = 30
    memory_bytes: int = 64 * 2**20
    output_bytes: int = 100_000


@dataclass(frozen=True)
class CodeResult:
    success: bool
    output: str
    error: str | None
    duration: float


class CodeSandbox:
    """A pool of Monty workers, started on first use. Any thread or loop may use it; runs share nothing."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._running: tuple[BackgroundLoop, AsyncMonty] | None = None
        self._closed = False

    async def run(
        self,
        code: str,
        *,
        inputs: Mapping[str, Any] | None = None,
        functions: HostFunctions | None = None,
        stubs: str | None = None,
        name: str = "main.py",
        limits: Limits | None = None,
    ) -> CodeResult:
        """Run `code` with `inputs` and the async `functions` as its globals. A failure is a result too.

        A mapping among the functions becomes an object: `{"ctx": {"fetch": f}}` allows `await ctx.fetch()`.
        With `stubs`, which declare those globals, code that fails a type check does not run.
        """
        if len(code) > MAX_CODE_CHARACTERS:
            return CodeResult(False, "", f"The code is over {MAX_CODE_CHARACTERS:,} characters long.", 0)
        monty, pool, limits = _monty(), self._pool(), limits or Limits()
        printed, calls = monty.CollectString(limits.output_bytes), _HostCalls()
        checkout = pool.checkout(
            script_name=name, limits=_in_worker(limits), type_check=stubs is not None, type_check_stubs=stubs
        )
        started, error = time.perf_counter(), None
        try:
            async with asyncio.timeout(limits.deadline_seconds), checkout as session:
                await session.feed_run(
                    code,
                    inputs=dict(inputs or {}),
                    external_lookup=calls.expose(functions or {}),
                    print_callback=printed,
                )
        except TimeoutError:
            error = f"TimeoutError: the code did not finish within {limits.deadline_seconds:g} seconds."
        except monty.MontyError as failure:
            error = _explain(failure, limits).replace("<python-input-0>", name)
        finally:
            calls.cancel()
        return CodeResult(error is None, printed.output, error, time.perf_counter() - started)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            if self._running:
                self._running[0].close()
                # Monty's Rust threads cannot be joined. One that still wants the GIL when Python exits
                # aborts the process, so let them finish reporting that the pool has closed.
                time.sleep(SETTLING_SECONDS)

    def _pool(self) -> "AsyncMonty":
        with self._lock:
            if self._closed:
                raise StackStopped
            if not self._running:
                # The pool outlives each caller's event loop, so a loop of its own opens and closes it.
                pool = _monty().AsyncMonty(min_processes=0, max_processes=MAX_WORKERS)
                loop = BackgroundLoop()
                self._running = loop, loop.run(loop.hold(pool))
            return self._running[1]


class _HostCalls:
    """One run's calls to the host. Monty would let them go on after the run has ended."""

    def __init__(self) -> None:
        self._tasks: set[asyncio.Future[Any]] = set()
        self._ended = False

    def expose(self, functions: HostFunctions) -> dict[str, Any]:
        return {
            name: self._object(item) if isinstance(item, Mapping) else self._track(item)
            for name, item in functions.items()
        }

    def cancel(self) -> None:
        self._ended = True
        for task in self._tasks:
            task.cancel()

    def _object(self, members: HostFunctions) -> Any:
        inner = [name for name, item in members.items() if isinstance(item, Mapping)]
        holder = SimpleNamespace(**self.expose(members))
        return _monty().ClassInstance(holder, eager_attrs=inner, allowed_methods=members.keys() - inner)

    def _track(self, function: HostFunction) -> HostFunction:
        async def call(*args: Any, **kwargs: Any) -> Any:
            if self._ended:
                raise asyncio.CancelledError
            _check_size([args, kwargs])
            task = asyncio.ensure_future(function(*args, **kwargs))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
            return await task

        return call


def _check_size(pending: list[Any]) -> None:
    """Refuse huge arguments. A list that holds another twice, forty levels deep, is endless as JSON."""
    size = 0
    while pending:
        value = pending.pop()
        if isinstance(value, str | bytes):
            size += len(value)
        elif isinstance(value, dict | list | tuple | set | frozenset):
            pending.extend(value.items() if isinstance(value, dict) else value)
            size += 4 * len(value)
        if size > MAX_ARGUMENT_SIZE:
            raise ValueError(
                f"The arguments of a host function may take {MAX_ARGUMENT_SIZE:,} bytes at most."
            )


def _in_worker(limits: Limits) -> "ResourceLimits":
    return {"max_feed_duration_secs": limits.run_seconds, "max_memory": limits.memory_bytes}


def _explain(failure: Exception, limits: Limits) -> str:
    text: str = failure.display() if hasattr(failure, "display") else str(failure)
    # Monty reports a full output buffer as a lack of memory.
    if text.endswith(f"> {limits.output_bytes} bytes"):
        return f"The code printed more than {limits.output_bytes:,} bytes. Print less."
    half = MAX_ERROR_CHARACTERS // 2
    return text if len(text) <= MAX_ERROR_CHARACTERS else f"{text[:half]}\n…\n{text[-half:]}"


def _monty() -> ModuleType:
    try:
        import pydantic_monty
    except ImportError:
        raise SandboxUnavailable(
            "Running code needs pydantic-monty, which is not installed. "
            "It has no build for Windows on ARM: use an x64 Python there."
        ) from None
    return pydantic_monty
