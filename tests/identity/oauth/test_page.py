from urllib.parse import parse_qsl, urlsplit

import pytest
from starlette.responses import HTMLResponse

from tests.identity.oauth.outsider import Outsider
from tests.support.browser import browser, page  # noqa: F401

# ruff: noqa: F811


@pytest.fixture
def callback(stack):
    """A page of the client's. Under the name localhost, it is another origin than the login page."""
    stack.host.mount("/desk", HTMLResponse("<h1>Back at the desk</h1>"))
    return stack.url.replace("127.0.0.1", "localhost") + "/desk"


@pytest.fixture
def client(http, targets, callback):
    return Outsider(http, redirect_uris=[callback])


def log_in(page, user_id, password):
    page.get_by_label("User id").fill(user_id)
    page.get_by_label("Password").fill(password)
    page.get_by_label("Password").press("Enter")


def answer_at(page, callback):
    page.wait_for_url(f"{callback}?*")
    return dict(parse_qsl(urlsplit(page.url).query))


def test_a_user_mistypes_logs_in_and_is_sent_back_with_a_code(page, client, callback):
    page.goto(client.link(scope="items:read"))
    assert page.inner_text("#destination") == urlsplit(callback).netloc
    assert "items:read" in page.inner_text("#scopes")
    assert page.locator("dl").evaluate("list => getComputedStyle(list).display") == "grid"

    log_in(page, "analyst_duc", "mistyped")
    assert page.get_by_role("alert").inner_text() == "Wrong user id or password."
    assert page.get_by_label("User id").input_value() == "analyst_duc"
    assert "mistyped" not in page.content()

    log_in(page, "analyst_duc", "duc123")
    tokens = client.redeem(answer_at(page, callback)["code"]).json()
    assert client.call(tokens).json() == {"user": "analyst_duc", "actor": None, "scopes": ["items:read"]}


def test_deny_needs_no_password_and_gives_no_code(stack, page, client, callback):
    page.goto(client.link())
    page.get_by_role("button", name="Deny").click()
    answer = answer_at(page, callback)

    assert (answer["error"], answer["state"], answer["iss"]) == ("access_denied", "a b&c", stack.url)
    assert "code" not in answer
    assert "The user denied" in stack.audit.entries(allowed=False)[-1].reason


def test_what_a_client_or_a_user_wrote_stays_text(page, http, targets, callback):
    markup = "\"'><img src=x onerror=alert(1)>{{ 7 * 7 }}"
    page.goto(Outsider(http, client_name=markup, redirect_uris=[callback]).link(state=markup))
    log_in(page, markup, "wrong")
    page.get_by_role("alert").wait_for()

    assert page.inner_text("#client") == page.get_by_label("User id").input_value() == markup
    assert page.locator("img").count() == 0


def test_the_page_runs_no_script(page, client):
    page.goto(client.link())
    page.evaluate(
        """document.head.append(
            Object.assign(document.createElement("script"), {text: "document.title = 'ran'"}))"""
    )
    assert page.title().startswith("Log in")


def test_the_page_cannot_be_framed(stack, page, client, callback):
    frames = f'<iframe src="{client.link()}"></iframe><iframe src="{callback}"></iframe>'
    stack.host.mount("/framing", HTMLResponse(frames))
    page.goto(f"{stack.url}/framing")

    shown = [frame.content() for frame in page.main_frame.child_frames]
    assert any("Back at the desk" in each for each in shown)
    assert not any("csrf_token" in each for each in shown)


def test_going_back_after_allow_says_so_and_offers_to_end_the_access(stack, page, client, callback):
    page.goto(client.link())
    log_in(page, "analyst_duc", "duc123")
    tokens = client.redeem(answer_at(page, callback)["code"]).json()

    page.go_back()
    assert "has access now" in page.get_by_role("status").inner_text()
    assert page.get_by_role("button", name="Deny").count() == 0
    assert (client.call(tokens).status_code, stack.audit.entries(allowed=False)) == (200, [])

    page.get_by_role("button", name="End its access").click()
    page.get_by_text("that access has ended").wait_for()
    assert client.call(tokens).status_code == 401


def test_the_stacks_own_address_says_what_is_served_and_its_links_work(stack, page, http):
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(stack.url)
    for name in ("datatech-analytics-mcp", "writer_agent"):
        assert stack.url_of(name) in page.locator("dd").all_inner_texts()
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    links = [link.get_attribute("href") for link in page.get_by_role("link").all()]
    assert [http.get(link).status_code for link in links] == [200, 200]
