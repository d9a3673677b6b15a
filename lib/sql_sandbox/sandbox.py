"""The sandbox as its callers see it. What a query may do is decided in `worker.py`."""

import time
import weakref
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from lib.errors import listing
from lib.sql_sandbox.pool import QueryDenied, QueryRefused, Reply, WorkerLost, WorkerPool

MAX_SQL_CHARACTERS = 100_000

Value = int | float | str | bytes | None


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
