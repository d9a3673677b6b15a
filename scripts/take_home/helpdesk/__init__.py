"""A help desk in three processes: an MCP server, an A2A agent and a supervisor."""
