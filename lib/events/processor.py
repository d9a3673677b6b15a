"""A processor: a pure fold over a stream, and hooks that act on it."""

import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from lib.errors import WorkshopError
from lib.events.append import Append
from lib.events.contract import Event
from lib.identity.directory import checked_name

State = TypeVar("State")
Hook = Callable[[Event, State, Append], Awaitable[Any]]


@dataclass(frozen=True)
class Processor(Generic[State]):
    slug: str
    initial_state: State
    reduce: Callable[[Event, State], State]
    after_append: Hook[State] | None
    caught_up: Hook[State] | None


def _unchanged(event: Event, state: State) -> State:
    return state


def define_processor(
    *,
    slug: str,
    initial_state: Any = None,
    reduce: Callable[[Event, State], State] = _unchanged,
    after_append: Hook[State] | None = None,
    caught_up: Hook[State] | None = None,
) -> Processor[State]:
    """Progress is stored under `slug`, so each processor needs its own.

    `reduce` returns a new state and leaves the old one as it is. It sees the whole stream at every start.
    `after_append` gets that state, for each event that has not been handled yet.
    `caught_up` runs once after each start, with the latest event: the place to restart work that was cut off.
    """
    if inspect.iscoroutinefunction(reduce):
        raise WorkshopError(f"The reduce of {slug} must be a plain function. Do the waiting in after_append.")
    return Processor(checked_name(slug, "a processor"), initial_state, reduce, after_append, caught_up)
