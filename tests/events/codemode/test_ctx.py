import gzip
from contextlib import asynccontextmanager

import pytest
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response, StreamingResponse

from lib.errors import WorkshopError
from lib.events.codemode.context import PAGE_EVENTS
from lib.web.server import listen, serving
from tests.events.agent_support import PATH, add, next_after, run
from tests.events.support import of_type


def endless(status=200, **headers):
    return StreamingResponse(iter(lambda: b"x" * 65536, None), status, headers)


@asynccontextmanager
async def site(received):
    async def app(scope, receive, send):
        request = Request(scope, receive)
        received.append((request.method, scope["path"], await request.body()))
        replies = {
            "/to": lambda: RedirectResponse(request.query_params["url"], 302),
            "/circle": lambda: RedirectResponse("/circle"),
            "/endless": endless,
            "/endless-redirect": lambda: endless(302, location="/"),
            "/packed": lambda: Response(
                gzip.compress(b"x" * 20_000_000), headers={"Content-Encoding": "gzip"}
            ),
        }
        await replies.get(scope["path"], lambda: PlainTextResponse("Xin chào"))()(scope, receive, send)

    with listen() as listener:
        async with serving(app, listener):
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"


@pytest.fixture
async def sites(monkeypatch):
    """The URL of an allowed site, that of one off the list, and the requests that each has received."""
    allowed_got, other_got = [], []
    async with site(allowed_got) as allowed, site(other_got) as other:
        monkeypatch.setenv("ALLOWED_HOSTS", allowed.removeprefix("http://"))
        yield allowed, other, allowed_got, other_got


async def test_fetch_reaches_an_allowed_host_through_a_redirect(codemode, client, sites):
    allowed, _, received, _ = sites
    code = f"r = await ctx.fetch('{allowed}/to?url=/page', 'POST', json={{'a': 1}})\n"
    code += "print(r['status'], r['text'])"
    async with codemode():
        assert (await run(client, code))["output"] == "200 Xin chào\n"
    assert received == [("POST", "/to", b'{"a":1}'), ("GET", "/page", b"")]


async def test_a_fetch_past_a_guard_gets_a_clear_result_and_the_next_block_runs(codemode, client, sites):
    allowed, other, _, other_got = sites
    refused = {
        f"'{other}'": "not on the allow-list",
        f"'{allowed}/to?url={other}'": "not on the allow-list",
        f"'{allowed}', headers={{'Host': 'localhost'}}": "Host header",
        "'no-url'": "whole http or https URL",
        f"'{allowed}/circle'": "more than 5 times",
        f"'{allowed}/endless'": "limit of 1 MB",
        f"'{allowed}/endless-redirect'": "limit of 1 MB",
        f"'{allowed}/packed'": "limit of 1 MB",
    }
    async with codemode():
        for arguments, reason in refused.items():
            assert reason in (await run(client, f"await ctx.fetch({arguments})"))["error"]
        assert (await run(client, f"await ctx.fetch('{allowed}')"))["success"]
    assert other_got == []


async def test_a_block_appends_as_its_user_and_reads_it_back(codemode, client):
    code = """
await ctx.streams.append({"type": "note", "payload": {"n": 1}}, "../bob")
print([(e["type"], e["payload"]) for e in await ctx.streams.read("../bob", after=1)])
"""
    async with codemode():
        assert (await run(client, code))["output"] == "[('note', {'n': 1})]\n"
    (note,) = await of_type(client, "/agents/bob", "note")
    assert (note.author, note.cause.origin) == ("analyst_duc", f"{PATH}@2")


async def test_read_and_latest_look_past_whole_pages(codemode, client, fill):
    await add(client, "note", "/long", n=1)
    await add(client, "note", "/long", n=2)
    fill("/long", 2 * PAGE_EVENTS + 5)
    code = """
print((await ctx.streams.latest("note", "/long"))["payload"], await ctx.streams.latest("none", "/long"))
after = 0
while page := await ctx.streams.read("/long", after):
    after = page[-1]["offset"]
print(after)
"""
    async with codemode():
        assert (await run(client, code))["output"] == f"{{'n': 2}} None\n{2 * PAGE_EVENTS + 8}\n"


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ("{'type': 'x'}, '../../../up'", "above the root"),
        ("{'type': 'stream-paused'}", "Only the service"),
        ("{'type': 'x', 'idempotency_key': 'k'}", "no more"),
    ],
)
async def test_a_block_cannot_append_what_it_should_not(codemode, client, arguments, reason):
    async with codemode():
        assert reason in (await run(client, f"await ctx.streams.append({arguments})"))["error"]


async def test_a_block_does_not_read_another_users_events(codemode, workshop_of, client_of):
    duc = workshop_of("analyst_duc", "public")
    await add(duc.client, "note", "/board", text="mine")
    await add(client_of("analyst_mai", "public"), "note", "/board", text="hers")
    async with codemode(workshop=duc):
        code = "print(await ctx.streams.read('/board'), await ctx.streams.latest('note', '/board'))"
        output = (await run(duc.client, code))["output"]
    assert (output.count("mine"), output.count("hers")) == (2, 0)


async def test_a_block_that_adds_itself_again_is_paused(codemode, client, monkeypatch):
    monkeypatch.setattr("lib.events.service.loop_guard.MAX_CHAIN", 10)
    code = """
me = await ctx.streams.latest("codemode-block-added")
await ctx.streams.append({"type": me["type"], "payload": me["payload"]})
"""
    async with codemode():
        block = await add(client, "codemode-block-added", code=code)
        assert "chain" in (await next_after(client, block, "stream-paused")).payload["reason"]


async def test_mcp_tools_are_called_with_the_users_rights(codemode, workshop_of):
    listing = "print([tool['name'] for tool in await ctx.mcp.list_tools()])"
    query = "print((await ctx.mcp.call('execute_sql', {'query': 'SELECT count(*) FROM regions'}))['rows'])"
    duc, mai = workshop_of("analyst_duc"), workshop_of("analyst_mai")
    async with codemode(workshop=duc), codemode(workshop=mai):
        assert "execute_sql" in (await run(duc.client, listing))["output"]
        assert "3" in (await run(duc.client, query))["output"]
        schema = "print(await ctx.mcp.read_resource('datatech://schema'))"
        assert "regions" in (await run(duc.client, schema))["output"]
        assert "analyst_duc" in (await run(duc.client, "await ctx.mcp.list_tools('inventory')"))["error"]
        assert "cannot name" in (await run(duc.client, "await ctx.mcp.list_tools('../api/streams')"))["error"]
        assert "execute_sql" not in (await run(mai.client, listing))["output"]
        assert "Unknown tool" in (await run(mai.client, query))["error"]


async def test_a_block_calls_a_tool_that_changes_data_only_if_the_author_names_it(
    codemode, workshop_of, stack
):
    admin = workshop_of("admin_thiem")
    listing = "print([tool['name'] for tool in await ctx.mcp.list_tools('inventory')])"
    restock = "await ctx.mcp.call('request_restock', {'product': 'Pebble Mouse', 'quantity': 5}, 'inventory')"

    def restocks():
        return [entry for entry in stack.audit.entries() if "request_restock" in entry.action]

    async with codemode(workshop=admin, allowed_tools={"analytics": ["request_restock"]}):
        names = (await run(admin.client, listing))["output"]
        assert "stock_summary" in names and "request_restock" not in names
        assert (
            "allowed_tools={'inventory': ['request_restock']}" in (await run(admin.client, restock))["error"]
        )
    assert not restocks()
    async with codemode(workshop=admin, allowed_tools={"inventory": ["request_restock"]}):
        assert "request_restock" in (await run(admin.client, listing))["output"]
        assert (await run(admin.client, restock))["success"]
    assert len(restocks()) == 1
    with pytest.raises(WorkshopError, match="a list for each server"):
        codemode(allowed_tools={"inventory": "request_restock"})
