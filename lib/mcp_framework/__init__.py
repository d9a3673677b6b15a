"""MCP on the official SDK: a server that shows each caller their own part, and a client for it."""

from lib.mcp_framework.client import McpClients, McpConnection, McpRequestFailed
from lib.mcp_framework.server import ANY_SCOPE, ScopedServer

__all__ = ["ANY_SCOPE", "McpClients", "McpConnection", "McpRequestFailed", "ScopedServer"]
