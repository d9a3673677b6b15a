import asyncio
import re
import threading

import pytest
from playwright.sync_api import expect

from lib.events import EventInput
from tests.events.support import PING
from tests.support.browser import WAIT_MILLISECONDS, browser, page

__all__ = ["browser", "page"]

CHUNK = "llm-output-chunk-added"

expect.set_options(timeout=WAIT_MILLISECONDS)


def log_in(page, url, user_id="analyst_duc", password="duc123"):
    response = page.goto(f"{url}/streams")
    fill_in_login(page, user_id, password)
    return response


def fill_in_login(page, user_id="analyst_duc", password="duc123"):
    page.get_by_label("User").fill(user_id)
    page.get_by_label("Password").fill(password)
    press(page, "Log in")


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def switch(page, project):
    page.get_by_label("Project").fill(project)
    press(page, "Switch")


def stored_types(api, path="/"):
    return [event["type"] for event in api.get(f"{path}?after=1").json()["events"]]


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
    expect(page.locator("#appended")).to_have_text("Stored in /team/old at offset 4.")
    switch(page, "public")
    expect(page.locator("#appended")).to_be_empty()
    assert not [url for url in urls if "eyJ" in url or "duc123" in url or not url.startswith(stack.url)]
    assert page.evaluate("localStorage.length") == 0 and page.context.cookies() == []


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
    for project, reason in (("analyst_duc", "may not use the project"), ("Đức", "cannot name a project")):
        switch(page, project)
        expect(alert).to_contain_text(reason)
        expect(page.get_by_role("status")).to_have_text("refused")
        expect(page.get_by_text("No events yet")).to_be_hidden()
        expect(page.get_by_role("button", name="Append")).to_be_hidden()
    switch(page, "viewer_nam")
    for path in ("/Sales Team", "/a/../b", "/.feed"):
        page.get_by_label("Path").fill(path)
        press(page, "Open")
        expect(alert).to_contain_text(f"“{path}” is not a path")
        expect(page.get_by_text("No events yet")).to_be_hidden()
    open_stream(page, "/new")
    expect(page.get_by_text("No events yet")).to_be_visible()
    expect(page.get_by_label("Payload")).to_have_value("[1]")
    switch(page, "public")
    expect(page.get_by_text("You may read this project, but not write")).to_be_visible()
    expect(page.get_by_role("button", name="Append")).to_be_hidden()


def test_a_long_stream_opens_at_its_end_and_pages_back(page, stack, fill):
    fill("/long", 449)
    log_in(page, stack.url)
    open_stream(page, "long/")
    first = page.locator("#events li").first
    expect(first).to_have_attribute("value", "251")
    expect(page.locator("#events li").last).to_be_in_viewport(ratio=0.9)
    steps = [("Earlier", "51"), ("Earlier", "1"), ("Later", "201"), ("Latest", "251"), ("Start", "1")]
    for button, offset in steps:
        page.get_by_role("button", name=button).click()
        expect(first).to_have_attribute("value", offset)
    for typed, offset in (("333", "333"), ("9999", "450")):
        page.get_by_label("Offset").fill(typed)
        press(page, "Go")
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
    assert page.evaluate("sessionStorage.length") == 0
    assert "logout" in [entry.action for entry in stack.audit.entries()]


@pytest.mark.parametrize("ending", ["logout", "expiry"])
def test_the_next_user_of_a_tab_finds_clean_fields(page, stack, types, ending):
    log_in(page, stack.url)
    open_stream(page, "/secret-plan")
    append(page, "secret-type", '{"secret": 1}')
    expect(types).to_have_count(2)
    if ending == "logout":
        press(page, "Log out")
    else:
        stack.logout(stack.provider.verify(page.evaluate("sessionStorage.session")))
    fill_in_login(page, "analyst_mai", "mai123")
    expect(page.get_by_text("No events yet")).to_be_visible()
    fields = page.evaluate("[...document.querySelectorAll('input, textarea')].map((field) => field.value)")
    assert not re.search("secret|analyst_duc", f"{fields} {page.url} {page.locator('body').text_content()}")


def test_a_stream_opened_while_the_stack_is_down_comes_when_it_is_back(page, restartable, types):
    stack, start_again = restartable
    log_in(page, stack.url)
    open_stream(page, "/a")
    append(page, "before")
    press(page, "/")
    expect(page.get_by_role("button", name="/a")).to_be_visible()
    stack.stop()
    press(page, "/a")
    expect(page.get_by_role("status")).to_have_text("not connected")
    expect(page.get_by_role("alert")).to_contain_text("No answer")
    expect(page.get_by_text("No events yet")).to_be_hidden()
    start_again()
    expect(types).to_have_text(["stream-initialized", "before"])
    expect(page.locator("#problem")).to_be_empty()
    append(page, "after")
    expect(types).to_have_text(["stream-initialized", "before", "after"])


def test_as_many_tabs_as_the_browser_has_connections_all_work(page, stack):
    tabs = [page, *(page.context.new_page() for _ in range(5))]
    for tab in tabs:
        log_in(tab, stack.url)
        expect(tab.get_by_role("status")).to_have_text("live")
    append(tabs[-1], "shared")
    for tab in tabs:
        expect(tab.locator("#events b").last).to_have_text("shared")


def test_a_double_click_or_a_lost_answer_stores_one_event_and_a_new_press_another(page, stack, api):
    def lose_the_answer(route):
        route.fetch()
        route.abort()

    log_in(page, stack.url)
    open_stream(page, "/a")
    page.get_by_role("button", name="Append").dblclick(delay=100)
    expect(page.locator("#appended")).to_contain_text("at offset 2")
    page.route(re.compile(r"/api/streams/a\?$"), lose_the_answer, times=1)
    append(page, "lost")
    expect(page.locator("#appended")).to_contain_text("Press Append again")
    for offset in (3, 4):
        press(page, "Append")
        expect(page.locator("#appended")).to_contain_text(f"at offset {offset}")
    assert stored_types(api, "/a") == ["ping", "lost", "lost"]


def test_clicks_and_the_focus_survive_while_streams_are_created(page, stack, api):
    def create():
        for number in range(9999, 0, -1):
            if stop.wait(0.05):
                return
            api.post(f"/a{number}", json=PING)

    api.post("/y", json=PING), api.post("/z", json=PING)
    log_in(page, stack.url)
    stop, creating = threading.Event(), threading.Thread(target=create)
    creating.start()
    try:
        for path in ("/y", "/z") * 2:
            page.get_by_role("button", name=path).hover()
            page.get_by_role("button", name=path).click(delay=300)
            expect(page.locator("#path")).to_have_text(path)
        rows = page.locator("#streams li")
        expect(rows.nth(rows.count() + 3)).to_be_attached()
        expect(page.get_by_role("button", name="/z")).to_be_focused()
    finally:
        stop.set()
        creating.join()
    assert (paths := rows.all_text_contents()) == sorted(paths)


def test_an_answer_of_many_chunks_is_shown_whole_with_its_question(page, stack, api, types):
    async def stream():
        chunks = [EventInput(type=CHUNK, payload={"request": 1, "text": word}) for word in words]
        await asyncio.gather(
            *(stack.events.append("analyst_duc", "/", each, "analyst_duc") for each in chunks)
        )

    words = [f"{number} " for number in range(1400)]
    api.post("/", json={"type": "asked"})
    stack.host.loop.run(stream())
    log_in(page, stack.url)
    expect(page.locator("#events pre")).to_have_text(["".join(words)])
    expect(types).to_have_text(["stream-initialized", "asked", CHUNK])


def test_the_row_being_read_stays_while_events_pour_in(page, stack, fill):
    fill("/long", 300)
    log_in(page, stack.url)
    open_stream(page, "/long")
    row = page.locator('#events li[value="110"]')
    row.scroll_into_view_if_needed()
    fill("/long", 1200)
    expect(page.locator("#range")).to_have_text("102–1101 of 1501")
    expect(row).to_be_in_viewport()
    page.locator("#events li").last.scroll_into_view_if_needed()
    expect(page.locator("#range")).to_have_text("1302–1501 of 1501")


def test_a_stream_has_a_url_for_a_reload_back_and_a_link(page, stack, api, types):
    api.post("/a", json={"type": "in-a"}), api.post("/b", json={"type": "in-b"})
    log_in(page, stack.url)
    press(page, "/a")
    link = page.url
    press(page, "/b")
    page.reload()
    expect(types.last).to_have_text("in-b")
    page.go_back()
    expect(types.last).to_have_text("in-a")
    other = page.context.new_page()
    other.goto(link)
    fill_in_login(other)
    expect(other.locator("#events b").last).to_have_text("in-a")


def test_an_event_is_stored_as_typed_or_refused_in_the_form(page, stack, api):
    log_in(page, stack.url)
    for kind, payload, reason in [
        ("my type", "{}", "no spaces"),
        ("note", '{"n": 1e400}', "1e400 cannot be stored"),
        ("note", '{"n": [1e-400]}', "1e-400 cannot be stored"),
        ("note", '{"n": 0.12345678901234567890123}', "0123 cannot be stored"),
    ]:
        append(page, kind, payload)
        expect(page.get_by_role("alert")).to_contain_text(reason)
    typed = '{"a":1.0,"b":-0.5,"c":123456789012345678901234567890}'
    append(page, "note", typed)
    expect(page.locator("#events pre")).to_have_text([typed])
    assert typed in api.get("/").text and stored_types(api) == ["note"]
