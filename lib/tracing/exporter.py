"""Sending spans to the Langfuse that the settings name: without secrets, and without holding up the lab."""

import gzip
import json
import logging
import re
import threading
import time
from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from email.utils import parsedate_to_datetime
from functools import cache

import httpx2
from google.protobuf.message import Message
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult
from pydantic import SecretStr

from lib.errors import WorkshopError
from lib.identity import lab_users, redact
from lib.settings import load_settings
from lib.web.loopback import client_options

HIDDEN = "[hidden]"
# Hiding a stand-in key such as "x" would wreck the trace and protect nothing.
SHORTEST_SECRET = 4
# What a secret looks like, when we do not know it.
_BY_SHAPE = re.compile(r"(?:\bsk-[\w-]{16,}+|xox[abp]-[\w-]++|(?<![0-9a-f])[0-9a-f]{48}(?![0-9a-f]))")
_BY_LABEL = re.compile(
    r"""((?:password|secret|api[_-]?key)(?:\\*+["'])?(?: ?[:=] ?| is )(?:\\*+["'])?|bearer |basic (?=\S*=))"""
    r"""[^\s"'\\]++""",
    re.IGNORECASE,
)
# In JSON, the "n" of an escaped line end would hide the beginning of a token.
_ESCAPE = re.compile(r"(\\[nrt]|\\u[0-9a-f]{4})")
_HINTS = (b"eyj", b"sk.", b"sk-", b"xox", b"password", b"secret", b"key", b"bearer", b"basic")
_HEX_DIGITS_AS_ZEROS = bytes.maketrans(b"123456789abcdef", b"0" * 15)
TRACES_PATH = "/api/public/otel/v1/traces"
TIMEOUT_SECONDS = 5
PROBE_SECONDS = 1
# The statuses after which OTLP asks a client to wait and send again.
RETRYABLE = (429, 502, 503, 504)
LONGEST_BACK_OFF_SECONDS = 60
MAX_WAITING_BYTES = 32 * 2**20
SILENT = "does not answer. Check LANGFUSE_HOST. The lab goes on without traces"
BUSY = "is busy or limits the rate for longer than we can wait. Some spans are dropped"
HEADERS = {
    "Content-Type": "application/x-protobuf",
    "Content-Encoding": "gzip",
    "x-langfuse-ingestion-version": "4",
}


@dataclass(frozen=True)
class Destination:
    url: str
    public_key: str
    secret_key: str = field(repr=False)

    @property
    def host(self) -> str:
        """The part of the URL that is safe to show."""
        return self.url.split("/")[2].rpartition("@")[2]


def configured_destination() -> Destination | None:
    """Where the settings say that traces go, or None while tracing is off."""
    settings = load_settings()
    if not settings.langfuse_enabled:
        return None
    url = settings.langfuse_base_url or settings.langfuse_host or ""
    if not (settings.langfuse_public_key and settings.langfuse_secret_key):
        warn_once("Tracing stays off until LANGFUSE_PUBLIC_KEY and LANGFUSE_SECRET_KEY are both set.")
        return None
    # Left to itself, the SDK would send prompts and company data to its public cloud.
    if not url.lower().startswith(("http://", "https://")):
        warn_once(
            "Tracing stays off until LANGFUSE_HOST names your Langfuse, "
            "such as http://localhost:3000 or https://cloud.langfuse.com."
        )
        return None
    secret_key = settings.langfuse_secret_key.get_secret_value()
    return Destination(url.rstrip("/"), settings.langfuse_public_key, secret_key)


@cache
def warn_once(message: str) -> None:
    logging.getLogger("lib.tracing").warning(message)


def known_secrets() -> set[str]:
    keys = {value.get_secret_value() for _, value in load_settings() if isinstance(value, SecretStr)}
    return keys | {user.password for user in lab_users().values()}


class Scrubber:
    """Takes passwords and credentials out of an export, wherever in it they are."""

    def __init__(self, secrets: Iterable[str]) -> None:
        spellings = {secret for secret in secrets if len(secret) >= SHORTEST_SECRET}
        spellings |= {json.dumps(secret, ensure_ascii=False)[1:-1] for secret in spellings}
        spellings |= {json.dumps(secret)[1:-1] for secret in spellings}
        self._secrets = sorted(spellings, key=len, reverse=True)
        self._hints = [*_HINTS, *(secret.encode().lower() for secret in spellings)]

    def clean(self, message: Message) -> None:
        """Scrub every text in a protobuf message: attributes, names, events and the status alike."""
        if not self._may_hold_a_secret(message.SerializeToString()):
            return
        for descriptor, value in message.ListFields():
            if isinstance(value, str):
                setattr(message, descriptor.name, self.scrub(value))
            elif descriptor.message_type:
                for part in [value] if isinstance(value, Message) else value:
                    self.clean(part)

    def scrub(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, HIDDEN)
        pieces = (_BY_SHAPE.sub(HIDDEN, redact(piece)) for piece in _ESCAPE.split(text))
        return _BY_LABEL.sub(rf"\1{HIDDEN}", "".join(pieces))

    def _may_hold_a_secret(self, encoded: bytes) -> bool:
        """Search the bytes for signs of a secret. That costs far less than walking the fields."""
        lowered = encoded.lower()
        has_long_hex = b"0" * 48 in lowered.translate(_HEX_DIGITS_AS_ZEROS)
        return has_long_hex or any(hint in lowered for hint in self._hints)


class Exporter(SpanExporter):
    """Replaces the SDK's exporter, which sends exception text as it is and waits for a dead host."""

    def __init__(self) -> None:
        self._sender: _Sender | None = None

    @property
    def destination(self) -> Destination | None:
        return self._sender.destination if self._sender else None

    def send_to(self, destination: Destination | None) -> None:
        self.shutdown()
        self._sender = _Sender(destination) if destination else None

    def shutdown(self) -> None:
        if self._sender:
            self._sender.close()

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        sender = self._sender
        return SpanExportResult.SUCCESS if sender and sender.send(spans) else SpanExportResult.FAILURE


class _Sender:
    """Sends to one destination, once it has answered. A background thread finds out whether it does.

    While the host asks for a wait, exports queue up, and a timer sends them afterwards.
    While it is down they queue up too, and each new one asks whether it is back.
    """

    def __init__(self, destination: Destination) -> None:
        self.destination = destination
        self._answers = False
        self._probe_seconds = PROBE_SECONDS
        self._secrets = {destination.secret_key}
        self._lock = threading.Lock()
        self._waiting: deque[bytes] = deque()
        self._back_off = 1.0
        self._not_before = 0.0
        self._timer: threading.Timer | None = None
        self._probe_in_background()

    def send(self, spans: Sequence[ReadableSpan]) -> bool:
        self._probing.join(self._probe_seconds)
        self._probe_seconds = 0
        with self._lock:
            if sum(map(len, self._waiting)) > MAX_WAITING_BYTES:
                self._warn(BUSY if self._answers else SILENT)
            else:
                self._waiting.append(self._encoded(spans))
        if self._answers:
            self._send_waiting()
        else:
            self._warn(SILENT)
            if not self._probing.is_alive():
                self._probe_in_background()
        return self._answers

    def close(self) -> None:
        """Give what waits a last chance, if that takes only a few seconds."""
        wait = self._not_before - time.monotonic()
        if self._waiting and self._answers and wait <= TIMEOUT_SECONDS:
            time.sleep(max(0, wait))
            self._send_waiting()
        with self._lock:
            if self._timer:
                self._timer.cancel()
            if self._waiting:
                self._warn(BUSY if self._answers else SILENT)
                self._waiting.clear()

    def _send_waiting(self) -> None:
        with self._lock:
            while self._waiting and time.monotonic() >= self._not_before:
                response = self._post(self._waiting[0])
                self._answers = response is not None
                if response is None:
                    return
                if response.status_code in RETRYABLE:
                    self._not_before = time.monotonic() + max(1, _retry_after(response) or self._back_off)
                    self._back_off = min(2 * self._back_off, LONGEST_BACK_OFF_SECONDS)
                else:
                    self._waiting.popleft()
                    self._back_off = 1
            if self._waiting:
                if self._timer:
                    self._timer.cancel()
                self._timer = threading.Timer(self._not_before - time.monotonic(), self._send_waiting)
                _start(self._timer)

    def _encoded(self, spans: Sequence[ReadableSpan]) -> bytes:
        # While a settings file is half edited, the secrets known so far must do.
        with suppress(WorkshopError):
            self._secrets |= known_secrets()
        request = encode_spans(spans)
        Scrubber(self._secrets).clean(request)
        return request.SerializeToString()

    def _probe_in_background(self) -> None:
        def probe() -> None:
            self._answers = self._post(b"") is not None
            if self._answers:
                self._send_waiting()

        probing = threading.Thread(target=probe, name="langfuse-probe")
        if _start(probing):
            self._probing = probing

    def _post(self, body: bytes) -> httpx2.Response | None:
        """Export once, and give the answer if there is one. An empty body is an export of no spans."""
        to = self.destination
        try:
            response = httpx2.post(
                to.url + TRACES_PATH,
                content=gzip.compress(body, compresslevel=1),
                headers=HEADERS,
                auth=(to.public_key, to.secret_key),
                timeout=TIMEOUT_SECONDS,
                **client_options(to.url),
            )
        except (httpx2.HTTPError, httpx2.InvalidURL):
            self._warn(SILENT)
            return None
        if response.status_code in (401, 403):
            self._warn("refuses the keys. Check LANGFUSE_PUBLIC_KEY and LANGFUSE_SECRET_KEY")
        elif body and not response.is_success and response.status_code not in RETRYABLE:
            remedy = (
                ". Check LANGFUSE_HOST" if response.status_code in (404, 405) or response.is_redirect else ""
            )
            self._warn(f"answers with status {response.status_code}, and those spans are dropped{remedy}")
        return response

    def _warn(self, trouble: str) -> None:
        warn_once(f"Langfuse at {self.destination.host} {trouble}.")


def _retry_after(response: httpx2.Response) -> float | None:
    """The wait that a response asks for, which it gives in seconds or as a date. An hour at most."""
    header = response.headers.get("retry-after", "")
    try:
        seconds = (
            int(header) if header.isdecimal() else parsedate_to_datetime(header).timestamp() - time.time()
        )
    except ValueError:
        return None
    return min(seconds, 3600)


def _start(thread: threading.Thread) -> bool:
    """Start a thread that does not keep Python alive. None can start while Python exits."""
    thread.daemon = True
    try:
        thread.start()
    except RuntimeError:
        return False
    return True
