"""What a login gives."""

from dataclasses import dataclass
from datetime import UTC, datetime

from lib.identity.credential import Credential
from lib.identity.errors import NotAuthenticated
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


def token_of(session: SessionToken | str) -> str:
    """The JWT of a session that was given whole, or as that JWT. It is not verified here."""
    if isinstance(session, SessionToken):
        return session.token
    if isinstance(session, str) and session.count(".") == 2:
        return session
    what = "text that is not a JWT" if isinstance(session, str) else f"of type {type(session).__name__}"
    raise NotAuthenticated(f"This session is {what}. Pass the SessionToken that login returned.")
