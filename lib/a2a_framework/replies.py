"""What our agents put into a task, and reading it back without digging through protobuf.

A model's task has two artifacts, `ANSWER` and `REPORT`. The rest travels in the metadata of status messages,
which a client that does not know it can pass over.
"""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from uuid import NAMESPACE_URL, uuid4, uuid5

from a2a.helpers import get_data_parts, get_message_text, get_text_parts
from a2a.server.tasks.task_manager import append_artifact_to_task
from a2a.types import (
    Artifact,
    Message,
    Part,
    Role,
    StreamResponse,
    Task,
    TaskArtifactUpdateEvent,
    TaskState,
    TaskStatus,
)
from google.protobuf.json_format import MessageToDict
from pydantic import BaseModel, TypeAdapter, ValidationError
from pydantic_core import to_json

from lib.figures import Doubt, Source
from lib.runs import Change, Progress

# The ids of artifacts.
ANSWER = "answer"
REPORT = "report"
# Keys in a message's metadata.
PROGRESS = "progress"
CHANGES = "changes"
QUESTION = "question"
OPEN_QUESTION = "open"
# In a part's metadata: the stack added these words to the agent's own.
ADDED = "added"

_CHANGES = TypeAdapter(list[Change])
_PROGRESS = TypeAdapter(Progress)


class ToolUse(BaseModel):
    tool: str
    arguments: dict[str, Any]
    result: Any
    failed: bool = False
    declined: bool = False

    @property
    def source(self) -> Source:
        """This call, for the check of an answer's figures."""
        result = self.result if isinstance(self.result, str) else json.dumps(self.result, ensure_ascii=False)
        return Source(result, self.arguments, self.failed)


class Report(BaseModel):
    """How a model came to its answer. The offsets of `doubts` are into `Reply.answer`."""

    steps: list[ToolUse]
    unsupported: list[str]
    doubts: list[Doubt] = []
    caveats: list[str]
    refusals: list[str] = []
    incomplete: str = ""
    model: str
    by_stand_in: bool
    model_calls: int
    input_tokens: int
    output_tokens: int


@dataclass(frozen=True, repr=False)
class Reply:
    """A task as it stood at one moment. In a stream, `progress` is what had just happened."""

    agent_id: str
    task: Task
    progress: Progress | None = None

    def __repr__(self) -> str:
        return f"<Reply from {self.agent_id}, {self.state}: {self.text!r:.200}>"

    @property
    def task_id(self) -> str:
        return self.task.id

    @property
    def context_id(self) -> str:
        return self.task.context_id

    @property
    def state(self) -> str:
        """Such as "working", "input-required", "completed", "failed" or "canceled"."""
        return TaskState.Name(self.task.status.state).removeprefix("TASK_STATE_").lower().replace("_", "-")

    @property
    def is_running(self) -> bool:
        return self.state in ("submitted", "working")

    @property
    def note(self) -> str:
        """What the agent says of the state: its progress, its question, its caveats, or why it failed."""
        return get_message_text(self.task.status.message)

    @property
    def text(self) -> str:
        """What to show: a completed task's answer, after a line on each change. Else the note."""
        return (self._artifact_text(with_added=True) if self.state == "completed" else "") or self.note

    @property
    def answer(self) -> str:
        """The agent's own text, as far as it has come."""
        return self._artifact_text(with_added=False)

    @property
    def data(self) -> Any:
        """The last structured part of the artifacts, or None."""
        parts = get_data_parts([part for artifact in self.task.artifacts for part in artifact.parts])
        return with_whole_numbers(parts[-1]) if parts else None

    @property
    def report(self) -> Report | None:
        if any(artifact.artifact_id == REPORT for artifact in self.task.artifacts):
            with suppress(ValidationError):
                return Report.model_validate(self.data)
        return None

    @property
    def caveats(self) -> list[str]:
        report = self.report
        return report.caveats if report else []

    @property
    def changes(self) -> list[Change]:
        """Each change that the user has decided on, and what came of it, once the task asks or has ended."""
        return changes_in(self.task.status.message)

    @property
    def question_id(self) -> str | None:
        """The name of the question that the task waits with, for an answer that is meant for it alone."""
        return question_id(self.task.status)

    @property
    def needs_approval(self) -> bool:
        """Whether the task waits for a yes or a no. Any other question takes any text."""
        is_open = OPEN_QUESTION in self.task.status.message.metadata
        return self.state == "input-required" and self.report is not None and not is_open

    def after(self, event: StreamResponse) -> "Reply":
        """Return the task once `event` has happened. An agent that sends a bare message has finished."""
        task, progress = Task(), None
        task.CopyFrom(event.task if event.HasField("task") else self.task)
        if event.HasField("status_update"):
            task.id, task.context_id = event.status_update.task_id, event.status_update.context_id
            task.status.CopyFrom(event.status_update.status)
            with suppress(ValidationError):
                progress = _PROGRESS.validate_json(metadata_of(task.status.message).get(PROGRESS, ""))
        elif event.HasField("artifact_update"):
            added = _add_artifact(task, event.artifact_update)
            progress = Progress("text", added) if added else None
        elif event.HasField("message"):
            task.context_id = event.message.context_id
            task.status.CopyFrom(TaskStatus(state=TaskState.TASK_STATE_COMPLETED))
            task.artifacts.append(Artifact(parts=event.message.parts))
        return Reply(self.agent_id, task, progress)

    def _artifact_text(self, with_added: bool) -> str:
        texts = []
        for artifact in self.task.artifacts:
            parts = artifact.parts if with_added else own_parts(artifact.parts)
            texts.append(("" if artifact.artifact_id == ANSWER else "\n").join(get_text_parts(parts)))
        return "\n\n".join(filter(None, texts))


def _add_artifact(task: Task, update: TaskArtifactUpdateEvent) -> str:
    """Apply `update` to `task`, and return the text that is new. Pieces of one text become one part."""
    parts = update.artifact.parts
    text = "".join(get_text_parts(own_parts(parts)))
    known = next((each for each in task.artifacts if each.artifact_id == update.artifact.artifact_id), None)
    if known is None:
        task.artifacts.append(update.artifact)
        return text
    replaces_text = not update.append and any(get_text_parts(known.parts))
    if update.append and known.parts and all(part.HasField("text") for part in [known.parts[-1], *parts]):
        known.parts[-1].text += text
    else:
        append_artifact_to_task(task, update)
    return "" if replaces_text else text


def added_part(text: str) -> Part:
    return Part(text=text, metadata={ADDED: True})


def own_parts(parts: Sequence[Part]) -> list[Part]:
    return [part for part in parts if ADDED not in part.metadata]


def status_message(task_id: str, context_id: str, text: str, **metadata: object) -> Message:
    """Make an agent's message. Of `metadata`, what is empty is left out, and a structure becomes JSON text.

    Protobuf would shuffle a structure's keys, and a change would no longer read as the user was asked it.
    """
    kept = {}
    for key, value in metadata.items():
        if value:
            kept[key] = value if isinstance(value, str | bool) else to_json(value).decode()
    return Message(
        message_id=str(uuid4()),
        role=Role.ROLE_AGENT,
        task_id=task_id,
        context_id=context_id,
        parts=[Part(text=text)],
        metadata=kept or None,
    )


def ending_message(task_id: str, context_id: str, reason: str, changes: Sequence[Change]) -> Message:
    """Make a task's last message: `reason`, then a sentence on each change that `reason` leaves out."""
    sentences = [str(change) for change in changes if str(change) not in reason]
    return status_message(task_id, context_id, " ".join([reason, *sentences]).strip(), changes=changes)


def metadata_of(message: Message) -> dict[str, Any]:
    return MessageToDict(message.metadata)


def changes_in(message: Message) -> list[Change]:
    try:
        return _CHANGES.validate_json(metadata_of(message).get(CHANGES, "[]"))
    except ValidationError:
        return []  # An executor that is not ours may mean something else by that key.


def question_id(status: TaskStatus) -> str | None:
    """Name the question of a waiting task. It keeps its name when it is asked again."""
    if status.state != TaskState.TASK_STATE_INPUT_REQUIRED:
        return None
    named = metadata_of(status.message).get(QUESTION)
    return str(named or status.message.message_id or status.timestamp.ToNanoseconds())


def new_task_id(user_id: str, agent_id: str, message: Message) -> str:
    """Name the task that `message` begins. Sent again, the same message names the same task."""
    key = [user_id, agent_id, message.context_id, message.message_id, content_of(message)]
    return str(uuid5(NAMESPACE_URL, json.dumps(key)))


def content_of(message: Message) -> str:
    """Spell a message's parts in a way that is the same each time."""
    return json.dumps([MessageToDict(part) for part in message.parts], sort_keys=True)


def text_in(message: Message) -> str:
    """Return a message's texts, and then its data as JSON."""
    texts = get_text_parts(message.parts)
    for data in get_data_parts(message.parts):
        texts.append(json.dumps(with_whole_numbers(data), ensure_ascii=False))
    return "\n".join(texts)


def with_whole_numbers(value: Any) -> Any:
    """Turn 5.0 back into 5: protobuf carries every JSON number as a float."""
    if isinstance(value, dict):
        return {key: with_whole_numbers(each) for key, each in value.items()}
    if isinstance(value, list):
        return [with_whole_numbers(each) for each in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value
