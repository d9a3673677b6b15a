"""The messages of a request, as turns: what the user asked, and the rounds of tool calls since."""

import json
from dataclasses import dataclass, field

from lib.models.stand_in.wire import Json, Message, ToolCall


@dataclass(frozen=True)
class Result:
    tool: str
    arguments: Json
    text: str


@dataclass
class Turn:
    request: str
    rounds: list[list[Result]] = field(default_factory=list)


def system_prompt(messages: list[Message]) -> str:
    return "\n".join(message.content for message in messages if message.role in ("system", "developer"))


def turns_of(messages: list[Message]) -> list[Turn]:
    texts = {message.tool_call_id: message.content for message in messages if message.role == "tool"}
    turns = [Turn("")]
    for message in messages:
        if message.role == "user":
            turns.append(Turn(message.content))
        elif message.tool_calls:
            turns[-1].rounds.append([_result(call, texts.get(call.id, "")) for call in message.tool_calls])
    return turns


def parse_json(text: str) -> object:
    """The value that `text` holds as JSON, or else the text itself."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def _result(call: ToolCall, text: str) -> Result:
    arguments = parse_json(call.function.arguments)
    return Result(call.function.name, arguments if isinstance(arguments, dict) else {}, text)
