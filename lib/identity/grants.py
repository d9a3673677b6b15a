"""Who may do what, right now."""

import re
from collections.abc import Iterable
from difflib import SequenceMatcher

from lib.errors import WorkshopError, listing
from lib.identity.directory import (
    AGENT_SCOPE,
    KIND_WORDS,
    STREAMS,
    BadName,
    Directory,
    checked_name,
    checked_scopes,
    checked_user_id,
)
from lib.identity.provider import IdentityProvider
from lib.state import Database
from lib.web.problems import AccessDenied, Refused

PROJECT_SCOPES = {"streams:read", "streams:write"}
# How alike two scopes are, from 0 to 1, for one to count as a typo of the other.
NEAR_MISS = 0.85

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
        """Grant scopes on an MCP server or an outside service. A mistyped name raises."""
        scopes = self.check_grant(user_id, scopes)
        self._check_target(server_name, "mcp")
        self._check_spelling(server_name, scopes)
        self.grant(user_id, server_name, scopes)

    def withdraw_mcp(self, user_id: str, server_name: str, scopes: Scopes | None = None) -> None:
        """Withdraw the named scopes, or all of them."""
        self.withdraw(user_id, server_name, scopes)

    def grant_agent(self, user_id: str, agent_id: str) -> None:
        self.check_grant(user_id, AGENT_SCOPE)
        self._check_target(agent_id, "agent")
        self.grant(user_id, agent_id, AGENT_SCOPE)

    def withdraw_agent(self, user_id: str, agent_id: str) -> None:
        self.withdraw(user_id, agent_id)

    def grant_project(self, user_id: str, project: str, scopes: Scopes) -> None:
        """Grant scopes in a project of streams. The first grant in a project is what makes it."""
        scopes = self.check_grant(user_id, scopes)
        for scope in scopes:
            _check_known(scope, "scope of a project", PROJECT_SCOPES, "granted")
        self.grant(user_id, STREAMS, scopes, checked_name(project, "a project"))

    def withdraw_project(self, user_id: str, project: str, scopes: Scopes | None = None) -> None:
        self.withdraw(user_id, STREAMS, scopes, checked_name(project, "a project"))

    def grant(self, user_id: str, target: str, scopes: Scopes, project: str = "") -> None:
        """Store a grant as it is, even on something that is not served yet."""
        sql = "INSERT OR IGNORE INTO grants VALUES (?, ?, ?, ?)"
        self._apply(sql, user_id, target, project, _at_least_one(scopes))

    def withdraw(self, user_id: str, target: str, scopes: Scopes | None = None, project: str = "") -> None:
        """Withdraw scopes. Doing it twice is harmless, but a mistyped name raises."""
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

    def check_grant(self, user_id: str, scopes: Scopes) -> frozenset[str]:
        """Raise unless the user exists and the scopes are well formed. Return the scopes."""
        if self._provider and not self._provider.has_user(user_id):
            _check_known(user_id, "user", self._provider.user_ids(), "granted")
        return _at_least_one(scopes)

    def unknown_targets(self) -> list[str]:
        """The names that someone is granted but that nothing answers to, such as a typo in users.toml."""
        granted = self.database.all("SELECT DISTINCT target FROM grants WHERE project = '' ORDER BY 1")
        return [name for (name,) in granted if not self._directory.get(name)]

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

    def _check_target(self, name: str, kind: str) -> None:
        """Refuse a name that is not served, unless it was granted before. Without a stack, any will do."""
        target = self._directory.get(name)
        if not self._directory.base_url or (target.kind == kind if target else name in self._ever("target")):
            return
        raise WorkshopError(
            f"Nothing was granted: {name!r:.80} is no {KIND_WORDS[kind]}. "
            f"There is: {listing(self._directory.all_names(kind))}. Serve a new one before you grant it."
        )

    def _check_spelling(self, server_name: str, scopes: frozenset[str]) -> None:
        """Refuse a near miss of a scope that the server asks for. Its code may know others as well."""
        target = self._directory.get(server_name)
        declared = set(target.scopes()) - {"*"} if target else set()
        for scope in scopes - declared - self._ever("scope", server_name):
            if any(_is_near_miss(scope, known) for known in declared):
                _check_known(scope, f"scope of {server_name}", declared, "granted")

    def _check_holder(self, user_id: str, target: str, project: str) -> None:
        _check_known(user_id, "user", self._provider.user_ids() if self._provider else self._ever("user_id"))
        served = self._directory.all_names("mcp", "agent")
        _check_known(target, "server or agent", self._ever("target").union(served))
        if target == STREAMS:
            _check_known(project, "project", self._ever("project", STREAMS))

    def _ever(self, column: str, target: str | None = None) -> set[str]:
        """The names in any grant, standing or withdrawn."""
        sql = f"""SELECT DISTINCT {column} FROM (SELECT * FROM grants UNION ALL SELECT * FROM withdrawn)
                  WHERE target = coalesce(?, target)"""
        return {name for (name,) in self.database.all(sql, [target])}

    def _apply(self, sql: str, user_id: str, target: str, project: str, scopes: Iterable[str]) -> None:
        holder = [checked_user_id(user_id), checked_name(target, "a server or an agent"), project]
        with self.database.transaction():
            for scope in scopes:
                self.database.execute(sql, [*holder, scope])

    def _denial(self, user_id: str, target: str, project: str | None) -> Refused:
        if target == STREAMS:
            wanted, held = f"use the project {project or user_id}", self.projects(user_id)
        else:
            wanted, held = f"call {target}", self.agents(user_id) + self.servers(user_id)
        reason = f"{user_id} may not {wanted}. The grants cover: {listing(held)}. An admin can add one."
        return AccessDenied(reason).about(user_id)


def _at_least_one(scopes: Scopes) -> frozenset[str]:
    if found := checked_scopes(scopes):
        return found
    raise BadName("Name at least one scope, such as 'revenue:read'.")


def _is_near_miss(typed: str, known: str) -> bool:
    """Whether `typed` has a typo of `known`, or only words of it: "revenue" or "read:revenue"."""
    typed, known = typed.lower(), known.lower()
    has_no_other_word = set(re.split("[:._/-]", typed)) <= set(re.split("[:._/-]", known))
    return has_no_other_word or SequenceMatcher(None, typed, known).ratio() >= NEAR_MISS


def _check_known(name: str, kind: str, known: set[str], done: str = "withdrawn") -> None:
    if name not in known:
        raise WorkshopError(f"Nothing was {done}: {name!r:.80} is no {kind}. There is: {listing(known)}.")
