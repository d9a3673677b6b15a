"""The sandbox as its callers see it, and its worker processes. `worker.py` decides what a query may do.

One SQLite function call can run for many seconds, and only the end of its process stops it.
"""

import marshal
import subprocess
import sys
import threading
import time
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Self, cast

from lib.errors import WorkshopError, listing
from lib.state import sqlite_uri

MAX_SQL_CHARACTERS = 100_000
MAX_WORKERS = 32
MAX_IDLE_WORKERS = 8
WORKER_SCRIPT = Path(__file__).with_name("worker.py")

Reply = tuple[str, Any]
Value = int | float | str | bytes | None


class QueryRefused(WorkshopError):
    """The query gave no result: it is wrong, too costly or not allowed."""


class QueryDenied(QueryRefused):
    """The query is something other than a read of the caller's tables."""


@dataclass(frozen=True)
class QueryResult:
    columns: list[str]
    rows: list[tuple[Value, ...]]
    truncated: bool


class SqlSandbox:
    """Threads may share one. Each query under way has a process to itself."""

    def __init__(
        self, path: Path | str, *, timeout: float = 2.0, max_rows: int = 1000, max_bytes: int = 1_000_000
    ) -> None:
        if min(timeout, max_rows, max_bytes) <= 0:
            raise ValueError("timeout, max_rows and max_bytes must be above zero.")
        self.path = Path(path).absolute()
        self.timeout = timeout
        self.max_rows = max_rows
        self.max_bytes = max_bytes
        self._pool = WorkerPool(self.path)
        weakref.finalize(self, self._pool.close)

    def query(self, sql: str, tables: Iterable[str]) -> QueryResult:
        """Run one SELECT as if the file held only `tables`. Naming a view allows what the view shows."""
        if isinstance(tables, str):
            raise TypeError(f"tables is a set of names, as in tables={{{tables!r}}}.")
        if len(sql) > MAX_SQL_CHARACTERS:
            raise QueryRefused(f"The query is longer than {MAX_SQL_CHARACTERS:,} characters. Shorten it.")
        allowed = frozenset(tables)
        outcome, detail = self._ask(sql.strip("; \t\r\n"), allowed)
        if outcome == "denied":
            raise QueryDenied(f"{detail} You may run one SELECT over: {listing(allowed)}.")
        if outcome == "failed":
            raise QueryRefused(detail)
        return QueryResult(*detail)

    def close(self) -> None:
        self._pool.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _ask(self, sql: str, tables: frozenset[str]) -> Reply:
        deadline = time.monotonic() + self.timeout
        try:
            with self._pool.worker(wait=self.timeout) as worker:
                seconds = max(deadline - time.monotonic(), 0.001)
                return worker.ask((seconds, sql, tables, self.max_rows, self.max_bytes))
        except WorkerLost:
            if time.monotonic() < deadline:
                raise QueryRefused("The process that ran the query was stopped. Try again.") from None
            raise QueryRefused(
                f"The query was stopped at its time limit of {self.timeout:g} s. "
                "Filter earlier, or join fewer rows."
            ) from None


class WorkerLost(Exception):
    """The process ended before it replied."""


class Worker:
    def __init__(self, database: Path) -> None:
        # -I and -S leave out site-packages, which makes the start several times quicker.
        self.process = subprocess.Popen(
            [sys.executable, "-I", "-S", WORKER_SCRIPT, database, sqlite_uri(database)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        self._requests = cast(IO[bytes], self.process.stdin)
        self._replies = cast(IO[bytes], self.process.stdout)

    def ask(self, request: tuple[Any, ...]) -> Reply:
        try:
            marshal.dump(request, self._requests)
            self._requests.flush()
            return cast(Reply, marshal.loads(marshal.load(self._replies)))
        except (EOFError, OSError):
            raise WorkerLost from None

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def close(self) -> None:
        self.kill()
        self._replies.close()
        with suppress(OSError):  # A request may still be waiting for the pipe that has just broken.
            self._requests.close()


class WorkerPool:
    """Worker processes, kept warm between queries."""

    def __init__(self, database: Path) -> None:
        self._database = database
        self._places = threading.Semaphore(MAX_WORKERS)
        self._lock = threading.Lock()
        self._idle: list[Worker] = []
        self._busy: set[Worker] = set()
        self._closed = False

    @contextmanager
    def worker(self, wait: float) -> Iterator[Worker]:
        """Lend a worker. One whose borrower was interrupted may still be at work, so it is not kept."""
        if not self._places.acquire(timeout=wait):
            raise QueryRefused(f"{MAX_WORKERS} queries are running already. Try again in a moment.")
        try:
            worker, finished = self._take(), False
            try:
                yield worker
                finished = True
            finally:
                self._give_back(worker, reusable=finished)
        finally:
            self._places.release()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            while self._idle:
                self._idle.pop().close()
            for worker in self._busy:
                worker.kill()

    def _take(self) -> Worker:
        with self._lock:
            if self._closed:
                raise QueryRefused("This SQL sandbox is closed. Make a new one.")
            while self._idle and self._idle[-1].process.poll() is not None:
                self._idle.pop().close()
            worker = self._idle.pop() if self._idle else Worker(self._database)
            self._busy.add(worker)
            return worker

    def _give_back(self, worker: Worker, *, reusable: bool) -> None:
        with self._lock:
            self._busy.remove(worker)
            if reusable and not self._closed and len(self._idle) < MAX_IDLE_WORKERS:
                self._idle.append(worker)
                return
        worker.close()
