"""One request to the model, from its first chunk to the event that ends it."""

from contextlib import aclosing
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage

from lib import tracing
from lib.errors import WorkshopError
from lib.events.agent.conversation import MAX_HISTORY_CHARACTERS
from lib.events.agent_events import CHUNK_ADDED, REQUEST_COMPLETED, REQUEST_FAILED
from lib.events.append import Append
from lib.events.contract import Event, EventInput, own_key
from lib.events.errors import RunawayLoop
from lib.events.retry import patiently
from lib.identity import redact
from lib.models.endpoint import ModelError


async def answer(request: Event, model: BaseChatModel, messages: list[BaseMessage], append: Append) -> None:
    user_id, path = request.author, request.stream_path
    with tracing.span(path, user_id=user_id, thread=path, kind="agent", input=messages[-1].text) as span:
        try:
            text = await _stream(request, model, messages, append)
        except RunawayLoop:
            raise
        except Exception as error:
            # Whatever went wrong, a request left open would keep the conversation waiting.
            reason = str(error) if isinstance(error, WorkshopError) else f"{type(error).__name__}: {error}"
            await end(request, request, append, REQUEST_FAILED, error=f"{redact(reason):.2000}")
        else:
            span.update(output=text)
            await end(request, request, append, REQUEST_COMPLETED, text=text)


async def end(request: Event, source: Event, append: Append, event_type: str, **payload: Any) -> None:
    """All three endings share one key, so a request has exactly one, whoever comes first."""
    key = f"request-ended:{request.offset}"
    await append_once(key, source, append, event_type, request=request.offset, **payload)


async def append_once(key: str, source: Event, append: Append, event_type: str, **payload: Any) -> Event:
    """The first event with this key wins, and is returned. A derived key would differ with the source."""
    event = EventInput(
        type=event_type, payload=payload, idempotency_key=own_key(source.author, key), cause=source.as_cause()
    )
    return await patiently(lambda: append.client.append(source.stream_path, event, keep_first=True))


async def _stream(request: Event, model: BaseChatModel, messages: list[BaseMessage], append: Append) -> str:
    pieces, size, is_finished = [], 0, False
    chunks: Any = model.astream(messages, {"callbacks": tracing.callbacks()})
    async with aclosing(chunks):
        async for chunk in chunks:
            # Chat Completions ends with a finish_reason, and the Responses API with a status.
            is_finished |= bool(chunk.response_metadata.keys() & {"finish_reason", "status"})
            if (size := size + len(chunk.text)) > MAX_HISTORY_CHARACTERS // 2:
                raise ModelError(
                    f"The answer passed {MAX_HISTORY_CHARACTERS // 2:,} characters. Ask for less."
                )
            if chunk.text:
                pieces.append(str(chunk.text))
                await append(
                    {"type": CHUNK_ADDED, "payload": {"request": request.offset, "text": pieces[-1]}}
                )
    if not is_finished or not (text := "".join(pieces)).strip():
        raise ModelError("The model's answer was empty, or broke off. Ask again.")
    return text
