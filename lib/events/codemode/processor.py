"""Codemode: answers become blocks, and blocks become results."""

import asyncio
import secrets
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path

from lib import tracing
from lib.code_sandbox import MAX_WORKERS, CodeResult, Limits
from lib.errors import WorkshopError
from lib.events.agent_events import (
    BLOCK_ADDED,
    BLOCK_STARTED,
    REQUEST_COMPLETED,
    RESULT_ADDED,
    TOOL_ADDED,
    Tool,
    text_in,
)
from lib.events.append import Append
from lib.events.codemode.artifacts import write_artifact
from lib.events.codemode.blocks import python_blocks
from lib.events.codemode.context import Block, Functions
from lib.events.codemode.running import MAX_TOOL_DEPTH, Runner, with_built_ins
from lib.events.contract import Event
from lib.events.failures import log_failure
from lib.events.processor import Processor, define_processor
from lib.events.retry import patiently
from lib.events.waiting import NoSuchEvent, wait_for_event
from lib.events.workshop import Workshop
from lib.identity import redact

SLUG = "codemode"
BLOCKS_AT_ONCE = MAX_WORKERS // (1 + MAX_TOOL_DEPTH)
GRACE_SECONDS = 10
INTERRUPTED = "The runner stopped during this block. Part of it may have run: check before you repeat it."
CUT_OFF = "The block has no closing fence, so it may be incomplete and was not run. Write it again."


@dataclass(frozen=True)
class Toolbox:
    """`blocks` counts every user's, so that two users on one stream never share a folder."""

    blocks: int = 0
    tools: dict[str, Tool] = field(default_factory=dict)


def codemode_processor(
    workshop: Workshop,
    extras: Functions | None = None,
    *,
    folder: Path = Path(".codemode"),
    limits: Limits | None = None,
) -> Processor[Toolbox]:
    """`extras` join `ctx`. They run outside the sandbox, so they must check what they are given."""
    codemode = _Codemode(workshop, with_built_ins(extras), folder.absolute(), limits or Limits())
    return define_processor(
        slug=SLUG, initial_state=Toolbox(), reduce=codemode.reduce, after_append=codemode.after_append
    )


@dataclass
class _Codemode:
    workshop: Workshop
    functions: Functions
    folder: Path
    limits: Limits
    room: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(BLOCKS_AT_ONCE))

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
            result = await self._run_once(Block(event, append, self.workshop), state)
            payload = {
                "block": event.offset,
                "success": result.success,
                "output": redact(result.output),
                "error": result.error and redact(result.error),
                "duration": round(result.duration, 4),
            }
            await append({"type": RESULT_ADDED, "payload": payload})

    async def _run_once(self, block: Block, state: Toolbox) -> CodeResult:
        """A block may have posted a message, so only the runner whose claim is stored first may run it."""
        claim = {"block": block.event.offset, "claim": secrets.token_hex(8)}
        start = block.append.prepare({"type": BLOCK_STARTED, "payload": claim})

        async def attempt() -> CodeResult | Event:
            # A claim starts the block's clock, so it needs the room. Waiting out a pause must not hold it.
            async with self.room:
                started = await start()
                return await self._run(block, state) if started.payload == claim else started

        if isinstance(outcome := await patiently(attempt), CodeResult):
            return outcome
        await self._outwait(outcome, block)
        # If the other runner gave a result, that one holds the key, and this one is dropped.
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

    async def _outwait(self, started: Event, block: Block) -> None:
        """Until the result is there, or a runner that is alive would have given one."""

        def is_result(event: Event) -> bool:
            is_ours = event.author == started.author and event.payload.get("block") == block.event.offset
            return is_ours and event.type == RESULT_ADDED

        age = (datetime.now(UTC) - started.created_at).total_seconds()
        seconds = self.limits.deadline_seconds + GRACE_SECONDS - age
        with suppress(NoSuchEvent):
            client, path = block.append.client, started.stream_path
            await wait_for_event(client, path, is_result, after=started.offset, timeout=seconds)
