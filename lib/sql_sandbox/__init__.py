"""Read-only SQL over any SQLite file, limited to named tables, in bounded time and memory."""

from lib.sql_sandbox.pool import QueryDenied, QueryRefused
from lib.sql_sandbox.sandbox import QueryResult, SqlSandbox

__all__ = ["QueryDenied", "QueryRefused", "QueryResult", "SqlSandbox"]
