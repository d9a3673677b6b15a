"""Calls that wait for the user's yes or no, and the record of what became of each.

A tool that is not read-only pauses the graph by itself: see `lib.mcp_framework.tools`. LangChain's
`HumanInTheLoopMiddleware` pauses in nearly the same form, so both are read here.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal
from uuid import uuid4

from langchain_core.messages import AIMessage, AnyMessage, ToolMessage
from langgraph.types import Interrupt

from lib.errors import WorkshopError
from lib.mcp_framework.tools import NOT_APPROVED, NOT_CHANGED

LONGEST_REASON = 500
# The user's decisions are kept under this key, in the metadata of the reply that asked for the calls.
# So they last as long as the conversation, in any checkpointer, and no model is sent them.
DECISIONS = "decisions"


def call_text(tool: str, arguments: dict[str, Any]) -> str:
    return f"{tool}({', '.join(f'{name}={value!r}' for name, value in arguments.items())})"


@dataclass(frozen=True)
class PendingCall:
    """A tool call that waits for the user's yes or no. `description` is the server's wording of it."""

    tool: str
    arguments: dict[str, Any]
    description: str = ""

    @property
    def call(self) -> str:
        return call_text(self.tool, self.arguments)

    def __str__(self) -> str:
        return f"“{self.description}”" if self.description else self.call


@dataclass(frozen=True)
class Change:
    """A call that the user has answered. It stays "approved" for as long as its result is not known."""

    id: str
    tool: str
    arguments: dict[str, Any]
    description: str
    state: Literal["declined", "approved", "made", "failed"]
    reason: str = ""

    def __str__(self) -> str:
        endings = {
            "declined": "was not approved, so it was not done.",
            "approved": "was approved, and may or may not have been done. Check before you ask again.",
            "made": "was approved, and it was done.",
            "failed": f"was approved, but it failed and was not done. {self.reason}",
        }
        return f"{PendingCall(self.tool, self.arguments, self.description)} {endings[self.state]}".strip()

    def after(self, result: ToolMessage) -> "Change":
        """The change, once its tool has given `result`."""
        if self.state != "approved":
            return self
        return self.failed(result.text) if result.status == "error" else replace(self, state="made")

    def failed(self, reason: str) -> "Change":
        return replace(self, state="failed", reason=reason.removeprefix(NOT_CHANGED).strip()[:LONGEST_REASON])


def pending_calls(pauses: Iterable[Interrupt]) -> list[PendingCall]:
    """The calls that a graph waits on. A pause holds one call or, from LangChain's middleware, a batch."""
    calls = []
    for pause in pauses:
        try:
            for request in pause.value.get("action_requests", [pause.value]):
                calls.append(PendingCall(request["name"], request["args"], request.get("question", "")))
        except (AttributeError, KeyError):
            raise WorkshopError(
                "This agent paused for something other than an approval. Use its ainvoke."
            ) from None
    return calls


def in_order_of(reply: AIMessage, calls: Iterable[PendingCall]) -> list[PendingCall]:
    """Sort calls as the model made them. They run side by side, so they pause in any order."""

    def place(pending: PendingCall) -> int:
        for index, call in enumerate(reply.tool_calls):
            if call["name"] == pending.tool and pending.arguments.items() <= call["args"].items():
                return index
        return len(reply.tool_calls)

    return sorted(calls, key=place)


def question_about(calls: Sequence[PendingCall]) -> str:
    return f"Do you approve {' and '.join(map(str, calls))}?"


def resume_values(pauses: Iterable[Interrupt], approve: bool) -> dict[str, Any]:
    """The same answer to each pause, in the form that `Command(resume=...)` takes."""
    decision = {"type": "approve"} if approve else {"type": "reject", "message": NOT_APPROVED}
    values = {}
    for pause in pauses:
        batch = pause.value.get("action_requests")
        values[pause.id] = {"decisions": [decision] * len(batch)} if batch else decision
    return values


def with_decisions(reply: AIMessage, calls: Sequence[PendingCall], approve: bool) -> AIMessage:
    """The model's reply, with the user's answer to `calls` noted in it."""
    decisions = dict(reply.response_metadata.get(DECISIONS, {}))
    for pending in calls:
        change = Change(
            uuid4().hex,
            pending.tool,
            pending.arguments,
            pending.description,
            "approved" if approve else "declined",
        )
        undecided = [call_id for call_id in _ids_of(pending, reply) if call_id not in decisions]
        decisions[undecided[0] if undecided else change.id] = asdict(change)
    return reply.model_copy(update={"response_metadata": {**reply.response_metadata, DECISIONS: decisions}})


def decisions_in(reply: AIMessage) -> dict[str, Change]:
    """The user's answers to a reply's calls, by the id of the call."""
    noted = reply.response_metadata.get(DECISIONS, {})
    return {call_id: Change(**fields) for call_id, fields in noted.items()}


def is_approved(pause: Interrupt, reply: AIMessage) -> bool:
    """Whether a tool asks for a yes that the user has just given to a middleware in front of it."""
    decisions = decisions_in(reply)
    call_ids = [call_id for pending in pending_calls([pause]) for call_id in _ids_of(pending, reply)]
    states = {decisions[call_id].state if call_id in decisions else None for call_id in call_ids}
    return states == {"approved"}


def _ids_of(pending: PendingCall, reply: AIMessage) -> list[str]:
    """The calls of a reply that `pending` may be. A tool may have dropped an argument before it asked."""
    calls = [call for call in reply.tool_calls if call["name"] == pending.tool]
    exact = [call for call in calls if call["args"] == pending.arguments]
    wider = [call for call in calls if pending.arguments.items() <= call["args"].items()]
    return [str(call["id"]) for call in exact or wider]


def changes_in(messages: Sequence[AnyMessage]) -> list[Change]:
    """Each decision in these messages, with what its tool then did. The model's words do not count."""
    replies: list[dict[str, Change]] = [{}]
    for message in messages:
        decisions = replies[-1]
        if isinstance(message, AIMessage):
            replies.append(decisions_in(message))
        elif isinstance(message, ToolMessage) and message.tool_call_id in decisions:
            decisions[message.tool_call_id] = decisions[message.tool_call_id].after(message)
    return [change for decisions in replies for change in decisions.values()]


@contextmanager
def reporting(changes: dict[str, Change]) -> Iterator[None]:
    """Have any exception say what became of `changes`. Told only of a failure, a user would ask again."""
    try:
        yield
    except BaseException as error:
        for change in changes.values():
            if isinstance(error, WorkshopError):
                error.args = (f"{error} {change}",)
            elif str(change) not in getattr(error, "__notes__", []):
                error.add_note(str(change))
        raise
