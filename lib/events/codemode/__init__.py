"""Codemode: the model acts by writing Python. An answer's blocks become events, run, and give results.

They run in the sandbox, with the `ctx` of `context` as their only way out.
"""

import asyncio
import logging
import secrets
import textwrap
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.token import Token

from lib import console, tracing
from lib.code_sandbox import MAX_WORKERS, CodeResult, HostFunctions, Limits
from lib.errors import WorkshopError
from lib.events.agent_events import (
    BLOCK_ADDED,
    BLOCK_STARTED,
    CHUNK_ADDED,
    REQUEST_COMPLETED,
    REQUEST_FAILED,
    RESULT_ADDED,
    TOOL_ADDED,
    Tool,
    text_in,
)
from lib.events.client import EventsClient, NoSuchEvent, wait_for_event
from lib.events.codemode.context import (
    Block,
    Functions,
    bound,
    codemode_prompt,
    stubs,
    with_built_ins,
)
from lib.events.contract import ERROR_OCCURRED, INVALID_EVENT_APPENDED, STREAM_PAUSED, Event
from lib.events.processor import Append, Processor, define_processor
from lib.events.retry import with_retry
from lib.events.worker import log_failure
from lib.events.workshop import Workshop
from lib.identity import redact

__all__ = ["Block", "Functions", "codemode_processor", "codemode_prompt", "python_blocks", "show_turn"]

LANGUAGES = ("python", "python3", "py")
MAX_TOOL_DEPTH = 2
SLUG = "codemode"
BLOCKS_AT_ONCE = MAX_WORKERS // (1 + MAX_TOOL_DEPTH)
GRACE_SECONDS = 10
INTERRUPTED = "The runner stopped during this block. Part of it may have run: check before you repeat it."
CUT_OFF = "The block has no closing fence, so it may be incomplete and was not run. Write it again."
TURN_SECONDS = 600
SHOWN_FIELDS = ("model", "content", "text", "reason", "name", "output", "error")

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Toolbox:
    """Codemode's state. `blocks` counts every user's, so that two on one stream never share a folder."""

    blocks: int = 0
    tools: dict[str, Tool] = field(default_factory=dict)


def codemode_processor(
    workshop: Workshop,
    extras: Functions | None = None,
    *,
    folder: Path = Path(".codemode"),
    limits: Limits | None = None,
    allowed_tools: Mapping[str, Collection[str]] | None = None,
) -> Processor[Toolbox]:
    """Make the processor. `extras` join `ctx`; they run outside the sandbox, and must check their input.

    A block may call the read-only MCP tools. `allowed_tools` names, by server, the others that it may call.
    """
    allowed = allowed_tools or {}
    if not isinstance(allowed, Mapping) or any(isinstance(names, str) for names in allowed.values()):
        raise WorkshopError('Give allowed_tools a list for each server: {"inventory": ["request_restock"]}.')
    codemode = _Codemode(workshop, with_built_ins(extras), folder.absolute(), limits or Limits(), allowed)
    return define_processor(
        slug=SLUG, initial_state=Toolbox(), reduce=codemode.reduce, after_append=codemode.after_append
    )


@dataclass
class _Codemode:
    workshop: Workshop
    functions: Functions
    folder: Path
    limits: Limits
    allowed_tools: Mapping[str, Collection[str]]
    slots: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(BLOCKS_AT_ONCE))

    def reduce(self, event: Event, state: Toolbox) -> Toolbox:
        if event.type == BLOCK_ADDED:
            return replace(state, blocks=state.blocks + 1)
        if event.type == TOOL_ADDED and event.author == self.workshop.user_id:
            tool = Tool.of(event)
            return replace(state, tools=state.tools | {tool.name: tool})
        return state

    async def after_append(self, event: Event, state: Toolbox, append: Append) -> None:
        if not event.author == self.workshop.user_id == append.client.connection.user_id:
            return
        if event.type == REQUEST_COMPLETED:
            for payload in python_blocks(text_in(event, "text")):
                await append({"type": BLOCK_ADDED, "payload": payload})
        elif event.type == BLOCK_ADDED:
            result = await self._run_once(Block(event, append, self.workshop, self.allowed_tools), state)
            payload = {
                "block": event.offset,
                "success": result.success,
                "output": redact(result.output),
                "error": result.error and redact(result.error),
                "duration": round(result.duration, 4),
            }
            # If another runner has given a result, that one holds the key, and this one is not needed.
            await with_retry(append.prepare({"type": RESULT_ADDED, "payload": payload}))

    async def _run_once(self, block: Block, state: Toolbox) -> CodeResult:
        """Run a block if this runner's claim is the stored one. Twice, it might post a message twice."""
        claim = {"block": block.event.offset, "claim": secrets.token_hex(8)}
        start = block.append.prepare({"type": BLOCK_STARTED, "payload": claim})

        async def attempt() -> CodeResult | Event:
            # A claim starts the block's clock, so it needs a slot. Waiting out a pause must not hold one.
            async with self.slots:
                started = await start()
                return await self._run(block, state) if started.payload == claim else started

        outcome = await with_retry(attempt)
        if isinstance(outcome, CodeResult):
            return outcome
        await self._wait_for_other_runner(outcome, block)
        return CodeResult(False, "", INTERRUPTED, 0)

    async def _run(self, block: Block, state: Toolbox) -> CodeResult:
        event, path = block.event, block.event.stream_path
        try:
            code = text_in(event, "code")
            project = block.append.client.connection.project
            await asyncio.to_thread(write_artifact, self.folder, project, path, state.blocks, code)
            if event.payload.get("cut_off"):
                return CodeResult(False, "", CUT_OFF, 0)
            with tracing.span("codemode", user_id=event.author, thread=path, kind="tool", input=code) as span:
                result = await Runner(block, self.functions, state.tools, self.limits).run(code)
                span.update(output=result.error or result.output)
        except WorkshopError as error:
            return CodeResult(False, "", str(error), 0)
        except Exception as error:
            # A retry of the hook would find the block claimed, and wait for a runner that is itself.
            return CodeResult(False, "", f"The runner failed. {log_failure(SLUG, event, error)}", 0)
        return result

    async def _wait_for_other_runner(self, started: Event, block: Block) -> None:
        """Wait until the result is there, or a runner that is alive would have given one."""

        def is_result(event: Event) -> bool:
            is_ours = event.author == started.author and event.payload.get("block") == block.event.offset
            return is_ours and event.type == RESULT_ADDED

        age = (datetime.now(UTC) - started.created_at).total_seconds()
        seconds = self.limits.deadline_seconds + GRACE_SECONDS - age
        with suppress(NoSuchEvent):
            client, path = block.append.client, started.stream_path
            await wait_for_event(client, path, is_result, after=started.offset, timeout=seconds)


@dataclass(frozen=True)
class Runner:
    """Runs a block. Each call of a tool gets a sandbox of its own, so a faulty one harms only its caller."""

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


def python_blocks(answer: str) -> list[dict[str, Any]]:
    """A payload of `codemode-block-added` for each fenced Python block."""
    payloads: list[dict[str, Any]] = []
    for token in MarkdownIt().disable("html_block").parse(answer):
        if token.type == "fence" and _language(token) in LANGUAGES and token.content.strip():
            payloads.append({"code": token.content})
            if not _is_closed(token):
                payloads[-1]["cut_off"] = True
    return payloads


def _language(fence: Token) -> str:
    return fence.info.strip().partition(" ")[0].lower()


def _is_closed(fence: Token) -> bool:
    """Whether a fence has its closing line. Markdown does not need one, but half a program must not run."""
    first, after_last = fence.map or (0, 0)
    return after_last - first == fence.content.removesuffix("\n").count("\n") + 3


def write_artifact(root: Path, project: str, stream_path: str, count: int, code: str) -> None:
    """Save a copy of a block for a person to read. Nothing reads it back, so a failure is only logged."""
    target = root / f"{project}{stream_path}" / str(count) / "code.py"
    try:
        if not target.resolve().is_relative_to(root.resolve()):
            raise PermissionError(f"it leads out of {root}")
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_text(code, encoding="utf-8", newline="")
    except OSError as error:
        logger.warning("%s was not written: %s", target, error)


async def show_turn(client: EventsClient, path: str, after: int = 0) -> int:
    """Print events up to an answer that holds no code, and return its offset."""

    def show(event: Event) -> bool:
        if event.type != CHUNK_ADDED:
            console.say(f"{path} {event.offset} {event.type}")
        if event.type not in (CHUNK_ADDED, INVALID_EVENT_APPENDED):
            for name in filter(event.payload.get, SHOWN_FIELDS):
                console.say(textwrap.indent(str(event.payload[name]).strip(), "    "))
        if event.type in (REQUEST_FAILED, ERROR_OCCURRED, STREAM_PAUSED):
            raise WorkshopError(f"The turn on {path} ended with {event.type}, as shown above.")
        return event.type == REQUEST_COMPLETED and not python_blocks(event.payload["text"])

    return (await wait_for_event(client, path, show, after=after, timeout=TURN_SECONDS)).offset
