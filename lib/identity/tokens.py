"""What credentials are made of: redacted strings, the signing key, session tokens, stored secrets."""

import hashlib
import hmac
import re
import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache
from types import MappingProxyType
from typing import Any, NamedTuple, Self

import jwt
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec
from jwt.algorithms import ECAlgorithm

from lib.state import Database
from lib.web.problems import NotAuthenticated

ALGORITHM = "ES256"
MAX_TOKEN_LENGTH = 8192
SESSION_KIND = "session+jwt"
SESSION_SECONDS = 3600

SCHEMA = """
CREATE TABLE IF NOT EXISTS agent_secrets (
    digest TEXT PRIMARY KEY, scheme TEXT NOT NULL, user_id TEXT NOT NULL, session_id TEXT NOT NULL,
    agent_id TEXT NOT NULL
) WITHOUT ROWID;
"""

Claims = Mapping[str, Any]

_JWT_OR_API_KEY = re.compile(
    r"(?<![\w-])(?:eyJ[\w-]++\.[\w-]++\.[\w-]*+|sk\.[\w-]++\.[\w-]++\.[\w-]++)", re.ASCII
)


class Credential(str):
    """A string that a notebook or a debugger shows only in part."""

    __slots__ = ()

    def __repr__(self) -> str:
        return f"<credential {shorten(self)}>"


def shorten(secret: str) -> str:
    if secret.startswith("sk."):
        return f"{secret.rpartition('.')[0]}.…"
    return f"{secret[: min(10, len(secret) // 8)]}…"


def redact(text: str) -> str:
    """Shorten every token and API key inside `text`."""
    return _JWT_OR_API_KEY.sub(lambda found: shorten(found.group()), text)


def new_secret() -> Credential:
    return Credential(secrets.token_hex(24))


def digest(secret: str) -> str:
    """Hash a random secret for storage. Unlike a password it cannot be guessed, so SHA-256 will do."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


class SigningKey:
    """The one key that signs every token. It is made at first start, and kept in the database."""

    def __init__(self, database: Database) -> None:
        database.create("CREATE TABLE IF NOT EXISTS signing_key (pem BLOB NOT NULL)")
        if not database.one("SELECT 1 FROM signing_key"):
            database.execute("INSERT INTO signing_key VALUES (?)", [_new_pem()])
        private = serialization.load_pem_private_key(database.one("SELECT pem FROM signing_key")[0], None)
        assert isinstance(private, ec.EllipticCurvePrivateKey)
        self.private = private
        self.public = private.public_key()
        self.id = hashlib.sha256(ECAlgorithm.to_jwk(self.public).encode()).hexdigest()[:16]
        # A signature that was good stays good. What can change, such as expiry, is checked on every use.
        self.read = lru_cache(maxsize=4096)(self._read)

    @property
    def jwks(self) -> dict[str, Any]:
        key = ECAlgorithm.to_jwk(self.public, as_dict=True)
        return {"keys": [{**key, "kid": self.id, "use": "sig", "alg": ALGORITHM}]}

    def sign(self, kind: str, claims: dict[str, Any]) -> Credential:
        """Make a JWT. `kind` goes in its `typ` header, so that one kind never passes for another."""
        return Credential(jwt.encode(claims, self.private, ALGORITHM, headers={"typ": kind, "kid": self.id}))

    def derive(self, purpose: str) -> bytes:
        """Make a secret for another purpose, which is the same after a restart."""
        seed = self.private.private_numbers().private_value.to_bytes(32)
        return hmac.digest(seed, purpose.encode(), "sha256")

    def _read(self, token: str) -> tuple[str, Claims]:
        """The kind and the claims of a token that this key signed."""
        if len(token) > MAX_TOKEN_LENGTH or not token.isascii():
            raise NotAuthenticated("This credential is not a JWT.")
        try:
            decoded = jwt.decode_complete(
                token,
                self.public,
                algorithms=[ALGORITHM],
                options={"verify_exp": False, "verify_iat": False, "verify_aud": False},
            )
        except jwt.InvalidAlgorithmError:
            raise NotAuthenticated(
                f"The token is not signed with {ALGORITHM}, the one algorithm we accept."
            ) from None
        except jwt.InvalidSignatureError:
            raise NotAuthenticated(
                "The token's signature does not match: it was edited, or another stack made it. Log in again."
            ) from None
        except jwt.PyJWTError:
            raise NotAuthenticated("This credential is not a JWT.") from None
        return decoded["header"].get("typ", ""), MappingProxyType(decoded["payload"])


def _new_pem() -> bytes:
    return ec.generate_private_key(ec.SECP256R1()).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )


@dataclass(frozen=True)
class SessionToken:
    """Proof of who logged in. Only `token` counts: the other fields are a readable copy of its claims."""

    user_id: str
    name: str
    roles: tuple[str, ...]
    session_id: str
    expires_at: datetime
    token: Credential

    @classmethod
    def of(cls, token: str, claims: Claims) -> Self:
        expires_at = datetime.fromtimestamp(claims["exp"], UTC)
        roles = tuple(claims["roles"])
        return cls(claims["sub"], claims["name"], roles, claims["sid"], expires_at, Credential(token))


def token_of(session: SessionToken | str) -> str:
    """The JWT of a session that was given whole, or as that JWT. It is not verified here."""
    if isinstance(session, SessionToken):
        return session.token
    if isinstance(session, str) and session.count(".") == 2:
        return session
    what = "text that is not a JWT" if isinstance(session, str) else f"of type {type(session).__name__}"
    raise NotAuthenticated(f"This session is {what}. Pass the SessionToken that login returned.")


class Holder(NamedTuple):
    user_id: str
    session_id: str
    agent_id: str


class AgentSecrets:
    """API keys and OAuth client secrets: stored hashed, each tied to one session and one agent."""

    def __init__(self, database: Database) -> None:
        self._database = database
        database.create(SCHEMA)

    def keep(self, scheme: str, secret: str, session: SessionToken, agent_id: str) -> None:
        row = [digest(secret), scheme, session.user_id, session.session_id, agent_id]
        self._database.execute("INSERT INTO agent_secrets VALUES (?, ?, ?, ?, ?)", row)

    def holder(self, scheme: str, secret: str) -> Holder | None:
        """Find whose secret this is. All of it is hashed, so editing a readable part makes it unknown."""
        sql = "SELECT user_id, session_id, agent_id FROM agent_secrets WHERE digest = ? AND scheme = ?"
        row = self._database.one(sql, [digest(secret), scheme])
        return Holder(*row) if row else None

    def forget(self, secret: str) -> None:
        self._database.execute("DELETE FROM agent_secrets WHERE digest = ?", [digest(secret)])

    def sweep(self) -> None:
        self._database.execute(
            "DELETE FROM agent_secrets WHERE session_id NOT IN (SELECT session_id FROM sessions)"
        )
