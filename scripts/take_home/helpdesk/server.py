"""The MCP server: tickets in SQLite, and for each user only the tools that their scopes allow."""

import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from mcp import types
from mcp.server import MCPServer
from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.auth.provider import AccessToken
from mcp.server.auth.settings import AuthSettings
from mcp.server.mcpserver.exceptions import ToolError
from pydantic import BaseModel, Field
from starlette.applications import Starlette

from helpdesk.auth import Issuer, Verifier
from helpdesk.settings import Settings

# The scope that each tool needs. A tool that is missing here is shown to nobody.
SCOPES = {"list_tickets": "tickets:read", "create_ticket": "tickets:write", "close_ticket": "tickets:close"}
MAX_TICKETS = 100

SCHEMA = """
CREATE TABLE IF NOT EXISTS tickets (
    id INTEGER PRIMARY KEY, title TEXT NOT NULL, status TEXT NOT NULL DEFAULT 'open', reporter TEXT NOT NULL
);
INSERT OR IGNORE INTO tickets VALUES
    (1, 'The VPN drops every hour', 'open', 'erin@corp.example'),
    (2, 'The printer jams', 'open', 'omar@corp.example'),
    (3, 'A new starter needs a laptop', 'closed', 'erin@corp.example');
"""

Status = Literal["open", "closed"]


class Ticket(BaseModel):
    id: int
    title: str
    status: Status
    reporter: str


class Tickets(BaseModel):
    tickets: list[Ticket]
    truncated: bool


def caller() -> AccessToken:
    """The verified token of the request that is being served."""
    token = get_access_token()
    if token is None:
        raise PermissionError("This server answers only over HTTP, with a token.")
    return token


class ScopedServer(MCPServer[None]):
    """Hides the tools that the caller may not use, and refuses a call to one: hiding alone stops nobody."""

    async def list_tools(self) -> list[types.Tool]:
        return [tool for tool in await super().list_tools() if SCOPES.get(tool.name) in caller().scopes]

    async def call_tool(self, name: str, *args: Any, **options: Any) -> Any:
        if SCOPES.get(name) not in caller().scopes:
            raise ToolError(f"Unknown tool: {name}")
        return await super().call_tool(name, *args, **options)


def add_tools(server: ScopedServer, database: Path) -> None:
    def run(sql: str, *values: object) -> list[Ticket]:
        with closing(sqlite3.connect(database)) as connection, connection:
            connection.row_factory = sqlite3.Row
            return [Ticket(**row) for row in connection.execute(sql, values)]

    @server.tool(annotations=types.ToolAnnotations(read_only_hint=True))
    def list_tickets(status: Status | None = None) -> Tickets:
        """List the help desk's tickets, newest first."""
        sql = "SELECT * FROM tickets WHERE status = coalesce(?, status) ORDER BY id DESC LIMIT ?"
        found = run(sql, status, MAX_TICKETS + 1)
        return Tickets(tickets=found[:MAX_TICKETS], truncated=len(found) > MAX_TICKETS)

    @server.tool()
    def create_ticket(title: Annotated[str, Field(min_length=1, max_length=200)]) -> Ticket:
        """Create a ticket in the user's name."""
        # The reporter comes from the token. As an argument, a model could be talked into naming anyone.
        sql = "INSERT INTO tickets (title, reporter) VALUES (?, ?) RETURNING *"
        return run(sql, title, caller().subject)[0]

    @server.tool()
    def close_ticket(ticket_id: Annotated[int, Field(gt=0, lt=2**63)]) -> Ticket:
        """Close a ticket."""
        closed = run("UPDATE tickets SET status = 'closed' WHERE id = ? RETURNING *", ticket_id)
        if not closed:
            raise ToolError(f"There is no ticket {ticket_id}.")
        return closed[0]


def create_app(settings: Settings | None = None) -> Starlette:
    settings = settings or Settings()
    with closing(sqlite3.connect(settings.database)) as connection:
        connection.executescript(SCHEMA)

    # The SDK answers 401 without a good token, and tells clients where to log in (RFC 9728).
    auth = AuthSettings(
        issuer_url=settings.issuer,
        resource_server_url=settings.mcp_audience,
        validate_token_resource=True,
        scopes_supported=sorted(set(SCOPES.values())),
    )
    verifier = Verifier(Issuer(settings), settings.mcp_audience)
    server = ScopedServer("helpdesk", auth=auth, token_verifier=verifier, log_level=None)
    add_tools(server, settings.database)
    url = urlsplit(settings.mcp_audience)
    return server.streamable_http_app(
        streamable_http_path=url.path or "/", host=url.hostname or "", stateless_http=True, json_response=True
    )
