from concurrent.futures import ThreadPoolExecutor

import pytest

from lib.identity.client import claims_of
from lib.identity.credentials import TOKEN_SECONDS
from lib.identity.oauth.authorize import CODE_SECONDS
from lib.identity.tokens import SESSION_SECONDS
from tests.identity.oauth.outsider import CALLBACK, CHALLENGE, VERIFIER, Outsider, error_of

INVALID_GRANT = (400, "invalid_grant")


def test_a_code_buys_a_token_for_the_one_resource(client):
    response = client.redeem(client.code())
    tokens = response.json()

    assert response.headers["cache-control"] == "no-store"
    assert client.call(tokens).json()["user"] == "analyst_duc"
    assert client.call(tokens, "/bank").status_code == 401
    assert claims_of(tokens["access_token"])["client_id"] == client.id


def test_nothing_that_a_client_gets_serves_as_the_session(client):
    tokens = client.tokens()
    assert tokens.keys() == {"access_token", "refresh_token", "token_type", "expires_in", "scope"}
    for secret in (tokens["access_token"], tokens["refresh_token"]):
        headers = {"Authorization": f"Bearer {secret}"}
        assert (
            client.http.post("/agent-credentials", json={"agent_id": "clerk"}, headers=headers).status_code
            == 401
        )


@pytest.mark.parametrize(
    ("changes", "error"),
    [
        ({"code_verifier": VERIFIER[::-1]}, "invalid_grant"),
        ({"code_verifier": CHALLENGE}, "invalid_grant"),
        ({"code_verifier": None}, "invalid_request"),
        ({"redirect_uri": CALLBACK + "/"}, "invalid_grant"),
        ({"resource": "https://other.example/shop"}, "invalid_target"),
    ],
    ids=str,
)
def test_a_code_is_bound_to_its_request(client, changes, error):
    code = client.code()
    assert error_of(client.redeem(code, **changes)) == (400, error)
    assert client.redeem(code).status_code == 200


def test_a_ticket_is_bound_to_its_client_its_resource_and_its_kind(stack, http, client):
    code, tokens, other = client.code(), client.tokens(), Outsider(http)

    assert error_of(other.redeem(code)) == error_of(other.refresh(tokens)) == INVALID_GRANT
    assert error_of(client.refresh({"refresh_token": code})) == INVALID_GRANT
    assert error_of(client.redeem(tokens["refresh_token"])) == INVALID_GRANT
    assert error_of(client.redeem(code, resource=f"{stack.url}/bank")) == (400, "invalid_target")
    assert error_of(client.refresh(tokens, resource=f"{stack.url}/bank")) == (400, "invalid_target")
    assert error_of(client.refresh(tokens, client_id="nobody")) == (401, "invalid_client")


def test_a_client_with_a_secret_must_send_it(http, targets):
    client = Outsider(http, token_endpoint_auth_method="client_secret_post")
    code, secret = client.code(), client.registered["client_secret"]
    assert error_of(client.redeem(code)) == (401, "invalid_client")

    tokens = client.redeem(code, client_secret=secret).json()
    form = {"grant_type": "refresh_token", "refresh_token": tokens["refresh_token"]}
    assert http.post("/oauth/token", data=form, auth=(client.id, "wrong")).status_code == 401
    assert http.post("/oauth/token", data=form, auth=(client.id, secret)).status_code == 200


def test_a_code_lasts_a_minute(client, clock):
    code = client.code()
    clock.ahead = CODE_SECONDS
    assert error_of(client.redeem(code)) == INVALID_GRANT


def test_a_replayed_code_revokes_all_that_it_bought_and_no_more(stack, client, clock):
    unrelated, code = client.tokens(), client.code()
    first = client.redeem(code).json()
    second = client.refresh(first).json()
    clock.ahead = 2 * CODE_SECONDS
    stack.host.oauth.sweep()

    assert error_of(client.redeem(code)) == INVALID_GRANT
    assert [client.call(tokens).status_code for tokens in (first, second, unrelated)] == [401, 401, 200]
    assert error_of(client.refresh(second)) == INVALID_GRANT


def test_someone_who_only_saw_a_spent_code_cannot_end_the_session(client):
    code = client.code()
    tokens = client.redeem(code).json()
    assert error_of(client.redeem(code, code_verifier=VERIFIER[::-1])) == INVALID_GRANT
    assert client.call(tokens).status_code == 200


def test_of_many_requests_at_once_one_gets_the_code(client):
    with ThreadPoolExecutor(6) as pool:
        responses = list(pool.map(client.redeem, [client.code()] * 6))
    assert sorted(response.status_code for response in responses) == [200] + [400] * 5


def test_a_refresh_replaces_an_expired_token(client, clock):
    old = client.tokens()
    clock.ahead = TOKEN_SECONDS
    new = client.refresh(old).json()

    assert (client.call(old).status_code, client.call(new).status_code) == (401, 200)
    assert new["refresh_token"] != old["refresh_token"]


def test_a_reused_refresh_token_ends_the_session(client):
    old = client.tokens()
    new = client.refresh(old).json()

    assert error_of(client.refresh(old)) == error_of(client.refresh(new)) == INVALID_GRANT
    assert client.call(new).status_code == 401


def test_a_refresh_may_narrow_the_scope_and_never_widens_it(stack, client):
    tokens = client.tokens()
    stack.grants.grant_mcp("analyst_duc", "shop", "gold:read")
    assert error_of(client.refresh(tokens, scope="items:read gold:read")) == (400, "invalid_scope")

    narrow = client.refresh(tokens, scope="items:read").json()
    assert client.call(narrow).json()["scopes"] == ["items:read"]
    assert client.refresh(narrow).json()["scope"] == "items:read items:write"


def test_tickets_follow_the_grants_as_they_are_now(stack, client):
    code = client.code()
    stack.grants.withdraw_mcp("analyst_duc", "shop", "items:write")
    tokens = client.redeem(code).json()
    assert tokens["scope"] == "items:read"

    stack.grants.withdraw_mcp("analyst_duc", "shop")
    assert client.call(tokens).status_code == 403
    assert error_of(client.refresh(tokens)) == INVALID_GRANT


def test_tickets_die_with_their_user(stack, client):
    code, tokens = client.code(), client.tokens()
    stack.provider.remove_user("analyst_duc")
    assert error_of(client.redeem(code)) == error_of(client.refresh(tokens)) == INVALID_GRANT


def test_no_refresh_outlives_the_session_and_its_tickets_are_swept(stack, client, clock):
    tokens = client.tokens()
    clock.ahead = SESSION_SECONDS - 300
    last = client.refresh(tokens).json()
    assert last["expires_in"] <= 300

    clock.ahead = SESSION_SECONDS
    assert error_of(client.refresh(last)) == INVALID_GRANT
    stack.identity.sweep()
    stack.host.oauth.sweep()
    assert stack.provider.database.all("SELECT * FROM oauth_tickets") == []


def test_no_secret_is_stored(stack, http, targets):
    client = Outsider(http, token_endpoint_auth_method="client_secret_basic")
    code, secret = client.code(), client.registered["client_secret"]
    tokens = client.redeem(code, client_secret=secret).json()
    stored = b"".join(
        file.read_bytes() for file in stack.host.state.path.glob("*.db*") if "shm" not in file.name
    )

    assert client.id.encode() in stored
    for each in (code, secret, tokens["refresh_token"], tokens["access_token"]):
        assert each.encode() not in stored


def test_every_step_is_audited(stack, client):
    tokens = client.tokens()
    client.refresh(tokens)
    client.refresh(tokens)
    entries = [entry for entry in stack.audit.entries() if entry.action != "derive token"]

    assert [(entry.action, entry.user_id, entry.allowed) for entry in entries] == [
        ("register client", None, True),
        ("login", "analyst_duc", True),
        ("authorize client", "analyst_duc", True),
        ("redeem code", "analyst_duc", True),
        ("redeem refresh token", "analyst_duc", True),
        ("logout", "analyst_duc", True),
        ("redeem refresh token", "analyst_duc", False),
    ]
    assert f"items:read items:write to the client {client.id} ('Desk')" in entries[2].reason
    assert "used before" in entries[-1].reason
