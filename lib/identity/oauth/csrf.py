"""Proof that a posted form is one that we served, to this browser, for this very request."""

import hmac
import re
import secrets

from starlette.requests import Request
from starlette.responses import Response

from lib.identity.errors import AccessDenied
from lib.identity.oauth.discovery import issuer_of
from lib.identity.oauth.forms import Form

COOKIE = "workshop_browser"


class Csrf:
    def __init__(self) -> None:
        self._key = secrets.token_bytes()

    def browser_of(self, request: Request) -> str:
        """A random mark that gives no rights. It is kept, so that two open tabs both work."""
        mark = request.cookies.get(COOKIE, "")
        return mark if re.fullmatch(r"[0-9a-f]{32}", mark) else secrets.token_hex(16)

    def token(self, browser: str, request: Request) -> str:
        query = Form.parse(request.url.query)
        return hmac.digest(self._key, ascii([browser, query]).encode(), "sha256").hex()

    def mark(self, browser: str, request: Request, response: Response) -> None:
        response.set_cookie(COOKIE, browser, path=request.url.path, httponly=True, samesite="lax")

    def check(self, request: Request, token: str) -> None:
        """Cookies ignore ports, so only `Origin` tells us from another page on this machine."""
        from_here = request.headers.get("origin") in (None, issuer_of(request))
        expected = self.token(self.browser_of(request), request)
        if not from_here or not hmac.compare_digest(token.encode(), expected.encode()):
            raise AccessDenied(
                "This form is out of date, or came from another page. Allow cookies, and try again."
            )
