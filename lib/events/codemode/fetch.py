"""`ctx.fetch`"""

from contextlib import aclosing
from typing import Any

import httpx2

from lib.errors import WorkshopError
from lib.events.allow_list import allowed_client, require_allowed
from lib.events.codemode.context import Block

MAX_RESPONSE_BYTES = 1024 * 1024
MAX_REDIRECTS = 5


class FetchFailed(WorkshopError):
    """Its message names the host alone: the rest of a URL may be a secret."""


async def fetch(
    block: Block, url: str, method: str = "GET", headers: dict[str, str] | None = None, json: Any = None
) -> dict[str, Any]:
    """An HTTP request to a host on the operator's allow-list. It returns status, headers and text."""
    # A shared front end would route by this header, to a site that is not on the list.
    if any(name.lower() == "host" for name in headers or {}):
        raise FetchFailed("The Host header comes from the URL. Leave it out.")
    request = httpx2.Request(method, require_allowed(url), headers=headers, json=json)
    for _ in range(MAX_REDIRECTS + 1):
        response, text = await send(request)
        # Left to follow it, the client would read the body of a redirect whatever its size.
        if not response.next_request:
            return {"status": response.status_code, "headers": dict(response.headers), "text": text}
        request = response.next_request
    raise FetchFailed(f"{request.url.host} redirected more than {MAX_REDIRECTS} times.")


async def send(request: httpx2.Request) -> tuple[httpx2.Response, str]:
    """One request, under the allow-list and the size limit."""
    host, body = request.url.host, bytearray()
    try:
        async with (
            allowed_client(str(request.url)) as client,
            aclosing(await client.send(request, stream=True)) as response,
        ):
            async for chunk in response.aiter_bytes():
                body += chunk
                if len(body) > MAX_RESPONSE_BYTES:
                    raise FetchFailed(f"{host} sent more than the limit of {MAX_RESPONSE_BYTES >> 20} MB.")
    except httpx2.HTTPError as error:
        raise FetchFailed(f"The request to {host} failed ({type(error).__name__}).") from None
    return response, body.decode(response.encoding or "utf-8", errors="replace")
