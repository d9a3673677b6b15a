"""Slack's side of the conversation, played on this machine, so that the examples need no workspace."""

import hmac
import json
import os
import secrets
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, Self
from urllib.parse import urlencode

import httpx2
from slack_sdk import WebClient
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import Route

from lib.errors import WorkshopError
from lib.events.errors import refusal_from
from lib.events.slack.intake import FORM, ROUTE, channel_path
from lib.events.workshop import Workshop
from lib.settings import load_settings
from lib.web.loopback import client_options, exempt_loopback_from_proxies
from lib.web.problems import app_of
from lib.web.server import listen, serving

USER = {"id": "U0MAI", "name": "mai", "real_name": "Mai"}
USES_OF_A_RESPONSE_URL = 5


class LoopbackSlack:
    """One channel with one person in it. `posts` holds what the app has said there."""

    def __init__(self, stack_url: str, project: str, signing_secret: str) -> None:
        self.channel = f"C{secrets.token_hex(4).upper()}"
        self.path = channel_path(self.channel)
        self.posts: list[dict[str, Any]] = []
        self.bot_token = f"xoxb-{secrets.token_hex(12)}"
        self.host = ""
        self._intake = stack_url + ROUTE
        self._project = project
        self._secret = signing_secret
        self._uses_left: dict[str, int] = {}

    @asynccontextmanager
    async def running(self) -> AsyncIterator[Self]:
        app = app_of(
            Route("/commands/{hook}", self._respond, methods=["POST"]),
            Route("/api/{method}", self._api, methods=["POST"]),
        )
        with listen() as listener:
            self.host = f"127.0.0.1:{listener.getsockname()[1]}"
            async with serving(app, listener):
                yield self

    def web_client(self) -> WebClient:
        exempt_loopback_from_proxies()
        client = WebClient(self.bot_token, base_url=f"http://{self.host}/api/")
        client.proxy = None
        return client

    async def command(self, text: str, **fields: str) -> None:
        """The person types `/ask text`."""
        hook = secrets.token_hex(12)
        self._uses_left[hook] = USES_OF_A_RESPONSE_URL
        form = {"token": "legacy-token", "command": "/ask", "text": text, "channel_id": self.channel}
        form |= {"user_id": USER["id"], "response_url": f"http://{self.host}/commands/{hook}", **fields}
        await self._deliver(urlencode(form), FORM)

    async def mention(self, text: str, **fields: str) -> None:
        """The person mentions the app, which the Events API reports as JSON."""
        event = {
            "type": "app_mention",
            "user": USER["id"],
            "text": f"<@U0APP> {text}",
        }
        event |= {"channel": self.channel, "ts": f"{time.time():.6f}", **fields}
        callback = {"token": "legacy-token", "type": "event_callback", "event": event}
        await self._deliver(
            json.dumps(callback | {"event_id": f"Ev{secrets.token_hex(5)}"}), "application/json"
        )

    def signed(self, body: str, timestamp: float) -> dict[str, str]:
        digest = hmac.new(self._secret.encode(), f"v0:{timestamp:.0f}:{body}".encode(), "sha256").hexdigest()
        return {"X-Slack-Request-Timestamp": f"{timestamp:.0f}", "X-Slack-Signature": f"v0={digest}"}

    async def send(self, body: str, headers: dict[str, str]) -> httpx2.Response:
        async with httpx2.AsyncClient(timeout=60, **client_options(self._intake)) as http:
            return await http.post(self._intake, content=body, headers=headers)

    async def _deliver(self, body: str, content_type: str) -> None:
        response = await self.send(body, self.signed(body, time.time()) | {"Content-Type": content_type})
        if not response.is_success:
            raise refusal_from(response.status_code, response.content)
        project = response.headers["x-project"]
        if project != self._project:
            raise WorkshopError(
                f"The stack keeps Slack's messages in the project {project}, and not in {self._project}. "
                "Give the stack and the script the same WORKSHOP_USER and PROJECT_SLUG."
            )

    async def _respond(self, request: Request) -> Response:
        hook = request.path_params["hook"]
        if not self._uses_left.get(hook):
            return PlainTextResponse("used_url", 404)
        self._uses_left[hook] -= 1
        self.posts.append(await request.json() | {"via": "response_url"})
        return PlainTextResponse("ok")

    async def _api(self, request: Request) -> Response:
        if request.headers.get("authorization") != f"Bearer {self.bot_token}":
            return JSONResponse({"ok": False, "error": "invalid_auth"})
        method = request.path_params["method"]
        if method == "users.info":
            return JSONResponse({"ok": True, "user": USER})
        is_form = request.headers["content-type"].startswith(FORM)
        arguments = dict(await request.form()) if is_form else await request.json()
        if arguments.get("channel") != self.channel:
            return JSONResponse({"ok": False, "error": "channel_not_found"})
        self.posts.append(arguments | {"via": method})
        return JSONResponse({"ok": True, "channel": self.channel, "ts": f"{time.time():.6f}"})


@asynccontextmanager
async def loopback_slack(workshop: Workshop) -> AsyncIterator[LoopbackSlack]:
    """Run a Slack for a script, as the one allowed host. A signing secret is made up if none is set."""
    secret = load_settings().slack_signing_secret
    if not secret:
        os.environ["SLACK_SIGNING_SECRET"] = secrets.token_hex()
    signing_secret = secret.get_secret_value() if secret else os.environ["SLACK_SIGNING_SECRET"]
    async with LoopbackSlack(workshop.url, workshop.project, signing_secret).running() as slack:
        os.environ["ALLOWED_HOSTS"] = slack.host
        yield slack
