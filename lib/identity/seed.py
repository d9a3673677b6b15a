"""The lab's users, from `config/users.toml`."""

import json
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from lib.errors import WorkshopError, field_faults
from lib.identity.directory import AGENT_SCOPE, STREAMS, checked_name, checked_scopes
from lib.identity.grants import GrantRegistry
from lib.identity.provider import IdentityProvider
from lib.workspace import Workspace

Name = Annotated[str, AfterValidator(lambda name: checked_name(name, "anything"))]
ScopeSet = Annotated[frozenset[str], AfterValidator(checked_scopes)]

SCHEMA = (
    "CREATE TABLE IF NOT EXISTS seeded (fingerprint TEXT NOT NULL, users TEXT NOT NULL, grants TEXT NOT NULL)"
)


class LabUser(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    password: str = Field(min_length=1, repr=False)
    name: str = ""
    roles: tuple[str, ...] = ()
    agents: tuple[Name, ...] = ()
    servers: dict[Name, ScopeSet] = {}
    projects: dict[Name, ScopeSet] = {}

    def grants(self) -> Iterator[tuple[str, str, str]]:
        """Each as (target, scope, project)."""
        yield from ((agent, AGENT_SCOPE, "") for agent in self.agents)
        yield from ((server, scope, "") for server, scopes in self.servers.items() for scope in scopes)
        yield from (
            (STREAMS, scope, project) for project, scopes in self.projects.items() for scope in scopes
        )


_USERS = TypeAdapter(dict[Name, LabUser])


def lab_users(file: Path | None = None) -> dict[str, LabUser]:
    file = file or Workspace.find().users
    try:
        return _USERS.validate_python(tomllib.loads(file.read_text(encoding="utf-8-sig")))
    except ValidationError as error:
        raise WorkshopError(f"{file}: {field_faults(error)}") from None
    except (OSError, ValueError) as error:
        raise WorkshopError(f"Cannot read the users in {file}: {error}") from None


def seed_lab_users(provider: IdentityProvider, grants: GrantRegistry, file: Path | None = None) -> None:
    """Apply what changed in the file since the last seeding, so that a withdrawn grant stays withdrawn."""
    users = lab_users(file)
    database = provider.database
    database.create(SCHEMA)
    seeded = database.one("SELECT * FROM seeded") or ("", "[]", "[]")
    fingerprint = json.dumps([(user_id, user.name, user.roles) for user_id, user in users.items()])
    provider.list_passwords({user_id: user.password for user_id, user in users.items()})
    before = {tuple(grant) for grant in json.loads(seeded[2])}
    now = {(user_id, *grant) for user_id, user in users.items() for grant in user.grants()}
    with database.transaction():
        if fingerprint != seeded[0]:
            for user_id, user in users.items():
                provider.add_listed_user(user_id, name=user.name, roles=user.roles)
        for user_id in set(json.loads(seeded[1])) - set(users):
            provider.remove_user(user_id)
        for user_id, target, scope, project in before - now:
            if scope in grants.scopes(user_id, target, project):
                grants.withdraw(user_id, target, scope, project)
        for grant in now - before:
            grants.grant(*grant)
        database.execute("DELETE FROM seeded")
        record = [fingerprint, json.dumps(list(users)), json.dumps(sorted(now))]
        database.execute("INSERT INTO seeded VALUES (?, ?, ?)", record)
