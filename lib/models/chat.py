"""The chat model of every agent: a `ChatOpenAI` that gives a well-formed reply, or a `ModelError`.

Servers that speak Chat Completions differ, and `ChatOpenAI` drops what some of them need back. So those
requests are written here, and their replies are read in `replies.py`. The Responses API and structured
output are left to `ChatOpenAI`. The four methods that are overridden are LangChain's interface for a model.
"""

import asyncio
import json
import re
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import aclosing
from typing import Any

import httpx2
import openai
from langchain_core.language_models import BaseChatModel
from langchain_core.language_models.chat_models import generate_from_stream
from langchain_core.messages import (
    AIMessage,
    AIMessageChunk,
    BaseMessage,
    HumanMessage,
    ToolMessage,
    convert_to_openai_messages,
)
from langchain_core.outputs import ChatGenerationChunk, ChatResult
from langchain_openai import ChatOpenAI
from pydantic import Field, InstanceOf, ValidationError

from lib.models.clients import RETRIES, pools, sdk_options
from lib.models.endpoint import Endpoint, ModelError, find_endpoint
from lib.models.failures import (
    RAISE_WINDOW,
    ErrorInReply,
    explain,
    is_transient,
    not_a_model,
    status_and_text,
    unfinished,
    wait_asked_in,
)
from lib.models.replies import (
    EXTRA_CONTENT,
    REASONING_CONTENT,
    REASONING_DETAILS,
    Json,
    ReplyReader,
    early_ending,
    without_reasoning,
)

FIRST_RETRY_SECONDS = 0.5
LONGEST_RETRY_SECONDS = 120
OLLAMA_WINDOW = 4096
# The caller's own mistake, for which the endpoint is not to blame.
WRONG_ARGUMENT = re.compile(r"unexpected keyword argument|not JSON serializable")
IMAGE_FOLLOWS = "[The tool's image is in the next message.]"
IMAGE_LEFT_OUT = "[The tool also gave an image, which this model cannot see. Tell the user so.]"


def chat_model(stand_in_url: str, stand_in: str | None = None) -> ChatOpenAI:
    """The model that the settings name right now; or, by name, one of the offline stand-ins."""
    endpoint = find_endpoint(stand_in_url, stand_in)
    pool, async_pool = pools(endpoint)
    return WorkshopChat(
        endpoint=endpoint,
        model=endpoint.model,
        http_client=pool,
        http_async_client=async_pool,
        openai_proxy=None,
        http_socket_options=(),
        use_responses_api=endpoint.needs_responses_api,
        stream_usage=True,
        stream_chunk_timeout=None,
        **sdk_options(endpoint),
    )


def is_stand_in(model: BaseChatModel) -> bool:
    return isinstance(model, WorkshopChat) and model.endpoint.is_stand_in


def model_label(model: BaseChatModel) -> str:
    if isinstance(model, WorkshopChat):
        return model.endpoint.label
    return str(getattr(model, "model_name", type(model).__name__))


class WorkshopChat(ChatOpenAI):
    endpoint: InstanceOf[Endpoint] = Field(exclude=True)

    def __repr_args__(self) -> list[tuple[str, str]]:
        return [("model", self.endpoint.label)]

    def invoke(self, *args: Any, **kwargs: Any) -> AIMessage:
        return _answer_alone(super().invoke(*args, **kwargs))

    async def ainvoke(self, *args: Any, **kwargs: Any) -> AIMessage:
        return _answer_alone(await super().ainvoke(*args, **kwargs))

    def _generate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: Any = None,
        **kwargs: Any,
    ) -> ChatResult:
        return generate_from_stream(self._stream(messages, stop, **kwargs | {"stream": False}))

    async def _agenerate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: Any = None,
        **kwargs: Any,
    ) -> ChatResult:
        chunks = [chunk async for chunk in self._astream(messages, stop, **kwargs | {"stream": False})]
        return generate_from_stream(iter(chunks))

    def _stream(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: Any = None,
        **kwargs: Any,
    ) -> Iterator[ChatGenerationChunk]:
        call = _ModelCall(self, messages, stop, kwargs)
        while True:
            try:
                for chunk in self._attempt(call):
                    yield from call.receive(chunk)
                return call.require_complete()
            except Exception as error:
                time.sleep(call.seconds_until_retry(error))

    async def _astream(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: Any = None,
        **kwargs: Any,
    ) -> AsyncIterator[ChatGenerationChunk]:
        call = _ModelCall(self, messages, stop, kwargs)
        while True:
            try:
                attempt: Any = self._async_attempt(call)
                async with aclosing(attempt):
                    async for chunk in attempt:
                        for ready in call.receive(chunk):
                            yield ready
                call.require_complete()
                return
            except Exception as error:
                await asyncio.sleep(call.seconds_until_retry(error))

    def _attempt(self, call: "_ModelCall") -> Iterator[ChatGenerationChunk]:
        if call.is_left_to_langchain and call.is_streamed:
            yield from super()._stream(call.messages, call.stop, **call.options)
        elif call.is_left_to_langchain:
            yield _as_chunk(super()._generate(call.messages, call.stop, stream=False, **call.options))
        else:
            request = call.request()
            reader = ReplyReader(self.endpoint, request)
            with self.root_client.chat.completions.with_streaming_response.create(**request) as reply:
                if _is_event_stream(reply.http_response):
                    for event in httpx2.EventSource(reply.http_response):
                        yield _text_chunk(reader.read(event.data))
                else:
                    yield _text_chunk(reader.read_body(reply.text()))
            yield ChatGenerationChunk(message=reader.finish())

    async def _async_attempt(self, call: "_ModelCall") -> AsyncIterator[ChatGenerationChunk]:
        if call.is_left_to_langchain and call.is_streamed:
            async for chunk in super()._astream(call.messages, call.stop, **call.options):
                yield chunk
        elif call.is_left_to_langchain:
            yield _as_chunk(await super()._agenerate(call.messages, call.stop, stream=False, **call.options))
        else:
            request = call.request()
            reader = ReplyReader(self.endpoint, request)
            completions = self.root_async_client.chat.completions
            async with completions.with_streaming_response.create(**request) as reply:
                if _is_event_stream(reply.http_response):
                    async for event in httpx2.EventSource(reply.http_response):
                        yield _text_chunk(reader.read(event.data))
                else:
                    yield _text_chunk(reader.read_body(await reply.text()))
            yield ChatGenerationChunk(message=reader.finish())


class _ModelCall:
    """One call of the model over all its attempts: what to send, what has come, and whether to try again."""

    def __init__(
        self, model: WorkshopChat, messages: list[BaseMessage], stop: list[str] | None, options: Json
    ) -> None:
        self.messages, self.stop = messages, stop
        self.options = {name: value for name, value in options.items() if name != "stream"}
        self.is_streamed = options.get("stream", True) and "response_format" not in options
        self.is_left_to_langchain = bool(model.use_responses_api) or "response_format" in options
        self._model, self._endpoint = model, model.endpoint
        self._sends_images = not self._endpoint.is_stand_in and any(map(_images_in, messages))
        self._retries = 0
        self._passed_on: list[ChatGenerationChunk] = []
        self._held: list[ChatGenerationChunk] = []

    def request(self) -> Json:
        """The arguments of `chat.completions.create`."""
        request = self._model.asdict() | self.options | ({"stop": self.stop} if self.stop else {})
        for langchain_only in ("_type", "model_name", "stream_usage"):
            request.pop(langchain_only, None)
        request["messages"] = _wire_messages(self.messages, self._endpoint, self._sends_images)
        request["stream"] = self.is_streamed
        if self.is_streamed:
            request["stream_options"] = {"include_usage": True}
        return request

    def receive(self, chunk: ChatGenerationChunk) -> list[ChatGenerationChunk]:
        """The chunks to pass on now. Empty ones wait: only an attempt that gave none can be repeated."""
        self._held.append(chunk)
        message: Any = chunk.message
        if not (message.content or message.chunk_position == "last" or _metadata(chunk).get("finish_reason")):
            if not (message.response_metadata or message.usage_metadata or message.tool_call_chunks):
                self._held.pop()
            if not self._passed_on:
                return []
        if not self.is_left_to_langchain and message.usage_metadata:
            self._require_whole_prompt(message)
        ready, self._held = self._held, []
        self._passed_on += ready
        return ready

    def require_complete(self) -> None:
        """Judge the ending of a reply that LangChain has read."""
        if not self.is_left_to_langchain:
            return
        if not (self._passed_on or self._held):
            raise not_a_model(self._endpoint)
        metadata: Json = {}
        refusal = ""
        for chunk in self._passed_on:
            metadata |= _metadata(chunk)
            refusal = _refusal_in(chunk.message) or refusal
        reason = metadata.get("finish_reason") or metadata.get("status") or "incomplete"
        ending = "refusal" if refusal else early_ending(f"{reason} {metadata.get('incomplete_details', '')}")
        if ending:
            raise unfinished(self._endpoint, ending, self._text, refusal)

    def seconds_until_retry(self, error: Exception) -> float:
        """Prepare the next attempt, or raise the `ModelError`. The SDK has already retried a bad status."""
        if isinstance(error, TypeError) and WRONG_ARGUMENT.search(str(error)):
            raise error
        if self.is_left_to_langchain:
            error = _reported_by_langchain(error)
        status, said = status_and_text(error)
        self._held = []
        if not self._passed_on:
            if (
                self._sends_images
                and status
                and re.search(r"image|vision|multi-?modal|must be a string", said)
            ):
                self._sends_images = False
                return 0
            if self.is_streamed and status in (400, 422) and re.search(r"\bstream", said, re.IGNORECASE):
                self.is_streamed = False
                return 0
            seconds = wait_asked_in(said) or FIRST_RETRY_SECONDS * 2**self._retries
            may_pass = isinstance(error, ErrorInReply) and is_transient(status, said)
            if may_pass and self._retries < RETRIES and seconds <= LONGEST_RETRY_SECONDS:
                self._retries += 1
                return float(seconds)
        raise explain(error, self._endpoint, self._text) from None

    @property
    def _text(self) -> str:
        return "".join(chunk.text for chunk in self._passed_on)

    def _require_whole_prompt(self, reply: AIMessage) -> None:
        """Refuse a reply for which Ollama dropped a part of this turn, as it does without a word."""
        is_ollama = self._endpoint.is_ollama or reply.response_metadata["system_fingerprint"] == "fp_ollama"
        read = reply.usage_metadata["input_tokens"] if reply.usage_metadata else 0
        if is_ollama and read and _was_truncated(self.messages, read):
            raise ModelError(
                f"The model ({self._endpoint.label}) read only {read:,} tokens of the conversation: "
                f"its context window is too small. {RAISE_WINDOW}"
            )


def _wire_messages(messages: Sequence[BaseMessage], endpoint: Endpoint, sends_images: bool) -> list[Json]:
    """The conversation in Chat Completions' form, where only a user's message can hold an image."""
    sent: list[Json] = []
    waiting_images: list[Any] = []
    for message, following in zip(messages, [*messages[1:], None], strict=False):
        if isinstance(message, AIMessage):
            sent.append(_assistant_message(message, endpoint))
        elif isinstance(message, ToolMessage):
            content = convert_to_openai_messages(message)["content"]
            if images := _images_in(message):
                content = f"{message.text}\n{IMAGE_FOLLOWS if sends_images else IMAGE_LEFT_OUT}".strip()
            if images and sends_images:
                waiting_images += [f"From the tool call {message.tool_call_id}, not from the user:", *images]
            sent.append({"role": "tool", "tool_call_id": message.tool_call_id, "content": content})
        else:
            sent.append(convert_to_openai_messages(message))
        # Nothing may stand between the results of one round of calls.
        if waiting_images and not isinstance(following, ToolMessage):
            sent.append(convert_to_openai_messages(HumanMessage(waiting_images)))
            waiting_images = []
    # A server that wants its reasoning back also wants the field on messages that no model wrote.
    if any(REASONING_CONTENT in message for message in sent):
        for each in sent:
            if each["role"] == "assistant":
                each.setdefault(REASONING_CONTENT, "")
    return sent


def _assistant_message(message: AIMessage, endpoint: Endpoint) -> Json:
    """An earlier reply, with what its server wants back. Another server would refuse those fields."""
    is_own = message.response_metadata.get("endpoint", endpoint.label) == endpoint.label
    kept = message.additional_kwargs if is_own else {}
    sent = {name: kept[name] for name in (REASONING_CONTENT, REASONING_DETAILS) if name in kept}
    calls: list[Json] = []
    for call in [*message.tool_calls, *message.invalid_tool_calls]:
        arguments = json.dumps(call["args"] if isinstance(call["args"], dict) else {}, ensure_ascii=False)
        function = {"name": call["name"], "arguments": arguments}
        calls.append({"id": call["id"], "type": "function", "function": function})
        if call["id"] in kept.get(EXTRA_CONTENT, {}):
            calls[-1][EXTRA_CONTENT] = kept[EXTRA_CONTENT][call["id"]]
    if calls:
        return {"role": "assistant", "content": str(message.text) or None, "tool_calls": calls, **sent}
    return {"role": "assistant", "content": str(message.text), **sent}


def _images_in(message: BaseMessage) -> list[Any]:
    if not isinstance(message, ToolMessage) or isinstance(message.content, str):
        return []
    return [block for block in message.content_blocks if block["type"] == "image"]


def _was_truncated(messages: Sequence[BaseMessage], tokens_read: int) -> bool:
    """Whether Ollama read fewer tokens than the system prompt and this turn must have.

    It drops the oldest messages first, which does no harm until it reaches the question.
    """
    questions = [position for position, message in enumerate(messages) if isinstance(message, HumanMessage)]
    start = questions[-1] if questions else 0
    needed = sum(_least_tokens(message) for message in messages[:start] if message.type == "system")
    for message in messages[start:]:
        usage = getattr(message, "usage_metadata", None)
        if usage and len(questions) == 1:
            needed = max(needed, usage["input_tokens"])
        needed += _least_tokens(message)
    return needed > OLLAMA_WINDOW // 2 and (tokens_read < needed or tokens_read == OLLAMA_WINDOW)


def _least_tokens(message: BaseMessage) -> int:
    """A low estimate: a token for each word, run of marks or three digits, if that is four characters."""
    pieces = re.findall(r"[^\w\n]?[^\W\d]+|\d{1,3}|[^\s\w]+", message.text)
    return min(len(pieces), len(message.text) // 4)


def _reported_by_langchain(error: Exception) -> Exception:
    """An error inside a 200 comes from LangChain as a `ValueError`, and from the SDK as a bare `APIError`."""
    has_own_cause = openai.APIStatusError | openai.APIConnectionError | openai.APIResponseValidationError
    if isinstance(error, openai.APIError) and not isinstance(error, has_own_cause):
        return ErrorInReply(error.body or error.message)
    if isinstance(error, ValueError) and not isinstance(error, json.JSONDecodeError | ValidationError):
        return ErrorInReply({"message": str(error)})
    return error


def _refusal_in(message: BaseMessage) -> str:
    for block in message.content if isinstance(message.content, list) else []:
        if isinstance(block, dict) and block.get("type") == "refusal":
            return str(block["refusal"])
    return str(message.additional_kwargs.get("refusal") or "")


def _answer_alone(reply: AIMessage) -> AIMessage:
    if isinstance(reply.content, str):
        reply.content = without_reasoning(reply.content)
    return reply


def _metadata(chunk: ChatGenerationChunk) -> Json:
    return (chunk.generation_info or {}) | chunk.message.response_metadata


def _is_event_stream(response: httpx2.Response) -> bool:
    return "text/event-stream" in response.headers.get("content-type", "").lower()


def _text_chunk(text: str) -> ChatGenerationChunk:
    return ChatGenerationChunk(message=AIMessageChunk(content=text))


def _as_chunk(result: ChatResult) -> ChatGenerationChunk:
    generation = result.generations[0]
    fields = dict(generation.message) | {"type": "AIMessageChunk", "chunk_position": "last"}
    return ChatGenerationChunk(message=AIMessageChunk(**fields), generation_info=generation.generation_info)
