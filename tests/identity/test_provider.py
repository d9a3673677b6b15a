import dataclasses
import threading

import pytest

from lib.errors import WorkshopError
from lib.identity import (
    CredentialFactory,
    GrantRegistry,
    IdentityProvider,
    NotAuthenticated,
    SessionEnded,
    TokenVerifier,
    provider,
    seed_lab_users,
)
from lib.identity.client import claims_of
from lib.identity.provider import FREE_ATTEMPTS
from lib.web.problems import TooManyRequests


def test_the_public_classes_work_without_a_stack():
    idp, grants = IdentityProvider(), GrantRegistry()
    seed_lab_users(idp, grants)
    factory, verifier = CredentialFactory(idp, grants), TokenVerifier(idp, grants)
    session = idp.login("analyst_mai", "mai123")
    token = factory.derive_mcp_token(session, "datatech-analytics-mcp")
    key = factory.derive_a2a_credentials(session, "analytics_agent", "apiKey").api_key

    assert verifier.verify(token, "datatech-analytics-mcp").scopes == {"revenue:read", "products:read"}
    assert verifier.verify(key, "analytics_agent").user_id == "analyst_mai"
    idp.revoke(session)
    with pytest.raises(SessionEnded):
        verifier.verify(token, "datatech-analytics-mcp")


def test_a_session_lasts_one_hour(stack, clock, login):
    session = login("admin_thiem")
    assert session.roles == ("admin", "analyst")
    clock.ahead = 3500
    assert stack.provider.verify(session) == session
    clock.ahead = 3601
    with pytest.raises(SessionEnded, match=r"expired\. Log in again"):
        stack.provider.verify(session)


def test_a_user_id_may_be_typed_with_capitals_and_spaces(stack):
    assert stack.login(" Analyst_Duc ", "duc123").user_id == "analyst_duc"


@pytest.mark.parametrize("user_id", ["analyst_duc", "nobody", "\ud800", "x" * 100_000], ids=range(4))
def test_a_wrong_password_and_an_unknown_user_get_the_same_answer(stack, user_id):
    with pytest.raises(NotAuthenticated, match=r"^Wrong user id or password\.$"):
        stack.login(user_id, "guess")


def test_a_password_typed_as_the_user_id_stays_out_of_the_audit_log(stack):
    with pytest.raises(NotAuthenticated):
        stack.login("duc123", "analyst_duc")
    (entry,) = stack.audit.entries(allowed=False)
    assert "duc123" not in repr(entry)


@pytest.mark.parametrize("edit", [{"user_id": "admin_thiem"}, {"roles": ("admin",)}, {"session_id": "0"}])
def test_an_edited_session_object_is_refused(stack, login, edit):
    forged = dataclasses.replace(login("viewer_nam"), **edit)
    with pytest.raises(NotAuthenticated, match="was edited"):
        stack.credentials.derive_mcp_token(forged, "datatech-analytics-mcp")


def test_logging_out_ends_that_session_alone(stack, login):
    first, second = login("analyst_duc"), login("analyst_duc")
    stack.logout(first)
    stack.logout(first)
    assert stack.provider.verify(second) == second
    with pytest.raises(SessionEnded, match="logout"):
        stack.provider.verify(first)


def test_repeated_wrong_passwords_are_slowed_more_and_more(stack, clock):
    def guess():
        with pytest.raises(NotAuthenticated):
            stack.login("analyst_duc", "guess")

    stack.provider.clock = lambda: 1e9 + clock.ahead
    for _ in range(FREE_ATTEMPTS):
        guess()
    with pytest.raises(TooManyRequests, match="in 2 s"):
        stack.login("analyst_duc", "duc123")
    assert stack.login("analyst_mai", "mai123")
    clock.ahead += 2
    guess()
    with pytest.raises(TooManyRequests, match="in 4 s"):
        stack.login("analyst_duc", "guess")
    clock.ahead += 4
    assert stack.login("analyst_duc", "duc123")
    guess()


def test_other_requests_are_served_while_a_login_is_hashing(stack, http, monkeypatch):
    hashing, finish = threading.Event(), threading.Event()

    def slow_match(password, stored):
        hashing.set()
        return finish.wait(30)

    stack.login("analyst_duc", "duc123")  # From now on there is a stored hash to match.
    monkeypatch.setattr(provider, "password_matches", slow_match)
    body = {"user_id": "analyst_duc", "password": "duc123"}
    logging_in = threading.Thread(target=http.post, args=["/login"], kwargs={"json": body})
    logging_in.start()
    assert hashing.wait(30)
    assert http.get("/health", timeout=10).status_code == 200
    assert logging_in.is_alive()
    finish.set()
    logging_in.join(30)


def test_the_state_folder_holds_no_password_and_no_secret(stack, duc):
    key = stack.credentials.derive_a2a_credentials(duc, "clerk").api_key
    client = stack.credentials.derive_a2a_credentials(duc, "scribe")
    stored = b"".join(file.read_bytes() for file in stack.host.state.path.glob("*.db*"))
    assert b"$argon2id$" in stored
    for secret in ("duc123", key.rpartition(".")[2], client.client_secret, duc.token):
        assert secret.encode() not in stored


def test_a_token_never_outlasts_its_session(stack, clock, duc):
    fresh = claims_of(stack.credentials.derive_mcp_token(duc, "shop"))
    clock.ahead = 3500
    late = claims_of(stack.credentials.derive_mcp_token(duc, "shop"))
    assert fresh["exp"] - fresh["iat"] == 600
    assert late["exp"] == duc.expires_at.timestamp()


def test_the_sweep_deletes_what_has_expired_and_nothing_else(stack, clock, duc, login):
    stack.credentials.derive_a2a_credentials(duc, "clerk")
    stack.identity.verifier.revoke("old", int(clock()) + 600)
    clock.ahead = 3601
    key = stack.credentials.derive_a2a_credentials(login("analyst_duc"), "clerk").api_key
    stack.identity.sweep()
    tables = ("sessions", "agent_secrets", "revoked_tokens")
    assert [stack.provider.database.one(f"SELECT count(*) FROM {table}")[0] for table in tables] == [1, 1, 0]
    assert stack.identity.verifier.verify(key, "clerk").user_id == "analyst_duc"


def test_a_name_that_would_blur_an_api_key_is_refused(stack):
    with pytest.raises(WorkshopError, match="cannot name a user"):
        stack.provider.add_user("a.b", "secret")


def test_a_user_id_or_a_password_that_is_not_text_is_explained(stack):
    for attempt in (stack.login, stack.provider.add_user):
        for typed in (("ana", 123), (123, "secret")):
            with pytest.raises(WorkshopError, match="in quotes"):
                attempt(*typed)


def test_a_user_id_in_place_of_a_session_says_where_to_get_one(stack):
    client, run = stack.host.identity_client, stack.host.loop.run
    for attempt in (
        stack.logout,
        lambda session: run(client.logout(session)),
        lambda session: run(client.token_for(session, stack.url)),
        lambda session: run(client.agent_credentials(session, "writer_agent")),
    ):
        with pytest.raises(NotAuthenticated, match="SessionToken that login returned"):
            attempt("analyst_duc")
