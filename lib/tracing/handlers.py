"""Langfuse's LangChain callback handler, fitted to a trace that crosses servers."""

from contextvars import copy_context
from typing import Any

from langfuse.langchain import CallbackHandler


class Handler(CallbackHandler):
    """It runs inline, so that a tool's span is the current one when the tool calls its server.

    Other spans begin in a copy of the context. LangChain ends them from another task, so they would
    stay current in the caller's, and the next run, perhaps another user's, would join their trace.
    """

    run_inline = True

    def on_chain_start(self, *args: Any, **event: Any) -> None:
        copy_context().run(super().on_chain_start, *args, **event)

    def on_chat_model_start(self, *args: Any, **event: Any) -> None:
        copy_context().run(super().on_chat_model_start, *args, **event)


class CallsOnlyHandler(Handler):
    """A span for each node of a graph would copy the whole conversation at every step."""

    ignore_chain = True

    def on_tool_start(self, serialized: dict[str, Any] | None, input_str: str, **event: Any) -> None:
        """Each piece of the graph's bookkeeping would become an attribute, and slow every call."""
        wanted = {name: event.get(name) for name in ("parent_run_id", "inputs")}
        super().on_tool_start(serialized, input_str, run_id=event["run_id"], **wanted)
