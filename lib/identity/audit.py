"""The audit log: every allow and every denial."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime

from lib.errors import valid_unicode
from lib.identity.caller import Caller
from lib.identity.tokens import redact
from lib.state import Database
from lib.web.problems import Refused

KEPT_ENTRIES = 1_000_000
LONGEST_TEXT = 500

SCHEMA = """
CREATE TABLE IF NOT EXISTS audit (
    id INTEGER PRIMARY KEY, time REAL NOT NULL, allowed INTEGER NOT NULL, user_id TEXT, actor TEXT,
    target TEXT NOT NULL, action TEXT NOT NULL, reason TEXT NOT NULL
);
"""


@dataclass(frozen=True)
class AuditEntry:
    id: int
    time: datetime
    allowed: bool
    user_id: str | None
    actor: str | None
    target: str
    action: str
    reason: str


class AuditLog:
    def __init__(self, database: Database | None = None) -> None:
        self._database = database or Database()
        self._database.create(SCHEMA)

    def record(
        self,
        allowed: bool,
        user_id: str | None,
        target: str,
        action: str,
        reason: str,
        actor: str | None = None,
    ) -> None:
        entry = [time.time(), allowed, user_id, actor, *map(_fit_to_keep, (target, action, reason))]
        self._database.execute("INSERT INTO audit VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)", entry)

    def allow(self, caller: Caller, action: str, reason: str) -> None:
        self.record(True, caller.user_id, caller.target, action, reason, caller.actor)
        caller.audited = True

    def deny(self, caller: Caller, action: str, reason: str) -> None:
        self.record(False, caller.user_id, caller.target, action, reason, caller.actor)
        caller.audited = True

    @contextmanager
    def refusals(self, target: str, action: str) -> Iterator[None]:
        """Record a refusal raised inside the block, and let it go on."""
        try:
            yield
        except Refused as refusal:
            self.record(False, refusal.user_id, target, action, str(refusal), refusal.actor)
            raise

    @property
    def latest_id(self) -> int:
        """A bookmark: pass it as `after` to see only what happens from now on."""
        return int(self._database.one("SELECT coalesce(max(id), 0) FROM audit")[0])

    def entries(
        self,
        *,
        user_id: str | None = None,
        target: str | None = None,
        allowed: bool | None = None,
        after: int = 0,
        limit: int = 1000,
    ) -> list[AuditEntry]:
        """The latest `limit` entries that match, oldest first."""
        rows = self._database.all(
            """SELECT * FROM audit WHERE id > :after
               AND (:user IS NULL OR user_id = :user) AND (:target IS NULL OR target = :target)
               AND (:allowed IS NULL OR allowed = :allowed) ORDER BY id DESC LIMIT :limit""",
            {"after": after, "user": user_id, "target": target, "allowed": allowed, "limit": limit},
        )
        return [
            AuditEntry(row[0], datetime.fromtimestamp(row[1], UTC), bool(row[2]), *row[3:])
            for row in rows[::-1]
        ]

    def sweep(self) -> None:
        self._database.execute("DELETE FROM audit WHERE id <= ?", [self.latest_id - KEPT_ENTRIES])


def _fit_to_keep(text: str) -> str:
    return valid_unicode(redact(text[: 20 * LONGEST_TEXT])[:LONGEST_TEXT])
