"""Which tokens the services admit. The issuer here is the test's own, so that it can sign anything."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import ClassVar

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import rsa
from jwt.algorithms import RSAAlgorithm
from starlette.testclient import TestClient

from helpdesk import agent, server
from helpdesk.auth import IssuerError
from helpdesk.settings import Settings

KEY, OTHER_KEY = (rsa.generate_private_key(65537, 2048) for _ in range(2))
ACCEPT = {"Accept": "application/json, text/event-stream"}


class FakeIssuer(BaseHTTPRequestHandler):
    """An OpenID provider with one RSA key."""

    introspection: ClassVar = {"active": True}

    def do_GET(self):
        url = f"http://127.0.0.1:{self.server.server_port}"
        metadata = {"issuer": url, "jwks_uri": f"{url}/keys", "introspection_endpoint": f"{url}/introspect"}
        keys = {"keys": [{**RSAAlgorithm.to_jwk(KEY.public_key(), as_dict=True), "kid": "1"}]}
        self.answer({"/.well-known/openid-configuration": metadata, "/keys": keys}.get(self.path))

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.answer(self.introspection)

    def answer(self, body):
        self.send_response(200 if body else 404)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())


@pytest.fixture(scope="module")
def issuer():
    with ThreadingHTTPServer(("127.0.0.1", 0), FakeIssuer) as running:
        threading.Thread(target=running.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{running.server_port}"
        running.shutdown()


@pytest.fixture(scope="module")
def settings(issuer, tmp_path_factory):
    database = tmp_path_factory.mktemp("helpdesk") / "tickets.db"
    return Settings(issuer=issuer, database=database, client_id="test", client_secret="secret")


@pytest.fixture(autouse=True)
def tokens_are_active_again():
    yield
    FakeIssuer.introspection = {"active": True}


class Service:
    """One of the two services, called in this process."""

    def __init__(self, module, settings):
        self.url = settings.mcp_audience if module is server else settings.agent_audience
        self.issuer = settings.issuer
        self.http = TestClient(module.create_app(settings), headers=ACCEPT)

    def token(self, key=KEY, algorithm="RS256", **changes):
        claims = {"iss": self.issuer, "aud": self.url, "sub": "erin@corp.example", "exp": time.time() + 60}
        claims = {**claims, "scope": "agent:call tickets:read tickets:write", **changes}
        claims = {name: value for name, value in claims.items() if value is not None}
        return jwt.encode(claims, key, algorithm, headers={"kid": "1"})

    def post(self, token, method="tools/list", **params):
        request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        return self.http.post(self.url, json=request, headers={"Authorization": f"Bearer {token}"})


@pytest.fixture(scope="module", params=[server, agent], ids=["server", "agent"])
def service(request, settings):
    service = Service(request.param, settings)
    with service.http:
        assert service.post(service.token()).status_code == 200
        yield service


BAD_TOKENS = {
    "for another audience": {"aud": "https://other.example/mcp"},
    "from another issuer": {"iss": "https://other.example"},
    "unsigned": {"key": None, "algorithm": "none"},
    "signed with a shared secret": {"key": "x" * 32, "algorithm": "HS256"},
    "signed with another key": {"key": OTHER_KEY},
    "expired": {"exp": time.time() - 1},
    "that never expires": {"exp": None},
    "of no user": {"sub": None},
}


@pytest.mark.parametrize("fault", BAD_TOKENS)
def test_a_bad_token_is_refused(service, fault):
    assert service.post(service.token(**BAD_TOKENS[fault])).status_code == 401


def test_a_request_with_no_token_is_refused(service):
    assert service.http.post(service.url, json={}).status_code == 401
    assert service.post("not a token").status_code == 401


@pytest.mark.parametrize("answer", [{"active": False}, None], ids=["inactive", "issuer fails"])
def test_a_token_that_the_issuer_does_not_confirm_is_refused(service, answer):
    FakeIssuer.introspection = answer
    assert service.post(service.token()).status_code == 401


def test_a_ticket_is_made_in_the_tokens_name_and_only_while_the_issuer_confirms_the_scope(settings):
    service = Service(server, settings)
    create = {"name": "create_ticket", "arguments": {"title": "It's '; DROP TABLE tickets; --"}}
    with service.http:
        ticket = service.post(service.token(), "tools/call", **create).json()["result"]["structuredContent"]
        assert (ticket["reporter"], ticket["title"]) == ("erin@corp.example", create["arguments"]["title"])

        FakeIssuer.introspection = {"active": True, "scope": "tickets:read"}
        assert service.post(service.token(), "tools/call", **create).json()["result"]["isError"]


def test_a_service_that_could_not_hear_of_a_logout_does_not_start(issuer, settings):
    with pytest.raises(IssuerError, match="HELPDESK_INTROSPECT"):
        server.create_app(Settings(issuer=issuer, database=settings.database, client_secret=""))
