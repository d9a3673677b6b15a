"""Where a browser may be sent with an authorization code (RFC 8252)."""

import re
from urllib.parse import urlencode, urlsplit

from lib.web.loopback import is_loopback

MAX_URI_LENGTH = 2000
WEB_SCHEMES = ("http", "https")
BROWSER_SCHEMES = frozenset(
    {
        "about",
        "blob",
        "data",
        "file",
        "filesystem",
        "ftp",
        "javascript",
        "vbscript",
        "view-source",
        "ws",
        "wss",
    }
)

# Narrower than RFC 3986, so that Python and a browser cannot read different hosts out of one URI.
_URI = re.compile(r"[a-z][a-z0-9+.-]*:/[\w.~:/?@!$&'()*+,;=%\[\]-]*", re.ASCII | re.IGNORECASE)
_HOST_AND_PORT = re.compile(r"([\w.-]+|\[[0-9a-fA-F:]+\])(:\d{1,5})?", re.ASCII)


def checked_redirect(uri: str) -> str:
    if len(uri) > MAX_URI_LENGTH or not _URI.fullmatch(uri):
        raise ValueError(f"Give an absolute URI of up to {MAX_URI_LENGTH} ASCII characters, with no fragment")
    parts = urlsplit(uri)
    if parts.scheme in BROWSER_SCHEMES:
        raise ValueError("Use https, http on this machine, or your app's own scheme")
    if parts.scheme in WEB_SCHEMES and (not _HOST_AND_PORT.fullmatch(parts.netloc) or parts.port == 0):
        raise ValueError("Give a host, with at most a port beside it")
    if parts.scheme == "http" and not is_loopback(uri):
        raise ValueError("Plain http is for this machine only, as in http://127.0.0.1:3000/callback")
    return uri


def matches(registered: str, asked: str) -> bool:
    """Letter for letter. A loopback URI registered without a port leaves the port, alone, open."""
    if asked == registered:
        return True
    portless = re.sub(r"^(http://[^/?]+):\d{1,5}(?=[/?]|\Z)", r"\1", asked, flags=re.ASCII)
    return portless == registered and urlsplit(registered).port is None


def is_local(uri: str) -> bool:
    return urlsplit(uri).scheme in WEB_SCHEMES and is_loopback(uri)


def destination(uri: str) -> str:
    """Who will get the code, for the user to judge. Under an app's own scheme, the host means nothing."""
    parts = urlsplit(uri)
    return parts.netloc if parts.scheme in WEB_SCHEMES else f"the app that opens {parts.scheme}: links"


def with_parameters(uri: str, parameters: dict[str, str]) -> str:
    return f"{uri}{'&' if '?' in uri else '?'}{urlencode(parameters)}"
