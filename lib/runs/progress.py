"""What a run tells while it works, and who hears it."""

import inspect
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, Literal

from langchain_core.messages import AIMessage, AIMessageChunk, AnyMessage

from lib.runs.approvals import Change, call_text
from lib.runs.record import Step, steps_in


@dataclass(frozen=True)
class Progress:
    """One thing that has just happened. Under a supervisor, `part` and `agent_id` say where.

    - text: `text` is the next piece of the answer.
    - call: the model asks for the tool call in `text`. What it wrote before was not its answer.
    - step: a tool has answered, as `step` says.
    - change: `change` replaces the one that has its id.
    - part: the part of a request that is in `text` is now in `state`.
    """

    kind: Literal["text", "call", "step", "change", "part"]
    text: str = ""
    step: Step | None = None
    change: Change | None = None
    part: int | None = None
    agent_id: str = ""
    state: str = ""


OnProgress = Callable[[Progress], object]
OnStep = Callable[[Step], object]
OpenDisplay = Callable[[str, str], AbstractContextManager[OnProgress | None]]

# Each thread has its own, so the agents that the stack serves never draw in a notebook.
_display = threading.local()


def set_display(open_display: OpenDisplay | None) -> None:
    """Have this thread's runs report to `open_display(user_id, question)`, unless they name a listener."""
    _display.open = open_display


def listener_for(
    user_id: str, question: str, on_progress: OnProgress | None
) -> AbstractContextManager[OnProgress | None]:
    """The caller's own listener, or else the display."""
    open_display: OpenDisplay | None = getattr(_display, "open", None)
    if on_progress or not open_display:
        return nullcontext(on_progress)
    return open_display(user_id, question)


class Narrator:
    """Tells one run's listeners of each thing once."""

    def __init__(self, on_step: OnStep | None, on_progress: OnProgress | None, stream: bool) -> None:
        self._on_step = on_step
        self._on_progress = on_progress
        self._wants_text = stream
        self._told: set[object] = set()
        self._has_told_text = False

    @property
    def streams(self) -> bool:
        """Whether anyone waits for the text. If not, the model is not asked to stream it."""
        return self._wants_text and self._on_progress is not None

    @contextmanager
    def on_display(self, user_id: str, question: str) -> Iterator[None]:
        with listener_for(user_id, question, self._on_progress) as listener:
            self._on_progress = listener
            yield

    def skip_calls_of(self, reply: AIMessage) -> None:
        self._told.add(reply.id)

    async def tell_steps(self, turn: Sequence[AnyMessage]) -> None:
        """Tell the tool results and the calls that are new in this turn's messages."""
        if not (self._on_step or self._on_progress):
            return
        for step_id, step in steps_in(turn).items():
            if step_id not in self._told:
                self._told.add(step_id)
                await notify(self._on_step, step)
                await notify(self._on_progress, Progress("step", step=step))
        if turn and isinstance(turn[-1], AIMessage) and turn[-1].id not in self._told:
            self._told.add(turn[-1].id)
            for call in turn[-1].tool_calls:
                self._has_told_text = False
                await notify(self._on_progress, Progress("call", call_text(call["name"], call["args"])))

    async def tell_change(self, change: Change) -> None:
        await notify(self._on_progress, Progress("change", change=change))

    async def tell_text(self, text: str) -> None:
        if text and self.streams:
            self._has_told_text = True
            await notify(self._on_progress, Progress("text", text))

    async def tell_answer(self, text: str) -> None:
        """Tell an answer that did not come in pieces, such as a script's."""
        if not self._has_told_text:
            await self.tell_text(text)


async def notify(listener: Callable[[Any], object] | None, event: object) -> None:
    """Call a listener, which may be plain or async."""
    result = listener(event) if listener else None
    if inspect.isawaitable(result):
        await result


def streamed_text(message: object, metadata: dict[str, Any]) -> str:
    """The text in an event of LangGraph's "messages" stream. A model inside a tool writes no answer."""
    if isinstance(message, AIMessageChunk) and metadata.get("langgraph_node") != "tools":
        return str(message.text)
    return ""
