"""What Slack sends: the route that stores it at once, and how a processor reads it later."""

import hashlib
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import parse_qsl

from pydantic_core import from_json
from slack_sdk.signature import SignatureVerifier
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp

from lib.events.agent_events import SLACK_AUTHOR, as_typed, without_tokens
from lib.events.client import configured_user
from lib.events.contract import (
    END_LOOP,
    INVALID_EVENT_APPENDED,
    STREAM_RESUMED,
    Event,
    EventInput,
    event_from_outside,
    own_key,
)
from lib.events.errors import RunawayLoop, StreamPaused
from lib.events.service.store import EventStore
from lib.identity.directory import checked_name
from lib.settings import Settings, load_settings
from lib.web.problems import Problem, app_of

ROUTE = "/slack/events"
FORM = "application/x-www-form-urlencoded"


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
        text = as_typed(raw.get("text", ""))
        return SlackMessage(
            raw.get("user_id", ""), raw.get("channel_id", ""), text, None, raw.get("response_url")
        )
    inner = raw.get("event", {})
    is_direct = inner.get("type") == "message" and inner.get("channel_type") == "im"
    if not (is_direct or inner.get("type") == "app_mention") or "bot_id" in inner or "user" not in inner:
        return None
    text = as_typed(inner.get("text", ""))
    return SlackMessage(inner["user"], inner["channel"], text, inner.get("thread_ts"), None)


def channel_path(channel: str) -> str:
    """The channel's own stream, so that what is said in one is not remembered in another."""
    return f"/slack/{channel.lower()}"


def slack_app(store: EventStore) -> ASGIApp:
    async def receive(request: Request) -> Response:
        settings, body = load_settings(), await request.body()
        is_form = request.headers.get("content-type", "").lower().startswith(FORM)
        # Slack tests a command's certificate with this, and wants only a 200.
        if is_form and b"ssl_check=1" in body.split(b"&"):
            return Response()
        _verify(request, body, settings)
        raw = without_tokens(_parsed(body, is_form))
        if raw.get("type") == "url_verification":
            return JSONResponse({"challenge": raw.get("challenge")})
        project = _project(settings)
        event = event_from_outside(raw).model_copy(update={"idempotency_key": _key(raw, body)})
        await _keep(store, project, _path(raw), event)
        return Response(headers={"X-Project": project})

    return app_of(Route(ROUTE, receive, methods=["POST"]))


async def _keep(store: EventStore, project: str, path: str, event: EventInput) -> None:
    """Store what Slack sent. If the channel's stream is paused, end its loop: nobody in Slack can."""
    while True:
        try:
            await store.append(project, path, event, SLACK_AUTHOR, keep_first=True)
            return
        except (StreamPaused, RunawayLoop):
            await store.append(
                project, path, EventInput(type=STREAM_RESUMED, payload={END_LOOP: True}), SLACK_AUTHOR
            )


def _verify(request: Request, body: bytes, settings: Settings) -> None:
    secret = settings.slack_signing_secret
    if not secret:
        reason = "This stack takes nothing from Slack until SLACK_SIGNING_SECRET is set in its settings."
        raise Problem(reason, status=503, code="slack_not_set_up")
    # The verifier overflows on a timestamp of hundreds of digits.
    with suppress(OverflowError):
        if SignatureVerifier(secret.get_secret_value()).is_valid_request(body, request.headers):
            return
    reason = "The signature is wrong, or over 5 minutes old. Check SLACK_SIGNING_SECRET and the clock."
    raise Problem(reason, status=401, code="bad_signature")


def _parsed(body: bytes, is_form: bool) -> dict[str, Any]:
    raw: Any
    try:
        if is_form:
            form = dict(parse_qsl(body.decode("utf-8"), keep_blank_values=True))
            # Buttons and shortcuts send JSON inside a form.
            raw = from_json(form["payload"]) if "payload" in form else form
        else:
            raw = from_json(body, allow_inf_nan=False)
    except ValueError as error:
        raise Problem(f"The body is neither JSON nor a form: {error}.", code="invalid_json") from None
    if not isinstance(raw, dict) or not isinstance(raw.get("event", {}), dict):
        raise Problem("The body, and the `event` in it, must be JSON objects.")
    return raw


def _key(raw: dict[str, Any], body: bytes) -> str:
    """The key by which a retry is known. Its header would not do: the first delivery may have been lost."""
    return own_key(SLACK_AUTHOR, raw.get("event_id") or hashlib.sha256(body).hexdigest())


def _project(settings: Settings) -> str:
    """The project that the settings name. The URL cannot say, since the signature does not cover it."""
    return checked_name(settings.project_slug or configured_user(settings), "a project")


def _path(raw: dict[str, Any]) -> str:
    channel = raw.get("channel_id") or raw.get("event", {}).get("channel")
    return channel_path(channel if isinstance(channel, str) else "")
