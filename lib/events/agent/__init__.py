"""A language model as a processor: input events in, streamed answers out."""

from lib.events.agent.processor import agent_processor
from lib.events.agent.scripted import ScriptedModel, model_or_script

__all__ = ["ScriptedModel", "agent_processor", "model_or_script"]
