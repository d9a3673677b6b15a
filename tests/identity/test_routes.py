import jwt
import pytest

from lib.identity import AccessDenied, NotAuthenticated
from lib.identity.client import JWT_TYPE, TOKEN_EXCHANGE, bearer


@pytest.fixture
def exchange(stack, http, duc):
    def send(**changes):
        form = {
            "grant_type": TOKEN_EXCHANGE,
            "subject_token": duc.token,
            "subject_token_type": JWT_TYPE,
            "resource": f"{stack.url}/shop",
        }
        return http.post("/oauth/token", data={**form, **changes})

    return send


@pytest.fixture
def as_clerk(stack, duc):
    """What the clerk does with the API key that Đức called it with."""
    key = stack.credentials.derive_a2a_credentials(duc, "clerk").api_key
    secret = stack.identity.delegation.register_actor("clerk", ["shop"])

    def send(received=key, actor_secret=secret, server="shop"):
        asking = stack.host.identity_client.token_as_agent(received, actor_secret, f"{stack.url}/{server}")
        return stack.host.loop.run(asking)

    return send


def test_a_login_over_http_lasts_until_logout(http, targets):
    answer = http.post("/login", json={"user_id": "analyst_duc", "password": "duc123"})
    session = bearer(answer.json()["session_token"])
    assert answer.headers["cache-control"] == "no-store"
    assert http.post("/agent-credentials", json={"agent_id": "clerk"}, headers=session).json().keys() == {
        "api_key"
    }
    assert http.post("/logout", headers=session).status_code == 200
    assert http.post("/agent-credentials", json={"agent_id": "clerk"}, headers=session).status_code == 401


@pytest.mark.parametrize("body", [b"", b"[]", b'{"user_id": 1, "password": "hunter2"}', b"\xff"])
def test_a_malformed_login_is_explained_without_echoing_it(http, body):
    answer = http.post("/login", content=body)
    assert (answer.status_code, answer.json()["error"]) == (400, "invalid_request")
    assert "hunter2" not in answer.text


def test_a_client_finds_its_way_from_the_401_to_a_key_that_verifies_its_token(stack, http, exchange):
    challenge = http.get("/shop").headers["www-authenticate"]
    resource = http.get(challenge.split('"')[1]).json()
    server = http.get(f"{resource['authorization_servers'][0]}/.well-known/oauth-authorization-server").json()
    (key,) = http.get(server["jwks_uri"]).json()["keys"]
    token = exchange(resource=resource["resource"]).json()["access_token"]

    assert "d" not in key
    claims = jwt.decode(token, jwt.PyJWK(key), audience=f"{stack.url}/shop", issuer=server["issuer"])
    assert claims["sub"] == "analyst_duc"


def test_localhost_names_the_same_resource(stack, http, exchange):
    token = exchange(resource=f"{stack.url}/shop/".replace("127.0.0.1", "localhost")).json()["access_token"]
    assert http.get("/shop", headers=bearer(token)).status_code == 200


def test_an_exchange_may_ask_for_less(http, exchange):
    token = exchange(scope="items:read").json()["access_token"]
    assert http.get("/shop", headers=bearer(token)).json()["scopes"] == ["items:read"]


@pytest.mark.parametrize(
    ("changes", "code", "reason"),
    [
        ({"scope": "items:read vault:open"}, "invalid_scope", "asked for vault:open"),
        ({"scope": '"quoted"'}, "invalid_scope", "cannot name a scope"),
        ({"resource": "http://example.com/shop"}, "invalid_target", "must be the URL of"),
        ({"resource": "http://[bad"}, "invalid_target", "must be the URL of"),
        ({"resource": ""}, "invalid_request", "'resource' is missing"),
        ({"subject_token": "nonsense"}, "invalid_grant", "not a JWT"),
        ({"subject_token_type": "saml"}, "invalid_request", "subject_token_type"),
        ({"grant_type": "password"}, "unsupported_grant_type", "client_credentials"),
        ({"scope": ["items:read", "items:write"]}, "invalid_request", "given twice"),
    ],
)
def test_a_bad_exchange_is_refused_with_its_reason(exchange, changes, code, reason):
    answer = exchange(**changes)
    assert (answer.status_code, answer.json()["error"]) == (400, code)
    assert reason in answer.json()["error_description"]


def test_an_exchange_for_a_server_that_is_not_granted_is_refused(stack, exchange):
    answer = exchange(resource=f"{stack.url}/mcp/inventory").json()
    assert answer["error"] == "invalid_target"
    assert "analyst_duc may not call datatech-inventory-mcp" in answer["error_description"]


def test_client_credentials_buy_a_token_until_logout(stack, http, duc):
    client = http.post("/agent-credentials", json={"agent_id": "scribe"}, headers=bearer(duc.token)).json()
    grant = {"grant_type": "client_credentials"}
    in_body = http.post("/oauth/token", data={**grant, **client}).json()
    in_header = http.post("/oauth/token", data=grant, auth=tuple(client.values())).json()
    for answer in (in_body, in_header):
        assert http.get("/scribe", headers=bearer(answer["access_token"])).json()["user"] == "analyst_duc"
    wrong = http.post("/oauth/token", data={**grant, **client, "client_id": "admin_thiem.scribe"})
    assert (wrong.status_code, wrong.json()["error"]) == (401, "invalid_client")
    stack.logout(duc)
    assert "Log in again" in http.post("/oauth/token", data={**grant, **client}).text


def test_credentials_are_given_only_for_a_granted_agent(http, login, targets):
    session = bearer(login("analyst_mai").token)
    asked = [
        http.post("/agent-credentials", json={"agent_id": name}, headers=session)
        for name in ("clerk", "shop")
    ]
    assert [answer.status_code for answer in asked] == [403, 404]


def test_an_agent_acts_with_the_rights_of_its_caller_until_its_own_grant_goes(stack, http, as_clerk):
    token = as_clerk()
    assert http.get("/shop", headers=bearer(token)).json() == {
        "user": "analyst_duc",
        "actor": "clerk",
        "scopes": ["items:read", "items:write"],
    }
    assert stack.audit.entries(target="shop")[-1].actor == "clerk"
    stack.grants.withdraw_agent("analyst_duc", "clerk")
    assert http.get("/shop", headers=bearer(token)).status_code == 403


def test_an_agent_cannot_stretch_what_it_received(stack, duc, as_clerk):
    with pytest.raises(AccessDenied, match="not registered to use bank"):
        as_clerk(server="bank")
    with pytest.raises(NotAuthenticated, match="is for porter"):
        as_clerk(received=stack.credentials.derive_a2a_credentials(duc, "porter").api_key)


def test_a_user_cannot_pose_as_the_agent(stack, duc, as_clerk, exchange):
    with pytest.raises(NotAuthenticated, match="no registered agent"):
        as_clerk(actor_secret="guess")
    assert exchange(subject_token=stack.credentials.derive_a2a_credentials(duc, "clerk").api_key).is_error
