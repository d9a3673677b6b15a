"""`ctx.streams`"""

from typing import Any

from lib.events.agent_events import CHUNK_ADDED
from lib.events.codemode.context import Block
from lib.events.contract import Event
from lib.events.paths import resolve_path
from lib.events.slack_events import SLACK_AUTHOR, for_a_model

PAGE_EVENTS = 100


async def read(block: Block, path: str = "./", after: int = 0) -> list[dict[str, Any]]:
    """The next events after an offset, each with offset, type and payload. Repeat until it is empty."""
    target = resolve_path(block.event.stream_path, path)
    while page := (await block.append.client.page(target, after, PAGE_EVENTS)).events:
        if wanted := [_shown(each) for each in page if _is_heard(each, block) and each.type != CHUNK_ADDED]:
            return wanted
        after = page[-1].offset
    return []


async def latest(block: Block, type: str, path: str = "./") -> Any:
    """The newest event of a type, or None."""
    client, target = block.append.client, resolve_path(block.event.stream_path, path)
    for end in range((await client.page(target, limit=1)).head, 0, -PAGE_EVENTS):
        after, found = max(0, end - PAGE_EVENTS), None
        # Large events make for short pages.
        while after < end:
            for event in (await client.page(target, after, end - after)).events:
                after = event.offset
                found = event if event.type == type and _is_heard(event, block) else found
        if found:
            return _shown(found)
    return None


async def append(block: Block, event: dict[str, Any], path: str = "./") -> dict[str, Any]:
    """Append {"type": ..., "payload": {...}} to this stream, "./child", "../sibling" or "/any/path"."""
    # A key of the block's choosing could take the place of an event that a processor has yet to append.
    if not event.keys() <= {"type", "payload", "metadata"}:
        raise ValueError("From a block, an event has a type, a payload and perhaps metadata, and no more.")
    return _shown(await block.append(event, path))


def _is_heard(event: Event, block: Block) -> bool:
    """What a block reads may reach the model, so another user's events could steer this user's code."""
    return event.author in (block.event.author, SLACK_AUTHOR)


def _shown(event: Event) -> dict[str, Any]:
    shown = event.model_dump(mode="json", exclude={"cause", "idempotency_key"})
    return shown | {"payload": for_a_model(event.payload)} if event.author == SLACK_AUTHOR else shown
