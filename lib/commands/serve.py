"""`workshop serve` and `workshop token`: a stack for outside clients, and their credentials."""

import gc
import json
import signal
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated
from urllib.parse import quote, urlsplit

import typer

from lib.commands.login import Password, User
from lib.console import note, one_line, say
from lib.errors import WorkshopError
from lib.workspace import PATHS, Workspace

if TYPE_CHECKING:
    import httpx2

    from lib.identity.client import IdentityClient
    from lib.stack import Stack

DEFAULT_PORT = 8765
TARGETS = "analytics, inventory, streams, session, or the name of a server or an agent"


def serve(
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = DEFAULT_PORT,
    state: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where to keep state.  [default: .workshop/state]")
    ] = None,
    review: Annotated[
        bool, typer.Option("--review", help="First go through outside servers' changed tools.")
    ] = False,
) -> None:
    """Run the stack for outside clients, until Ctrl-C."""
    from lib import tracing
    from lib.stack import Stack

    # An outside client may call before any agent has run, which is what usually starts tracing.
    tracing.enabled()
    state = state or Workspace.find().home / ".workshop" / "state"
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, signal.default_int_handler)
    with suppress(KeyboardInterrupt), Stack(state=state, port=port) as stack:
        # The SDKs' million objects never die. Each scan of them would stall every request for 0.2 s.
        gc.freeze()
        if review:
            review_tools(stack)
        _announce(stack)
        while True:
            time.sleep(1)
    say("Stopped.")


def review_tools(stack: "Stack") -> None:
    for server in stack.gateway.names():
        try:
            held = stack.gateway.held_back(server)
        except WorkshopError as error:
            note(one_line(error))
            continue
        for tool in held:
            note(f"{server}: {tool.name} ({tool.changed})\nBefore: {tool.before}\nNow: {tool.after}")
            if typer.confirm("Accept it?", err=True):
                stack.gateway.accept(server, tool.name)


def _announce(stack: "Stack") -> None:
    directory = stack.identity.directory
    places = {
        name: stack.url_of(name) for kind in ("mcp", "agent", "streams") for name in directory.names(kind)
    }
    places |= {"streams in a browser": f"{stack.url}/streams", "state": str(stack.host.state.path)}
    for name, place in places.items():
        say(f"{name:24} {place}")
    for name in stack.grants.unknown_targets():
        note(f"Someone is granted {name}, but nothing of that name is served. Check config/users.toml.")
    say(f"Ready at {stack.url} (Ctrl-C stops it)")


def token(
    user: User,
    password: Password = "",
    target: Annotated[str, typer.Argument(metavar="TARGET", help=f"One of {TARGETS}.")] = "analytics",
    url: Annotated[
        str | None,
        typer.Option(metavar="URL", help=f"The running stack.  [default: BASE_URL, or port {DEFAULT_PORT}]"),
    ] = None,
    config: Annotated[bool, typer.Option("--config", help="Print an MCP client's configuration.")] = False,
) -> None:
    """Print a credential for a running stack."""
    import asyncio

    from lib.identity.client import bearer

    url = _stack_url(url)
    credential, expires_at, path = asyncio.run(_fetch(url, user, password, target))
    if config and not path.startswith("/mcp/"):
        raise WorkshopError("--config is for the MCP servers, such as analytics or inventory.")
    if config:
        server = {"type": "http", "url": url + path, "headers": bearer(credential)}
        say(json.dumps({"mcpServers": {target: server}}, indent=2))
    else:
        say(credential)
    header = "X-API-Key: …" if credential.startswith("sk.") else "Authorization: Bearer …"
    minutes = round((expires_at - time.time()) / 60)
    note(f"Send it as `{header}`. It lasts {minutes} minutes: then run this command again.")


def _stack_url(given: str | None) -> str:
    from lib.settings import load_settings
    from lib.web.loopback import is_loopback

    usual = f"http://127.0.0.1:{DEFAULT_PORT}"
    url = (given or load_settings().base_url or usual).rstrip("/")
    if not url.startswith("http://") or not is_loopback(url) or not _has_valid_port(url):
        raise WorkshopError(f"A stack runs on this machine, at a URL like {usual}. {url!r:.80} is not one.")
    if (parts := urlsplit(url)).path:
        raise WorkshopError(
            f"The stack's URL has no path. Give --url http://{parts.netloc}, "
            f"and as the target one of {TARGETS}."
        )
    return url


def _has_valid_port(url: str) -> bool:
    try:
        return urlsplit(url).port != 0
    except ValueError:
        return False


async def _fetch(url: str, user: str, password: str, target: str) -> tuple[str, float, str]:
    """The credential, when it expires, and the path that it is for, unless that is an agent's."""
    import httpx2

    from lib.identity.client import IdentityClient, Unreachable
    from lib.web.loopback import client_options
    from lib.web.problems import Problem

    try:
        async with httpx2.AsyncClient(timeout=30, **client_options(url)) as http:
            path = await _path_of(target, url, http)
            return *await _derive(IdentityClient(url, http), user, password, target, path), path
    except (Unreachable, httpx2.TransportError, httpx2.InvalidURL):
        raise WorkshopError(f"No stack answers at {url}. Run `workshop serve`, or give its --url.") from None
    except Problem as problem:
        if problem.code == "not_found":
            raise WorkshopError(f"There is no target {target!r:.80}. Choose {TARGETS}.") from None
        raise


async def _path_of(target: str, url: str, http: "httpx2.AsyncClient") -> str:
    """Find where an MCP server or the streams are served, by full name or by the path's last part."""
    for name, path in PATHS.items():
        if target in (name, path.rpartition("/")[2]):
            return path
    path = f"/mcp/{quote(target, safe='', errors='replace')}"
    metadata = await http.get(f"{url}/.well-known/oauth-protected-resource{path}")
    return path if metadata.is_success else ""


async def _derive(
    identity: "IdentityClient", user: str, password: str, target: str, path: str
) -> tuple[str, float]:
    from lib.identity.client import claims_of

    session = await identity.login(user, password)
    if target == "session":
        signed = session.token
    elif path:
        signed = await identity.token_for(session, identity.base_url + path)
    else:
        made = await identity.agent_credentials(session, target)
        if made.api_key:
            return made.api_key, session.expires_at.timestamp()
        signed = await identity.token_for_client(str(made.client_id), str(made.client_secret))
    return signed, claims_of(signed)["exp"]
