"""Reading a Chat Completions reply as real servers send it, streamed or not.

A reply that is not streamed is read as a stream of one event, so each rule here holds for both.
"""

import ast
import json
import re
import secrets
import string
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import AIMessageChunk, UsageMetadata
from langchain_core.messages.tool import ToolCallChunk, tool_call_chunk

from lib.models.endpoint import Endpoint, ModelError
from lib.models.failures import ErrorInReply, not_a_model, unfinished

Json = dict[str, Any]

# Fields that a server wants back with the next request. Gemini signs each tool call in the last one.
REASONING_CONTENT, REASONING_DETAILS, EXTRA_CONTENT = (
    "reasoning_content",
    "reasoning_details",
    "extra_content",
)

REASONING_TAGS = {
    **{f"<{tag}>": f"</{tag}>" for tag in ("think", "thinking", "thought", "reasoning")},
    "[THINK]": "[/THINK]",
}
# Each server has its own words for why a reply ended early.
EARLY_ENDINGS = {
    "length": r"length|max_(output_)?tokens|context_window",
    "content_filter": r"content_filter|safety|recitation|prohibited|blocklist|sensitive|guardrail",
    "refusal": r"refusal",
    "broke_off": r"error|abort|cancel|incomplete|insufficient|malformed",
}
# How models mark a tool call, for a server to take out of the text.
CALL_MARKUP = re.compile(
    r"(?<!`)(<\W?(tool_?calls?|function_calls?)\b|\[TOOL_CALLS\]|<function=|<\|python_tag\|>"
    r"|tool▁call|DSML\W|to=functions\.|```tool_(code|call))"
)
# How an answer leads up to a call that it only shows.
EXAMPLE = re.compile(
    r"\b(example|e\.g|for instance|like (this|so)|you (can|could|would|should))\b", re.IGNORECASE
)
ARGUMENT_WRAPPERS = {"arguments", "parameters", "properties", "args", "input"}
JSON_CONSTANTS = {"true": True, "false": False, "null": None}


@dataclass
class _Call:
    index: object
    id: str
    name: str = ""
    arguments: str = ""
    extra: object = None


class ReplyReader:
    """Give each event to `read`, which returns the answer's new text, and then call `finish`."""

    def __init__(self, endpoint: Endpoint, request: Json) -> None:
        self._endpoint = endpoint
        self._parameters: dict[str, Json] = {}
        for tool in request.get("tools") or []:
            function = tool.get("function", {})
            self._parameters[function.get("name")] = function.get("parameters", {}).get("properties", {})
        self._used_ids = {message.get("tool_call_id") for message in request["messages"]}
        self._answer = _AnswerFilter()
        self._pieces: list[str] = []
        self._refusal = ""
        self._calls: list[_Call] = []
        self._reasoning: list[str] = []
        self._details: list[Json] = []
        self._envelope: Json = {}
        self._finish_reason = ""
        self._has_choice = self._has_ended = False

    def read_body(self, body: str) -> str:
        """Read a whole response. Some servers stream without saying so, and some never stream."""
        events = re.findall(r"^data:(.*)", body, re.MULTILINE)
        if events:
            return "".join(map(self.read, events))
        self._has_ended = True
        return self.read(body)

    def read(self, data: str) -> str:
        data = data.strip().removeprefix("\ufeff")
        if data in ("", "[DONE]"):
            self._has_ended |= bool(data)
            return ""
        event = json.loads(data, strict=False)
        if isinstance(event, list) and event:  # Gemini wraps its errors in a list.
            event = event[0]
        if event.get("error") or event.get("object") == "error":
            raise ErrorInReply(event)
        self._envelope |= {name: value for name, value in event.items() if value}
        if not event.get("choices") or event["choices"][0].get("index"):
            return ""
        try:
            return self._read_choice(event["choices"][0])
        except (AttributeError, LookupError, TypeError):
            raise ModelError(
                f"The model ({self._endpoint.label}) sent a malformed reply. "
                "Try again, or set OPENAI_MODEL to another."
            ) from None

    def finish(self) -> AIMessageChunk:
        """The reply's last chunk, with its tool calls. It raises unless the reply is complete."""
        if not self._has_choice:
            raise not_a_model(self._endpoint)
        rest = self._answer.rest()
        text = without_reasoning("".join(self._pieces) + rest)
        self._require_complete(text)
        calls = self._whole_calls()
        metadata = {
            "finish_reason": "tool_calls" if calls else "stop",
            "model_name": str(self._envelope.get("model", self._endpoint.model)),
            "system_fingerprint": str(self._envelope.get("system_fingerprint", "")),
            "endpoint": self._endpoint.label,
        }
        return AIMessageChunk(
            content=rest,
            tool_call_chunks=calls,
            additional_kwargs=self._to_send_back(),
            response_metadata=metadata,
            usage_metadata=_usage(self._envelope.get("usage")),
            chunk_position="last",
        )

    def _read_choice(self, choice: Json) -> str:
        if choice.get("error"):
            raise ErrorInReply(choice)
        self._finish_reason = choice.get("finish_reason") or self._finish_reason
        is_delta = choice.get("delta") is not None
        message = choice["delta"] if is_delta else choice.get("message")
        self._has_choice |= message is not None or bool(early_ending(self._finish_reason))
        message = message or {}
        self._refusal += message.get("refusal") or ""
        if isinstance(message.get(REASONING_CONTENT), str):
            self._reasoning.append(message[REASONING_CONTENT])
        for detail in message.get(REASONING_DETAILS) or []:
            self._add_detail(detail)
        calls = message.get("tool_calls") or message.get("function_call") or []
        for call in [calls] if isinstance(calls, dict) else calls:
            self._add_call(call, is_delta)
        content = message.get("content") or ""
        if isinstance(content, list):
            content = "".join(block["text"] for block in content if block.get("type", "text") == "text")
        self._pieces.append(self._answer.add(content))
        return self._pieces[-1]

    def _add_detail(self, detail: Json) -> None:
        """Join the pieces of one of OpenRouter's reasoning blocks, which must go back whole."""
        last = self._details[-1] if self._details else {}
        field = "summary" if "summary" in last else "text"
        if field in last and all(last.get(key) == detail.get(key) for key in ("type", "index")):
            joined = (last[field] or "") + (detail.get(field) or "")
            last |= {key: value for key, value in detail.items() if value} | {field: joined}
        else:
            self._details.append(dict(detail))

    def _add_call(self, piece: Json, is_delta: bool) -> None:
        function = piece.get("function") or piece
        arguments = function.get("arguments", function.get("parameters"))
        if not isinstance(arguments, str):
            arguments = "" if arguments is None else json.dumps(arguments)
        new = _Call(piece.get("index"), str(piece.get("id") or ""), function.get("name") or "", arguments)
        call = self._continued_by(new) if is_delta else None
        if call is None:
            call = new
            self._calls.append(call)
        else:
            call.id = call.id or new.id
            call.name += "" if new.name == call.name else new.name
            call.arguments += new.arguments
        call.extra = piece.get(EXTRA_CONTENT) or call.extra

    def _continued_by(self, piece: _Call) -> _Call | None:
        """The call that a streamed piece belongs to. Servers leave out, repeat and reuse indexes and ids."""
        same_index = [call for call in self._calls if call.index == piece.index]
        same_id = [call for call in same_index if piece.id and call.id == piece.id]
        if not piece.name:
            candidates = same_id or same_index or ([] if piece.id else self._calls)
            return candidates[-1] if candidates else None
        if not same_index or (piece.id and same_index[-1].id and not same_id):
            return None
        call = (same_id or same_index)[-1]
        if not (call.arguments.rstrip().endswith("}") and _json_values(call.arguments)):
            return call
        is_repeat = piece.name == call.name and (call.arguments == "{}" or piece.arguments in call.arguments)
        return call if same_id and is_repeat else None

    def _require_complete(self, text: str) -> None:
        ending = "refusal" if self._refusal else early_ending(self._finish_reason)
        if ending == "broke_off" or (self._finish_reason == "tool_calls" and not (self._calls or text)):
            raise ErrorInReply({"message": f"The reply ended with {self._finish_reason}."})
        if ending:
            raise unfinished(self._endpoint, ending, text, self._refusal)
        has_whole_calls = self._calls and all(_json_values(call.arguments) for call in self._calls)
        is_over = self._finish_reason or self._has_ended or has_whole_calls
        if not is_over or (self._answer.is_reasoning and not self._calls):
            raise unfinished(self._endpoint, "broke_off", text)
        if self._parameters and not self._calls and holds_a_call(text, set(self._parameters)):
            raise unfinished(self._endpoint, "call_as_text")

    def _whole_calls(self) -> list[ToolCallChunk]:
        chunks: list[ToolCallChunk] = []
        for call in self._calls:
            # Some servers end a call with a piece that only names it again.
            if chunks and call.name == chunks[-1]["name"] and not (call.id or call.arguments):
                continue
            if not call.id or call.id in self._used_ids:
                # Mistral's models accept only ids of nine letters or digits.
                call.id = "".join(secrets.choice(string.ascii_letters) for _ in range(9))
            self._used_ids.add(call.id)
            # As in "functions.forecast" and "forecast<|channel|>commentary".
            bare_name = re.split(r"[.:]", call.name.partition("<|")[0])[-1].strip()
            is_decorated = call.name not in self._parameters and bare_name in self._parameters
            name = bare_name if is_decorated else _valid_text(call.name) or "unnamed"
            arguments = _arguments_as_json(call.arguments, self._parameters.get(name))
            chunks.append(tool_call_chunk(name=name, args=arguments, id=call.id, index=len(chunks)))
        return chunks

    def _to_send_back(self) -> Json:
        fields = {
            REASONING_DETAILS: self._details,
            EXTRA_CONTENT: {call.id: call.extra for call in self._calls if call.extra},
        }
        fields = {name: value for name, value in fields.items() if value}
        if self._reasoning:
            return fields | {REASONING_CONTENT: _valid_text("".join(self._reasoning))}
        return fields


class _AnswerFilter:
    """Lets the answer through, and drops the reasoning that some servers put before it in tags."""

    def __init__(self) -> None:
        self._held = ""
        self._closing_tag = ""
        self._has_reasoned = self._is_answering = False

    @property
    def is_reasoning(self) -> bool:
        return bool(self._closing_tag)

    def add(self, piece: str) -> str:
        self._held += piece
        if not (self._is_answering or self._skip_reasoning()):
            return ""
        # An emoji may be split between two events, as a pair of surrogates.
        end = len(self._held) - ("\ud800" <= self._held[-1:] <= "\udbff")
        text, self._held = self._held[:end], self._held[end:]
        return _valid_text(text)

    def rest(self) -> str:
        return "" if self.is_reasoning else _valid_text(self._held)

    def _skip_reasoning(self) -> bool:
        """Drop what is known to be reasoning, and return whether the answer has begun."""
        while not self._is_answering:
            if self._closing_tag:
                _, closed, rest = self._held.partition(self._closing_tag)
                if not closed:
                    self._held = self._held[-len(self._closing_tag) :]
                    return False
                self._held, self._closing_tag, self._has_reasoned = rest, "", True
            start = self._held.lstrip()
            if self._has_reasoned:
                self._held = start
            opening = next((tag for tag in REASONING_TAGS if start.startswith(tag)), None)
            if opening:
                self._held, self._closing_tag = start.removeprefix(opening), REASONING_TAGS[opening]
            elif any(tag.startswith(start) for tag in REASONING_TAGS):
                return False
            else:
                self._is_answering = True
        return True


def without_reasoning(text: str) -> str:
    """The text after a `</think>` that was never opened: some servers put the opening tag in the prompt."""
    reasoning, closed, answer = text.partition("</think>")
    is_quoted = "<think>" in reasoning or reasoning.endswith("`")
    return answer.lstrip() if closed and not is_quoted else text


def early_ending(finish_reason: str) -> str:
    """The reason of an `UnfinishedReply`, or "" if the reply ended as it should."""
    for ending, words in EARLY_ENDINGS.items():
        if re.search(words, finish_reason, re.IGNORECASE):
            return ending
    return ""


def holds_a_call(text: str, tools: set[str]) -> bool:
    """Whether the text has a model's markup for a call, ends with a call in JSON, or is one in Python."""
    if CALL_MARKUP.search(text):
        return True
    text = text.strip().removesuffix("```").rstrip()
    names = "|".join(re.escape(name) for name in tools if name)
    if re.fullmatch(rf"(```\w*\s*)?\[?({names})\s?[({{].*[)}}]\]?", text, re.DOTALL):
        return True
    if EXAMPLE.search(text.partition("{")[0]):
        return False
    names_a_tool = re.search(rf"""["']: ?["'](functions\.)?({names})["']""", text)
    keys = set(re.findall(r"""["'](name|arguments|parameters)["']: ?""", text))
    return text.endswith(("}", "]")) and bool(names_a_tool or ("name" in keys and len(keys) > 1))


def _arguments_as_json(text: str, parameters: Json | None) -> str:
    """The arguments as a JSON object. Unreadable ones become a JSON string, which makes the call invalid.

    Left as they came, LangChain would complete them: `{"quantity": 5` may have been going to say 50.
    """
    with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        arguments = _decoded(text)
        if isinstance(arguments, dict):
            arguments = arguments if parameters is None else _fitted(arguments, parameters)
            return json.dumps(arguments, allow_nan=False, ensure_ascii=False).encode().decode()
    return json.dumps(text)


def _decoded(text: str) -> object:
    """Undo the encodings that leave no doubt: a fence, a second layer of JSON, repeats, Python's syntax."""
    text = re.sub(r"^```\w*|(```|<[^<>]{1,30}>)$", "", text.strip()).strip()
    values = _json_values(text) or ([_python_literal(text)] if text else [])
    value, *others = [each for each in values if each not in ({}, [], None)] or [{}]
    if any(other != value for other in others):
        raise ValueError("There are several different values.")
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    return _decoded(value) if isinstance(value, str) else value


def _json_values(text: str) -> list[object]:
    """The JSON values that stand one after another in the text; none if anything else does."""
    decoder, values, rest = json.JSONDecoder(strict=False), [], text.strip()
    while rest:
        try:
            value, end = decoder.raw_decode(rest)
        except (ValueError, RecursionError):
            return []
        values.append(value)
        rest = rest[end:].lstrip()
    return values


def _python_literal(text: str) -> object:
    """Read single quotes and trailing commas. Nothing is executed."""

    class JsonConstants(ast.NodeTransformer):
        def visit_Name(self, node: ast.Name) -> ast.AST:
            return ast.Constant(JSON_CONSTANTS[node.id]) if node.id in JSON_CONSTANTS else node

    return ast.literal_eval(JsonConstants().visit(ast.parse(text, mode="eval")))


def _fitted(arguments: Json, parameters: Json) -> Json:
    """Unwrap `{"arguments": {...}}`, and decode a list or an object that came as a string."""
    keys = arguments.keys() - {"name", "type"}
    if len(keys) == 1 and keys <= ARGUMENT_WRAPPERS and not keys & parameters.keys():
        inner = _decoded(json.dumps(arguments[keys.pop()]))
        arguments = inner if isinstance(inner, dict) else arguments
    fitted = dict(arguments)
    for name, value in arguments.items():
        schema = parameters.get(name)
        if isinstance(value, str) and isinstance(schema, dict) and schema.get("type") in ("array", "object"):
            values = _json_values(value)
            fitted[name] = values[0] if len(values) == 1 and isinstance(values[0], list | dict) else value
    return fitted


def _valid_text(text: str) -> str:
    """Join pairs of surrogates, and replace lone ones, which could not be stored or sent on."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _usage(usage: object) -> UsageMetadata | None:
    """The token counts. Some servers send running totals with every event, so only the last are read."""
    if not isinstance(usage, dict):
        return None
    read, written = _count(usage, "prompt_tokens"), _count(usage, "completion_tokens")
    return UsageMetadata(
        input_tokens=read,
        output_tokens=written,
        total_tokens=_count(usage, "total_tokens") or read + written,
        input_token_details={"cache_read": _count(usage.get("prompt_tokens_details"), "cached_tokens")},
        output_token_details={
            "reasoning": _count(usage.get("completion_tokens_details"), "reasoning_tokens")
        },
    )


def _count(counts: object, name: str) -> int:
    count = counts.get(name) if isinstance(counts, dict) else None
    return count if isinstance(count, int) else 0
