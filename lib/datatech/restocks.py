"""Requests for more stock. They live in the state folder, as the company's database is read-only."""

import secrets
from datetime import UTC, datetime

from pydantic import BaseModel

from lib.errors import WorkshopError
from lib.state import Database


class RestockConflict(WorkshopError):
    """A request id was used before, for something else."""


class Restock(BaseModel):
    request_id: str
    user_id: str
    sku: str
    product: str
    quantity: int
    requested_at: str


class Restocks:
    def __init__(self, database: Database) -> None:
        self._database = database
        database.create("""
            CREATE TABLE IF NOT EXISTS restocks (
                request_id TEXT, user_id TEXT, sku TEXT, product TEXT, quantity INTEGER, requested_at TEXT,
                UNIQUE (user_id, request_id)
            )
        """)

    def record(self, user_id: str, sku: str, product: str, quantity: int, request_id: str | None) -> Restock:
        """Record a request. Sent again with the same id, it gives the first record and adds nothing."""
        request_id = request_id or f"restock-{secrets.token_hex(8)}"
        now = datetime.now(UTC).isoformat(timespec="seconds")
        self._database.execute(
            "INSERT OR IGNORE INTO restocks VALUES (?, ?, ?, ?, ?, ?)",
            (request_id, user_id, sku, product, quantity, now),
        )
        (kept,) = self._select("WHERE user_id = ? AND request_id = ?", user_id, request_id)
        if (kept.sku, kept.quantity) != (sku, quantity):
            raise RestockConflict(
                f"{user_id} already used the request id {request_id} for {kept.quantity} of {kept.product}. "
                "Give a new request a new id."
            )
        return kept

    def latest(self, count: int) -> list[Restock]:
        """The last `count` requests, oldest first."""
        return self._select("ORDER BY rowid DESC LIMIT ?", count)[::-1]

    def _select(self, clause: str, *parameters: object) -> list[Restock]:
        rows = self._database.all(f"SELECT * FROM restocks {clause}", parameters)
        return [Restock(**dict(zip(Restock.model_fields, row, strict=True))) for row in rows]
