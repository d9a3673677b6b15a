"""What the checks stage their scenes with."""

import inspect
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from a2a.helpers import new_text_part
from a2a.server.agent_execution import AgentExecutor, RequestContext
from a2a.server.events import EventQueue

from lib.a2a_framework.server import task_for, updater_for
from lib.classroom.exercises import NotYet
from lib.identity import AGENT_SCOPE, AuditEntry, SessionToken
from lib.stack import ANALYTICS, Stack


def expect(holds: object, otherwise: str) -> None:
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


COLOURS = ("red", "blue")


class Tailor(AgentExecutor):
    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        updater = updater_for(context, event_queue)
        if not context.current_task:
            await event_queue.enqueue_event(task_for(context))
        if colour := next((colour for colour in COLOURS if colour in context.get_user_input()), None):
            await updater.add_artifact([new_text_part(f"One {colour} shirt.")])
            await updater.complete()
        else:
            await updater.requires_input(updater.new_agent_message([new_text_part("Which colour?")]))

    async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
        """There is nothing to undo."""
