"""Tracing to Langfuse. Until `LANGFUSE_ENABLED=true`, all of this does nothing and Langfuse is not imported.

OpenTelemetry has one tracer provider for a process, so tracing is shared by all the stacks in it.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Literal, Protocol

from langchain_core.callbacks import BaseCallbackHandler
from openai import OpenAI

from lib.models.clients import default_openai_client
from lib.tracing.exporter import configured_destination

if TYPE_CHECKING:
    from lib.tracing.backend import Backend

Kind = Literal["span", "agent", "tool"]

# None until tracing is first switched on.
_backend: "Backend | None" = None


class OpenSpan(Protocol):
    def update(self, *, output: Any) -> object: ...


class _Untraced:
    def update(self, *, output: Any) -> None:
        """There is nowhere to record it."""


def enabled() -> bool:
    """Follow the settings as they are now, and say whether traces are being sent."""
    global _backend
    destination = configured_destination()
    if destination and not _backend:
        from lib.tracing.backend import BACKEND

        _backend = BACKEND
    if _backend:
        _backend.send_to(destination)
    return destination is not None


@contextmanager
def span(
    name: str,
    *,
    user_id: str | None = None,
    thread: str | None = None,
    kind: Kind = "span",
    input: Any = None,
) -> Iterator[OpenSpan]:
    """One step of the current trace. With a `user_id` it may begin one, and all inside it is that user's."""
    if user_id:
        enabled()
    if _backend and _backend.is_on and (user_id or _backend.is_in_a_trace):
        with _backend.span(name, user_id, thread, kind, input) as opened:
            yield opened
    else:
        yield _Untraced()


def callbacks() -> list[BaseCallbackHandler]:
    """Callbacks that trace the model and tool calls of a graph that runs inside `span`."""
    return [_backend.calls_only_handler()] if _backend and _backend.is_on else []


def get_langchain_handler() -> BaseCallbackHandler:
    """A handler for `config={"callbacks": [handler]}`, whether tracing is on or off."""
    return _backend.handler() if enabled() and _backend else BaseCallbackHandler()


def get_openai_client() -> OpenAI:
    """A client for the configured endpoint or, with none, for the model "stand-in"."""
    if enabled() and _backend:
        _backend.trace_openai_clients()
    return default_openai_client()


def flush() -> None:
    """Send finished spans now. Otherwise they go every few seconds, and at exit."""
    if _backend and _backend.is_on:
        _backend.flush()
