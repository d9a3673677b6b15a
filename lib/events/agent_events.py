"""The events that the agent and codemode have in common. Neither knows more of the other."""

import ast
from dataclasses import dataclass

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


class BadPayload(WorkshopError):
    """An event lacks what its type calls for."""


def text_in(event: Event, field: str) -> str:
    value = event.payload.get(field)
    if not isinstance(value, str) or not value.strip():
        raise BadPayload(f'{event.type} needs a payload with text in it, like {{"{field}": "..."}}.')
    return value


@dataclass(frozen=True)
class Tool:
    """`stub` declares it as a method of `ctx`, for the model and for the type check."""

    name: str
    code: str
    stub: str

    @classmethod
    def of(cls, event: Event) -> "Tool":
        """The code is only parsed here. It never runs outside the sandbox."""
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
