"""A Slack bot's two halves: messages become an agent's input, and `ctx.slack` answers in plain text.

`intake` is the route that Slack posts to, and `loopback` plays Slack's side for the examples.
"""

import asyncio
import html
import re
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypeVar

import httpx2
import yaml
from slack_sdk import WebClient
from slack_sdk.errors import SlackApiError

from lib.errors import WorkshopError
from lib.events.agent_events import INPUT_ADDED, for_a_model, without_tokens
from lib.events.allow_list import require_allowed
from lib.events.codemode import Block, Functions
from lib.events.codemode.context import send
from lib.events.contract import Event
from lib.events.processor import Append, Processor, define_processor
from lib.events.slack.intake import channel_path, slack_message
from lib.settings import load_settings

__all__ = ["channel_path", "slack_functions", "slack_message", "slack_processor"]

MAX_TEXT_CHARACTERS = 40_000
WORD_JOINER = "\u2060"
# All the waits for Slack's rate limit in one call. A block has 30 s in all.
LONGEST_WAIT_SECONDS = 20

T = TypeVar("T")


class SlackFailed(WorkshopError):
    """Slack did not take a message, or could not be asked."""


class _RateLimited(Exception):
    """Slack answered 429: it has done nothing, and says how long to wait."""

    def __init__(self, headers: Mapping[str, str]) -> None:
        seconds = headers.get("Retry-After", "")
        self.seconds = max(1, int(seconds)) if seconds.isdecimal() else 1


def slack_processor() -> Processor[None]:
    """Pass Slack's messages on as input. Whoever runs it lends their rights to all who can reach the app."""
    return define_processor(slug="slack-input", after_append=_pass_on)


async def _pass_on(event: Event, state: None, append: Append) -> None:
    if slack_message(event):
        shown = yaml.safe_dump(for_a_model(event.payload["raw_input"]), allow_unicode=True, width=1000)
        content = f"Slack sent this, at offset {event.offset}. Answer it in Slack.\n```yaml\n{shown}```"
        await append({"type": INPUT_ADDED, "payload": {"content": content}})


def slack_functions(client: WebClient | None = None) -> Functions:
    """Extras for codemode. Without a client, it makes one from `SLACK_BOT_TOKEN`, if that is set."""
    token = load_settings().slack_bot_token
    slack = _Slack(client or WebClient(token.get_secret_value() if token else None))
    # A few methods, with named arguments: the whole client could upload this machine's files.
    api: Functions = {
        "chat_postMessage": slack.post_message,
        "reactions_add": slack.react,
        "users_info": slack.user,
    }
    return {"slack": {"reply": slack.reply}, "slack_api": api}


def plain_message(text: str) -> dict[str, Any]:
    """Make a message that Slack shows to the letter, and that can ping nobody.

    Mentions and disguised links need `<`. A bare @channel needs `link_names`, and is broken up anyway.
    """
    if len(text) > MAX_TEXT_CHARACTERS:
        raise SlackFailed(f"Slack takes {MAX_TEXT_CHARACTERS:,} characters in a message. Say less.")
    quiet = re.sub(r"(?i)@(?=(?:channel|here|everyone|group)\b)", f"@{WORD_JOINER}", text)
    off = dict.fromkeys(("mrkdwn", "link_names", "unfurl_links", "unfurl_media"), False)
    return {"text": html.escape(quiet, quote=False), **off}


class _Slack:
    def __init__(self, client: WebClient) -> None:
        self._client = client

    async def reply(self, block: Block, offset: int, text: str) -> None:
        """Answer the Slack message at this offset of your stream, in plain text."""
        page = await block.append.client.page(block.event.stream_path, max(0, offset - 1), limit=1)
        message = slack_message(page.events[0]) if page.events else None
        if not message:
            raise SlackFailed(f"There is no Slack message at offset {offset} of {block.event.stream_path}.")
        if not message.response_url:
            await self.post_message(block, message.channel, text, message.thread)
            return
        body = plain_message(text) | {"response_type": "in_channel"}
        url = require_allowed(message.response_url)
        await _within_rate_limit(lambda: _respond(url, body))

    async def post_message(
        self, block: Block, channel: str, text: str, thread_ts: str | None = None
    ) -> dict[str, Any]:
        """Post plain text to a channel, as the bot."""
        return await self._call(
            "chat_postMessage", channel=channel, thread_ts=thread_ts, **plain_message(text)
        )

    async def react(self, block: Block, channel: str, name: str, timestamp: str) -> dict[str, Any]:
        """Add the emoji of this name to a message."""
        return await self._call("reactions_add", channel=channel, name=name, timestamp=timestamp)

    async def user(self, block: Block, user: str) -> dict[str, Any]:
        """Look a person up by id. Their name is in ["user"]["real_name"]."""
        return await self._call("users_info", user=user)

    async def _call(self, method: str, **arguments: Any) -> dict[str, Any]:
        if not self._client.token:
            raise SlackFailed("This needs Slack's Web API. The operator can set SLACK_BOT_TOKEN.")
        require_allowed(self._client.base_url)
        return await _within_rate_limit(lambda: self._call_once(method, arguments))

    async def _call_once(self, method: str, arguments: dict[str, Any]) -> dict[str, Any]:
        try:
            response = await asyncio.to_thread(getattr(self._client, method), **arguments)
        except SlackApiError as error:
            if error.response.status_code == 429:
                raise _RateLimited(error.response.headers) from None
            raise SlackFailed(f"Slack refused {method}: {error.response.get('error')}.") from None
        except (OSError, ValueError) as error:
            # The original may quote a header, and so the token.
            raise SlackFailed(f"Slack could not be asked for {method} ({type(error).__name__}).") from None
        return dict(without_tokens(response.data))


async def _respond(response_url: httpx2.URL, body: dict[str, Any]) -> None:
    response, said = await send(httpx2.Request("POST", response_url, json=body))
    if response.status_code == 429:
        raise _RateLimited(response.headers)
    if not response.is_success:
        raise SlackFailed(
            f"Slack refused the reply ({response.status_code} {said:.80}). "
            "A command can be answered 5 times, within 30 minutes."
        )


async def _within_rate_limit(request: Callable[[], Awaitable[T]]) -> T:
    """Repeat a request after each wait that Slack asks for.

    The SDK's own handler sleeps in a thread, and so would still post after the block had been stopped.
    """
    waited = 0
    while True:
        try:
            return await request()
        except _RateLimited as limit:
            waited += limit.seconds
            if waited > LONGEST_WAIT_SECONDS:
                raise SlackFailed(
                    f"Slack's rate limit is reached, and nothing was sent. Try again in {limit.seconds} s."
                ) from None
            await asyncio.sleep(limit.seconds)
