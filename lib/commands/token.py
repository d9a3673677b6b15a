"""`workshop token`"""

import json
import time
from typing import TYPE_CHECKING, Annotated
from urllib.parse import urlsplit

import typer

from lib.commands.login import Password, User
from lib.commands.serve import DEFAULT_PORT
from lib.console import note, say
from lib.errors import WorkshopError

if TYPE_CHECKING:
    from lib.identity.client import IdentityClient

TARGETS = "analytics, inventory, streams, session, or an agent's id"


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

    path = _path_of(target)
    if config and not path.startswith("/mcp/"):
        raise WorkshopError("--config is for the MCP servers: analytics or inventory.")
    url = _stack_url(url)
    credential, expires_at = asyncio.run(_fetch(url, user, password, target))
    if config:
        server = {"type": "http", "url": url + path, "headers": bearer(credential)}
        say(json.dumps({"mcpServers": {target: server}}, indent=2))
    else:
        say(credential)
    header = "X-API-Key: …" if credential.startswith("sk.") else "Authorization: Bearer …"
    minutes = round((expires_at - time.time()) / 60)
    note(f"Send it as `{header}`. It lasts {minutes} minutes: then run this command again.")


def _path_of(target: str) -> str:
    """Where an MCP server or the streams are served, by full name or by the path's last part."""
    from lib.workspace import PATHS

    return next((path for name, path in PATHS.items() if target in (name, path.rpartition("/")[2])), "")


def _stack_url(given: str | None) -> str:
    from lib.settings import load_settings
    from lib.web.loopback import is_loopback

    usual = f"http://127.0.0.1:{DEFAULT_PORT}"
    url = (given or load_settings().base_url or usual).rstrip("/")
    if not url.startswith("http://") or not is_loopback(url):
        raise WorkshopError(f"A stack runs on this machine, at a URL like {usual}. {url!r:.80} is not one.")
    if (parts := urlsplit(url)).path:
        raise WorkshopError(
            f"The stack's URL has no path. Give --url http://{parts.netloc}, "
            f"and as the target one of {TARGETS}."
        )
    return url


async def _fetch(url: str, user: str, password: str, target: str) -> tuple[str, float]:
    """The credential, and when it expires."""
    import httpx2

    from lib.identity.client import IdentityClient, Unreachable
    from lib.web.loopback import client_options
    from lib.web.problems import Problem

    try:
        async with httpx2.AsyncClient(timeout=30, **client_options(url)) as http:
            return await _derive(IdentityClient(url, http), user, password, target)
    except (Unreachable, httpx2.InvalidURL):
        raise WorkshopError(f"No stack answers at {url}. Run `workshop serve`, or give its --url.") from None
    except Problem as problem:
        if problem.code == "not_found":
            raise WorkshopError(f"There is no target {target!r:.80}. Choose {TARGETS}.") from None
        raise


async def _derive(identity: "IdentityClient", user: str, password: str, target: str) -> tuple[str, float]:
    from lib.identity.client import claims_of

    session = await identity.login(user, password)
    if target == "session":
        signed = session.token
    elif path := _path_of(target):
        signed = await identity.token_for(session, identity.base_url + path)
    else:
        made = await identity.agent_credentials(session, target)
        if made.api_key:
            return made.api_key, session.expires_at.timestamp()
        signed = await identity.token_for_client(str(made.client_id), str(made.client_secret))
    return signed, claims_of(signed)["exp"]
