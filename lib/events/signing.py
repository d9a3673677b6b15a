"""Proof that a pushed event comes from the service, unchanged and just now."""

import hmac
import time
from collections.abc import Mapping

from lib.identity import NotAuthenticated

TIMESTAMP_HEADER = "Stream-Timestamp"
SIGNATURE_HEADER = "Stream-Signature"
FRESH_SECONDS = 300
SHORTEST_SECRET = 16


def signed_headers(secret: str, body: bytes) -> dict[str, str]:
    timestamp = str(int(time.time()))
    return {TIMESTAMP_HEADER: timestamp, SIGNATURE_HEADER: _signature(secret, timestamp, body)}


def require_signature(secret: str, headers: Mapping[str, str], body: bytes) -> None:
    timestamp, given = headers.get(TIMESTAMP_HEADER, ""), headers.get(SIGNATURE_HEADER, "")
    if not hmac.compare_digest(given.encode(), _signature(secret, timestamp, body).encode()):
        raise NotAuthenticated("The signature is wrong. The subscription and the app must share one secret.")
    if abs(time.time() - int(timestamp)) > FRESH_SECONDS:
        raise NotAuthenticated(f"The signature is more than {FRESH_SECONDS} s old. Check both clocks.")


def _signature(secret: str, timestamp: str, body: bytes) -> str:
    return "v1=" + hmac.new(secret.encode(), f"{timestamp}.".encode() + body, "sha256").hexdigest()
