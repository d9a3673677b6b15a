"""Read-only SQL over any SQLite file, limited to named tables, in bounded time and memory."""

from lib.sql_sandbox.sandbox import QueryDenied, QueryRefused, QueryResult, SqlSandbox

__all__ = ["QueryDenied", "QueryRefused", "QueryResult", "SqlSandbox"]
