import httpx2
import jwt
import pytest

from lib.errors import WorkshopError
from lib.identity import redact
from lib.identity.client import ACCESS_TOKEN_TYPE, JWT_TYPE, TOKEN_EXCHANGE, bearer, claims_of
from lib.stack import Stack
from tests.identity.oauth.outsider import Outsider

# Tokens name these URLs. Nothing is ever sent to them.
NOTES, HELPER = "https://notes.example/mcp", "https://helper.example/"
INACTIVE = {"active": False}


@pytest.fixture
def notes(stack):
    service = stack.identity.resources.register("notes", NOTES)
    stack.grants.grant_mcp("analyst_duc", "notes", "notes:read notes:write")
    return service


@pytest.fixture
def helper(stack, notes, targets):
    service = stack.identity.resources.register("helper", HELPER, kind="agent", servers=["notes", "clerk"])
    stack.grants.grant_agent("analyst_duc", "helper")
    return service


def introspect(http, service, token):
    login = (service.client_id, service.client_secret)
    return http.post("/oauth/introspect", data={"token": token}, auth=login).json()


def exchange(http, token, resource, service=None, **more):
    kind = ACCESS_TOKEN_TYPE if service else JWT_TYPE
    form = {"grant_type": TOKEN_EXCHANGE, "subject_token": token, "subject_token_type": kind}
    login = (service.client_id, service.client_secret) if service else None
    return http.post("/oauth/token", data={**form, "resource": resource, **more}, auth=login).json()


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_a_service_verifies_its_token_from_the_metadata_alone(stack, http, duc, notes, host):
    http.base_url = issuer = stack.url.replace("127.0.0.1", host)
    token = exchange(http, duc.token, NOTES + "/")["access_token"]
    metadata = http.get("/.well-known/oauth-authorization-server").json()
    key = jwt.PyJWKSet.from_dict(http.get(metadata["jwks_uri"]).json())[
        jwt.get_unverified_header(token)["kid"]
    ]

    claims = jwt.decode(token, key, audience=NOTES, issuer=metadata["issuer"])
    assert (claims["sub"], claims["scope"]) == ("analyst_duc", "notes:read notes:write")
    assert metadata["introspection_endpoint"] == f"{issuer}/oauth/introspect"
    assert http.get("/shop", headers=bearer(token)).status_code == 401


def test_the_browser_login_gives_a_token_for_an_outside_service(http, notes):
    client = Outsider(http)
    client.resource = NOTES
    assert introspect(http, notes, client.tokens()["access_token"])["aud"] == NOTES


def test_introspection_shows_a_withdrawal_and_a_logout_at_once(stack, http, duc, notes):
    token = stack.credentials.derive_token(duc, "notes")
    assert introspect(http, notes, token)["scope"] == "notes:read notes:write"
    stack.grants.withdraw_mcp("analyst_duc", "notes", "notes:write")
    answer = introspect(http, notes, token)
    assert (answer["active"], answer["sub"], answer["scope"]) == (True, "analyst_duc", "notes:read")
    stack.logout(duc)
    assert introspect(http, notes, token) == INACTIVE
    entries = [entry for entry in stack.audit.entries(target="notes") if entry.action == "introspect"]
    assert [entry.allowed for entry in entries] == [True, True, False]


def test_a_service_learns_nothing_of_a_token_that_is_not_its_own(stack, http, duc, notes, helper, clock):
    own = stack.credentials.derive_token(duc, "notes")
    others = [stack.credentials.derive_token(duc, name) for name in ("helper", "shop")]
    key = stack.credentials.derive_a2a_credentials(duc, "clerk").api_key
    for token in [*others, key, duc.token, own[:-4] + "AAAA", "é"]:
        assert introspect(http, notes, token) == INACTIVE
    clock.ahead = 601
    assert introspect(http, notes, own) == INACTIVE


def test_introspection_needs_the_services_current_secret(stack, http, duc, notes, helper):
    token = stack.credentials.derive_token(duc, "notes")
    again = stack.identity.resources.register("notes", NOTES)
    for login in [None, ("notes", ""), ("notes", helper.client_secret), ("notes", notes.client_secret)]:
        answer = http.post("/oauth/introspect", data={"token": token}, auth=login)
        assert (answer.status_code, answer.json()["error"]) == (401, "invalid_client")
    assert introspect(http, again, token)["active"]
    stack.identity.resources.remove("notes")
    assert introspect(http, again, token)["error"] == "invalid_client"


def test_an_outside_agent_exchanges_its_callers_token_towards_its_own_servers(
    stack, http, duc, notes, helper
):
    received = stack.credentials.derive_token(duc, "helper")
    token = exchange(http, received, NOTES, helper, scope="notes:read")["access_token"]
    answer = introspect(http, notes, token)
    assert (answer["sub"], answer["act"], answer["scope"]) == ("analyst_duc", {"sub": "helper"}, "notes:read")
    assert "access_token" in exchange(http, received, NOTES, actor_token=helper.client_secret)

    assert exchange(http, received, stack.url_of("shop"), helper)["error"] == "invalid_target"
    assert exchange(http, token, NOTES, helper)["error"] == "invalid_grant"
    assert exchange(http, received, NOTES)["error"] == "invalid_grant"
    stack.grants.withdraw_agent("analyst_duc", "helper")
    assert introspect(http, notes, token) == INACTIVE


def test_an_agent_that_asks_for_api_keys_takes_a_bearer_only_from_an_exchange(stack, http, duc, helper):
    received = stack.credentials.derive_token(duc, "helper")
    token = exchange(http, received, stack.url_of("clerk"), helper)["access_token"]
    assert http.get("/clerk", headers=bearer(token)).json()["actor"] == "helper"
    assert http.get("/porter", headers=bearer(token)).status_code == 401
    assert http.get("/clerk", headers=bearer(stack.credentials.derive_token(duc, "clerk"))).status_code == 401


def test_a_fronted_service_gets_a_token_that_opens_nothing_on_the_stack(stack, http, duc, notes):
    resources = stack.identity.resources
    scribe = resources.register("scribe", HELPER, kind="agent", servers=["notes"], fronted=True)
    at_the_front = stack.credentials.derive_token(duc, "scribe")
    token = resources.token_for(stack.identity.verifier.verify(at_the_front, "scribe"))

    assert introspect(http, scribe, token)["aud"] == HELPER
    assert introspect(http, scribe, at_the_front) == INACTIVE
    assert http.get("/scribe", headers=bearer(token)).status_code == 401
    assert claims_of(exchange(http, token, NOTES, scribe)["access_token"])["act"] == {"sub": "scribe"}
    resources.remove("scribe")
    assert http.get("/scribe", headers=bearer(at_the_front)).status_code == 200


def test_a_faulty_registration_names_its_fault_and_changes_nothing(stack, notes):
    for changes, told in [
        ({"url": "http://notes.example/mcp"}, "Use https"),
        ({"url": "https://me:secret@notes.example/"}, "no password"),
        ({"url": "https://notes.example/#a"}, "fragment"),
        ({"url": "127.0.0.1:9001"}, "Use https"),
        ({"url": "http://127.0.0.1:99999"}, "Use https"),
        ({"url": f"{stack.url}/mcp/analytics"}, "own port"),
        ({"url": NOTES + "/"}, "notes is already served"),
        ({"name": "writer_agent"}, "already served"),
        ({"name": "My notes"}, "a-z"),
        ({"kind": "streams"}, "no kind"),
        ({"servers": ["analytics"]}, "datatech-analytics-mcp"),
        ({"secret": "short"}, "16 characters"),
        ({"secret": notes.client_secret}, "its own secret"),
    ]:
        with pytest.raises(WorkshopError, match=told):
            stack.identity.resources.register(**{"name": "other", "url": HELPER, **changes})
    assert stack.identity.directory.get("other") is None
    assert stack.provider.database.all("SELECT name FROM resources") == [("notes",)]


def test_only_an_admin_registers_over_http_and_it_outlives_a_restart(tmp_path, database):
    asked = {"url": NOTES, "grants": {"analyst_mai": ["notes:read"]}}
    with Stack(state=tmp_path, database=database) as stack:
        admin, mai = stack.login("admin_thiem", "admin456"), stack.login("analyst_mai", "mai123")
        with httpx2.Client(base_url=stack.url, trust_env=False) as http:
            assert http.put("/resources/notes", json=asked).status_code == 401
            assert http.put("/resources/notes", json=asked, headers=bearer(mai.token)).status_code == 403
            http.headers.update(bearer(admin.token))
            mistyped = http.put("/resources/notes", json={**asked, "grants": {"mai": ["notes:read"]}})
            assert (mistyped.status_code, "analyst_mai" in mistyped.text) == (400, True)
            secret = http.put("/resources/notes", json=asked).json()["client_secret"]
    assert not any(secret.encode() in file.read_bytes() for file in tmp_path.iterdir())

    with Stack(state=tmp_path, database=database) as stack:
        form = {
            "token": stack.credentials.derive_token(mai, "notes"),
            "client_id": "notes",
            "client_secret": secret,
        }
        with httpx2.Client(base_url=stack.url, trust_env=False) as http:
            assert http.post("/oauth/introspect", data=form).json()["scope"] == "notes:read"
            assert http.delete("/resources/notes", headers=bearer(mai.token)).status_code == 403
            assert http.delete("/resources/writer_agent", headers=bearer(admin.token)).status_code == 404
            assert http.delete("/resources/notes", headers=bearer(admin.token)).status_code == 200
            assert http.post("/oauth/introspect", data=form).status_code == 401


def test_an_email_address_works_as_a_user_id_with_every_credential(stack, http, notes, targets):
    erin = "erin.o+test@corp.example"
    stack.provider.add_user(erin, "secret")
    stack.grants.grant_mcp(erin, "notes", "notes:read")
    for agent in ("clerk", "scribe"):
        stack.grants.grant_agent(erin, agent)
    session = stack.login(" Erin.O+test@Corp.example", "secret")

    assert introspect(http, notes, exchange(http, session.token, NOTES)["access_token"])["sub"] == erin
    key = stack.credentials.derive_a2a_credentials(session, "clerk").api_key
    assert http.get("/clerk", headers={"X-API-Key": key}).json()["user"] == erin
    assert key[-20:] not in redact(f"It is {key}.")
    made = stack.credentials.derive_a2a_credentials(session, "scribe")
    grant = {"grant_type": "client_credentials"}
    token = http.post("/oauth/token", data=grant, auth=(made.client_id, made.client_secret)).json()
    assert http.get("/scribe", headers=bearer(token["access_token"])).json()["user"] == erin
