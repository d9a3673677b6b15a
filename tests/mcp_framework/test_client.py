import asyncio
import time

import pytest

from lib.errors import WorkshopError
from lib.identity import AccessDenied, SessionEnded
from lib.identity.client import RenewingToken
from lib.mcp_framework import McpRequestFailed
from lib.mcp_framework.tools import langchain_tools, resource_context


async def test_users_who_call_at_once_each_get_their_own_answer(mai, duc):
    answers = await asyncio.gather(
        *(user.call("find_book", title=f"#{n}") for n, user in enumerate([mai, duc] * 30))
    )
    assert answers == [
        {"title": f"#{n}", "reader": reader} for n, reader in enumerate(["analyst_mai", "analyst_duc"] * 30)
    ]


async def test_a_token_renews_itself_until_the_session_ends(stack, mai, duc):
    first = await mai.token()
    stack.provider.clock = lambda: time.time() + 1800
    assert await mai.list_tools()
    assert await mai.token() != first
    stack.provider.clock = lambda: time.time() + 3601
    with pytest.raises(SessionEnded, match="Log in again"):
        await mai.list_tools()


async def test_a_refusal_keeps_its_reason_and_harms_no_other_user(stack, mai, duc):
    token = await mai.token()

    async def the_same_token():
        return token

    stack.grants.withdraw_mcp("analyst_mai", "library")
    with pytest.raises(AccessDenied, match="analyst_mai may not call library"):
        await stack.mcp_clients.connect(mai.url, RenewingToken(the_same_token)).list_tools()
    assert await duc.list_tools()


async def test_a_stack_that_stops_during_a_call_gives_one_readable_error(stack, duc):
    await duc.list_tools()
    call = asyncio.ensure_future(duc.call("loans", branch="north"))
    async with asyncio.timeout(30):
        while not any(entry.action == "call loans" for entry in stack.audit.entries()):
            await asyncio.sleep(0.01)
        stack.stop()
        with pytest.raises(WorkshopError, match="stack has stopped"):
            await call
    with pytest.raises(WorkshopError, match="stack has stopped"):
        await duc.list_tools()


async def test_a_langchain_tool_works_with_and_without_await_and_reports_errors_to_the_model(mai):
    (tool,) = await langchain_tools(mai)
    expected = '{"title":"Kiều","reader":"analyst_mai"}'
    assert await tool.ainvoke({"title": "Kiều"}) == tool.invoke({"title": "Kiều"}) == expected
    assert tool.metadata == {"read_only": True}
    failed = await tool.ainvoke({"type": "tool_call", "id": "1", "name": tool.name, "args": {}})
    assert failed.status == "error"
    assert "title: Field required" in failed.content


async def test_the_prompt_context_holds_only_readable_resources(mai):
    assert await resource_context(mai) == '<resource uri="library://hours">\nMở cửa 9–17\n</resource>'


@pytest.mark.parametrize("title", ["\ud83d", {"\ud83d": 1}, object()], ids=["value", "key", "object"])
async def test_an_argument_that_cannot_be_sent_is_an_error_for_the_model_and_harms_nobody(mai, duc, title):
    (tool,) = await langchain_tools(mai)
    assert "cannot be sent" in await tool.ainvoke({"title": title})
    assert await duc.call("find_book", title="😀") == {"title": "😀", "reader": "analyst_duc"}


async def test_any_request_that_cannot_be_sent_says_so(mai):
    for request in (
        mai.call("find_book", title="Kiều", copies=10**5000),
        mai.get_prompt("recommend", {"topic": "\ud83d"}),
        mai.read_resource("library://\ud83d"),
    ):
        with pytest.raises(McpRequestFailed, match="cannot be sent"):
            await request


async def test_a_client_that_died_is_replaced_on_the_next_call(mai, duc):
    with pytest.raises(WorkshopError):
        await mai.request(lambda client: client.call_tool("find_book", {"title": "\ud83d"}))
    assert await duc.list_tools()
