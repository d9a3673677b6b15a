"""The hosts that the operator lets subscriptions and model-written code reach."""

import httpx2

from lib.errors import listing
from lib.events.errors import HostNotAllowed
from lib.settings import load_settings
from lib.web.loopback import client_options, is_loopback

DEFAULT_PORTS = {"http": 80, "https": 443}
TIMEOUT_SECONDS = 30


def require_allowed(url: str | httpx2.URL) -> httpx2.URL:
    """Parse a URL, and refuse it unless its host is in `ALLOWED_HOSTS`.

    An entry there is a `host`, for all its ports, or a `host:port`. No name is looked up.
    """
    try:
        # The parser that will send the request: another might see another host in the same text.
        url = httpx2.URL(url)
        host = url.raw_host.decode("ascii")
    except (httpx2.InvalidURL, UnicodeError) as error:
        raise HostNotAllowed(f"This is not a URL: {error}") from None
    if url.scheme not in DEFAULT_PORTS or not host or url.userinfo or (url.port or 0) > 65535:
        raise HostNotAllowed("Give a whole http or https URL, with no user name or password in it.")
    allowed = load_settings().allowed_hosts
    name = f"[{host}]" if ":" in host else host
    if not {host, name, f"{name}:{url.port or DEFAULT_PORTS[url.scheme]}"}.intersection(allowed):
        raise HostNotAllowed(
            f"The host {host:.80} is not on the allow-list, which holds: {listing(allowed)}. "
            "The operator can add it to ALLOWED_HOSTS."
        )
    if url.scheme == "http" and not is_loopback(str(url)):
        raise HostNotAllowed(f"Plain http is for this machine only. Reach {host} by https.")
    return url


def allowed_client(url: str) -> httpx2.AsyncClient:
    """A client for `url` that checks each request against the list as it is then, redirects included."""

    async def check(request: httpx2.Request) -> None:
        require_allowed(request.url)

    return httpx2.AsyncClient(
        timeout=TIMEOUT_SECONDS, event_hooks={"request": [check]}, **client_options(url)
    )
