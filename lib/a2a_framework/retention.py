"""Forgetting old rows, so that a stack that runs for weeks stays the same size."""

import time

from lib.state import Database

KEPT_SECONDS = 7 * 24 * 3600
KEPT_ROWS = 100_000
SWEEP_SECONDS = 60


class Retention:
    """For a table whose indexed column `updated` holds nanoseconds since 1970."""

    def __init__(self, database: Database, table: str, kept_rows: int = KEPT_ROWS) -> None:
        self._database = database
        self._table = table
        self._kept_rows = kept_rows
        self._next_sweep = 0.0

    def sweep_if_due(self) -> None:
        if (now := time.time()) < self._next_sweep:
            return
        self._next_sweep = now + SWEEP_SECONDS
        sql = f"SELECT updated FROM {self._table} ORDER BY updated DESC LIMIT 1 OFFSET ?"
        (surplus,) = self._database.one(sql, [self._kept_rows]) or [0]
        cutoff = max(surplus, int((now - KEPT_SECONDS) * 1e9))
        self._database.execute(f"DELETE FROM {self._table} WHERE updated <= ?", [cutoff])
