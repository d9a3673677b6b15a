"""The page on which a user browses their streams. Static files, with no rights of their own."""

from pathlib import Path

from starlette.responses import Response
from starlette.routing import Route

FILES = {
    "/streams": ("index.html", "text/html"),
    "/streams/page.css": ("page.css", "text/css"),
    "/streams/page.js": ("page.js", "text/javascript"),
    "/streams/api.js": ("api.js", "text/javascript"),
}
POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
)
HEADERS = {
    "Content-Security-Policy": POLICY,
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


def page_routes() -> list[Route]:
    return [
        Route(
            path, Response((Path(__file__).parent / name).read_bytes(), 200, HEADERS, kind), methods=["GET"]
        )
        for path, (name, kind) in FILES.items()
    ]
