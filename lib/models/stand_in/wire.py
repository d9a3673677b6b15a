"""The Chat Completions wire: what a request holds, and a reply as JSON or as a stream of chunks."""

import json
import math
import re
import secrets
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel, Field, field_validator, model_validator

Json = dict[str, Any]

CHARACTERS_PER_TOKEN = 4
WORDS_PER_CHUNK = 8


class Function(BaseModel):
    name: str
    arguments: str = "{}"


class ToolCall(BaseModel):
    id: str
    function: Function


class Message(BaseModel):
    role: str
    content: str = ""
    tool_calls: list[ToolCall] | None = None
    tool_call_id: str | None = None

    @field_validator("content", mode="before")
    @classmethod
    def _text_only(cls, content: object) -> object:
        if isinstance(content, list):
            return "\n".join(str(part.get("text", "")) for part in content if isinstance(part, dict))
        return content or ""


class Schema(BaseModel):
    """The part of JSON Schema that the stand-in reads."""

    type: str | list[str] = "string"
    description: str = ""
    format: str = ""
    enum: list[Any] = []
    const: Any = None
    examples: list[Any] = []
    items: "Schema | None" = None
    properties: dict[str, "Schema"] = {}
    required: list[str] = []
    any_of: list["Schema"] = Field(default=[], alias="anyOf")
    ref: str = Field(default="", alias="$ref")
    defs: dict[str, "Schema"] = Field(default={}, alias="$defs")

    @model_validator(mode="before")
    @classmethod
    def _true_allows_anything(cls, schema: object) -> object:
        return {} if isinstance(schema, bool) else schema


class ToolSpec(BaseModel):
    name: str
    description: str | None = None
    parameters: Schema = Schema()


class OfferedTool(BaseModel):
    function: ToolSpec


class ChatRequest(BaseModel):
    model: str
    messages: list[Message] = Field(min_length=1)
    tools: list[OfferedTool] | None = None
    tool_choice: str | Json | None = None
    response_format: Json | None = None
    stream: bool | None = None
    stream_options: Json | None = None


@dataclass(frozen=True)
class Call:
    name: str
    arguments: Json | str = field(default_factory=dict)


@dataclass(frozen=True)
class Reply:
    text: str = ""
    calls: Sequence[Call] = ()

    @property
    def finish_reason(self) -> str:
        return "tool_calls" if self.calls else "stop"


def completion(request: ChatRequest, reply: Reply) -> Json:
    message: Json = {"role": "assistant", "content": reply.text or None}
    if reply.calls:
        message["tool_calls"] = [_tool_call(call) for call in reply.calls]
    choice = {"index": 0, "message": message, "finish_reason": reply.finish_reason}
    return _envelope(request, "chat.completion") | {"choices": [choice], "usage": _usage(request, reply)}


def chunks(request: ChatRequest, reply: Reply) -> Iterator[Json]:
    envelope = _envelope(request, "chat.completion.chunk")

    def chunk(finish_reason: str | None = None, **delta: object) -> Json:
        return envelope | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}

    yield chunk(role="assistant", content="")
    for piece in re.findall(rf"(?:\S+\s*){{1,{WORDS_PER_CHUNK}}}|\s+", reply.text):
        yield chunk(content=piece)
    for index, call in enumerate(reply.calls):
        yield chunk(tool_calls=[{"index": index, **_tool_call(call)}])
    yield chunk(reply.finish_reason)
    if (request.stream_options or {}).get("include_usage"):
        yield envelope | {"choices": [], "usage": _usage(request, reply)}


def server_sent_events(events: Iterator[Json]) -> Iterator[str]:
    yield from (f"data: {json.dumps(event)}\n\n" for event in events)
    yield "data: [DONE]\n\n"


def _envelope(request: ChatRequest, kind: str) -> Json:
    identifier = f"chatcmpl-{secrets.token_hex(12)}"
    return {"id": identifier, "object": kind, "created": int(time.time()), "model": request.model}


def _tool_call(call: Call) -> Json:
    arguments = call.arguments if isinstance(call.arguments, str) else json.dumps(call.arguments)
    function = {"name": call.name, "arguments": arguments}
    return {"id": f"call_{secrets.token_hex(12)}", "type": "function", "function": function}


def _usage(request: ChatRequest, reply: Reply) -> Json:
    """An estimate: there is no tokenizer here."""
    read = request.model_dump_json(include={"messages", "tools"}, exclude_unset=True)
    written = reply.text + "".join(f"{call.name}{call.arguments}" for call in reply.calls)
    prompt, answer = (math.ceil(len(text) / CHARACTERS_PER_TOKEN) for text in (read, written))
    return {"prompt_tokens": prompt, "completion_tokens": answer, "total_tokens": prompt + answer}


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
