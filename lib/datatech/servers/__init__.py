"""DataTech's two MCP servers."""

from lib.datatech.servers.analytics import analytics_server
from lib.datatech.servers.inventory import inventory_server

__all__ = ["analytics_server", "inventory_server"]
