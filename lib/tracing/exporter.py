"""Sending spans to Langfuse: without secrets, and without ever holding up the lab."""

import gzip
import json
import re
import threading
from collections.abc import Iterable, Sequence
from contextlib import suppress

import httpx2
from google.protobuf.message import Message
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult
from pydantic import SecretStr

from lib.errors import WorkshopError
from lib.identity import lab_users, redact
from lib.settings import load_settings
from lib.tracing.destination import Destination, warn_once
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


def known_secrets() -> set[str]:
    keys = {value.get_secret_value() for _, value in load_settings() if isinstance(value, SecretStr)}
    return keys | {user.password for user in lab_users().values()}


class Scrubber:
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
        for field, value in message.ListFields():
            if isinstance(value, str):
                setattr(message, field.name, self.scrub(value))
            elif field.message_type:
                for part in [value] if isinstance(value, Message) else value:
                    self.clean(part)

    def scrub(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, HIDDEN)
        pieces = (_BY_SHAPE.sub(HIDDEN, redact(piece)) for piece in _ESCAPE.split(text))
        return _BY_LABEL.sub(rf"\1{HIDDEN}", "".join(pieces))

    def _may_hold_a_secret(self, encoded: bytes) -> bool:
        """Nearly no span does, and searching its bytes costs far less than walking its fields."""
        lowered = encoded.lower()
        has_long_hex = b"0" * 48 in lowered.translate(_HEX_DIGITS_AS_ZEROS)
        return has_long_hex or any(hint in lowered for hint in self._hints)


TIMEOUT_SECONDS = 5
PATIENCE_SECONDS = 1
SILENT = "does not answer. Check LANGFUSE_HOST"
HEADERS = {
    "Content-Type": "application/x-protobuf",
    "Content-Encoding": "gzip",
    "x-langfuse-ingestion-version": "4",
}


class Exporter(SpanExporter):
    """The SDK's own sends exception text as it is, and retries a dead host for seconds, also at exit."""

    def __init__(self) -> None:
        self._link: _Link | None = None

    @property
    def destination(self) -> Destination | None:
        return self._link.destination if self._link else None

    def aim(self, destination: Destination | None) -> None:
        self._link = _Link(destination) if destination else None

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        link = self._link
        return SpanExportResult.SUCCESS if link and link.send(spans) else SpanExportResult.FAILURE


class _Link:
    """Spans go only to a host that has answered. A background thread finds out whether it does."""

    def __init__(self, destination: Destination) -> None:
        self.destination = destination
        self._answers = False
        self._patience = PATIENCE_SECONDS
        self._secrets = {destination.secret_key}
        self._knock_in_background()

    def send(self, spans: Sequence[ReadableSpan]) -> bool:
        self._knocking.join(self._patience)
        self._patience = 0
        if self._answers:
            self._answers = self._post(self._encoded(spans))
            return self._answers
        self._warn(SILENT)
        if not self._knocking.is_alive():
            self._knock_in_background()
        return False

    def _encoded(self, spans: Sequence[ReadableSpan]) -> bytes:
        # While a settings file is half edited, the secrets known so far must do.
        with suppress(WorkshopError):
            self._secrets |= known_secrets()
        request = encode_spans(spans)
        Scrubber(self._secrets).clean(request)
        return request.SerializeToString()

    def _knock_in_background(self) -> None:
        def knock() -> None:
            self._answers = self._post(b"")

        knocking = threading.Thread(target=knock, name="langfuse-knock", daemon=True)
        with suppress(RuntimeError):  # No thread can start while Python exits.
            knocking.start()
            self._knocking = knocking

    def _post(self, body: bytes) -> bool:
        """An empty body is an export of no spans."""
        to = self.destination
        try:
            response = httpx2.post(
                f"{to.url}/api/public/otel/v1/traces",
                content=gzip.compress(body, compresslevel=1),
                headers=HEADERS,
                auth=(to.public_key, to.secret_key),
                timeout=TIMEOUT_SECONDS,
                **client_options(to.url),
            )
        except (httpx2.HTTPError, httpx2.InvalidURL):
            self._warn(SILENT)
            return False
        if response.status_code in (401, 403):
            self._warn("refuses the keys. Check LANGFUSE_PUBLIC_KEY and LANGFUSE_SECRET_KEY")
        elif body and not response.is_success:
            self._warn(f"answers with status {response.status_code}. Check LANGFUSE_HOST")
        return True

    def _warn(self, trouble: str) -> None:
        warn_once(f"Langfuse at {self.destination.host} {trouble}. The lab goes on without traces.")
