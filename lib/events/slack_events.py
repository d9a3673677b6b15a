"""What Slack sends, as it lies in a stream."""

from collections.abc import Callable
from typing import Any, NamedTuple

from lib.events.contract import INVALID_EVENT_APPENDED, Event

# No user id can hold an "@", so no client can write as this author.
SLACK_AUTHOR = "@slack"


class SlackMessage(NamedTuple):
    """A person's words to the app. Only a slash command comes with a `response_url`."""

    user: str
    channel: str
    text: str
    thread: str | None
    response_url: str | None


def slack_message(event: Event) -> SlackMessage | None:
    """A slash command, a mention or a direct message. Never a bot's, or the app would answer itself."""
    if (event.type, event.author) != (INVALID_EVENT_APPENDED, SLACK_AUTHOR):
        return None
    raw = event.payload["raw_input"]
    if "command" in raw:
        text = raw.get("text", "")
        return SlackMessage(
            raw.get("user_id", ""), raw.get("channel_id", ""), text, None, raw.get("response_url")
        )
    inner = raw.get("event", {})
    is_direct = inner.get("type") == "message" and inner.get("channel_type") == "im"
    if not (is_direct or inner.get("type") == "app_mention") or "bot_id" in inner or "user" not in inner:
        return None
    return SlackMessage(inner["user"], inner["channel"], inner.get("text", ""), inner.get("thread_ts"), None)


def channel_path(channel: str) -> str:
    """A stream for each channel, so that what is said in one is not remembered in another."""
    return f"/slack/{channel.lower()}"


def without_tokens(value: Any) -> Any:
    return _without(value, lambda name: name.endswith(("token", "secret")))


def for_a_model(value: Any) -> Any:
    """Whoever has a `response_url` can post any markup to the channel. Blocks reply by offset instead."""
    return _without(value, lambda name: name.startswith("response_url"))


def _without(value: Any, is_secret: Callable[[str], bool]) -> Any:
    if isinstance(value, dict):
        return {name: _without(item, is_secret) for name, item in value.items() if not is_secret(name)}
    return [_without(item, is_secret) for item in value] if isinstance(value, list) else value
