import pytest
from playwright.sync_api import expect

from tests.events.support import PING
from tests.support.browser import WAIT_MILLISECONDS, browser, page

__all__ = ["browser", "page"]

expect.set_options(timeout=WAIT_MILLISECONDS)


def log_in(page, url, user_id="analyst_duc", password="duc123"):
    response = page.goto(f"{url}/streams")
    page.get_by_label("User").fill(user_id)
    page.get_by_label("Password").fill(password)
    page.get_by_role("button", name="Log in").click()
    return response


def open_stream(page, path):
    page.get_by_label("Path").fill(path)
    page.get_by_role("button", name="Open").click()
    expect(page.get_by_role("status")).to_have_text("live")


def append(page, kind, payload="{}"):
    page.get_by_label("Type").fill(kind)
    page.get_by_label("Payload").fill(payload)
    page.get_by_role("button", name="Append").click()


@pytest.fixture
def types(page):
    return page.locator("#events b")


def test_a_user_browses_streams_watches_events_arrive_and_appends_one(page, stack, api, types):
    urls = []
    page.on("request", lambda request: urls.append(request.url))
    api.post("/team/old", json=PING)
    log_in(page, stack.url)
    page.get_by_role("button", name="/team/old").click()
    expect(types).to_have_text(["stream-initialized", "ping"])
    api.post("/team/old", json={"type": "later"})
    api.post("/new", json=PING)
    expect(page.locator("#streams li")).to_have_text(["/", "/new", "/team", "/team/old"])
    append(page, "typed", '{"text": "Đà Nẵng", "id": 9007199254740993}')
    expect(types).to_have_text(["stream-initialized", "ping", "later", "typed"])
    expect(page.locator("#events pre")).to_contain_text("9007199254740993")
    assert api.get("/team/old?after=3").json()["events"][0]["payload"] == {"text": "Đà Nẵng", "id": 2**53 + 1}
    assert not [url for url in urls if "eyJ" in url or "duc123" in url or not url.startswith(stack.url)]
    assert page.evaluate("[localStorage.length, sessionStorage.length, document.cookie]") == [0, 0, ""]


def test_payloads_and_types_are_text_under_a_strict_policy(page, stack, api):
    markup = "<img/src=x/onerror=document.title='ran'>"
    api.post("/", json={"type": markup, "payload": {markup: markup}, "metadata": {"m": markup}})
    policy = log_in(page, stack.url).headers["content-security-policy"]
    expect(page.locator("#events li").last).to_contain_text(markup)
    assert page.locator("#events").text_content().count(markup) == 4
    assert (page.locator("img").count(), page.title()) == (0, "Event streams")
    assert "default-src 'none'" in policy and "unsafe" not in policy


def test_a_run_of_chunks_is_one_row_of_text_and_a_short_payload_is_one_line(page, stack, api):
    def chunk(request, text):
        api.post("/", json={"type": "llm-output-chunk-added", "payload": {"request": request, "text": text}})

    api.post("/", json={"type": "asked", "payload": {"a": 1, "b": 2}})
    chunk(2, "Xin")
    chunk(2, " <i>chào")
    log_in(page, stack.url)
    texts = page.locator("#events pre")
    expect(texts).to_have_text(['{"a":1,"b":2}', "Xin <i>chào"])
    chunk(2, "!")
    chunk(9, "Next")
    expect(texts).to_have_text(['{"a":1,"b":2}', "Xin <i>chào!", "Next"])
    expect(page.locator("#events li > :first-child")).to_have_text(["1", "2", "3-5", "6"])


def test_each_refusal_is_explained_and_what_was_typed_is_kept(page, stack):
    alert = page.get_by_role("alert")
    log_in(page, stack.url, password="wrong")
    expect(alert).to_contain_text("Wrong user id or password")
    log_in(page, stack.url, "viewer_nam", "nam789")
    for payload, reason in (("{oops", "not JSON"), ("[1]", "must be an object")):
        append(page, "note", payload)
        expect(alert).to_contain_text(reason)
        expect(page.get_by_label("Payload")).to_have_value(payload)
    for project, reason in (("analyst_duc", "may not use the project"), ("public", "needs streams:write")):
        page.get_by_label("Project").fill(project)
        page.get_by_role("button", name="Switch").click()
        append(page, "note")
        expect(alert).to_contain_text(reason)


def test_a_long_stream_opens_at_its_end_and_pages_back(page, stack, fill):
    fill("/long", 449)
    log_in(page, stack.url)
    open_stream(page, "long/")
    first = page.locator("#events li").first
    expect(first).to_have_attribute("value", "251")
    for button, offset in (("Earlier", "51"), ("Earlier", "1"), ("Latest", "251")):
        page.get_by_role("button", name=button).click()
        expect(first).to_have_attribute("value", offset)


def test_the_page_outlives_its_token_and_asks_for_a_login_when_the_session_ends(page, stack, types):
    log_in(page, stack.url)
    open_stream(page, "/a")
    clock = stack.provider.clock
    stack.provider.clock = lambda: clock() + 700
    append(page, "late")
    expect(types).to_have_text(["stream-initialized", "late"])
    stack.provider.clock = lambda: clock() + 4000
    expect(page.get_by_role("alert")).to_contain_text("Log in again")
    expect(page.get_by_label("Password")).to_be_visible()
    expect(types).to_have_count(0)


def test_logging_out_ends_the_session(page, stack):
    log_in(page, stack.url)
    with page.expect_response("**/logout"):
        page.get_by_role("button", name="Log out").click()
    assert "logout" in [entry.action for entry in stack.audit.entries()]
