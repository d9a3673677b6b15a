import asyncio
from typing import Annotated

import pytest
from mcp.types import ToolAnnotations
from pydantic import BaseModel, Field

from lib.identity import AccessDenied, current_caller
from lib.mcp_framework import ANY_SCOPE, ScopedServer


class Book(BaseModel):
    title: str
    reader: str


@pytest.fixture
def server(stack):
    """A library. Mai may read books; Đức may also see loans."""
    server = ScopedServer("library")

    @server.tool(scope="books:read", annotations=ToolAnnotations(read_only_hint=True))
    def find_book(title: str, copies: int = 1) -> Book:
        """Find a book."""
        if title == "forbidden":
            raise AccessDenied("That shelf is closed.")
        if title == "crash":
            raise RuntimeError("the password is hunter2")
        return Book(title=title, reader=current_caller().user_id)

    @server.tool(scope="loans:read")
    async def loans(branch: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Branch"})]) -> int:
        await asyncio.sleep(60)
        return 0

    server.resource("library://hours", scope=ANY_SCOPE, name="hours")(lambda: "Mở cửa 9–17")
    server.resource("library://fines", scope="loans:read", name="fines")(lambda: "A lot")
    server.resource("library://loans/{reader}", scope="loans:read", name="loans")(lambda reader: reader)
    server.prompt("recommend", scope="books:read")(lambda topic: f"Recommend a book on {topic}.")
    server.prompt("chase", scope="loans:read")(lambda: "Chase late loans.")
    stack.serve_mcp(server)
    stack.grants.grant_mcp("analyst_mai", "library", "books:read")
    stack.grants.grant_mcp("analyst_duc", "library", "books:read loans:read")
    return server


@pytest.fixture
def mai(stack, login, server):
    return stack.connect(login("analyst_mai"), "library")


@pytest.fixture
def duc(stack, login, server):
    return stack.connect(login("analyst_duc"), "library")
