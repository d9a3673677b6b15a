"""Tracing to Langfuse. Until `LANGFUSE_ENABLED=true`, all of this does nothing and imports no SDK.

OpenTelemetry has one tracer provider for a process, so tracing, unlike all else, is shared by its stacks.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Literal, Protocol

from lib.tracing.destination import configured_destination

if TYPE_CHECKING:
    from langchain_core.callbacks import BaseCallbackHandler
    from openai import OpenAI

    from lib.tracing.backend import Backend

Kind = Literal["span", "agent", "tool"]


class OpenSpan(Protocol):
    def update(self, *, output: Any) -> object: ...


class _Untraced:
    def update(self, *, output: Any) -> None:
        """There is nowhere to record it."""


def enabled() -> bool:
    """Follow the settings as they are now, and say whether traces are being sent."""
    destination = configured_destination()
    if destination or "lib.tracing.backend" in sys.modules:
        from lib.tracing.backend import BACKEND

        BACKEND.send_to(destination)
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
    if (backend := _running_backend()) and (user_id or backend.is_in_a_trace):
        with backend.span(name, user_id, thread, kind, input) as opened:
            yield opened
    else:
        yield _Untraced()


def callbacks() -> "list[BaseCallbackHandler]":
    """For a graph that runs inside `span`: its model and tool calls, without the graph's own plumbing."""
    if not (backend := _running_backend()):
        return []
    from lib.tracing.backend import CallsOnlyHandler

    return [CallsOnlyHandler(public_key=backend.public_key)]


def get_langchain_handler() -> "BaseCallbackHandler":
    """For `config={"callbacks": [handler]}`, whether tracing is on or off."""
    from langchain_core.callbacks import BaseCallbackHandler

    if not (enabled() and (backend := _running_backend())):
        return BaseCallbackHandler()
    from lib.tracing.backend import Handler

    return Handler(public_key=backend.public_key)


def get_openai_client() -> "OpenAI":
    """A client for the configured endpoint or, with none, for the model "stand-in"."""
    from lib.tracing.openai_client import make_client

    return make_client(traced=enabled())


def flush() -> None:
    """Send finished spans now. Otherwise they go every few seconds, and at exit."""
    if backend := _running_backend():
        backend.flush()


def _running_backend() -> "Backend | None":
    backend: Backend | None = getattr(sys.modules.get("lib.tracing.backend"), "BACKEND", None)
    return backend if backend and backend.is_on else None
