"""All that is asked of the issuer: is this token good, and may I have one for the next service?"""

import asyncio
import logging
from typing import Any

import httpx2
import jwt
from mcp.server.auth.provider import AccessToken

from helpdesk.settings import Settings

# Never take the algorithm from the token: it could say "none", or use the public key as an HMAC secret.
ALGORITHMS = ["ES256", "RS256"]
ACCESS_TOKEN = "urn:ietf:params:oauth:token-type:access_token"
JWT = "urn:ietf:params:oauth:token-type:jwt"

logger = logging.getLogger(__name__)


class IssuerError(Exception):
    """The issuer refused, or the settings do not fit it. The message is safe to show."""


class Issuer:
    """A client of the OAuth authorization server that the settings name."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.metadata = discover(settings.issuer)
        secret = settings.client_secret.get_secret_value()
        self._http = httpx2.AsyncClient(auth=(settings.client_id, secret) if secret else None)

    async def introspect(self, token: str) -> dict[str, Any]:
        """Ask what a token is worth right now (RFC 7662)."""
        response = await self._http.post(self.metadata["introspection_endpoint"], data={"token": token})
        return dict(response.raise_for_status().json())

    async def exchange(self, token: str, resource: str, token_type: str = ACCESS_TOKEN) -> str:
        """Trade a user's token for one of the same user whose audience is `resource` (RFC 8693)."""
        form = {
            "grant_type": "urn:ietf:params:oauth:grant-type:token-exchange",
            "subject_token": token,
            "subject_token_type": token_type,
            "resource": resource,
        }
        response = await self._http.post(self.metadata["token_endpoint"], data=form)
        if response.status_code in (400, 401):
            refusal = response.json()
            raise IssuerError(refusal.get("error_description") or refusal["error"])
        return str(response.raise_for_status().json()["access_token"])


class Verifier:
    """Admits only tokens that the issuer made for `audience`. It is the MCP SDK's `TokenVerifier`."""

    def __init__(self, issuer: Issuer, audience: str) -> None:
        can_introspect = issuer.settings.client_secret and "introspection_endpoint" in issuer.metadata
        if issuer.settings.introspect and not can_introspect:
            raise IssuerError(
                "Hearing of a logout takes HELPDESK_CLIENT_ID, HELPDESK_CLIENT_SECRET and an issuer with "
                "introspection. To do without, set HELPDESK_INTROSPECT=false."
            )
        self._issuer = issuer
        self._audience = audience
        self._keys = jwt.PyJWKClient(issuer.metadata["jwks_uri"], timeout=5)

    async def verify_token(self, token: str) -> AccessToken | None:
        try:
            claims = await self._current_claims(token)
        except (jwt.PyJWTError, httpx2.HTTPError) as error:
            # An issuer that cannot be reached admits nobody.
            logger.warning("Refused a token: %r", str(error))
            return None
        return AccessToken(
            token=token,
            subject=claims["sub"],
            client_id=claims.get("client_id", ""),
            scopes=claims.get("scope", "").split(),
            expires_at=int(claims["exp"]),
            resource=self._audience,
            claims=claims,
        )

    async def _current_claims(self, token: str) -> dict[str, Any]:
        key = await asyncio.to_thread(self._keys.get_signing_key_from_jwt, token)
        claims = jwt.decode(
            token,
            key,
            algorithms=ALGORITHMS,
            issuer=self._issuer.metadata["issuer"],
            audience=self._audience,
            # The issuer's clock may be a moment ahead of ours, so `iat` proves nothing.
            options={"require": ["exp", "sub"], "verify_iat": False},
        )
        if self._issuer.settings.introspect:
            # A signature says what was true at login. Only the issuer knows of a logout since then.
            now = await self._issuer.introspect(token)
            if now.get("active") is not True:
                raise jwt.InvalidTokenError("The issuer says that it is no longer active.")
            claims["scope"] = now.get("scope", claims.get("scope", ""))
        return claims


def discover(issuer: str) -> dict[str, Any]:
    """Fetch the issuer's metadata, from where OAuth (RFC 8414) or else OpenID Connect keeps it."""
    url = httpx2.URL(issuer)
    path = url.path.rstrip("/")
    places = [f"/.well-known/oauth-authorization-server{path}", f"{path}/.well-known/openid-configuration"]
    for place in places:
        response = httpx2.get(url.copy_with(path=place))
        if response.is_success:
            metadata = dict(response.json())
            if metadata["issuer"] != issuer:
                raise IssuerError(f"Set HELPDESK_ISSUER to {metadata['issuer']}, as the issuer spells it.")
            return metadata
    raise IssuerError(f"{issuer} publishes no OAuth metadata. Check HELPDESK_ISSUER.")
