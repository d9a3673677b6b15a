"""What the checks stage their scenes with."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager

from lib.classroom.exercises import NotYet
from lib.identity import AGENT_SCOPE, SessionToken
from lib.stack import ANALYTICS, Stack

STAND_IN = "stand-in"


def expect(holds: object, otherwise: str) -> None:
    if not holds:
        raise NotYet(otherwise)


@contextmanager
def visitor(
    stack: Stack, scopes: str, on: str = ANALYTICS, agent: str | None = None
) -> Iterator[SessionToken]:
    """A user who has just these grants, and exists only inside the block."""
    user_id, password = f"checker-{secrets.token_hex(2)}", secrets.token_hex()
    grants = {on: scopes, **({agent: AGENT_SCOPE} if agent else {})}
    stack.provider.add_user(user_id, password)
    try:
        for target, granted in grants.items():
            stack.grants.grant(user_id, target, granted)
        yield stack.login(user_id, password)
    finally:
        for target in grants:
            stack.grants.withdraw(user_id, target)
        stack.provider.remove_user(user_id)
