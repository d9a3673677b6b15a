"""`workshop serve`"""

import gc
import signal
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from lib.console import say
from lib.workspace import Workspace

if TYPE_CHECKING:
    from lib.stack import Stack

DEFAULT_PORT = 8765


def serve(
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = DEFAULT_PORT,
    state: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where to keep state.  [default: .workshop/state]")
    ] = None,
) -> None:
    """Run the stack for outside clients, until Ctrl-C."""
    from lib import tracing
    from lib.stack import Stack

    # An outside client may call before any agent has run, which is what usually starts tracing.
    tracing.enabled()
    state = (state or Workspace.find().home / ".workshop" / "state").expanduser().resolve()
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, signal.default_int_handler)
    with suppress(KeyboardInterrupt), Stack(state=state, port=port) as stack:
        # The SDKs' million objects never die. Each scan of them would stall every request for 0.2 s.
        gc.freeze()
        _announce(stack)
        while True:
            time.sleep(1)
    say("Stopped.")


def _announce(stack: "Stack") -> None:
    directory = stack.identity.directory
    places = {
        name: stack.url_of(name) for kind in ("mcp", "agent", "streams") for name in directory.names(kind)
    }
    places |= {"streams in a browser": f"{stack.url}/streams", "state": str(stack.host.state.path)}
    for name, place in places.items():
        say(f"{name:24} {place}")
    say(f"Ready at {stack.url} (Ctrl-C stops it)")
