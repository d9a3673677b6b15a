import base64
import re

import pytest
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command
from mcp import Client, types
from mcp.server import MCPServer

from lib.errors import WorkshopError
from lib.mcp_framework.tools import NOT_APPROVED, NOT_CHANGED, langchain_tools, resource_context

PIXEL = base64.b64encode(b"not much of a picture").decode()


@pytest.fixture
def lent(server):
    """The loans that were made, by a tool that changes something."""
    loans = []

    def describe(title, days, request_id):
        if title == "Kiều":
            raise WorkshopError("Kiều is out.")
        if title == "crash":
            raise RuntimeError("the password is hunter2")
        return f"Lend {title} for {days} days"

    @server.tool(scope="books:read", preview=describe, idempotency_key="request_id")
    def lend(title: str, days: int = 14, request_id: str = "") -> str:
        loans.append((title, request_id))
        return "Lent."

    return loans


@pytest.fixture
async def ask_to_lend(mai, lent):
    """Start a plain graph on one call of `lend`. Give its first result, and a function to resume it."""
    builder = StateGraph(MessagesState).add_node("tools", ToolNode(await langchain_tools(mai)))
    graph = builder.add_edge(START, "tools").compile(InMemorySaver())
    config = {"configurable": {"thread_id": "1"}}

    async def start(**arguments):
        call = AIMessage("", tool_calls=[{"name": "lend", "args": arguments, "id": "1"}])
        first = await graph.ainvoke({"messages": [call]}, config)
        return first, lambda decision: graph.ainvoke(Command(resume={"type": decision}), config)

    return start


async def test_a_change_waits_for_a_yes_to_a_question_in_words(stack, ask_to_lend, lent):
    first, resume = await ask_to_lend(title="Số đỏ")
    assert first["__interrupt__"][0].value["question"] == "Lend Số đỏ for 14 days"
    assert lent == []
    assert "call lend" not in [entry.action for entry in stack.audit.entries()]
    assert (await resume("approve"))["messages"][-1].text == "Lent."
    assert len(lent) == 1


async def test_anything_but_a_yes_changes_nothing(ask_to_lend, lent):
    _, resume = await ask_to_lend(title="Số đỏ")
    assert (await resume("edit"))["messages"][-1].text == NOT_APPROVED
    assert lent == []


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ({"title": "Kiều"}, "Kiều is out."),
        ({"title": "Số đỏ", "days": "many"}, "Bad arguments for lend. days: "),
        ({"title": "crash"}, "Error previewing tool lend"),
    ],
)
async def test_a_call_that_would_fail_asks_for_no_approval(ask_to_lend, lent, arguments, reason):
    first, _ = await ask_to_lend(**arguments)
    assert "__interrupt__" not in first and lent == []
    assert first["messages"][-1].text.startswith(f"{NOT_CHANGED} {reason}")
    assert "hunter2" not in first["messages"][-1].text


async def test_two_approvals_get_two_keys_whatever_the_model_sent(mai, ask_to_lend, lent):
    for _ in range(2):
        _, resume = await ask_to_lend(title="Số đỏ", request_id="same")
        await resume("approve")
    assert len({key for _, key in lent} - {"same"}) == 2
    assert "request_id" not in (await langchain_tools(mai))[-1].args


async def test_a_preview_of_a_tool_that_offers_none_does_not_run_it(mai):
    result = await mai.call_tool("find_book", {"title": "Kiều"}, meta={"workshop/preview": True})
    assert (result.is_error, result.content[0].text) == (True, "find_book offers no preview.")


async def test_a_plain_client_gives_tools_whose_images_and_files_reach_the_model():
    server = MCPServer("plain", log_level=None)
    server.resource("note://hello", name="hello")(lambda: "Xin chào")

    @server.tool()
    def scan() -> types.CallToolResult:
        page = types.TextResourceContents(uri="scan://1", text="Page one")
        archive = types.BlobResourceContents(uri="scan://all", blob=PIXEL, mime_type="application/zip")
        image = types.ImageContent(data=PIXEL, mime_type="image/png")
        files = [types.EmbeddedResource(resource=each) for each in (page, archive)]
        return types.CallToolResult(content=[*files, image])

    async with Client(server) as client:
        (tool,) = await langchain_tools(client)
        text, image = await tool.ainvoke({})
        assert "Xin chào" in await resource_context(client)
    assert text["text"].startswith("Page one\n[The file scan://all (application/zip), which is not text]")
    assert image == {"type": "image", "base64": PIXEL, "mime_type": "image/png"}


async def test_every_tool_gets_a_name_of_its_own_that_a_model_api_accepts():
    server, names = MCPServer("plain", log_level=None), ["a_b", "a.b", "x" * 100, "x" * 101]
    for name in names:
        server.tool(name)(lambda own=name: own)
    async with Client(server) as client:
        tools = await langchain_tools(client)
        assert [await tool.ainvoke({}) for tool in tools] == names
    assert tools[0].name == "a_b" and len({tool.name for tool in tools}) == len(names)
    assert all(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", tool.name) for tool in tools)


async def test_resources_that_would_swamp_the_prompt_are_left_out_and_counted():
    server = MCPServer("plain", log_level=None)
    server.resource("note://huge", name="huge")(lambda: "x" * 200_000)
    for number in range(60):
        server.resource(f"note://{number}", name=str(number))(lambda: "Xin chào")
    async with Client(server) as client:
        context = await resource_context(client)
    assert context.count("Xin chào") == 49 and "xxx" not in context
    assert context.endswith("12 of the server's resources did not fit here.")


async def test_the_model_reads_a_tools_own_words_and_a_program_gets_its_data(server, mai):
    @server.tool(scope="books:read")
    def shelf() -> types.CallToolResult:
        words = types.TextContent(text="Three books, of which the first is A.")
        return types.CallToolResult(content=[words], structured_content={"books": ["A", "B", "C"]})

    tool = (await langchain_tools(mai))[-1]
    message = await tool.ainvoke({"type": "tool_call", "name": "shelf", "args": {}, "id": "1"})
    assert (message.text, message.artifact) == ("Three books, of which the first is A.", {"books": [*"ABC"]})
