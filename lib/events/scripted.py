"""Replies from a file, in place of a model: the offline stand-in cannot write code."""

import asyncio
import re
from collections.abc import AsyncIterator
from pathlib import Path
from string import Template
from typing import Any

import yaml
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError

from lib import console
from lib.errors import WorkshopError, field_faults
from lib.events.workshop import Workshop
from lib.models.chat import is_stand_in
from lib.models.endpoint import ModelError


class ScriptedReply(BaseModel):
    """One reply. `when` is sought in the newest input and `recall` in all. Their named groups fill `say`."""

    model_config = ConfigDict(extra="forbid")

    when: re.Pattern[str]
    recall: re.Pattern[str] = re.compile("")
    say: str
    seconds_per_word: float = 0


class ScriptedModel(BaseChatModel):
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
