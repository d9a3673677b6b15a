"""The one page that the authorization server shows. It runs no script, and all it is given stays text."""

import secrets
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from starlette.responses import HTMLResponse

from lib.identity.oauth.redirects import destination, is_local
from lib.identity.routes import NO_STORE
from lib.web.problems import Problem

if TYPE_CHECKING:
    from jinja2 import Template

# No form-action: browsers apply it to the redirects after the form too, and those are the client's.
POLICY = "default-src 'none'; style-src 'nonce-{nonce}'; base-uri 'none'; frame-ancestors 'none'"
HEADERS = {
    **NO_STORE,
    "X-Frame-Options": "DENY",
    "X-Content-Type-Options": "nosniff",
    # Under no-referrer, a browser would post our own form with `Origin: null`.
    "Referrer-Policy": "same-origin",
}


class Page:
    def render(self, problem: Problem | None, **values: Any) -> HTMLResponse:
        nonce = secrets.token_hex(16)
        html = self._template.render(problem=problem, nonce=nonce, **values)
        headers = {**HEADERS, "Content-Security-Policy": POLICY.format(nonce=nonce)}
        if not problem:
            return HTMLResponse(html, headers=headers)
        # A 401 promises HTTP authentication, and this is a form.
        return HTMLResponse(html, 400 if problem.status == 401 else problem.status, headers | problem.headers)

    @cached_property
    def _template(self) -> "Template":
        from jinja2 import Environment

        source = Path(__file__).with_name("page.html").read_text(encoding="utf-8")
        return Environment(autoescape=True).from_string(
            source, {"destination": destination, "is_local": is_local}
        )
