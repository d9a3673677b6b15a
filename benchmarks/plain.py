"""Our tool functions on a plain SDK server, with no token, scope or audit. As a program, it speaks stdio."""

import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from mcp.server import MCPServer
from mcp.server.mcpserver.resources import TextResource

from benchmarks.servers import on_loopback
from lib.datatech.company import Company
from lib.datatech.database import describe, readable_tables
from lib.datatech.servers import COMPANY, RULES
from lib.datatech.servers.analytics import analytics_server

TOOLS = ["query_revenue", "list_products", "execute_sql"]
RESOURCES = {
    "company": COMPANY,
    "rules": RULES,
    "schema": describe(readable_tables({"revenue:read", "products:read"})),
}


def build(company: Company) -> MCPServer[None]:
    server = MCPServer[None]("plain", log_level=None)
    for tool in analytics_server("ours", company)._tool_manager.list_tools():
        if tool.name in TOOLS:
            server.add_tool(tool.fn, tool.name, description=tool.description, annotations=tool.annotations)
    for name, text in RESOURCES.items():
        server.add_resource(TextResource(uri=f"datatech://{name}", name=name, text=text))
    return server


@contextmanager
def plain_server(database: Path) -> Iterator[str]:
    """Serve it in the SDK's quickest HTTP mode, and give its URL."""
    with closing(Company(database)) as company:
        server = build(company)
        app = server.streamable_http_app(json_response=True, stateless_http=True)
        with on_loopback(app, server.session_manager.run()) as url:
            yield f"{url}/mcp"


if __name__ == "__main__":
    with closing(Company(Path(sys.argv[1]))) as opened:
        build(opened).run()
