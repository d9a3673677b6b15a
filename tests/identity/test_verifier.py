import base64
import json

import jwt
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lib.errors import WorkshopError
from lib.identity import (
    AccessDenied,
    CredentialFactory,
    GrantRegistry,
    IdentityProvider,
    NotAuthenticated,
    Refused,
    TokenVerifier,
)
from lib.identity.client import bearer, claims_of


def refusal(response):
    return response.status_code, response.json()["error_description"]


def with_claims(token, **changes):
    header, _, signature = token.split(".")
    payload = base64.urlsafe_b64encode(json.dumps({**claims_of(token), **changes}).encode()).rstrip(b"=")
    return f"{header}.{payload.decode()}.{signature}"


def resigned(token, key, algorithm):
    return jwt.encode(claims_of(token), key, algorithm, headers={"typ": "at+jwt"})


@pytest.fixture
def token(stack, duc):
    return stack.credentials.derive_mcp_token(duc, "shop")


@pytest.fixture(params=["bearer", "api key", "oauth token"])
def call(request, stack, http, duc, token):
    """A request that works, with each kind of credential. It returns the target's name and the response."""
    client = stack.credentials.derive_a2a_credentials(duc, "scribe")
    target, headers = {
        "bearer": ("shop", bearer(token)),
        "api key": ("clerk", {"X-API-Key": stack.credentials.derive_a2a_credentials(duc, "clerk").api_key}),
        "oauth token": (
            "scribe",
            bearer(stack.credentials.token_for_client(client.client_id, client.client_secret)),
        ),
    }[request.param]

    def send():
        return http.get(f"/{target}", headers=headers)

    send.target = target
    assert send().json()["user"] == "analyst_duc"
    return send


@pytest.mark.parametrize(
    ("forge", "reason"),
    [
        (lambda token: with_claims(token, sub="admin_thiem"), "was edited"),
        (lambda token: resigned(token, None, "none"), "not signed with ES256"),
        (lambda token: resigned(token, "k" * 32, "HS256"), "not signed with ES256"),
        (lambda token: resigned(token, IdentityProvider().key.private, "ES256"), "another stack made it"),
        (lambda token: token[:20], "not a JWT"),
        (lambda token: token + "A" * 9000, "not a JWT"),
    ],
    ids=["edited", "unsigned", "other algorithm", "other key", "cut short", "huge"],
)
def test_a_forged_token_is_refused(http, token, forge, reason):
    status, said = refusal(http.get("/shop", headers=bearer(forge(token))))
    assert status == 401
    assert reason in said


def test_an_expired_token_is_refused_though_it_was_accepted_before(http, clock, token):
    assert http.get("/shop", headers=bearer(token)).status_code == 200
    clock.ahead = 601
    assert refusal(http.get("/shop", headers=bearer(token))) == (
        401,
        "The token has expired. Derive a new one from your session.",
    )


def test_a_token_for_one_server_is_refused_by_another(stack, http, token):
    status, said = refusal(http.get("/bank", headers=bearer(token)))
    assert status == 401
    assert f"audience is {stack.url}/shop" in said


def test_a_session_token_is_no_bearer_for_mcp(http, duc):
    status, said = refusal(http.post("/mcp/analytics", headers=bearer(duc.token)))
    assert status == 401
    assert "session token opens nothing" in said


def test_a_derived_token_is_no_session(stack, http, token):
    assert (
        http.post("/agent-credentials", json={"agent_id": "clerk"}, headers=bearer(token)).status_code == 401
    )
    with pytest.raises(NotAuthenticated, match="needs the session token"):
        stack.credentials.derive_mcp_token(token, "bank")


def test_logout_bites_on_the_next_request(stack, duc, call):
    stack.logout(duc)
    assert refusal(call()) == (401, "The session of analyst_duc ended at logout. Log in again.")


def test_the_end_of_the_hour_bites_on_the_next_request(clock, call):
    clock.ahead = 3601
    assert refusal(call()) == (401, "The session of analyst_duc has expired. Log in again.")


def test_a_withdrawn_grant_bites_on_the_next_request(stack, call):
    stack.grants.withdraw("analyst_duc", call.target)
    status, said = refusal(call())
    assert status == 403
    assert f"analyst_duc may not call {call.target}. The grants cover: " in said


def test_api_key_for_one_agent_is_refused_by_another(stack, http, duc):
    key = stack.credentials.derive_a2a_credentials(duc, "clerk").api_key
    assert "is for clerk, not porter" in refusal(http.get("/porter", headers={"X-API-Key": key}))[1]


def test_an_api_key_with_an_edited_part_is_refused(stack, http, duc):
    stack.grants.grant_agent("admin_thiem", "clerk")
    key = stack.credentials.derive_a2a_credentials(duc, "clerk").api_key
    assert key.startswith("sk.analyst_duc.clerk.")
    assert duc.session_id not in key
    for path, edited in (
        ("/clerk", key.replace("analyst_duc", "admin_thiem")),
        ("/porter", key.replace("clerk", "porter")),
    ):
        assert refusal(http.get(path, headers={"X-API-Key": edited}))[0] == 401


def test_a_credential_in_the_wrong_scheme_is_refused(stack, http, duc):
    key = stack.credentials.derive_a2a_credentials(duc, "clerk").api_key
    token = stack.credentials.derive_token(duc, "clerk")
    secret = stack.credentials.derive_a2a_credentials(duc, "scribe").client_secret
    assert "needs an API key" in refusal(http.get("/clerk", headers=bearer(key)))[1]
    assert refusal(http.get("/clerk", headers={"X-API-Key": token}))[0] == 401
    assert "Authorization: Bearer" in refusal(http.get("/scribe", headers={"X-API-Key": secret}))[1]
    with pytest.raises(WorkshopError, match="asks for the scheme 'oauth2'"):
        stack.credentials.derive_a2a_credentials(duc, "scribe", "api_key")


def test_a_streams_token_reaches_only_granted_projects(stack, login):
    token = stack.credentials.derive_streams_token(login("viewer_nam"))
    verify = stack.identity.verifier.verify
    assert verify(token, "streams").project == "viewer_nam"
    assert verify(token, "streams", "public").scopes == {"streams:read"}
    with pytest.raises(AccessDenied, match="may not use the project analyst_duc"):
        verify(token, "streams", "analyst_duc")


@pytest.fixture(scope="module")
def ana():
    provider = IdentityProvider()
    provider.add_user("ana", "secret")
    return provider, provider.login("ana", "secret")


scope_sets = st.frozensets(st.sampled_from(["a:read", "a:write", "b:read", "b:write"]))


@given(then=scope_sets.filter(bool), now=scope_sets)
def test_rights_are_the_scopes_that_both_the_token_and_the_grants_hold(ana, then, now):
    provider, session = ana
    grants = GrantRegistry()
    grants.grant_mcp("ana", "shop", then)
    token = CredentialFactory(provider, grants).derive_mcp_token(session, "shop")
    grants.withdraw_mcp("ana", "shop")
    for scope in now:
        grants.grant_mcp("ana", "shop", scope)
    try:
        rights = TokenVerifier(provider, grants).verify(token, "shop").scopes
    except AccessDenied:
        rights = None
    assert rights == ((then & now) or None)


@given(credential=st.text() | st.from_regex(r"(sk\.|eyJ)[\w.-]*", fullmatch=True))
def test_no_made_up_text_passes_for_a_credential(ana, credential):
    with pytest.raises(Refused):
        TokenVerifier(ana[0], GrantRegistry()).verify(credential, "shop")
