"""The agent: it starts a request for new input, and cancels one that newer input has overtaken."""

import asyncio
import secrets
from dataclasses import dataclass, field

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage, merge_message_runs

from lib.events.agent.conversation import Conversation, reduce
from lib.events.agent.request import answer, append_once, end
from lib.events.agent_events import CHUNK_ADDED, REQUEST_CANCELED, REQUEST_STARTED
from lib.events.append import Append
from lib.events.contract import Event
from lib.events.processor import Processor, define_processor
from lib.events.workshop import Workshop
from lib.models.chat import model_label

TAKEOVER_SECONDS = 300


def agent_processor(
    workshop: Workshop, model: BaseChatModel, instructions: str = ""
) -> Processor[Conversation]:
    """It hears its own user only: whoever can talk to the model can have it write code."""
    agent = _Agent(model, instructions)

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
    """Every runner tries to start each request with a random claim. The one whose claim is stored asks."""

    model: BaseChatModel
    instructions: str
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
        if not (request := state.request):
            if state.asked > state.answered:
                await self._start(event, state, append)
        elif state.asked > request.payload["input"]:
            await end(request, event, append, REQUEST_CANCELED, reason="Newer input came.")
        elif self._is_mine(request):
            await append.start_job(self._answer(request, state, append))
        else:
            await append.start_job(_take_over(request, append, TAKEOVER_SECONDS))

    async def _start(self, event: Event, state: Conversation, append: Append) -> None:
        claim = secrets.token_hex(8)
        payload = {"input": state.asked, "model": model_label(self.model), "claim": claim}
        key = f"request-after:{state.last_request}"
        if (await append_once(key, event, append, REQUEST_STARTED, **payload)).payload["claim"] == claim:
            self.claims[event.stream_path] = claim

    async def _answer(self, request: Event, state: Conversation, append: Append) -> None:
        try:
            await answer(request, self.model, self._messages(request.stream_path, state), append)
        finally:
            # A claim is good for one try.
            del self.claims[request.stream_path]

    def _is_mine(self, request: Event) -> bool:
        return self.claims.get(request.stream_path, False) == request.payload.get("claim")

    def _messages(self, path: str, state: Conversation) -> list[BaseMessage]:
        parts = [f"You are an agent on an event stream. Your own path is {path}.", self.instructions]
        if state.tools:
            parts += ["Events have added these methods to `ctx`:", *state.tools.values()]
        if state.is_shortened:
            parts += ["The oldest messages are left out here. Your stream still holds them."]
        # Some models insist that user and assistant take turns.
        turns = [(each.role, each.text) for each in state.history]
        return merge_message_runs([("system", "\n\n".join(parts)), *turns], chunk_separator="\n\n")


async def _take_over(request: Event, append: Append, after_seconds: float) -> None:
    """Cancel a request whose runner seems to be gone, which starts it again."""
    await asyncio.sleep(after_seconds)
    await end(request, request, append, REQUEST_CANCELED, reason="Its runner stopped, or another took over.")
