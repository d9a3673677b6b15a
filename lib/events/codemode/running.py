"""Running a block, and the tools that it calls, in the sandbox."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from lib.code_sandbox import CodeResult, HostFunctions, Limits
from lib.events.agent_events import Tool
from lib.events.codemode import mcp, streams
from lib.events.codemode.context import Block, Functions, bound, checked_functions, stubs
from lib.events.codemode.fetch import fetch

MAX_TOOL_DEPTH = 2


def with_built_ins(extras: Functions | None) -> Functions:
    return {
        "streams": {"read": streams.read, "latest": streams.latest, "append": streams.append},
        "mcp": {"list_tools": mcp.list_tools, "call": mcp.call},
        "fetch": fetch,
        **checked_functions(extras or {}),
    }


@dataclass(frozen=True)
class Runner:
    """A tool gets a sandbox of its own at each call, so a faulty one harms only the blocks that call it."""

    block: Block
    functions: Functions
    tools: Mapping[str, Tool]
    limits: Limits
    depth: int = 0

    async def run(self, code: str) -> CodeResult:
        return await self.block.workshop.code_sandbox.run(
            code,
            functions={"ctx": self._ctx()},
            stubs=stubs(self.functions, self.tools),
            name="code.py",
            limits=self.limits,
        )

    def _ctx(self) -> HostFunctions:
        # One tool at a time: callers that took all of the sandbox's workers would wait for ever.
        turn = asyncio.Lock()
        tools = {name: partial(self._call, tool, turn) for name, tool in self.tools.items()}
        return {**bound(self.functions, self.block), **tools}

    async def _call(self, tool: Tool, turn: asyncio.Lock, /, *args: Any, **kwargs: Any) -> Any:
        if self.depth == MAX_TOOL_DEPTH:
            raise RecursionError(f"Tools may call tools only {MAX_TOOL_DEPTH} deep.")
        returned: list[Any] = []

        async def keep(value: Any) -> None:
            returned.append(value)

        async with turn:
            result = await self.block.workshop.code_sandbox.run(
                f"{tool.code}\nawait _keep(await {tool.name}(*_args, **_kwargs))",
                inputs={"_args": args, "_kwargs": kwargs},
                functions={"ctx": replace(self, depth=self.depth + 1)._ctx(), "_keep": keep},
                name=f"{tool.name}.py",
                limits=self.limits,
            )
        if not result.success:
            raise RuntimeError(f"The tool {tool.name} failed.\n{result.error}")
        return returned[-1]
