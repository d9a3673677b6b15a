"""Who is making the request that is being served, and the rule that work for them uses no other login."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import cache, wraps
from typing import Any, NamedTuple, Protocol

from lib.identity.tokens import Credential
from lib.web.problems import AccessDenied, NotAuthenticated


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


class BorrowedRights(AccessDenied):
    """A tool or an agent, running for one user, used another user's connection or session."""


class Denials(Protocol):
    """The part of the audit log that is needed here."""

    def deny(self, caller: Caller, action: str, reason: str) -> None: ...


class _Work(NamedTuple):
    caller: Caller
    audit: Denials


_current: ContextVar[Caller] = ContextVar("caller")
_work: ContextVar[_Work | None] = ContextVar("work", default=None)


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


@contextmanager
def running_for(caller: Caller | None, audit: Denials) -> Iterator[None]:
    """Mark the code inside, and every task and thread that it starts, as work for `caller` alone."""
    _carry_into_threads()
    with _doing(_Work(caller, audit) if caller else None):
        yield


def require_same_user(user_id: str, target: str) -> None:
    """Refuse and audit a request that is about to go to `target` as `user_id`, from work for someone else.

    Only the client can tell: to the server, such a request is a valid one from its own user.
    """
    work = _work.get()
    if not work or work.caller.user_id == user_id:
        return
    caller = work.caller
    reason = (
        f"{caller.target} is working for {caller.user_id}, and may not call {target} as {user_id}. "
        "It must act with its caller's rights, not with a connection or a session that it was built with."
    )
    work.audit.deny(replace(caller), "use another user's rights", reason)
    raise BorrowedRights(reason).about(caller.user_id, caller.actor)


@contextmanager
def _doing(work: _Work | None) -> Iterator[None]:
    previous = _work.set(work)
    try:
        yield
    finally:
        _work.reset(previous)


@cache
def _carry_into_threads() -> None:
    """Wrap `Thread.start` and `ThreadPoolExecutor.submit`, once for the process, so that the mark follows.

    Python copies context variables into a new task, but not into a new thread. Code that runs for no caller
    passes straight through.
    """
    start = threading.Thread.start
    submit: Callable[..., Future[Any]] = ThreadPoolExecutor.submit

    @wraps(start)
    def start_marked(thread: threading.Thread) -> None:
        work = _work.get()
        if work:
            thread.run = _marked(thread.run, work)  # type: ignore[method-assign]
        start(thread)

    @wraps(submit)
    def submit_marked(pool: ThreadPoolExecutor, job: Any, /, *args: Any, **kwargs: Any) -> Future[Any]:
        work = _work.get()
        if not work:
            return submit(pool, job, *args, **kwargs)
        # The job gets the mark. A worker that the pool starts now must not: it will serve others too.
        with _doing(None):
            return submit(pool, _marked(job, work), *args, **kwargs)

    threading.Thread.start = start_marked  # type: ignore[method-assign, assignment]
    ThreadPoolExecutor.submit = submit_marked  # type: ignore[method-assign, assignment]


def _marked(function: Callable[..., Any], work: _Work) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        with _doing(work):
            return function(*args, **kwargs)

    return call
