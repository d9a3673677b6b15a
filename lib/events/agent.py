"""A language model as a processor: input events in, streamed answers out.

`reduce` folds a stream into a conversation. The hooks start a request for new input, and cancel one that
newer input has overtaken. With no model set up, `ScriptedModel` plays one from a file.
"""

import asyncio
import json
import re
import secrets
from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass, field, replace
from itertools import accumulate
from pathlib import Path
from string import Template
from typing import Any, Literal, NamedTuple

import yaml
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage, merge_message_runs
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError

from lib import console, tracing
from lib.errors import WorkshopError, field_faults
from lib.events.agent_events import (
    BLOCK_ADDED,
    CHUNK_ADDED,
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
from lib.events.contract import Event, EventInput, own_key
from lib.events.errors import LoopEnded
from lib.events.processor import Append, Processor, define_processor
from lib.events.retry import with_retry
from lib.events.workshop import Workshop
from lib.identity import redact
from lib.mcp_framework.server import is_read_only
from lib.models.chat import is_stand_in, model_label
from lib.models.endpoint import ModelError
from lib.models.replies import holds_a_call, without_reasoning

MAX_MESSAGES = 400
MAX_HISTORY_CHARACTERS = 200_000
MAX_RESULT_CHARACTERS = 20_000

TAKEOVER_SECONDS = 300
CALL_WITHOUT_CODE = (
    "The model wrote a tool call, but this agent acts only through Python blocks, so nothing ran. "
    "Ask again, or set OPENAI_MODEL to a more capable model."
)


class Message(NamedTuple):
    """One turn of the history. An answer has the offset of the last input that it saw, and so its place."""

    offset: int
    role: Literal["user", "assistant"]
    text: str


@dataclass(frozen=True)
class Conversation:
    """What has been said, and which request is under way.

    `asked` and `answered` are offsets of input. `latest` is the event that the next step follows from.
    """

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
    """Fold an event into the conversation. Chunks are not read, so canceled text never becomes history."""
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
    """Add a message to the history. The oldest ones make room for it, and the newest always stays."""
    history = [*state.history, message._replace(text=redact(message.text))]
    history.sort(key=lambda each: each.offset)
    running_sizes = accumulate(len(each.text) for each in reversed(history[-MAX_MESSAGES:]))
    kept = max(1, sum(size <= MAX_HISTORY_CHARACTERS for size in running_sizes))
    is_shortened = state.is_shortened or kept < len(history)
    return replace(state, history=tuple(history[-kept:]), is_shortened=is_shortened)


def _report(result: Event) -> str:
    output = str(result.payload.get("output") or "(nothing)")
    if len(output) > MAX_RESULT_CHARACTERS:
        output = f"{output[:MAX_RESULT_CHARACTERS]}\n(cut off here: it is {len(output):,} characters long)"
    outcome = "succeeded." if result.payload.get("success") else f"failed:\n{result.payload.get('error')}"
    return f"The code block {outcome}\nIt printed:\n{output}"


def agent_processor(
    workshop: Workshop,
    model: BaseChatModel,
    instructions: str = "",
    *,
    servers: Sequence[str] = ("analytics",),
) -> Processor[Conversation]:
    """Make the agent. It hears its own user only: whoever can talk to the model can have it write code.

    If the instructions offer `ctx.mcp`, the model is also told the user's tools on `servers`.
    """
    agent = _Agent(workshop, model, instructions, servers if "ctx.mcp" in instructions else ())

    def reduce_own(event: Event, state: Conversation) -> Conversation:
        return reduce(event, state) if event.author == workshop.user_id else state

    return define_processor(
        slug="agent",
        initial_state=Conversation(),
        reduce=reduce_own,
        after_append=agent.after_append,
        caught_up=agent.caught_up,
    )


@dataclass
class _Agent:
    """The hooks. Every runner tries to start a request with a random claim; the stored claim asks."""

    workshop: Workshop
    model: BaseChatModel
    instructions: str
    servers: Sequence[str]
    claims: dict[str, str] = field(default_factory=dict)

    async def after_append(self, event: Event, state: Conversation, append: Append) -> None:
        if event is state.latest:
            await self._step(event, state, append)
        elif event.type == CHUNK_ADDED and state.request and not self._is_mine(state.request):
            await append.start_job(_take_over(state.request, append, TAKEOVER_SECONDS))

    async def caught_up(self, event: Event, state: Conversation, append: Append) -> None:
        if state.request and not (self._is_mine(state.request) and append.job_running):
            await _take_over(state.request, append, 0)
        elif state.latest and not state.request:
            await self._step(state.latest, state, append)

    async def _step(self, event: Event, state: Conversation, append: Append) -> None:
        await append.cancel_job()
        request = state.request
        if not request:
            if state.asked > state.answered:
                await self._start(event, state, append)
        elif state.asked > request.payload["input"]:
            await _end(request, event, append, REQUEST_CANCELED, reason="Newer input came.")
        elif self._is_mine(request):
            await append.start_job(self._answer(request, state, append))
        else:
            await append.start_job(_take_over(request, append, TAKEOVER_SECONDS))

    async def _start(self, event: Event, state: Conversation, append: Append) -> None:
        claim = secrets.token_hex(8)
        payload = {"input": state.asked, "model": model_label(self.model), "claim": claim}
        key = f"request-after:{state.last_request}"
        started = await _append_once(key, event, append, REQUEST_STARTED, **payload)
        if started.payload["claim"] == claim:
            self.claims[event.stream_path] = claim

    async def _answer(self, request: Event, state: Conversation, append: Append) -> None:
        try:
            messages = await self._messages(request.stream_path, state)
            await _ask_model(request, self.model, messages, append, has_tools=bool(self.servers))
        finally:
            # A claim is good for one try.
            del self.claims[request.stream_path]

    def _is_mine(self, request: Event) -> bool:
        return self.claims.get(request.stream_path, False) == request.payload.get("claim")

    async def _messages(self, path: str, state: Conversation) -> list[BaseMessage]:
        parts = [f"You are an agent on an event stream. Your own path is {path}.", self.instructions]
        for server in self.servers:
            parts.append(await self._describe_tools(server))
        if state.tools:
            parts += ["Events have added these methods to `ctx`:", *state.tools.values()]
        if state.is_shortened:
            parts += ["The oldest messages are left out here. Your stream still holds them."]
        # Some models insist that user and assistant take turns.
        turns = [(each.role, each.text) for each in state.history]
        return merge_message_runs([("system", "\n\n".join(parts)), *turns], chunk_separator="\n\n")

    async def _describe_tools(self, server: str) -> str:
        """List the user's tools as they are now, which saves the model a turn of asking for them."""
        try:
            tools = await self.workshop.connect(server).list_tools()
        except WorkshopError:
            return f'The MCP server "{server}" is not open to this user now.'
        lines = [f'The tools for `ctx.mcp.call` on the server "{server}":']
        for tool in tools:
            limit = (
                ""
                if is_read_only(tool.annotations)
                else " It changes data, so it is refused unless allowed by name."
            )
            schema = json.dumps(tool.input_schema, ensure_ascii=False, separators=(",", ":"))
            lines.append(
                f"- {tool.name}: {' '.join((tool.description or '').split())}{limit} Arguments: {schema}"
            )
        return "\n".join(lines)


async def _take_over(request: Event, append: Append, after_seconds: float) -> None:
    """Cancel a request whose runner seems to be gone, which starts it again."""
    await asyncio.sleep(after_seconds)
    await _end(request, request, append, REQUEST_CANCELED, reason="Its runner stopped, or another took over.")


async def _ask_model(
    request: Event, model: BaseChatModel, messages: list[BaseMessage], append: Append, *, has_tools: bool
) -> None:
    user_id, path = request.author, request.stream_path
    with tracing.span(path, user_id=user_id, thread=path, kind="agent", input=messages[-1].text) as span:
        try:
            text = await _stream(request, model, messages, append)
            if has_tools and "```py" not in text.lower() and holds_a_call(text, {"ctx.mcp.call"}):
                raise ModelError(CALL_WITHOUT_CODE)
        except LoopEnded:
            raise
        except Exception as error:
            # Whatever went wrong, a request left open would keep the conversation waiting.
            reason = str(error) if isinstance(error, WorkshopError) else f"{type(error).__name__}: {error}"
            await _end(request, request, append, REQUEST_FAILED, error=f"{redact(reason):.2000}")
        else:
            span.update(output=text)
            await _end(request, request, append, REQUEST_COMPLETED, text=text)


async def _end(request: Event, source: Event, append: Append, event_type: str, **payload: Any) -> None:
    """End a request. All three endings share one key, so it has exactly one, whoever comes first."""
    key = f"request-ended:{request.offset}"
    await _append_once(key, source, append, event_type, request=request.offset, **payload)


async def _append_once(key: str, source: Event, append: Append, event_type: str, **payload: Any) -> Event:
    """Append an event unless one has this key, and give the stored one."""
    event = EventInput(
        type=event_type, payload=payload, idempotency_key=own_key(source.author, key), cause=source.as_cause()
    )
    return await with_retry(lambda: append.client.append(source.stream_path, event, keep_first=True))


async def _stream(request: Event, model: BaseChatModel, messages: list[BaseMessage], append: Append) -> str:
    """Append the answer chunk by chunk, and give it whole. One that is cut off or refused raises."""
    pieces, size, has_call = [], 0, False
    chunks: Any = model.astream(messages, {"callbacks": tracing.callbacks()})
    async with aclosing(chunks):
        async for chunk in chunks:
            has_call |= isinstance(chunk, AIMessage) and bool(chunk.tool_calls)
            size += len(chunk.text)
            if size > MAX_HISTORY_CHARACTERS // 2:
                raise ModelError(
                    f"The answer passed {MAX_HISTORY_CHARACTERS // 2:,} characters. Ask for less."
                )
            if chunk.text:
                pieces.append(str(chunk.text))
                await append(
                    {"type": CHUNK_ADDED, "payload": {"request": request.offset, "text": pieces[-1]}}
                )
    text = without_reasoning("".join(pieces))
    if has_call:
        raise ModelError(CALL_WITHOUT_CODE)
    if not text.strip():
        raise ModelError("The model's answer was empty. Ask again.")
    return text


class ScriptedReply(BaseModel):
    """One reply. `when` is sought in the newest input and `recall` in all. Their named groups fill `say`."""

    model_config = ConfigDict(extra="forbid")

    when: re.Pattern[str]
    recall: re.Pattern[str] = re.compile("")
    say: str
    seconds_per_word: float = 0


class ScriptedModel(BaseChatModel):
    """Replies from a file, in place of a model: the offline stand-in cannot write code."""

    replies: list[ScriptedReply]
    model_name: str = "scripted replies"

    @classmethod
    def read(cls, script: Path) -> "ScriptedModel":
        try:
            replies = yaml.safe_load(script.read_text(encoding="utf-8-sig"))
            return cls(replies=TypeAdapter(list[ScriptedReply]).validate_python(replies))
        except ValidationError as error:
            raise WorkshopError(
                f"{script} must be a list of `when` and `say`. {field_faults(error)}."
            ) from None
        except (OSError, UnicodeError, yaml.YAMLError) as error:
            raise WorkshopError(f"{script} cannot be read as YAML in UTF-8: {error}") from None

    @property
    def _llm_type(self) -> str:
        return "scripted"

    def _generate(self, messages: list[BaseMessage], *args: Any, **kwargs: Any) -> ChatResult:
        return ChatResult(generations=[ChatGeneration(message=AIMessage(self._reply(messages)[0]))])

    async def _astream(
        self, messages: list[BaseMessage], *args: Any, **kwargs: Any
    ) -> AsyncIterator[ChatGenerationChunk]:
        text, seconds_per_word = self._reply(messages)
        for word in re.findall(r"\s*\S+", text):
            yield ChatGenerationChunk(message=AIMessageChunk(content=word))
            await asyncio.sleep(seconds_per_word)

    def _reply(self, messages: list[BaseMessage]) -> tuple[str, float]:
        inputs = [each.text for each in messages if each.type == "human"]
        for reply in self.replies:
            now, before = reply.when.search(inputs[-1]), reply.recall.search("\n".join(inputs))
            if now and before:
                text = Template(reply.say).safe_substitute(before.groupdict() | now.groupdict())
                return text, reply.seconds_per_word
        raise ModelError("No scripted reply fits this input. Add one, or set up a model: see docs/models.md.")


def model_or_script(workshop: Workshop, script: Path) -> BaseChatModel:
    """The configured model; with none, the replies in `script`."""
    model = workshop.chat_model()
    if not is_stand_in(model):
        return model
    console.say(
        f"No model is set up, so the model's replies are scripted, in {script.name}. The rest is real."
    )
    return ScriptedModel.read(script)
