"""The one key that signs every token."""

import hashlib
from collections.abc import Mapping
from functools import lru_cache
from types import MappingProxyType
from typing import Any

import jwt
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec
from jwt.algorithms import ECAlgorithm

from lib.identity.credential import Credential
from lib.identity.errors import NotAuthenticated
from lib.state import Database

ALGORITHM = "ES256"
MAX_TOKEN_LENGTH = 8192

Claims = Mapping[str, Any]


class SigningKey:
    """Made at first start and kept in the database."""

    def __init__(self, database: Database) -> None:
        database.create("CREATE TABLE IF NOT EXISTS signing_key (pem BLOB NOT NULL)")
        if not database.one("SELECT 1 FROM signing_key"):
            database.execute("INSERT INTO signing_key VALUES (?)", [_new_pem()])
        private = serialization.load_pem_private_key(database.one("SELECT pem FROM signing_key")[0], None)
        assert isinstance(private, ec.EllipticCurvePrivateKey)
        self.private = private
        self.public = private.public_key()
        self.id = hashlib.sha256(ECAlgorithm.to_jwk(self.public).encode()).hexdigest()[:16]
        # A signature that was good stays good. What can change, such as expiry, is checked on every use.
        self.read = lru_cache(maxsize=4096)(self._read)

    @property
    def jwks(self) -> dict[str, Any]:
        key = ECAlgorithm.to_jwk(self.public, as_dict=True)
        return {"keys": [{**key, "kid": self.id, "use": "sig", "alg": ALGORITHM}]}

    def sign(self, kind: str, claims: dict[str, Any]) -> Credential:
        """`kind` goes in the `typ` header, so that one kind of token never passes for another."""
        return Credential(jwt.encode(claims, self.private, ALGORITHM, headers={"typ": kind, "kid": self.id}))

    def _read(self, token: str) -> tuple[str, Claims]:
        """The kind and the claims of a token that this key signed."""
        if len(token) > MAX_TOKEN_LENGTH or not token.isascii():
            raise NotAuthenticated("This credential is not a JWT.")
        try:
            decoded = jwt.decode_complete(
                token,
                self.public,
                algorithms=[ALGORITHM],
                options={"verify_exp": False, "verify_iat": False, "verify_aud": False},
            )
        except jwt.InvalidAlgorithmError:
            raise NotAuthenticated(
                f"The token is not signed with {ALGORITHM}, the one algorithm we accept."
            ) from None
        except jwt.InvalidSignatureError:
            raise NotAuthenticated(
                "The token's signature does not match: it was edited, or another stack made it. Log in again."
            ) from None
        except jwt.PyJWTError:
            raise NotAuthenticated("This credential is not a JWT.") from None
        return decoded["header"].get("typ", ""), MappingProxyType(decoded["payload"])


def _new_pem() -> bytes:
    return ec.generate_private_key(ec.SECP256R1()).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
