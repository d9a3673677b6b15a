"""The HTTP routes that are neither MCP nor an agent's own."""

import time
from typing import Any

from slack_sdk.signature import SignatureVerifier

from benchmarks.folders import ADMIN, PASSWORD
from benchmarks.processes import settings
from benchmarks.sweep.scene import Scene
from benchmarks.timing import Trial, timed
from lib.identity.client import JWT_TYPE, TOKEN_EXCHANGE, bearer
from lib.identity.guard import RESOURCE_METADATA
from lib.stack import ANALYTICS

SECRET = "a-secret-for-this-benchmark-alone"
CALLBACK = "http://127.0.0.1/callback"


async def trials(scene: Scene) -> dict[str, Trial]:
    return {**_identity(scene), **_oauth(scene), **_streams(scene)}


def _route(scene: Scene, line: str, expected: str, **request: Any) -> tuple[str, Trial]:
    def send() -> str:
        response = scene.http.request(*line.split(), **request).raise_for_status()
        return f"{response.status_code} {response.text}"

    return f"`{line}`", timed(send, expected)


def _identity(scene: Scene) -> dict[str, Trial]:
    me, writer = bearer(scene.session.token), {"agent_id": "writer_agent"}

    async def logout() -> float:
        leaving = bearer(scene.stack.login(ADMIN, PASSWORD).token)
        return await _route(scene, "POST /logout", "logged_out", headers=leaving)[1]()

    return dict(
        [
            _route(scene, "GET /health", "ok"),
            _route(scene, "POST /login", "session_token", json={"user_id": ADMIN, "password": PASSWORD}),
            ("`POST /logout`", logout),
            _route(scene, "POST /agent-credentials", "client_secret", json=writer, headers=me),
            _route(scene, "GET /a2a", "writer_agent", headers=me),
            _route(scene, "GET /a2a/writer_agent/.well-known/agent-card.json", "signatures"),
        ]
    )


def _oauth(scene: Scene) -> dict[str, Trial]:
    stack, metadata = scene.stack, {"redirect_uris": [CALLBACK]}
    resource = {"resource": stack.url_of(ANALYTICS)}
    exchange = {
        "grant_type": TOKEN_EXCHANGE,
        "subject_token": scene.session.token,
        "subject_token_type": JWT_TYPE,
    }
    asking = {
        "client_id": scene.http.post("/oauth/register", json=metadata).json()["client_id"],
        "redirect_uri": CALLBACK,
        "response_type": "code",
        "code_challenge": "c" * 43,
        "code_challenge_method": "S256",
    }
    token = stack.credentials.derive_mcp_token(scene.session, ANALYTICS)
    return dict(
        [
            _route(scene, "GET /.well-known/oauth-authorization-server", "token_endpoint"),
            _route(scene, f"GET {RESOURCE_METADATA}/mcp/analytics", "authorization_servers"),
            _route(scene, "GET /oauth/jwks", "ES256"),
            _route(scene, "POST /oauth/register", "client_id", json=metadata),
            _route(scene, "GET /oauth/authorize", "password", params=asking | resource),
            _route(scene, "POST /oauth/token", "access_token", data=exchange | resource),
            _route(scene, "POST /oauth/revoke", "200 {}", data={"token": token}),
        ]
    )


def _streams(scene: Scene) -> dict[str, Trial]:
    me = bearer(scene.stack.credentials.derive_streams_token(scene.session))
    # Nothing is ever appended to this stream, so nothing is pushed.
    push = {"path": "/quiet", "url": f"{scene.stack.url}/health", "secret": SECRET}

    async def subscribe_and_leave() -> float:
        path = "/api/streams/.subscriptions/s"
        with settings(ALLOWED_HOSTS=scene.stack.url.removeprefix("http://")):
            subscribing = await _route(scene, f"PUT {path}", "204", json=push, headers=me)[1]()
        return subscribing + await _route(scene, f"DELETE {path}", "204", headers=me)[1]()

    async def slack() -> float:
        body, now = f'{{"type": "event_callback", "event_id": "{time.time_ns()}"}}', str(int(time.time()))
        signature = SignatureVerifier(SECRET).generate_signature(timestamp=now, body=body)
        headers = {"X-Slack-Request-Timestamp": now, "X-Slack-Signature": signature}
        with settings(SLACK_SIGNING_SECRET=SECRET, PROJECT_SLUG=ADMIN):
            return await _route(scene, "POST /slack/events", "200", content=body, headers=headers)[1]()

    return dict(
        [
            _route(scene, "POST /api/streams/a", "offset", json={"type": "said"}, headers=me),
            _route(scene, "GET /api/streams/a", "said", headers=me),
            _route(scene, "GET /api/streams/.feed", "position", headers=me),
            _route(scene, "POST /api/streams/.progress/p", "204", json={"offsets": {"/a": 1}}, headers=me),
            _route(scene, "GET /api/streams/.progress/p", '"/a":1', headers=me),
            _route(scene, "GET /api/streams/.subscriptions", "subscriptions", headers=me),
            ("`PUT` and `DELETE` of a subscription", subscribe_and_leave),
            ("`POST /slack/events`", slack),
            _route(scene, "GET /streams", "<html"),
        ]
    )
