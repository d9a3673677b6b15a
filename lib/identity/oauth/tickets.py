"""Authorization codes and refresh tokens. Both are tickets: random, stored hashed, good for one use."""

import json
import math
from dataclasses import astuple, dataclass
from typing import Literal, NamedTuple

from lib.identity.credential import Credential, digest, new_secret
from lib.identity.provider import IdentityProvider

CODE_SECONDS = 60

SCHEMA = """
CREATE TABLE IF NOT EXISTS oauth_tickets (
    digest TEXT PRIMARY KEY, kind TEXT NOT NULL, session_id TEXT NOT NULL, approval TEXT NOT NULL,
    expires_at REAL NOT NULL, spent INTEGER NOT NULL
) WITHOUT ROWID;
"""

Kind = Literal["code", "refresh token"]


@dataclass(frozen=True)
class Approval:
    """What a user allowed one client. It has a session to itself: ending that withdraws all it led to."""

    client_id: str
    user_id: str
    session_id: str
    target: str
    scope: str
    redirect_uri: str
    code_challenge: str


class Ticket(NamedTuple):
    digest: str
    kind: Kind
    approval: Approval
    expires_at: float
    spent: bool


class Tickets:
    def __init__(self, provider: IdentityProvider) -> None:
        self._provider = provider
        self._database = provider.database
        self._database.create(SCHEMA)

    def new_code(self, approval: Approval) -> Credential:
        return self._new("code", approval, self._provider.clock() + CODE_SECONDS)

    def rotate(self, ticket: Ticket) -> Credential:
        """Spend a ticket, and return the refresh token that follows it. That lasts as long as its session."""
        with self._database.transaction():
            self._database.execute("UPDATE oauth_tickets SET spent = 1 WHERE digest = ?", [ticket.digest])
            return self._new("refresh token", ticket.approval, math.inf)

    def find(self, kind: Kind, secret: str) -> Ticket | None:
        sql = "SELECT approval, expires_at, spent FROM oauth_tickets WHERE digest = ? AND kind = ?"
        if row := self._database.one(sql, [digest(secret), kind]):
            return Ticket(digest(secret), kind, Approval(*json.loads(row[0])), row[1], bool(row[2]))
        return None

    def sweep(self) -> None:
        """A spent ticket stays as long as its session, so that its return is noticed."""
        self._database.execute(
            "DELETE FROM oauth_tickets WHERE session_id NOT IN (SELECT session_id FROM sessions)"
        )

    def _new(self, kind: Kind, approval: Approval, expires_at: float) -> Credential:
        secret = new_secret()
        row = [digest(secret), kind, approval.session_id, json.dumps(astuple(approval)), expires_at]
        self._database.execute("INSERT INTO oauth_tickets VALUES (?, ?, ?, ?, ?, 0)", row)
        return secret
