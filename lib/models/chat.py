"""The chat model of every agent: `ChatOpenAI`, with readable failures and Gemini's one extra rule."""

import json
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import openai
from langchain_core.language_models import BaseChatModel, LanguageModelInput
from langchain_core.outputs import ChatGenerationChunk, ChatResult
from langchain_openai import ChatOpenAI
from pydantic import Field, InstanceOf

from lib.models.clients import pools, sdk_options
from lib.models.endpoint import Endpoint, find_endpoint
from lib.models.failures import broke_off, explained, not_a_model

# Gemini signs its tool calls in this field, and refuses the next turn unless it gets the field back.
EXTRA = "extra_content"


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

    def _generate(self, *args: Any, **kwargs: Any) -> ChatResult:
        with explained(self.endpoint):
            return super()._generate(*args, **kwargs)

    async def _agenerate(self, *args: Any, **kwargs: Any) -> ChatResult:
        with explained(self.endpoint):
            return await super()._agenerate(*args, **kwargs)

    def _stream(self, *args: Any, **kwargs: Any) -> Iterator[ChatGenerationChunk]:
        with self._whole_stream() as received:
            for chunk in super()._stream(*args, **kwargs):
                received.append(chunk)
                yield chunk

    async def _astream(self, *args: Any, **kwargs: Any) -> AsyncIterator[ChatGenerationChunk]:
        with self._whole_stream() as received:
            async for chunk in super()._astream(*args, **kwargs):
                received.append(chunk)
                yield chunk

    @contextmanager
    def _whole_stream(self) -> Iterator[list[ChatGenerationChunk]]:
        received: list[ChatGenerationChunk] = []
        try:
            with explained(self.endpoint):
                yield received
        except ValueError as error:
            # This is how LangChain reports a failure that arrives as an event of the Responses API.
            if not received:
                raise
            raise broke_off(self.endpoint, str(error)) from None
        if not received:
            raise not_a_model(self.endpoint)

    def _create_chat_result(
        self, response: dict[str, Any] | openai.BaseModel, generation_info: dict[str, Any] | None = None
    ) -> ChatResult:
        body: Any = response.to_dict(warnings=False) if isinstance(response, openai.BaseModel) else response
        try:
            calls = body["choices"][0]["message"].get("tool_calls") or []
        except (LookupError, TypeError, AttributeError):
            raise not_a_model(self.endpoint) from None
        if broken := [call["function"] for call in calls if _is_no_object(call)]:
            # LangChain raises on JSON that is no object, but hands what is no JSON back to the model.
            for function in broken:
                function["arguments"] += " is not a JSON object"
            response = body
        result = super()._create_chat_result(response, generation_info)
        result.generations[0].message.additional_kwargs |= _extras_of(calls)
        return result

    def _convert_chunk_to_generation_chunk(
        self, chunk: dict[str, Any], default_chunk_class: type, base_generation_info: dict[str, Any] | None
    ) -> ChatGenerationChunk | None:
        deltas = [choice.get("delta") or {} for choice in chunk.get("choices") or []]
        calls = [call for delta in deltas for call in delta.get("tool_calls") or []]
        converted = super()._convert_chunk_to_generation_chunk(
            chunk, default_chunk_class, base_generation_info
        )
        if converted:
            converted.message.additional_kwargs |= _extras_of(calls)
        return converted

    def _get_request_payload(self, input_: LanguageModelInput, **kwargs: Any) -> dict[str, Any]:
        messages = self._convert_input(input_).to_messages()
        payload = super()._get_request_payload(messages, **kwargs)
        for message, sent in zip(messages, payload.get("messages", []), strict=False):
            extras = message.additional_kwargs.get(EXTRA, {})
            for call in sent.get("tool_calls", []):
                if call["id"] in extras:
                    call[EXTRA] = extras[call["id"]]
        return payload


def _is_no_object(call: Mapping[str, Any]) -> bool:
    """Whether Python would read the arguments, and get no object or one that cannot be sent on (NaN)."""
    try:
        arguments = json.loads(call["function"]["arguments"], strict=False)
    except (LookupError, TypeError, ValueError):
        return False
    try:
        json.dumps(arguments, allow_nan=False, ensure_ascii=False).encode("utf-8")
    except ValueError:
        return True
    return not isinstance(arguments, dict)


def _extras_of(calls: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    extras = {call.get("id"): call[EXTRA] for call in calls if call.get(EXTRA)}
    return {EXTRA: extras} if extras else {}
