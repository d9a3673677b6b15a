"""Reading messages and tasks without digging through protobuf."""

import json
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from a2a.helpers import get_artifact_text, get_data_parts, get_message_text, get_text_parts
from a2a.server.tasks.task_manager import append_artifact_to_task
from a2a.types import Artifact, Message, StreamResponse, Task, TaskState, TaskStatus
from pydantic import BaseModel, ValidationError

REPORT = "report"


def text_in(message: Message) -> str:
    """Its texts, and then its data as JSON."""
    data = [
        json.dumps(with_whole_numbers(each), ensure_ascii=False) for each in get_data_parts(message.parts)
    ]
    return "\n".join([*get_text_parts(message.parts), *data])


def with_whole_numbers(value: Any) -> Any:
    """Protobuf carries every JSON number as a float."""
    if isinstance(value, dict):
        return {key: with_whole_numbers(each) for key, each in value.items()}
    if isinstance(value, list):
        return [with_whole_numbers(each) for each in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


class ToolUse(BaseModel):
    tool: str
    arguments: dict[str, Any]
    result: Any
    failed: bool = False


class Report(BaseModel):
    """How a model came to its answer. It travels beside the answer, as the artifact named `REPORT`."""

    steps: list[ToolUse]
    unsupported: list[str]
    caveats: list[str]
    refusals: list[str] = []
    model: str
    by_stand_in: bool
    model_calls: int
    input_tokens: int
    output_tokens: int


@dataclass(frozen=True, repr=False)
class Reply:
    """A task as it stood at one moment."""

    agent_id: str
    task: Task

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
        """The answer of a completed task; of any other, the note."""
        texts = filter(None, map(get_artifact_text, self.task.artifacts if self.state == "completed" else []))
        return "\n\n".join(texts) or self.note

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

    def after(self, event: StreamResponse) -> "Reply":
        """The task once `event` has happened. An agent that answers with a bare message has finished."""
        task = Task()
        task.CopyFrom(event.task if event.HasField("task") else self.task)
        if event.HasField("status_update"):
            task.id, task.context_id = event.status_update.task_id, event.status_update.context_id
            task.status.CopyFrom(event.status_update.status)
        elif event.HasField("artifact_update"):
            append_artifact_to_task(task, event.artifact_update)
        elif event.HasField("message"):
            task.context_id = event.message.context_id
            task.status.CopyFrom(TaskStatus(state=TaskState.TASK_STATE_COMPLETED))
            task.artifacts.append(Artifact(parts=event.message.parts))
        return Reply(self.agent_id, task)
