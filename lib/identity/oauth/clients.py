"""The outside programs that have registered. Registering gives a name, and no rights."""

import json
import secrets
from dataclasses import dataclass

from lib.identity.credential import digest
from lib.identity.errors import NotAuthenticated
from lib.identity.oauth.forms import Form
from lib.identity.provider import IdentityProvider
from lib.web.limits import TooManyRequests

AUTH_METHODS = ("none", "client_secret_basic", "client_secret_post")
MAX_CLIENTS = 1000
DAY = 24 * 3600
UNAPPROVED_SECONDS = DAY
IDLE_SECONDS = 90 * DAY

SCHEMA = """
CREATE TABLE IF NOT EXISTS oauth_clients (
    client_id TEXT PRIMARY KEY, name TEXT NOT NULL, redirect_uris TEXT NOT NULL, secret_digest TEXT,
    approved INTEGER NOT NULL, expires_at REAL NOT NULL
);
"""


@dataclass(frozen=True)
class Client:
    client_id: str
    name: str
    redirect_uris: list[str]
    secret_digest: str | None

    def __str__(self) -> str:
        return f"the client {self.client_id} ({self.name!r})"


class Clients:
    def __init__(self, provider: IdentityProvider) -> None:
        self._provider = provider
        self._database = provider.database
        self._database.create(SCHEMA)

    def add(self, name: str, redirect_uris: list[str], secret: str | None) -> Client:
        client = Client(secrets.token_hex(12), name, redirect_uris, digest(secret) if secret else None)
        row = [client.client_id, name, json.dumps(redirect_uris), client.secret_digest]
        with self._database.transaction():
            self._make_room()
            self._database.execute(
                "INSERT INTO oauth_clients VALUES (?, ?, ?, ?, 0, ?)",
                [*row, self._provider.clock() + UNAPPROVED_SECONDS],
            )
        return client

    def get(self, client_id: str) -> Client:
        sql = "SELECT name, redirect_uris, secret_digest FROM oauth_clients WHERE client_id = ?"
        if not (row := self._database.one(sql, [client_id])):
            raise NotAuthenticated(
                "This client is not registered here. Clear its saved login, and connect again.",
                code="invalid_client",
            )
        return Client(client_id, row[0], json.loads(row[1]), row[2])

    def authenticate(self, form: Form) -> Client:
        client = self.get(form.get("client_id", ""))
        if client.secret_digest and client.secret_digest != digest(form.get("client_secret", "")):
            raise NotAuthenticated("Wrong client id or secret.", code="invalid_client")
        return client

    def note_approval(self, client: Client) -> None:
        self._database.execute(
            "UPDATE oauth_clients SET approved = 1, expires_at = ? WHERE client_id = ?",
            [self._provider.clock() + IDLE_SECONDS, client.client_id],
        )

    def sweep(self) -> None:
        self._database.execute("DELETE FROM oauth_clients WHERE expires_at <= ?", [self._provider.clock()])

    def _make_room(self) -> None:
        """Anyone may register, so a flood must neither lock newcomers out nor push approved clients out."""
        if self._database.one("SELECT count(*) FROM oauth_clients")[0] < MAX_CLIENTS:
            return
        oldest = "SELECT min(rowid) FROM oauth_clients WHERE NOT approved"
        if not self._database.execute(f"DELETE FROM oauth_clients WHERE rowid = ({oldest})"):
            soonest = self._database.one("SELECT min(expires_at) FROM oauth_clients")[0]
            reason = f"This stack has {MAX_CLIENTS} approved clients, which is its limit."
            raise TooManyRequests(reason, max(1, soonest - self._provider.clock()))
