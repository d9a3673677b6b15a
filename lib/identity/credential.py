"""Keeping secrets out of outputs, logs and traces."""

import hashlib
import re
import secrets

_JWT_OR_API_KEY = re.compile(
    r"(?<![\w-])(?:eyJ[\w-]++\.[\w-]++\.[\w-]*+|sk\.[\w-]++\.[\w-]++\.[\w-]++)", re.ASCII
)


class Credential(str):
    """A string that a notebook or a debugger shows only in part."""

    __slots__ = ()

    def __repr__(self) -> str:
        return f"<credential {shorten(self)}>"


def shorten(secret: str) -> str:
    if secret.startswith("sk."):
        return f"{secret.rpartition('.')[0]}.…"
    return f"{secret[: min(10, len(secret) // 8)]}…"


def redact(text: str) -> str:
    """Shorten every token and API key inside `text`."""
    return _JWT_OR_API_KEY.sub(lambda found: shorten(found.group()), text)


def new_secret() -> Credential:
    return Credential(secrets.token_hex(24))


def digest(secret: str) -> str:
    """What we store for a random secret. Unlike a password it cannot be guessed, so SHA-256 will do."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()
