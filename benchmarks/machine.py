"""What the figures were taken on."""

import os
import platform
import re
import sqlite3
from importlib.metadata import version
from pathlib import Path

import psutil

from benchmarks.tables import table

PACKAGES = ["mcp", "a2a-sdk", "langchain", "langgraph", "langfuse"]


async def measure(quick: bool) -> str:
    memory = psutil.virtual_memory().total / 2**30
    return table(
        ["Machine", "Software"],
        [
            [
                f"{os.cpu_count()} cores ({_processor()}), {memory:.0f} GB, {platform.system()}",
                f"Python {platform.python_version()}, SQLite {sqlite3.sqlite_version}, "
                + ", ".join(f"{name} {version(name)}" for name in PACKAGES),
            ]
        ],
    )


def _processor() -> str:
    """On Linux, `platform` knows only the architecture."""
    details = Path("/proc/cpuinfo")
    named = details.exists() and re.search(r"model name\s*: (.*)", details.read_text(encoding="utf-8"))
    return named[1] if named else platform.processor()
