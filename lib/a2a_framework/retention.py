"""Forgetting old tasks and conversations, so that a stack that runs for weeks stays the same size."""

import time

from lib.state import Database

KEPT_SECONDS = 7 * 24 * 3600
KEPT_ITEMS = 100_000
SWEEP_SECONDS = 60


class Retention:
    """For a table whose indexed column `updated` holds nanoseconds since 1970.

    An item is all the rows with one `key`, and goes as a whole. `head` picks the row that dates it.
    """

    def __init__(
        self, database: Database, table: str, kept: int = KEPT_ITEMS, key: str = "id", head: str = "TRUE"
    ) -> None:
        self._database = database
        self._table = table
        self._kept = kept
        self._key = key
        self._heads = f"FROM {table} WHERE {head}"
        self._next_sweep = 0.0

    def sweep_if_due(self) -> None:
        if (now := time.time()) < self._next_sweep:
            return
        self._next_sweep = now + SWEEP_SECONDS
        sql = f"SELECT updated {self._heads} ORDER BY updated DESC LIMIT 1 OFFSET ?"
        (surplus,) = self._database.one(sql, [self._kept]) or [0]
        cutoff = max(surplus, int((now - KEPT_SECONDS) * 1e9))
        old = f"SELECT {self._key} {self._heads} AND updated <= ?"
        self._database.execute(f"DELETE FROM {self._table} WHERE {self._key} IN ({old})", [cutoff])
