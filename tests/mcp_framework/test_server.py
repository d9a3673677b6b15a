import sys
from typing import Annotated

import pytest
from mcp import Client, types
from mcp.client.oauth import BearerAuth
from mcp.server import MCPServer
from mcp.server.mcpserver import Elicit, Resolve
from pydantic import BaseModel

from lib.errors import WorkshopError
from lib.identity.client import bearer
from lib.mcp_framework import McpRequestFailed, ScopedServer


async def everything(connection):
    templates = await connection.request(lambda client: client.list_resource_templates())
    items = [
        await connection.list_tools(),
        await connection.list_resources(),
        await connection.list_prompts(),
    ]
    return [[item.name for item in kind] for kind in (*items, templates.resource_templates)]


async def test_each_user_is_shown_their_own_part(mai, duc):
    assert await everything(mai) == [["find_book"], ["hours"], ["recommend"], []]
    assert await everything(duc) == [
        ["find_book", "loans"],
        ["hours", "fines"],
        ["recommend", "chase"],
        ["loans"],
    ]
    assert await duc.read_resource("library://loans/an") == "an"
    assert await mai.get_prompt("recommend", {"topic": "tea"}) == "Recommend a book on tea."


@pytest.mark.parametrize("version", ["2026-07-28", "2025-11-25"])
@pytest.mark.parametrize(
    ("method", "key", "hidden", "absent"),
    [
        ("tools/call", "name", "loans", "moans"),
        ("prompts/get", "name", "chase", "chose"),
        ("resources/read", "uri", "library://fines", "library://wines"),
        ("resources/read", "uri", "library://loans/an", "library://moans/an"),
    ],
)
async def test_a_hidden_item_looks_exactly_like_one_that_does_not_exist(
    http, mai, version, method, key, hidden, absent
):
    token = await mai.token()

    def ask(name):
        meta = {
            "io.modelcontextprotocol/protocolVersion": version,
            "io.modelcontextprotocol/clientCapabilities": {},
        }
        params = {
            key: name,
            "arguments": {"branch": "north"},
            **({"_meta": meta} if version > "2026" else {}),
        }
        headers = {
            **bearer(token),
            "Accept": "application/json, text/event-stream",
            "MCP-Protocol-Version": version,
            "Mcp-Method": method,
            "Mcp-Name": name,
        }
        answer = http.post(
            mai.url, headers=headers, json={"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        )
        return answer.status_code, answer.text.replace(name, "?")

    assert ask(hidden) == ask(absent)
    assert "Unknown" in ask(hidden)[1]


async def test_the_audit_log_tells_hidden_from_absent(stack, mai):
    await mai.call_tool("loans")
    await mai.call_tool("moans")
    assert [(entry.action, entry.reason) for entry in stack.audit.entries(allowed=False)] == [
        ("call loans", "Needs loans:read; analyst_mai holds books:read."),
        ("call moans", "It does not exist."),
    ]


async def test_a_withdrawn_scope_hides_its_tool_on_the_next_request(stack, duc):
    assert len(await duc.list_tools()) == 2
    stack.grants.withdraw_mcp("analyst_duc", "library", "loans:read")
    assert [tool.name for tool in await duc.list_tools()] == ["find_book"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (
            {"title": "x", "colour": "red"},
            "find_book has no argument colour. Its arguments are: copies, title.",
        ),
        ({"copies": 2}, "Bad arguments for find_book. title: Field required"),
        ({"title": "forbidden"}, "That shelf is closed."),
        ({"title": "crash"}, "Error executing tool find_book"),
    ],
)
async def test_a_failing_tool_says_what_a_caller_can_act_on_and_no_more(mai, arguments, message):
    with pytest.raises(McpRequestFailed) as failure:
        await mai.call("find_book", **arguments)
    assert str(failure.value) == message


async def test_a_prompt_and_a_resource_explain_a_refusal_too(server, mai):
    def refuse():
        raise WorkshopError("Come back on Monday.")

    server.prompt("shut", scope="books:read")(refuse)
    server.resource("library://shut", scope="books:read")(refuse)
    for asking in (mai.get_prompt("shut"), mai.read_resource("library://shut")):
        with pytest.raises(McpRequestFailed, match="Monday"):
            await asking


async def test_a_denial_inside_a_tool_is_audited(stack, mai):
    await mai.call_tool("find_book", {"title": "forbidden"})
    assert stack.audit.entries(allowed=False)[-1].reason == "That shelf is closed."


@pytest.mark.parametrize(
    "register",
    [
        lambda server: server.tool(),
        lambda server: server.tool(len),
        lambda server: server.tool(scope=""),
        lambda server: server.tool(scope=["a:read"]),
        lambda server: server.add_tool(len),
        lambda server: server.resource("x://y"),
        lambda server: server.prompt(),
        lambda server: server.completion(),
    ],
)
def test_an_item_without_a_scope_fails_at_registration(register):
    with pytest.raises(WorkshopError, match="scope"):
        register(ScopedServer("library"))


def test_a_server_without_scopes_is_not_served(stack):
    with pytest.raises(WorkshopError, match="ScopedServer"):
        stack.serve_mcp(MCPServer("open", log_level=None))


async def test_running_a_cell_again_replaces_what_it_defined(stack, server, mai):
    await mai.list_tools()
    server.tool("find_book", scope="books:read")(lambda: "second edition")
    server.resource("library://hours", scope="books:read", name="hours")(lambda: "Closed")
    server.prompt("recommend", scope="books:read")(lambda: "Anything.")
    stack.serve_mcp(server)
    assert await mai.call("find_book") == "second edition"
    assert await mai.read_resource("library://hours") == "Closed"
    assert await mai.get_prompt("recommend") == "Anything."


@pytest.mark.parametrize("mode", ["legacy", "auto"])
async def test_the_plain_sdk_client_works_with_and_without_a_handshake(mai, mode):
    async with Client(mai.url, auth=BearerAuth(await mai.token()), mode=mode) as client:
        result = await client.call_tool("find_book", {"title": "Kiều"})
    assert result.structured_content == {"title": "Kiều", "reader": "analyst_mai"}


async def test_a_tool_that_exits_fails_that_call_alone(server, mai):
    @server.tool(scope="books:read")
    async def leave_on_the_loop() -> None:
        sys.exit()

    @server.tool(scope="books:read")
    def leave_in_a_thread() -> None:
        sys.exit()

    for tool in ("leave_on_the_loop", "leave_in_a_thread"):
        with pytest.raises(McpRequestFailed, match=r"sys\.exit"):
            await mai.call(tool)
    assert await mai.call("find_book", title="Kiều")


async def test_bad_arguments_for_a_prompt_are_explained_and_log_no_traceback(server, mai, caplog):
    @server.prompt(scope="books:read")
    def shortlist(size: int) -> str:
        return f"Name {size} books."

    for arguments, cause in [
        ({"size": "few"}, "size: .*integer"),
        ({"size": "3", "x": "1"}, "x: Unexpected"),
    ]:
        with pytest.raises(McpRequestFailed, match=f"Bad arguments for shortlist. {cause}"):
            await mai.get_prompt("shortlist", arguments)
    assert not caplog.records


def test_the_sdk_still_has_the_private_names_that_a_scoped_server_relies_on():
    asked = []

    class Spy(MCPServer):
        def _tool_input_schema(self, name):
            asked.append(name)

    plain = Spy("plain", log_level=None)
    # If the SDK stopped calling this hook, a header error would reveal a hidden tool.
    plain._lowlevel_server.get_tool_input_schema("hidden")
    assert asked == ["hidden"]
    assert (plain._tool_manager.get_tool("x"), plain._prompt_manager.get_prompt("x")) == (None, None)
    assert (plain._resource_manager._resources, plain._resource_manager.list_templates()) == ({}, [])


async def test_a_resolver_can_ask_the_user_of_a_client_that_takes_questions(stack, server, login):
    class Days(BaseModel):
        days: int

    def ask_days():
        return Elicit("For how long?", Days)

    @server.tool(scope="books:read")
    def borrow(answer: Annotated[Days, Resolve(ask_days)]) -> int:
        return answer.days

    async def reply(context, params):
        return types.ElicitResult(action="accept", content={"days": 9})

    auth = BearerAuth(stack.credentials.derive_mcp_token(login("analyst_mai"), "library"))
    async with Client(stack.url_of("library"), auth=auth, elicitation_callback=reply) as client:
        assert (await client.call_tool("borrow")).structured_content == {"result": 9}
