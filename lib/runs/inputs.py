"""Checks on what a user says, for an agent and a supervisor alike."""

import re

from lib.errors import WorkshopError


def check_text(text: object, what: str, limit: int) -> None:
    if not isinstance(text, str) or not text.strip() or len(text) > limit:
        raise WorkshopError(f"{what} is a text of 1 to {limit:,} characters.")
    if half := re.search(r"[\ud800-\udfff]", text):
        raise WorkshopError(f"{what} cannot hold half of a character, as {half[0]!a} is. Remove it.")


def check_decision(approve: object) -> None:
    if not isinstance(approve, bool):
        raise WorkshopError(f"Approve with True or refuse with False, not with {approve!r:.40}.")
