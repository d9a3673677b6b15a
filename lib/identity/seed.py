"""The lab's users, from `config/users.toml`."""

import json
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from lib.errors import WorkshopError, field_faults
from lib.identity.directory import AGENT_SCOPE, STREAMS, checked_name, checked_scopes, checked_user_id
from lib.identity.grants import GrantRegistry
from lib.identity.provider import IdentityProvider, hash_password, password_matches
from lib.workspace import Workspace

Name = Annotated[str, AfterValidator(lambda name: checked_name(name, "anything"))]
UserId = Annotated[str, AfterValidator(checked_user_id)]
ScopeSet = Annotated[frozenset[str], AfterValidator(checked_scopes)]

# What the file said when it was last applied.
SCHEMA = """
CREATE TABLE IF NOT EXISTS seeded (fingerprint TEXT NOT NULL, users TEXT NOT NULL, grants TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS seeded_passwords (user_id TEXT PRIMARY KEY, hash TEXT NOT NULL) WITHOUT ROWID;
"""


class LabUser(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    password: str = Field(min_length=1, repr=False)
    name: str = ""
    roles: tuple[str, ...] = ()
    agents: tuple[Name, ...] = ()
    servers: dict[Name, ScopeSet] = {}
    projects: dict[Name, ScopeSet] = {}

    def grants(self) -> Iterator[tuple[str, str, str]]:
        """Yield each grant as (target, scope, project)."""
        for agent in self.agents:
            yield agent, AGENT_SCOPE, ""
        for server, scopes in self.servers.items():
            for scope in scopes:
                yield server, scope, ""
        for project, scopes in self.projects.items():
            for scope in scopes:
                yield STREAMS, scope, project


_USERS = TypeAdapter(dict[UserId, LabUser])


def lab_users(file: Path | None = None) -> dict[str, LabUser]:
    file = file or Workspace.find().users
    try:
        return _USERS.validate_python(tomllib.loads(file.read_text(encoding="utf-8-sig")))
    except ValidationError as error:
        raise WorkshopError(f"{file}: {field_faults(error)}") from None
    except (OSError, ValueError) as error:
        raise WorkshopError(f"Cannot read the users in {file}: {error}") from None


def seed_lab_users(provider: IdentityProvider, grants: GrantRegistry, file: Path | None = None) -> None:
    """Apply what has changed in the file since the last seeding, and nothing else.

    So a grant that was withdrawn at run time stays withdrawn, and a changed password stays changed.
    """
    users = lab_users(file)
    database = provider.database
    database.create(SCHEMA)
    seeded = database.one("SELECT fingerprint, grants FROM seeded") or ("[]", "[]")
    old_profiles = {user_id: (name, tuple(roles)) for user_id, name, roles in json.loads(seeded[0])}
    old_grants = {tuple(grant) for grant in json.loads(seeded[1])}
    new_grants = {(user_id, *grant) for user_id, user in users.items() for grant in user.grants()}

    with database.transaction():
        for user_id, user in users.items():
            _seed_user(provider, user_id, user, old_profiles.get(user_id))
        for user_id in old_profiles.keys() - users.keys():
            provider.remove_user(user_id)
            database.execute("DELETE FROM seeded_passwords WHERE user_id = ?", [user_id])
        for user_id, target, scope, project in old_grants - new_grants:
            if scope in grants.scopes(user_id, target, project):
                grants.withdraw(user_id, target, scope, project)
        for grant in new_grants - old_grants:
            grants.grant(*grant)

        profiles = [(user_id, user.name, user.roles) for user_id, user in users.items()]
        record = [json.dumps(profiles), json.dumps(list(users)), json.dumps(sorted(new_grants))]
        database.execute("DELETE FROM seeded")
        database.execute("INSERT INTO seeded VALUES (?, ?, ?)", record)


def _seed_user(
    provider: IdentityProvider, user_id: str, user: LabUser, old_profile: tuple[str, tuple[str, ...]] | None
) -> None:
    database = provider.database
    in_use = provider.password_hash(user_id)
    seeded = database.one("SELECT hash FROM seeded_passwords WHERE user_id = ?", [user_id])
    if seeded and password_matches(user.password, seeded[0]):
        if in_use and old_profile != (user.name, user.roles):
            provider.store_user(user_id, in_use, user.name, user.roles)
        return

    from_file = hash_password(user.password, cheap=True)
    database.execute("INSERT OR REPLACE INTO seeded_passwords VALUES (?, ?)", [user_id, from_file])
    if seeded or not old_profile:
        provider.store_user(user_id, from_file, user.name, user.roles)
        provider.end_sessions(user_id)
    elif in_use is not None:
        _upgrade_user(provider, user_id, user, in_use, from_file)


def _upgrade_user(
    provider: IdentityProvider, user_id: str, user: LabUser, in_use: str, from_file: str
) -> None:
    """Take over a user of release 0.1.0, which stored a plain hash only for a password set at run time.

    For one from the file it stored "" until the first login, and from then on "listed:" and a hash.
    """
    set_at_run_time = in_use.startswith("$argon2")
    provider.store_user(user_id, in_use if set_at_run_time else from_file, user.name, user.roles)
    if in_use.startswith("listed:") and not password_matches(user.password, in_use.removeprefix("listed:")):
        provider.end_sessions(user_id)
