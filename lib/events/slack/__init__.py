"""Slack: a signed way in, a processor that makes input of it, and `ctx` functions that answer."""

from lib.events.slack.processor import slack_processor
from lib.events.slack.replies import slack_functions
from lib.events.slack_events import channel_path, slack_message

__all__ = ["channel_path", "slack_functions", "slack_message", "slack_processor"]
