"""Slack on loopback: the examples' own, plus deliveries that a test shapes by hand.

It signs with `hmac` as Slack's documentation describes, and shares no code with the verifier under test.
"""

import json
import time

from starlette.responses import JSONResponse

from lib.events.slack.loopback import LoopbackSlack

SIGNING_SECRET = "signing-secret-for-tests"


class SlackMock(LoopbackSlack):
    retry_after = None

    def _limited(self):
        """Answer the next request with 429, if `retry_after` is set."""
        seconds, self.retry_after = self.retry_after, None
        return seconds and JSONResponse({"ok": False, "error": "ratelimited"}, 429, {"Retry-After": seconds})

    async def _respond(self, request):
        return self._limited() or await super()._respond(request)

    async def _api(self, request):
        return self._limited() or await super()._api(request)

    def callback(self, event_id="Ev0001", **event):
        """The Events API's envelope round a mention, or round what `event` makes of it."""
        mention = {
            "type": "app_mention",
            "user": "U0MAI",
            "text": "Hi",
            "channel": self.channel,
            "ts": "1.000001",
        }
        return {
            "token": "legacy-token",
            "team_id": "T0001",
            "api_app_id": "A0001",
            "type": "event_callback",
            "event_id": event_id,
            "event_time": 1,
            "event": mention | event,
        }

    async def post(self, body, *, age=0, retry=0, content_type="application/json", **headers):
        text = body if isinstance(body, str) else json.dumps(body)
        retried = {"X-Slack-Retry-Num": str(retry), "X-Slack-Retry-Reason": "http_timeout"} if retry else {}
        signed = self.signed(text, time.time() - age)
        return await self.send(text, signed | retried | {"Content-Type": content_type} | headers)
