"""DataTech's two MCP servers."""

from lib.datatech.servers.analytics import analytics_server
from lib.datatech.servers.common import COMPANY, RULES
from lib.datatech.servers.inventory import inventory_server

__all__ = ["COMPANY", "RULES", "analytics_server", "inventory_server"]
