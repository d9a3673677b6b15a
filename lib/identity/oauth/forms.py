"""Reading OAuth's form-encoded requests."""

import base64
from urllib.parse import parse_qsl, unquote_plus

from starlette.requests import Request

from lib.identity.errors import NotAuthenticated
from lib.web.problems import Problem

MAX_PARAMETERS = 50


class Form(dict[str, str]):
    """OAuth parameters. Indexing one that is absent refuses the request."""

    @classmethod
    def parse(cls, encoded: str) -> "Form":
        try:
            pairs = parse_qsl(encoded, max_num_fields=MAX_PARAMETERS)
        except ValueError:
            raise Problem(f"The request has more than {MAX_PARAMETERS} parameters.") from None
        form = cls(pairs)
        if len(form) < len(pairs):
            raise Problem("A parameter is given twice.")
        return form

    def __missing__(self, name: str) -> str:
        raise Problem(f"The parameter '{name}' is missing.")


async def read_form(request: Request) -> Form:
    """The body's parameters, with a client id and secret from HTTP Basic authentication among them."""
    if not request.headers.get("content-type", "").lower().startswith("application/x-www-form-urlencoded"):
        raise Problem("Send the parameters as a form (application/x-www-form-urlencoded).")
    form = Form.parse((await request.body()).decode(errors="replace"))
    scheme, _, encoded = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "basic":
        try:
            client_id, _, secret = base64.b64decode(encoded).decode().partition(":")
        except ValueError:
            raise NotAuthenticated("The Basic header is not base64 text.", code="invalid_client") from None
        form.update(client_id=unquote_plus(client_id), client_secret=unquote_plus(secret))
    return form
