"""The events that the agent, codemode and Slack have in common. None of them knows more of the others."""

import ast
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from lib.errors import WorkshopError
from lib.events.contract import Event

INPUT_ADDED = "llm-input-added"
REQUEST_STARTED = "llm-request-started"
CHUNK_ADDED = "llm-output-chunk-added"
REQUEST_CANCELED = "llm-request-canceled"
REQUEST_COMPLETED = "llm-request-completed"
REQUEST_FAILED = "llm-request-failed"

BLOCK_ADDED = "codemode-block-added"
BLOCK_STARTED = "codemode-block-started"
RESULT_ADDED = "codemode-result-added"
TOOL_ADDED = "codemode-tool-added"

# No user id can begin with an "@", so no client can write as this author.
SLACK_AUTHOR = "@slack"


class BadPayload(WorkshopError):
    """An event lacks what its type calls for."""


def text_in(event: Event, field: str) -> str:
    value = event.payload.get(field)
    if not isinstance(value, str) or not value.strip():
        raise BadPayload(f'{event.type} needs a payload with text in it, like {{"{field}": "..."}}.')
    return value


@dataclass(frozen=True)
class Tool:
    """A function that an event adds to `ctx`. `stub` declares it, for the model and for the type check."""

    name: str
    code: str
    stub: str

    @classmethod
    def of(cls, event: Event) -> "Tool":
        """Read a tool from its event. The code is only parsed here: it never runs outside the sandbox."""
        name, code = text_in(event, "name"), text_in(event, "code")
        try:
            statements = ast.parse(code).body
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            raise BadPayload(f"The code of the tool {name:.80} is not Python: {error}") from None
        for each in reversed(statements):
            if isinstance(each, ast.AsyncFunctionDef) and each.name == name and not name.startswith("_"):
                returns = ast.unparse(each.returns) if each.returns else "Any"
                signature = f"({ast.unparse(each.args)}) -> {returns}"
                return cls(name, code, method_stub(name, signature, ast.get_docstring(each)))
        raise BadPayload(
            f"The tool's code must hold `async def {name:.80}(...)`, with no leading underscore."
        )


def method_stub(name: str, signature: str, summary: str | None) -> str:
    parameters = f"(self, {signature[1:]}".replace("(self, )", "(self)")
    return f"    async def {name}{parameters}:\n        {' '.join((summary or '').split())!r}"


def without_tokens(value: Any) -> Any:
    """Copy what Slack sent, less its tokens."""
    return _without(value, lambda name: name.endswith(("token", "secret")))


def for_a_model(value: Any) -> Any:
    """Copy what Slack sent, with its text as it was typed and no `response_url` to post markup to."""
    shown = _without(value, lambda name: name.startswith("response_url"))
    for holder in (shown, shown.get("event")):
        if isinstance(holder, dict) and isinstance(holder.get("text"), str):
            holder["text"] = as_typed(holder["text"])
    return shown


def as_typed(text: str) -> str:
    """Undo Slack's three escapes. A reply is escaped on its way out, and would show them otherwise."""
    return text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")


def _without(value: Any, is_secret: Callable[[str], bool]) -> Any:
    if isinstance(value, dict):
        return {name: _without(item, is_secret) for name, item in value.items() if not is_secret(name)}
    return [_without(item, is_secret) for item in value] if isinstance(value, list) else value
