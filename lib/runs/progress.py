"""What a run tells while it works, and who hears it."""

import inspect
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, Literal

from langchain_core.messages import AIMessageChunk

from lib.runs.approvals import Change
from lib.runs.record import Step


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
