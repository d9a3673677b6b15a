"""Moved to `lib.tracing.exporter`."""

from lib.tracing.exporter import configured_destination

__all__ = ["configured_destination"]
