"""Who may do what, right now."""

from collections.abc import Iterable

from lib.errors import listing
from lib.identity.directory import AGENT_SCOPE, STREAMS
from lib.identity.errors import AccessDenied, Refused
from lib.identity.names import BadName, checked_name, checked_scopes
from lib.state import Database

SCHEMA = """
CREATE TABLE IF NOT EXISTS grants (
    user_id TEXT NOT NULL, target TEXT NOT NULL, project TEXT NOT NULL, scope TEXT NOT NULL,
    PRIMARY KEY (user_id, target, project, scope)
) WITHOUT ROWID;
"""

Scopes = str | Iterable[str]


class GrantRegistry:
    """A grant gives one user one scope on one target: an MCP server, an agent or a project of streams."""

    def __init__(self, database: Database | None = None) -> None:
        self.database = database or Database()
        self.database.create(SCHEMA)

    def grant_mcp(self, user_id: str, server_name: str, scopes: Scopes) -> None:
        self.grant(user_id, server_name, scopes)

    def withdraw_mcp(self, user_id: str, server_name: str, scopes: Scopes | None = None) -> None:
        """Withdraw the named scopes, or all of them."""
        self.withdraw(user_id, server_name, scopes)

    def grant_agent(self, user_id: str, agent_id: str) -> None:
        self.grant(user_id, agent_id, AGENT_SCOPE)

    def withdraw_agent(self, user_id: str, agent_id: str) -> None:
        self.withdraw(user_id, agent_id)

    def grant_project(self, user_id: str, project: str, scopes: Scopes) -> None:
        self.grant(user_id, STREAMS, scopes, checked_name(project, "a project"))

    def withdraw_project(self, user_id: str, project: str, scopes: Scopes | None = None) -> None:
        self.withdraw(user_id, STREAMS, scopes, checked_name(project, "a project"))

    def grant(self, user_id: str, target: str, scopes: Scopes, project: str = "") -> None:
        if not (scopes := checked_scopes(scopes)):
            raise BadName("A grant needs at least one scope, such as 'revenue:read'.")
        self._apply("INSERT OR IGNORE INTO grants VALUES (?, ?, ?, ?)", user_id, target, project, scopes)

    def withdraw(self, user_id: str, target: str, scopes: Scopes | None = None, project: str = "") -> None:
        scopes = self.scopes(user_id, target, project) if scopes is None else checked_scopes(scopes)
        sql = "DELETE FROM grants WHERE user_id = ? AND target = ? AND project = ? AND scope = ?"
        self._apply(sql, user_id, target, project, scopes)

    def scopes(self, user_id: str, target: str, project: str | None = None) -> frozenset[str]:
        """The user's scopes on a target. For streams: in one project, or in any if none is named."""
        sql = "SELECT scope FROM grants WHERE user_id = ? AND target = ? AND project = coalesce(?, project)"
        return frozenset(scope for (scope,) in self.database.all(sql, [user_id, target, project]))

    def require(self, user_id: str, target: str, project: str | None = None) -> frozenset[str]:
        """Like `scopes`, but having none is an error."""
        if scopes := self.scopes(user_id, target, project):
            return scopes
        raise self._denial(user_id, target, project)

    def agents(self, user_id: str) -> list[str]:
        return self._column("target", user_id, f"scope = '{AGENT_SCOPE}'")

    def servers(self, user_id: str) -> list[str]:
        return self._column("target", user_id, f"scope != '{AGENT_SCOPE}' AND project = ''")

    def projects(self, user_id: str) -> list[str]:
        return self._column("project", user_id, "project != ''")

    def _column(self, column: str, user_id: str, condition: str) -> list[str]:
        sql = f"SELECT DISTINCT {column} FROM grants WHERE user_id = ? AND {condition} ORDER BY 1"
        return [value for (value,) in self.database.all(sql, [user_id])]

    def _apply(self, sql: str, user_id: str, target: str, project: str, scopes: Iterable[str]) -> None:
        holder = [checked_name(user_id, "a user"), checked_name(target, "a server or an agent"), project]
        with self.database.transaction():
            for scope in scopes:
                self.database.execute(sql, [*holder, scope])

    def _denial(self, user_id: str, target: str, project: str | None) -> Refused:
        if target == STREAMS:
            wanted, held = f"use the project {project or user_id}", self.projects(user_id)
            remedy = "grants.grant_project(...)"
        else:
            wanted, held = f"call {target}", self.agents(user_id) + self.servers(user_id)
            remedy = "grants.grant_agent(...) for an agent or grants.grant_mcp(...) for a server"
        reason = f"{user_id} may not {wanted}. The grants cover: {listing(held)}."
        return AccessDenied(f"{reason} An admin can add one with {remedy}.").about(user_id)
