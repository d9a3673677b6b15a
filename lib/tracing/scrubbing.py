"""Taking passwords and credentials out of an export, wherever in it they are."""

import json
import re
from collections.abc import Iterable

from google.protobuf.message import Message
from pydantic import SecretStr

from lib.identity import lab_users, redact
from lib.settings import load_settings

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
