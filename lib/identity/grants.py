"""Who may do what, right now."""

from collections.abc import Iterable

from lib.errors import WorkshopError, listing
from lib.identity.directory import AGENT_SCOPE, STREAMS, BadName, Directory, checked_name, checked_scopes
from lib.identity.provider import IdentityProvider
from lib.state import Database
from lib.web.problems import AccessDenied, Refused

SCHEMA = """
CREATE TABLE IF NOT EXISTS grants (
    user_id TEXT NOT NULL, target TEXT NOT NULL, project TEXT NOT NULL, scope TEXT NOT NULL,
    PRIMARY KEY (user_id, target, project, scope)
) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS withdrawn (
    user_id TEXT, target TEXT, project TEXT, scope TEXT, UNIQUE (user_id, target, project, scope)
);
"""

Scopes = str | Iterable[str]


class GrantRegistry:
    """A grant gives one user one scope on one target: an MCP server, an agent or a project of streams."""

    def __init__(
        self,
        database: Database | None = None,
        provider: IdentityProvider | None = None,
        directory: Directory | None = None,
    ) -> None:
        self.database = database or Database()
        self.database.create(SCHEMA)
        self._provider = provider
        self._directory = directory or Directory()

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
        sql = "INSERT OR IGNORE INTO grants VALUES (?, ?, ?, ?)"
        self._apply(sql, user_id, target, project, _at_least_one(scopes))

    def withdraw(self, user_id: str, target: str, scopes: Scopes | None = None, project: str = "") -> None:
        """Doing it twice is harmless. A mistyped name raises: silence would pass for success."""
        held = self.scopes(user_id, target, project)
        named = held if scopes is None else _at_least_one(scopes)
        if not held:
            self._check_holder(user_id, target, project)
        for scope in named - held:
            _check_known(scope, f"scope ever granted on {target}", self._ever("scope", target))
        sql = "DELETE FROM grants WHERE user_id = ? AND target = ? AND project = ? AND scope = ?"
        with self.database.transaction():
            self._apply(sql, user_id, target, project, named)
            self._apply(
                "INSERT OR IGNORE INTO withdrawn VALUES (?, ?, ?, ?)", user_id, target, project, named
            )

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

    def _check_holder(self, user_id: str, target: str, project: str) -> None:
        _check_known(user_id, "user", self._provider.user_ids() if self._provider else self._ever("user_id"))
        served = [*self._directory.names("mcp"), *self._directory.names("agent")]
        _check_known(target, "server or agent", self._ever("target").union(served))
        if target == STREAMS:
            _check_known(project, "project", self._ever("project", STREAMS))

    def _ever(self, column: str, target: str | None = None) -> set[str]:
        """The names in any grant, standing or withdrawn."""
        sql = f"""SELECT DISTINCT {column} FROM (SELECT * FROM grants UNION ALL SELECT * FROM withdrawn)
                  WHERE target = coalesce(?, target)"""
        return {name for (name,) in self.database.all(sql, [target])}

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


def _at_least_one(scopes: Scopes) -> frozenset[str]:
    if found := checked_scopes(scopes):
        return found
    raise BadName("Name at least one scope, such as 'revenue:read'.")


def _check_known(name: str, kind: str, known: set[str]) -> None:
    if name not in known:
        raise WorkshopError(f"Nothing was withdrawn: {name!r:.80} is no {kind}. There is: {listing(known)}.")
