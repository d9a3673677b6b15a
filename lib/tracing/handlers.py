"""Langfuse's LangChain callback handler, fitted to a trace that crosses servers."""

from langfuse.langchain import CallbackHandler


class Handler(CallbackHandler):
    # In a worker thread, a tool's span would not be the current one when the tool calls its server.
    run_inline = True


class CallsOnlyHandler(Handler):
    """A span for each node of a graph would copy the whole conversation at every step."""

    ignore_chain = True
