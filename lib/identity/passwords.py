"""Password hashes, and the brake on guessing."""

import secrets
import threading
from collections.abc import Callable
from functools import cache

from argon2 import PasswordHasher
from argon2.exceptions import VerificationError

from lib.web.limits import TooManyRequests

FREE_ATTEMPTS = 5
LONGEST_WAIT_SECONDS = 60
FORGET_AFTER_SECONDS = 900

# OWASP's parameters for Argon2id: 19 MiB, two passes, one lane.
_HASHER = PasswordHasher(memory_cost=19 * 1024, time_cost=2, parallelism=1)


def hash_password(password: str) -> str:
    return _HASHER.hash(password)


def password_matches(password: str, stored: str | None) -> bool:
    """An unknown user costs a hash too, so that timing does not tell who exists."""
    try:
        return _HASHER.verify(stored or _decoy(), password.encode(errors="replace"))
    except VerificationError:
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
