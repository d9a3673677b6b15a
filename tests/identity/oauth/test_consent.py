from contextlib import closing

import httpx2
import pytest

from lib.stack import Stack
from tests.identity.oauth.outsider import CALLBACK, VERIFIER, Outsider, answer_in, submit


def open_sessions(stack):
    return stack.provider.database.one("SELECT count(*) FROM sessions WHERE NOT ended")[0]


def test_the_client_gets_a_code_its_state_and_the_issuer_and_nothing_else(stack, http, client):
    response = submit(http, client.ask())
    answer = answer_in(response)

    assert response.headers["location"].startswith(f"{CALLBACK}?")
    assert "set-cookie" not in response.headers
    assert answer.pop("code")
    assert answer == {"state": "a b&c", "iss": stack.url}


@pytest.mark.parametrize(
    "changes",
    [
        {"client_id": "nobody"},
        {"client_id": None},
        {"redirect_uri": None},
        {"redirect_uri": CALLBACK + "/"},
        {"redirect_uri": CALLBACK + "?next=1"},
        {"redirect_uri": CALLBACK.replace("3000", "99999")},
        {"redirect_uri": CALLBACK.replace("127.0.0.1", "localhost")},
        {"redirect_uri": "https://other.example/callback"},
        {"redirect_uri": [CALLBACK, "https://other.example/callback"]},
    ],
    ids=str,
)
def test_a_bad_client_or_redirect_uri_is_told_to_the_user_with_no_redirect(client, changes):
    page = client.ask(**changes)
    assert (page.status_code, page.headers.get("location")) == (400, None)
    assert "This login link does not work" in page.text
    assert "href" not in page.text and "<form" not in page.text


@pytest.mark.parametrize(
    ("changes", "error"),
    [
        ({"code_challenge": None}, "invalid_request"),
        ({"code_challenge": "short"}, "invalid_request"),
        ({"code_challenge_method": None}, "invalid_request"),
        ({"code_challenge_method": "plain", "code_challenge": VERIFIER}, "invalid_request"),
        ({"response_type": "token"}, "unsupported_response_type"),
        ({"resource": None}, "invalid_target"),
        ({"resource": "https://other.example/shop"}, "invalid_target"),
        ({"scope": "<b>"}, "invalid_scope"),
    ],
    ids=str,
)
def test_any_other_fault_goes_back_to_the_client(stack, client, changes, error):
    answer = answer_in(client.ask(**changes))
    assert (answer["error"], answer["state"], answer["iss"]) == (error, "a b&c", stack.url)


def test_an_agent_that_takes_api_keys_is_no_resource(stack, client):
    assert answer_in(client.ask(resource=f"{stack.url}/clerk"))["error"] == "invalid_target"


def test_a_faulty_link_leaves_this_machine_only_by_a_click(http, targets):
    page = Outsider(http, redirect_uris=["https://client.example/back"]).ask(response_type="token")
    assert page.status_code == 400
    assert 'href="https://client.example/back?error=unsupported_response_type' in page.text


def test_a_form_without_its_token_or_its_cookie_logs_nobody_in(stack, http, client):
    page = client.ask()
    refused = [submit(http, page, csrf_token=token) for token in ("", "é" * 64)]
    http.cookies.clear()
    refused += [submit(http, page), submit(http, page)]

    assert [response.status_code for response in refused] == [403] * 4
    assert open_sessions(stack) == 0
    assert "code" in answer_in(submit(http, refused[-1]))


def test_a_forms_token_fits_no_other_request(http, client):
    token = client.ask().text.split('"csrf_token" value="')[1].partition('"')[0]
    assert submit(http, Outsider(http).ask(), csrf_token=token).status_code == 403


def test_a_form_posted_by_another_page_is_refused(stack, http, client):
    page = client.ask()
    for origin in ("http://127.0.0.1:3000", "https://other.example", "null"):
        assert submit(http, page, headers={"Origin": origin}).status_code == 403
    assert submit(http, page, headers={"Origin": stack.url}).status_code == 303


def test_two_open_tabs_both_work(http, client):
    tabs = [client.ask(state="one"), client.ask(state="two")]
    assert [answer_in(submit(http, tab))["state"] for tab in tabs] == ["one", "two"]


def test_the_cookie_reaches_no_script_and_no_other_route(client):
    _, *attributes = client.ask().headers["set-cookie"].split("; ")
    assert set(attributes) == {"HttpOnly", "Path=/oauth/authorize", "SameSite=lax"}


def test_an_earlier_login_approves_nothing_later(http, client):
    client.code()
    assert submit(http, client.ask(), password="").status_code == 400


def test_guessing_on_the_page_is_slowed_like_any_login(stack, http, client):
    now = stack.provider.clock()
    stack.provider.clock = lambda: now
    page = client.ask()
    tries = [submit(http, page, password="guess") for _ in range(6)]

    assert [response.status_code for response in tries] == [400] * 5 + [429]
    assert "Too many wrong passwords" in tries[-1].text


@pytest.mark.parametrize(
    ("user_id", "scope", "told"),
    [
        ("viewer_nam", None, "viewer_nam may not call shop"),
        ("analyst_duc", "gold:read", "none of these scopes"),
    ],
)
def test_a_user_without_the_rights_is_told_and_keeps_no_session(stack, http, client, user_id, scope, told):
    page = submit(http, client.ask(scope=scope), user_id)
    assert page.status_code == 403
    assert told in page.text
    assert open_sessions(stack) == 0
    assert [(entry.user_id, entry.target) for entry in stack.audit.entries(allowed=False)] == [
        (user_id, "shop")
    ]


@pytest.mark.parametrize(
    ("asked", "given"),
    [
        (None, "items:read items:write"),
        ("offline_access", "items:read items:write"),
        ("items:read offline_access", "items:read"),
        ("items:read gold:read", "items:read"),
    ],
)
def test_a_client_gets_what_it_asked_for_as_far_as_the_user_holds_it(client, asked, given):
    assert client.tokens(scope=asked)["scope"] == given


def test_a_loopback_client_may_come_back_on_another_port_than_it_registered(http, client):
    moved = CALLBACK.replace("3000", "3001")
    response = submit(http, client.ask(redirect_uri=moved))
    assert response.headers["location"].startswith(f"{moved}?")
    assert client.redeem(answer_in(response)["code"], redirect_uri=moved).status_code == 200


@pytest.mark.parametrize("first", ["allow", "deny"])
@pytest.mark.parametrize("second", ["allow", "deny"])
def test_a_form_that_is_sent_again_says_how_it_was_answered_and_changes_nothing(
    stack, http, client, first, second, monkeypatch
):
    monkeypatch.setattr("lib.identity.oauth.authorize.DOUBLE_CLICK_SECONDS", -1)
    form = client.ask()
    answer_in(submit(http, form, decision=first))
    bookmark, sessions = stack.audit.latest_id, open_sessions(stack)

    again = submit(http, form, decision=second)
    assert "already been answered" in again.text
    assert ("It was allowed" if first == "allow" else "It was denied") in again.text
    assert (stack.audit.entries(after=bookmark), open_sessions(stack)) == ([], sessions)


@pytest.mark.parametrize("decision", ["allow", "deny"])
def test_a_double_click_takes_one_answer_to_the_client(stack, http, client, decision, monkeypatch):
    monkeypatch.setattr("lib.identity.oauth.authorize.DOUBLE_CLICK_SECONDS", 600)
    form = client.ask()
    first = answer_in(submit(http, form, decision=decision))
    bookmark = stack.audit.latest_id
    assert answer_in(submit(http, form, decision=decision)) == first
    assert stack.audit.entries(after=bookmark) == []
    if decision == "allow":
        client.redeem(first["code"]).raise_for_status()
        assert "already been answered" in submit(http, form).text


def test_a_form_that_was_left_open_over_a_restart_still_works(tmp_path, database):
    with Stack(state=tmp_path, database=database) as first:
        http = httpx2.Client(base_url=first.url, trust_env=False)
        client = Outsider(http, "/mcp/analytics")
        allow, deny = client.ask(state="one"), client.ask(state="two")
    with Stack(state=tmp_path, database=database, port=http.base_url.port), closing(http):
        assert answer_in(submit(http, deny, decision="deny"))["error"] == "access_denied"
        assert "code" in answer_in(submit(http, allow))
