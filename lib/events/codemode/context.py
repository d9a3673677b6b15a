"""What `ctx` is made of: async functions that take the running block first. Their stubs are derived."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

from lib.code_sandbox import HostFunction, HostFunctions
from lib.errors import WorkshopError
from lib.events.agent_events import Tool, method_stub
from lib.events.append import Append
from lib.events.contract import Event
from lib.events.workshop import Workshop

Functions: TypeAlias = Mapping[str, "HostFunction | Functions"]


@dataclass(frozen=True)
class Block:
    """The block on whose behalf a function of `ctx` is called."""

    event: Event
    append: Append
    workshop: Workshop


def checked_functions(functions: Functions, owner: str = "ctx") -> Functions:
    for name, item in functions.items():
        if isinstance(item, Mapping):
            checked_functions(item, f"{owner}.{name}")
        elif not _takes_block(item):
            raise WorkshopError(
                f"{owner}.{name} is called with the running block first, and awaited. "
                f"Write it as `async def {name}(block, ...)`."
            )
    return functions


def _takes_block(function: HostFunction) -> bool:
    try:
        inspect.signature(function).bind_partial(None)
    except (TypeError, ValueError):
        return False
    return inspect.iscoroutinefunction(function)


def bound(functions: Functions, block: Block) -> HostFunctions:
    return {
        name: bound(item, block) if isinstance(item, Mapping) else partial(item, block)
        for name, item in functions.items()
    }


def stubs(functions: Functions, tools: Mapping[str, Tool]) -> str:
    """One text serves the type check and the model, so the two cannot disagree."""
    kept = {name: item for name, item in functions.items() if name not in tools}
    classes = "\n".join([_class_stub("ctx", kept), *(tool.stub for tool in tools.values())])
    return f"from typing import Any\n\n{classes}\n\nctx: _ctx\n"


def _class_stub(name: str, functions: Functions) -> str:
    inner, lines = [], [f"class _{name}:"]
    for member, item in functions.items():
        if isinstance(item, Mapping):
            inner.append(_class_stub(member, item))
            lines.append(f"    {member}: _{member}")
        else:
            signature = str(inspect.signature(partial(item, None))).replace("typing.", "")
            lines.append(method_stub(member, signature, item.__doc__))
    return "\n\n".join([*inner, "\n".join(lines)])
