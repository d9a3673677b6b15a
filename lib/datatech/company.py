"""The company's database, open for reading: directly for our own SQL, in a sandbox for anyone else's."""

import asyncio
import sqlite3
import threading
import weakref
from collections.abc import Callable, Set
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar, cast

from lib import tracing
from lib.datatech.database import LOCK_SECONDS, ensure_database
from lib.sql_sandbox import QueryResult, SqlSandbox
from lib.sql_sandbox.pool import MAX_WORKERS
from lib.state import Parameters

# A result has to fit in a model's context.
MAX_SQL_ROWS = 500
MAX_SQL_BYTES = 100_000

T = TypeVar("T")


class Company:
    def __init__(self, path: Path) -> None:
        self.path = Path(path).absolute()
        self.sandbox = SqlSandbox(self.path, max_rows=MAX_SQL_ROWS, max_bytes=MAX_SQL_BYTES)
        # Slow queries would fill asyncio's own few threads, which logins need too.
        self._threads = ThreadPoolExecutor(MAX_WORKERS, thread_name_prefix="sql")
        self._lock = threading.RLock()
        self._open()

    def rows(self, sql: str, params: Parameters = ()) -> list[dict[str, Any]]:
        """A trusted read, which sees every table. Never pass it SQL from a user or a model."""
        with tracing.span("sql", input=sql), self._lock:
            return [dict(row) for row in self._current().execute(sql, params)]

    async def query(self, sql: str, tables: Set[str]) -> QueryResult:
        """An untrusted read, which sees only `tables`."""
        loop = asyncio.get_running_loop()
        with tracing.span("sql", input=sql) as span:
            result = await loop.run_in_executor(self._threads, self.sandbox.query, sql, tables)
            span.update(output={"rows": len(result.rows), "truncated": result.truncated})
        return result

    def remember(self, derive: Callable[["Company"], T]) -> T:
        """`derive(self)`, worked out again only when the database has changed."""
        with self._lock:
            version = self._current().execute("PRAGMA data_version").fetchone()[0]
            if derive not in self._remembered or self._remembered[derive][0] != version:
                self._remembered[derive] = version, derive(self)
            return cast(T, self._remembered[derive][1])

    def close(self) -> None:
        self.sandbox.close()
        self._threads.shutdown()
        with self._lock:
            self._disconnect()

    def _open(self) -> None:
        ensure_database(self.path)
        self._inode = self.path.stat().st_ino
        self._remembered: dict[object, tuple[object, object]] = {}
        self._connection = sqlite3.connect(
            f"{self.path.as_uri()}?mode=ro", uri=True, timeout=LOCK_SECONDS, check_same_thread=False
        )
        self._connection.row_factory = sqlite3.Row
        self._disconnect = weakref.finalize(self, self._connection.close)

    def _current(self) -> sqlite3.Connection:
        """The connection, opened anew if its file has been deleted, as by `git clean`."""
        if not self.path.exists() or self.path.stat().st_ino != self._inode:
            self._disconnect()
            self._open()
        return self._connection
