"""The identity provider: users, their passwords and their sessions."""

import json
import secrets
import threading
import time
from collections.abc import Callable, Iterable
from functools import cache

from argon2 import PasswordHasher
from argon2.exceptions import InvalidHashError, VerificationError

from lib.errors import WorkshopError, listing, valid_unicode
from lib.identity.audit import AuditLog
from lib.identity.directory import checked_user_id
from lib.identity.tokens import (
    SESSION_KIND,
    SESSION_SECONDS,
    Claims,
    SessionToken,
    SigningKey,
    token_of,
)
from lib.state import Database, Markers, StorageError
from lib.web.problems import NotAuthenticated, SessionEnded, TooManyRequests

FREE_ATTEMPTS = 5
LONGEST_WAIT_SECONDS = 60
FORGET_AFTER_SECONDS = 900

SCHEMA = """
CREATE TABLE IF NOT EXISTS users (
    user_id TEXT PRIMARY KEY, name TEXT NOT NULL, roles TEXT NOT NULL, password_hash TEXT NOT NULL
) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS sessions (
    session_id TEXT PRIMARY KEY, user_id TEXT NOT NULL, expires_at INTEGER NOT NULL, ended INTEGER NOT NULL
) WITHOUT ROWID;
"""

END_SESSION = "UPDATE sessions SET ended = 1 WHERE session_id = ? AND NOT ended"

# OWASP's parameters for Argon2id: 19 MiB, two passes, one lane.
_HASHER = PasswordHasher(memory_cost=19 * 1024, time_cost=2, parallelism=1)
# The least that Argon2 allows. A costly hash does nothing for a password that stands in clear in a file.
_CHEAP_HASHER = PasswordHasher(memory_cost=8, time_cost=1, parallelism=1)


class IdentityProvider:
    """Answers one question: who is this? What they may do is the `GrantRegistry`'s business."""

    def __init__(
        self,
        database: Database | None = None,
        audit: AuditLog | None = None,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self.database = database or Database()
        self.database.create(SCHEMA)
        self.audit = audit or AuditLog()
        self.clock = clock
        self.key = SigningKey(self.database)
        self._ended_unstored = Markers(self.database, "ended")
        self._throttle = Throttle(lambda: self.clock())

    def add_user(self, user_id: str, password: str, *, name: str = "", roles: Iterable[str] = ()) -> None:
        """Add a user, who has no grants yet, or replace the one with this id.

        A password that differs from their last ends their sessions.
        """
        _check_text(user_id, password)
        if not password:
            raise WorkshopError(f"{user_id} needs a password.")
        in_use = self.password_hash(checked_user_id(user_id))
        if in_use and password_matches(password, in_use):
            self.store_user(user_id, in_use, name, roles)
            return
        password_hash = hash_password(password)
        with self.database.transaction():
            self.store_user(user_id, password_hash, name, roles)
            self.end_sessions(user_id)

    def set_password(self, user_id: str, password: str) -> None:
        """Change a user's password and nothing else about them. Their sessions end."""
        user = self.database.one("SELECT name FROM users WHERE user_id = ?", [user_id])
        if not user:
            raise WorkshopError(f"{user_id!r:.80} is no user. There is: {listing(self.user_ids())}.")
        self.add_user(user_id, password, name=user[0], roles=self.roles(user_id))

    def store_user(self, user_id: str, password_hash: str, name: str, roles: Iterable[str]) -> None:
        """Write a user's row as it is given, and leave their sessions alone."""
        roles = [roles] if isinstance(roles, str) else list(roles)
        user = [checked_user_id(user_id), name or user_id, json.dumps(roles), password_hash]
        self.database.execute("INSERT OR REPLACE INTO users VALUES (?, ?, ?, ?)", user)

    def password_hash(self, user_id: str) -> str | None:
        row = self.database.one("SELECT password_hash FROM users WHERE user_id = ?", [user_id])
        return row[0] if row else None

    def roles(self, user_id: str) -> list[str]:
        """The user's roles now, whatever a session that began earlier says."""
        row = self.database.one("SELECT roles FROM users WHERE user_id = ?", [user_id])
        return list(json.loads(row[0])) if row else []

    def user_ids(self) -> set[str]:
        return {user_id for (user_id,) in self.database.all("SELECT user_id FROM users")}

    def has_user(self, user_id: str) -> bool:
        return bool(self.database.one("SELECT 1 FROM users WHERE user_id = ?", [user_id]))

    def remove_user(self, user_id: str) -> None:
        with self.database.transaction():
            self.database.execute("DELETE FROM users WHERE user_id = ?", [user_id])
            self.end_sessions(user_id)

    def login(self, user_id: str, password: str) -> SessionToken:
        _check_text(user_id, password)
        user_id = valid_unicode(user_id.strip().lower()[:255])
        user = self.database.one("SELECT name, roles, password_hash FROM users WHERE user_id = ?", [user_id])
        try:
            self._check_password(user_id, password, user and user[2])
        except (NotAuthenticated, TooManyRequests) as refusal:
            # What was typed as an unknown user id may well be someone's password.
            reason = str(refusal) if user else "No such user."
            self.audit.record(False, user_id if user else None, "identity", "login", reason)
            raise
        self.audit.record(True, user_id, "identity", "login", "The password matches.")
        with self.database.transaction():
            if self.password_hash(user_id) != user[2]:
                raise NotAuthenticated("The password has just been changed.", code="invalid_grant")
            return self._open_session(user_id, name=user[0], roles=json.loads(user[1]))

    def revoke(self, session: SessionToken | str) -> None:
        """End a session, and with it every credential derived from it. Ending it twice is harmless."""
        claims = self._session_claims(session)
        self.end_session(claims["sid"], claims["sub"])

    def end_session(self, session_id: str, user_id: str) -> None:
        """End one session. On a full disk it ends all the same, and `StorageError` is raised."""
        try:
            was_open = self.database.execute(END_SESSION, [session_id])
        except StorageError as error:
            self._ended_unstored.add(session_id)
            raise StorageError(f"The session has ended, but that could not be recorded. {error}") from None
        if was_open:
            self.audit.record(True, user_id, "identity", "logout", "The session was ended.")

    def end_sessions(self, user_id: str) -> None:
        if self.database.execute("UPDATE sessions SET ended = 1 WHERE user_id = ? AND NOT ended", [user_id]):
            self.audit.record(True, user_id, "identity", "logout", "All the user's sessions were ended.")

    def verify(self, session: SessionToken | str) -> SessionToken:
        """The session, if it is genuine, unedited and still open."""
        claims = self._session_claims(session)
        genuine = SessionToken.of(token_of(session), claims)
        if not isinstance(session, str) and session != genuine:
            raise NotAuthenticated("This SessionToken was edited: its fields differ from its signed claims.")
        self.require_open(genuine.session_id, genuine.user_id)
        return genuine

    def require_open(self, session_id: str, user_id: str) -> int:
        """Return when the session expires, or raise if it has ended."""
        found = self.database.one("SELECT expires_at, ended FROM sessions WHERE session_id = ?", [session_id])
        if not found or found[0] <= self.clock():
            raise SessionEnded(f"The session of {user_id} has expired. Log in again.").about(user_id)
        if found[1] or session_id in self._ended_unstored:
            raise SessionEnded(f"The session of {user_id} ended at logout. Log in again.").about(user_id)
        return int(found[0])

    def sweep(self) -> None:
        for session_id in self._ended_unstored:
            self.database.execute(END_SESSION, [session_id])
            self._ended_unstored.discard(session_id)
        self.database.execute("DELETE FROM sessions WHERE expires_at <= ?", [self.clock()])
        self._throttle.sweep()

    def _check_password(self, user_id: str, password: str, stored: str | None) -> None:
        self._throttle.check(user_id)
        matches = password_matches(password, stored) if stored else False
        if not matches and (not stored or _HASHER.check_needs_rehash(stored)):
            password_matches(password, _decoy())  # Every refusal takes as long, to hide who exists.
        self._throttle.note(user_id, succeeded=matches)
        if not matches:
            raise NotAuthenticated("Wrong user id or password.", code="invalid_grant")

    def _open_session(self, user_id: str, name: str, roles: list[str]) -> SessionToken:
        now = int(self.clock())
        session_id, expires_at = secrets.token_hex(8), now + SESSION_SECONDS
        self.database.execute("INSERT INTO sessions VALUES (?, ?, ?, 0)", [session_id, user_id, expires_at])
        claims = {
            "sub": user_id,
            "name": name,
            "roles": roles,
            "sid": session_id,
            "iat": now,
            "exp": expires_at,
        }
        return SessionToken.of(self.key.sign(SESSION_KIND, claims), claims)

    def _session_claims(self, session: SessionToken | str) -> Claims:
        kind, claims = self.key.read(token_of(session))
        if kind != SESSION_KIND:
            raise NotAuthenticated(
                "This needs the session token from login, not a credential derived from it."
            )
        return claims


def _check_text(user_id: object, password: object) -> None:
    if not (isinstance(user_id, str) and isinstance(password, str)):
        raise WorkshopError("A user id and a password are text. Put each in quotes.")


def hash_password(password: str, *, cheap: bool = False) -> str:
    return (_CHEAP_HASHER if cheap else _HASHER).hash(password)


def password_matches(password: str, stored: str) -> bool:
    try:
        return _HASHER.verify(stored, password.encode(errors="replace"))
    except (VerificationError, InvalidHashError):
        return False


@cache
def _decoy() -> str:
    return hash_password(secrets.token_hex())


class Throttle:
    """After five wrong passwords for a user, each further try waits twice as long as the last."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._lock = threading.Lock()
        self._failures: dict[str, tuple[int, float]] = {}

    def check(self, user_id: str) -> None:
        count, latest = self._failures.get(user_id, (0, 0))
        if count >= FREE_ATTEMPTS:
            wait = latest + min(2 ** (count - FREE_ATTEMPTS + 1), LONGEST_WAIT_SECONDS) - self._clock()
            if wait > 0:
                raise TooManyRequests(f"Too many wrong passwords for {user_id}.", wait)

    def note(self, user_id: str, *, succeeded: bool) -> None:
        with self._lock:
            count, _ = self._failures.pop(user_id, (0, 0))
            if not succeeded:
                self._failures[user_id] = (count + 1, self._clock())

    def sweep(self) -> None:
        long_ago = self._clock() - FORGET_AFTER_SECONDS
        with self._lock:
            self._failures = {user: seen for user, seen in self._failures.items() if seen[1] > long_ago}
