import asyncio

import httpx2
import pytest
from starlette.responses import StreamingResponse

from lib.identity import Target
from lib.identity.client import bearer
from lib.web.problems import RateLimit


@pytest.fixture
def news(stack, duc):
    """A live stream of whatever is put on the returned queue."""
    queue = asyncio.Queue()

    async def events():
        yield "data: hello\n\n"
        while True:
            yield f"data: {await queue.get()}\n\n"

    stack.host.guard(
        Target("news", "mcp", "/news"), StreamingResponse(events(), media_type="text/event-stream")
    )
    stack.grants.grant_mcp("analyst_duc", "news", "news:read news:write")
    return queue


@pytest.fixture
def lines(stack, http, duc, news):
    with http.stream("GET", "/news", headers=bearer(stack.credentials.derive_token(duc, "news"))) as response:
        lines = filter(None, response.iter_lines())
        assert next(lines) == "data: hello"
        yield lines


def test_logout_closes_a_quiet_stream_and_says_why(stack, duc, lines):
    stack.logout(duc)
    assert list(lines) == [": The session of analyst_duc ended at logout. Log in again."]
    assert stack.audit.entries(allowed=False)[-1].reason.startswith("Stream closed.")


def test_nothing_more_is_sent_once_a_scope_is_withdrawn(stack, news, lines):
    stack.grants.withdraw_mcp("analyst_duc", "news", "news:read")
    stack.host.loop.run(news.put("secret"))
    assert list(lines) == [": news:read was withdrawn from analyst_duc."]


def test_stopping_the_stack_cuts_a_live_stream(stack, lines):
    stack.stop()
    with pytest.raises(httpx2.TransportError):
        list(lines)


def test_each_request_leaves_one_audit_entry(stack, http, duc):
    token = stack.credentials.derive_token(duc, "shop")
    bookmark = stack.audit.latest_id
    for path, headers in (("/shop", bearer(token)), ("/bank", bearer(token)), ("/shop", {})):
        http.get(path, headers=headers)
    assert [(each.allowed, each.user_id, each.target) for each in stack.audit.entries(after=bookmark)] == [
        (True, "analyst_duc", "shop"),
        (False, "analyst_duc", "bank"),
        (False, None, "shop"),
    ]


def test_a_token_put_in_the_path_is_not_kept_whole(stack, http, duc):
    http.get(f"/shop/{duc.token}")
    assert duc.token[:40] not in stack.audit.entries()[-1].action


def test_a_flood_is_refused_without_harming_other_users(stack, http, duc, login):
    stack.grants.grant_mcp("analyst_mai", "shop", "items:read")
    his, hers = (bearer(stack.credentials.derive_token(each, "shop")) for each in (duc, login("analyst_mai")))
    stack.identity.rate = RateLimit(2, clock=lambda: 0)
    assert [http.get("/shop", headers=his).status_code for _ in range(5)] == [200] * 4 + [429]
    assert [http.get("/shop").status_code for _ in range(5)] == [401] * 4 + [429]
    assert http.get("/shop", headers=his).headers["retry-after"] == "1"
    assert http.get("/shop", headers=hers).status_code == 200


def test_a_request_that_cannot_be_audited_gets_no_answer(stack, http, duc):
    token = stack.credentials.derive_token(duc, "shop")
    stack.audit._database.create("PRAGMA query_only = ON")
    answer = http.get("/shop", headers=bearer(token))
    assert (answer.status_code, answer.json()["error"]) == (507, "not_stored")


@pytest.mark.parametrize("name", ["datatech-analytics-mcp", "writer_agent"])
def test_a_url_with_a_final_slash_is_served_without_a_redirect(stack, http, login, name):
    token = stack.credentials.derive_token(login("analyst_duc"), name)
    headers = {"Authorization": f"Bearer {token}", "Accept": "application/json, text/event-stream"}
    request = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}
    plain, slashed = (http.post(stack.url_of(name) + end, json=request, headers=headers) for end in ("", "/"))
    assert (slashed.status_code, slashed.text) == (200, plain.text)
