"""The agent's state: what has been said, and which request is under way."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import Literal, NamedTuple

from lib.events.agent_events import (
    BLOCK_ADDED,
    INPUT_ADDED,
    REQUEST_CANCELED,
    REQUEST_COMPLETED,
    REQUEST_FAILED,
    REQUEST_STARTED,
    RESULT_ADDED,
    TOOL_ADDED,
    BadPayload,
    Tool,
    text_in,
)
from lib.events.contract import Event
from lib.identity import redact

MAX_MESSAGES = 400
MAX_HISTORY_CHARACTERS = 200_000
MAX_RESULT_CHARACTERS = 20_000


class Message(NamedTuple):
    """An answer has the offset of the last input that it saw, which is its place in the history."""

    offset: int
    role: Literal["user", "assistant"]
    text: str


@dataclass(frozen=True)
class Conversation:
    """`asked` and `answered` are offsets of input. `latest` is the event that the next step follows from."""

    history: tuple[Message, ...] = ()
    is_shortened: bool = False
    tools: dict[str, str] = field(default_factory=dict)
    asked: int = 0
    answered: int = 0
    request: Event | None = None
    last_request: int = 0
    last_block: int = 0
    latest: Event | None = None


def reduce(event: Event, state: Conversation) -> Conversation:
    """Streamed chunks are not read here, so the text of a canceled request never becomes history."""
    if event.type == INPUT_ADDED:
        return _asked(event, _remember(state, Message(event.offset, "user", text_in(event, "content"))))
    if event.type == BLOCK_ADDED:
        return replace(state, last_block=event.offset)
    if event.type == RESULT_ADDED:
        state = _remember(state, Message(event.offset, "user", _report(event)))
        # An answer with three blocks gets one reply, when the third has run.
        return _asked(event, state) if event.payload.get("block") in (None, state.last_block) else state
    if event.type == REQUEST_STARTED and isinstance(event.payload.get("input"), int):
        return replace(state, request=event, last_request=event.offset, latest=event)
    if event.type in (REQUEST_CANCELED, REQUEST_COMPLETED, REQUEST_FAILED):
        return _ended(event, state)
    if event.type == TOOL_ADDED:
        # Codemode reports a faulty tool.
        with suppress(BadPayload):
            tool = Tool.of(event)
            return replace(state, tools=state.tools | {tool.name: tool.stub})
    return state


def _asked(event: Event, state: Conversation) -> Conversation:
    return replace(state, asked=event.offset, latest=event)


def _ended(event: Event, state: Conversation) -> Conversation:
    if not state.request or event.payload.get("request") != state.request.offset:
        return state
    seen = state.request.payload["input"]
    state = replace(state, request=None, latest=event)
    if event.type == REQUEST_COMPLETED:
        state = _remember(state, Message(seen, "assistant", text_in(event, "text")))
    return state if event.type == REQUEST_CANCELED else replace(state, answered=seen)


def _remember(state: Conversation, message: Message) -> Conversation:
    """The oldest messages make room for it. The newest one always stays."""
    history = sorted([*state.history, message._replace(text=redact(message.text))], key=lambda m: m.offset)
    sizes = accumulate(len(each.text) for each in reversed(history[-MAX_MESSAGES:]))
    kept = max(1, sum(size <= MAX_HISTORY_CHARACTERS for size in sizes))
    is_shortened = state.is_shortened or kept < len(history)
    return replace(state, history=tuple(history[-kept:]), is_shortened=is_shortened)


def _report(result: Event) -> str:
    output = str(result.payload.get("output") or "(nothing)")
    if len(output) > MAX_RESULT_CHARACTERS:
        output = f"{output[:MAX_RESULT_CHARACTERS]}\n(cut off here: it is {len(output):,} characters long)"
    outcome = "succeeded." if result.payload.get("success") else f"failed:\n{result.payload.get('error')}"
    return f"The code block {outcome}\nIt printed:\n{output}"
