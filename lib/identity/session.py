"""What a login gives."""

from dataclasses import dataclass
from datetime import UTC, datetime

from lib.identity.credential import Credential
from lib.identity.keys import Claims

SESSION_KIND = "session+jwt"
SESSION_SECONDS = 3600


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
    def of(cls, token: str, claims: Claims) -> "SessionToken":
        expires_at = datetime.fromtimestamp(claims["exp"], UTC)
        roles = tuple(claims["roles"])
        return cls(claims["sub"], claims["name"], roles, claims["sid"], expires_at, Credential(token))
