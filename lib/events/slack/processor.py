"""Slack's messages as input for an agent."""

import yaml

from lib.events.agent_events import INPUT_ADDED
from lib.events.append import Append
from lib.events.contract import Event
from lib.events.processor import Processor, define_processor
from lib.events.slack_events import for_a_model, slack_message


def slack_processor() -> Processor[None]:
    """By running it, a user lends their rights to everyone who can talk to the Slack app."""
    return define_processor(slug="slack-input", after_append=_pass_on)


async def _pass_on(event: Event, state: None, append: Append) -> None:
    if slack_message(event):
        shown = yaml.safe_dump(for_a_model(event.payload["raw_input"]), allow_unicode=True, width=1000)
        content = f"Slack sent this, at offset {event.offset}. Answer it in Slack.\n```yaml\n{shown}```"
        await append({"type": INPUT_ADDED, "payload": {"content": content}})
