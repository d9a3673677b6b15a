"""The route that Slack posts to. It stores the request and answers; processors do the slow work later."""

import hashlib
from contextlib import suppress
from typing import Any
from urllib.parse import parse_qsl

from pydantic_core import from_json
from slack_sdk.signature import SignatureVerifier
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp

from lib.events.connection import configured_user
from lib.events.contract import STREAM_RESUMED, EventInput, event_from_outside, own_key
from lib.events.errors import RunawayLoop, StreamPaused
from lib.events.slack_events import SLACK_AUTHOR, channel_path, without_tokens
from lib.events.store import EventStore
from lib.identity.directory import checked_name
from lib.settings import Settings, load_settings
from lib.web.problems import Problem, app_of

ROUTE = "/slack/events"
FORM = "application/x-www-form-urlencoded"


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
    """Nobody in Slack can resume a channel, so this does. The loop ended when its last event was dropped."""
    while True:
        try:
            await store.append(project, path, event, SLACK_AUTHOR, keep_first=True)
            return
        except (StreamPaused, RunawayLoop):
            await store.append(project, path, EventInput(type=STREAM_RESUMED), SLACK_AUTHOR)


def _verify(request: Request, body: bytes, settings: Settings) -> None:
    if not (secret := settings.slack_signing_secret):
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
    """A retry is known by this, and not by its header: the first delivery may never have arrived."""
    return own_key(SLACK_AUTHOR, raw.get("event_id") or hashlib.sha256(body).hexdigest())


def _project(settings: Settings) -> str:
    """From the settings, never from the URL, which the signature does not cover."""
    return checked_name(settings.project_slug or configured_user(settings), "a project")


def _path(raw: dict[str, Any]) -> str:
    channel = raw.get("channel_id") or raw.get("event", {}).get("channel")
    return channel_path(channel if isinstance(channel, str) else "")
