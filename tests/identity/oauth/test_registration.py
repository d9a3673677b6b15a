import httpx2
import pytest

from lib.identity.oauth import clients
from lib.stack import Stack
from lib.web.loopback import client_options
from lib.web.problems import RateLimit
from tests.identity.oauth.outsider import CALLBACK, Outsider, error_of, register


def test_a_client_learns_what_was_registered_for_it(http):
    response = register(http, grant_types=["implicit"], logo_uri="https://client.example/logo.png")
    answer = response.json()

    assert (response.status_code, response.headers["cache-control"]) == (201, "no-store")
    assert answer.pop("client_id") != register(http).json()["client_id"]
    assert answer == {
        "client_name": "Desk",
        "redirect_uris": [CALLBACK],
        "token_endpoint_auth_method": "none",
        "grant_types": ["authorization_code", "refresh_token"],
        "response_types": ["code"],
    }


@pytest.mark.parametrize(
    ("metadata", "refusal"),
    [
        ({"redirect_uris": [CALLBACK, "javascript:alert(1)"]}, (400, "invalid_redirect_uri")),
        ({"redirect_uris": []}, (400, "invalid_redirect_uri")),
        ({"redirect_uris": CALLBACK}, (400, "invalid_redirect_uri")),
        ({"redirect_uris": [CALLBACK] * 11}, (400, "invalid_redirect_uri")),
        ({"client_name": "n" * 201}, (400, "invalid_client_metadata")),
        ({"token_endpoint_auth_method": "private_key_jwt"}, (400, "invalid_client_metadata")),
        ({"padding": "p" * clients.MAX_BYTES}, (413, "invalid_client_metadata")),
    ],
)
def test_bad_metadata_is_refused_and_audited(stack, http, metadata, refusal):
    assert error_of(register(http, **metadata)) == refusal
    assert [(entry.action, entry.allowed) for entry in stack.audit.entries()] == [("register client", False)]


def test_a_body_that_is_no_json_object_is_refused(http):
    for body in (b"", b"[]", b"\xff", b'{"client_name": "\\ud800", "redirect_uris": ["app:/"]}'):
        assert error_of(http.post("/oauth/register", content=body)) == (400, "invalid_client_metadata")


def test_a_name_loses_its_control_characters(http):
    assert register(http, client_name="Bàn\nlàm \u202eviệc").json()["client_name"] == "Bàn làm việc"
    assert register(http, client_name=None).json()["client_name"] == "Unnamed client"


def test_registration_has_a_rate_limit(monkeypatch, request):
    monkeypatch.setattr(clients, "RateLimit", lambda rate: RateLimit(rate, clock=lambda: 0))
    http = request.getfixturevalue("http")
    assert [register(http).status_code for _ in range(51)] == [201] * 50 + [429]


def test_a_flood_pushes_out_only_the_oldest_unapproved_clients(monkeypatch, http, client):
    monkeypatch.setattr(clients, "MAX_CLIENTS", 3)
    client.code()
    flood = [Outsider(http) for _ in range(4)]
    assert [each.ask().status_code for each in [client, *flood]] == [200, 400, 400, 200, 200]


def test_a_stack_full_of_approved_clients_takes_no_more(monkeypatch, http, client):
    monkeypatch.setattr(clients, "MAX_CLIENTS", 1)
    client.code()
    assert error_of(register(http)) == (429, "too_many_requests")


def test_unused_clients_are_forgotten_first(stack, http, client, clock):
    unused = Outsider(http)
    client.code()

    clock.ahead = clients.UNAPPROVED_SECONDS
    stack.host.oauth.sweep()
    assert (client.ask().status_code, unused.ask().status_code) == (200, 400)

    clock.ahead = clients.IDLE_SECONDS
    stack.host.oauth.sweep()
    assert "not registered" in client.ask().text


def test_clients_tickets_and_revocations_survive_a_restart(tmp_path):
    def connect(stack):
        return httpx2.Client(base_url=stack.url, timeout=60, **client_options(stack.url))

    with Stack(state=tmp_path) as stack, connect(stack) as http:
        client = Outsider(http, "/mcp/analytics")
        kept, revoked = client.tokens(), client.tokens()
        client.revoke(revoked["refresh_token"])

    with Stack(state=tmp_path) as stack, connect(stack) as client.http:
        assert client.refresh(kept).json()["scope"] == kept["scope"]
        assert error_of(client.refresh(revoked)) == (400, "invalid_grant")
