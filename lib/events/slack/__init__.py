"""Slack: a signed way in, a processor that makes input of it, and `ctx` functions that answer."""

from lib.events.slack.bot import slack_functions, slack_processor
from lib.events.slack.intake import channel_path, slack_message

__all__ = ["channel_path", "slack_functions", "slack_message", "slack_processor"]
