"""What the checks share: calling an answer, making a user, and reading the audit log."""

import inspect
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from lib.classroom.exercises import NotYet
from lib.identity import AGENT_SCOPE, AuditEntry, SessionToken
from lib.stack import ANALYTICS, Stack


def expect(holds: object, otherwise: str) -> None:
    """Refuse the answer with this message, unless `holds` is true."""
    if not holds:
        raise NotYet(otherwise)


async def result_of(answer: Callable[..., Any], *arguments: object) -> Any:
    """Call a student's function, whether they wrote `def` or `async def`."""
    result = answer(*arguments)
    if inspect.isawaitable(result):
        result = await result
    if inspect.iscoroutine(result):
        result.close()
        raise NotYet("Your function returns a coroutine. Put `await` before the call that it returns.")
    return result


def tool_calls(stack: Stack, after: int) -> list[AuditEntry]:
    """The calls that a server let through since the audit log's bookmark."""
    return [
        entry for entry in stack.audit.entries(after=after, allowed=True) if entry.action.startswith("call ")
    ]


@contextmanager
def temporary_user(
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
