"""DataTech Vietnam, the sample company: its data, and the MCP servers over it."""

from lib.datatech.database import build_database, ensure_database

__all__ = ["build_database", "ensure_database"]
