"""Slack on loopback: the examples' own, plus deliveries that a test shapes by hand.

It signs with `hmac` as Slack's documentation describes, and shares no code with the verifier under test.
"""

import json
import time

from lib.events.slack.loopback import LoopbackSlack

SIGNING_SECRET = "signing-secret-for-tests"


class SlackMock(LoopbackSlack):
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
