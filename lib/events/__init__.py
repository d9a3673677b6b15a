"""Agents from an append-only log and small processors.

    client.append -> service -> store -> live feed -> runtime -> reduce, after_append -> append

A script uses `client`, `processor`, `runtime` (with its `worker`) and `workshop`. The stack serves
`service/`. `agent`, `codemode/` and `slack/` are processors that are built from those parts.
"""

from lib.events.client import EventsClient, Login, create_events_client
from lib.events.contract import Event, EventInput, normalize_path_prefix
from lib.events.processor import Append, Processor, define_processor
from lib.events.runtime import PatternProcessorRuntime, ProcessorRuntime, deployed_processor
from lib.events.workshop import Workshop, run_workshop_main

__all__ = [
    "Append",
    "Event",
    "EventInput",
    "EventsClient",
    "Login",
    "PatternProcessorRuntime",
    "Processor",
    "ProcessorRuntime",
    "Workshop",
    "create_events_client",
    "define_processor",
    "deployed_processor",
    "normalize_path_prefix",
    "run_workshop_main",
]
