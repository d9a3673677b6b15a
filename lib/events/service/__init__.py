"""The streams service: routes over a store, whose log holds the rules of appending."""

from lib.events.service.routes import StreamsService, page_app
from lib.events.service.store import EventStore

__all__ = ["EventStore", "StreamsService", "page_app"]
