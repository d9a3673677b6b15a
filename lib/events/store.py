"""Moved to `lib.events.service`."""

from lib.events.service import EventStore

__all__ = ["EventStore"]
