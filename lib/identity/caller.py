"""Who is making the request that is being served."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from lib.identity.tokens import Credential
from lib.web.problems import NotAuthenticated


@dataclass
class Caller:
    """The verifier's verdict on one request. `scopes` is what the credential and the grants both allow."""

    user_id: str
    session_id: str
    target: str
    scopes: frozenset[str]
    credential: Credential
    actor: str | None = None
    project: str | None = None
    audited: bool = field(default=False, repr=False, compare=False)


_current: ContextVar[Caller] = ContextVar("caller")


def current_caller() -> Caller:
    """The verified caller, inside a tool, a resource, a prompt or a guarded route."""
    try:
        return _current.get()
    except LookupError:
        raise NotAuthenticated(
            "There is no caller here. Reach this code over HTTP, through the stack, with a credential."
        ) from None


@contextmanager
def on_behalf_of(caller: Caller) -> Iterator[None]:
    previous = _current.set(caller)
    try:
        yield
    finally:
        _current.reset(previous)
