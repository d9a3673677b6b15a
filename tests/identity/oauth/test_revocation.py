import pytest

from lib.identity import SessionEnded
from tests.identity.oauth.outsider import Outsider, error_of


def test_revoking_a_refresh_token_ends_its_access_tokens_and_no_others(stack, client):
    tokens, unrelated = client.tokens(), client.tokens()
    assert client.revoke(tokens["refresh_token"], token_type_hint="access_token").status_code == 200

    assert (client.call(tokens).status_code, client.call(unrelated).status_code) == (401, 200)
    assert error_of(client.refresh(tokens)) == (400, "invalid_grant")
    assert [entry.user_id for entry in stack.audit.entries() if entry.action == "revoke token"] == [
        "analyst_duc"
    ]


def test_revocation_reaches_what_an_agent_got_in_exchange(stack, http, targets):
    client = Outsider(http, "/scribe")
    tokens, delegation = client.tokens(), stack.identity.delegation
    actor = delegation.register_actor("scribe", ["shop"])
    delegated = {"access_token": delegation.exchange(tokens["access_token"], actor, "shop")}
    assert client.call(delegated, "/shop").status_code == 200

    client.revoke(tokens["refresh_token"])
    assert client.call(delegated, "/shop").status_code == 401


def test_revoking_an_access_token_ends_that_one_alone(client):
    tokens = client.tokens()
    client.revoke(tokens["access_token"])
    assert client.call(tokens).status_code == 401
    assert client.call(client.refresh(tokens).json()).status_code == 200


def test_only_its_own_client_revokes_a_refresh_token(http, client):
    tokens = client.tokens()
    assert error_of(Outsider(http).revoke(tokens["refresh_token"])) == (400, "invalid_grant")
    assert error_of(client.revoke(tokens["refresh_token"], client_id=None)) == (401, "invalid_client")
    assert client.refresh(tokens).status_code == 200


def test_whoever_holds_a_derived_token_an_api_key_or_a_session_can_revoke_it(stack, http, duc):
    token = stack.credentials.derive_mcp_token(duc, "shop")
    key = stack.credentials.derive_a2a_credentials(duc, "clerk").api_key
    uses = [(token, "/shop", {"Authorization": f"Bearer {token}"}), (key, "/clerk", {"X-API-Key": key})]
    for credential, path, headers in uses:
        assert http.get(path, headers=headers).status_code == 200
        http.post("/oauth/revoke", data={"token": credential})
        assert http.get(path, headers=headers).status_code == 401

    stack.provider.verify(duc)
    http.post("/oauth/revoke", data={"token": duc.token})
    with pytest.raises(SessionEnded):
        stack.provider.verify(duc)


def test_an_unknown_token_is_no_error_and_a_missing_one_is(client):
    assert [client.revoke(token).status_code for token in ("nonsense", "é.é.é", None)] == [200, 200, 400]
