"""The OpenAI SDK's clients for an endpoint, on connections that are kept between calls.

The pools are shared by the whole process. They hold open sockets and nothing else: no key, no cookie.
"""

import asyncio
import atexit
import ssl
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any
from urllib.request import getproxies

import httpx2
import openai

from lib.models.endpoint import NO_KEY, Endpoint, ModelError, configured_endpoint
from lib.models.failures import is_transient, wait_asked_in
from lib.models.stand_in import StandInTransport
from lib.web.loopback import client_options, is_loopback

RETRIES = 2
CONNECT_SECONDS = 5


def openai_client(endpoint: Endpoint) -> openai.OpenAI:
    return openai.OpenAI(**sdk_options(endpoint), http_client=pools(endpoint)[0])


def default_openai_client() -> openai.OpenAI:
    """A client for the configured endpoint or, with none, for the stand-in. It needs no running stack."""
    if endpoint := configured_endpoint():
        return openai_client(endpoint)
    in_process = httpx2.Client(transport=StandInTransport())
    return openai.OpenAI(
        base_url="http://stand-in/v1", api_key=NO_KEY.get_secret_value(), http_client=in_process
    )


def async_openai_client(endpoint: Endpoint) -> openai.AsyncOpenAI:
    """An async client that works on any event loop, and needs no closing."""
    return openai.AsyncOpenAI(**sdk_options(endpoint), http_client=pools(endpoint)[1])


def sdk_options(endpoint: Endpoint) -> dict[str, Any]:
    return {
        "base_url": endpoint.url,
        "api_key": endpoint.key.get_secret_value(),
        "timeout": httpx2.Timeout(endpoint.timeout, connect=CONNECT_SECONDS),
        "max_retries": 0 if endpoint.is_stand_in else RETRIES,
    }


def pools(endpoint: Endpoint) -> tuple[httpx2.Client, httpx2.AsyncClient]:
    proxies = {} if is_loopback(endpoint.url) else getproxies()
    try:
        return _pools(not client_options(endpoint.url), frozenset(proxies.items()))
    except (ImportError, ValueError):
        raise ModelError(
            "The proxy setting cannot be used. Put an http:// URL in HTTPS_PROXY and ALL_PROXY; "
            "for a socks5:// one, run: pip install socksio"
        ) from None


@cache
def _pools(needs_tls: bool, proxies: frozenset[tuple[str, str]]) -> tuple["_Pool", "_PoolPerLoop"]:
    certificates = httpx2.create_ssl_context() if needs_tls else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    options: dict[str, Any] = {"verify": certificates, "trust_env": bool(proxies), "follow_redirects": True}
    pool = _Pool(**options)
    atexit.register(httpx2.Client.close, pool)
    return pool, _PoolPerLoop(**options)


class _Pool(httpx2.Client):
    def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        with _one_wait_only(request):
            response = super().send(request, **options)
            self.cookies.clear()
            if not _is_an_answer(response):
                response.read()
        return _judged(response)

    def close(self) -> None:
        """One user of a shared pool may not close it for the others."""


class _PoolPerLoop(httpx2.AsyncClient):
    """A connection belongs to the event loop that opened it, so each loop gets a pool of its own."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._options = options
        self._pools: dict[asyncio.AbstractEventLoop, AsyncIterator[httpx2.AsyncClient]] = {}

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        loop = asyncio.get_running_loop()
        if loop not in self._pools:
            self._pools[loop] = self._lend(loop)
        pool = await anext(self._pools[loop])
        with _one_wait_only(request):
            response = await pool.send(request, **options)
            if not _is_an_answer(response):
                await response.aread()
        return _judged(response)

    async def _lend(self, loop: asyncio.AbstractEventLoop) -> AsyncIterator[httpx2.AsyncClient]:
        """Yield this loop's pool. asyncio closes a loop's generators, and so the pool, before the loop."""
        pool = httpx2.AsyncClient(**self._options)
        try:
            while True:
                yield pool
        finally:
            del self._pools[loop]
            await pool.aclose()

    async def aclose(self) -> None:
        """One user of a shared pool may not close it for the others."""


@contextmanager
def _one_wait_only(request: httpx2.Request) -> Iterator[None]:
    """Make a timeout final. The SDK would retry, and so sit through the whole timeout three times."""
    try:
        yield
    except httpx2.ReadTimeout:
        raise openai.APITimeoutError(request) from None
    except httpx2.ConnectTimeout as error:
        raise httpx2.ConnectError(str(error), request=request) from None


def _is_an_answer(response: httpx2.Response) -> bool:
    return response.is_success and "html" not in response.headers.get("content-type", "")


def _judged(response: httpx2.Response) -> httpx2.Response:
    """Stop the SDK from taking a web page for an answer, and tell it what only an error's body says."""
    if _is_an_answer(response):
        return response
    if response.is_success:
        raise openai.APIResponseValidationError(response, None)
    if not is_transient(response.status_code, response.text):
        response.headers["x-should-retry"] = "false"
    elif seconds := wait_asked_in(response.text):
        response.headers.setdefault("retry-after", str(seconds))
    return response
