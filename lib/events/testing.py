"""Helpers for tests and scripts that work with a running service."""

import secrets

from lib.events.client import NoSuchEvent, wait_for_event
from lib.events.contract import normalize_path, normalize_path_prefix

__all__ = ["NoSuchEvent", "fresh_path", "wait_for_event"]


def fresh_path(prefix: str = "/test") -> str:
    """A path below `prefix` that nobody has used."""
    return normalize_path(f"{normalize_path_prefix(prefix)}/{secrets.token_hex(4)}")
