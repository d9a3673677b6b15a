"""API keys and OAuth client secrets: random, stored hashed, each tied to one session and one agent."""

from typing import NamedTuple

from lib.identity.credential import digest
from lib.identity.session import SessionToken
from lib.state import Database

SCHEMA = """
CREATE TABLE IF NOT EXISTS agent_secrets (
    digest TEXT PRIMARY KEY, scheme TEXT NOT NULL, user_id TEXT NOT NULL, session_id TEXT NOT NULL,
    agent_id TEXT NOT NULL
) WITHOUT ROWID;
"""


class Holder(NamedTuple):
    user_id: str
    session_id: str
    agent_id: str


class AgentSecrets:
    def __init__(self, database: Database) -> None:
        self._database = database
        database.create(SCHEMA)

    def keep(self, scheme: str, secret: str, session: SessionToken, agent_id: str) -> None:
        row = [digest(secret), scheme, session.user_id, session.session_id, agent_id]
        self._database.execute("INSERT INTO agent_secrets VALUES (?, ?, ?, ?, ?)", row)

    def holder(self, scheme: str, secret: str) -> Holder | None:
        """The whole secret is hashed, readable parts and all, so editing any part makes it unknown."""
        sql = "SELECT user_id, session_id, agent_id FROM agent_secrets WHERE digest = ? AND scheme = ?"
        row = self._database.one(sql, [digest(secret), scheme])
        return Holder(*row) if row else None

    def forget(self, secret: str) -> None:
        self._database.execute("DELETE FROM agent_secrets WHERE digest = ?", [digest(secret)])

    def sweep(self) -> None:
        self._database.execute(
            "DELETE FROM agent_secrets WHERE session_id NOT IN (SELECT session_id FROM sessions)"
        )
