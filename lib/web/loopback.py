"""Telling this machine from the rest of the world, so that local traffic stays local."""

import ipaddress
import os
import ssl
from typing import Any
from urllib.parse import urlsplit
from urllib.request import getproxies

LOOPBACK_NAMES = ("127.0.0.1", "localhost", "::1")


def is_loopback(url: str) -> bool:
    try:
        host = urlsplit(url).hostname or ""
        return host in LOOPBACK_NAMES or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def client_options(url: str) -> dict[str, Any]:
    """Keyword arguments for an httpx or httpx2 client that will talk to `url` alone.

    Plain HTTP on loopback needs no proxy, and no certificates, which take 20 ms to load.
    """
    if url.startswith("http://") and is_loopback(url):
        return {"trust_env": False, "verify": ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)}
    return {}


def exempt_loopback_from_proxies() -> None:
    """Extend `NO_PROXY`, for the sake of HTTP clients that a student makes in a cell."""
    proxies = getproxies()
    if not proxies:
        return
    exempt = [host.strip() for host in proxies.pop("no", "").split(",") if host.strip()]
    # Python stops reading the system's proxy settings once any such variable is set: carry them over.
    for scheme, proxy in proxies.items():
        os.environ.setdefault(f"{scheme}_proxy", proxy)
    os.environ["NO_PROXY"] = os.environ["no_proxy"] = ",".join(dict.fromkeys([*exempt, *LOOPBACK_NAMES]))
