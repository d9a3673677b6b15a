"""What a client reads to find its way: RFC 8414 and RFC 9728 metadata, and the public key."""

from collections.abc import Iterable

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from lib.identity.guard import RESOURCE_METADATA
from lib.identity.layer import Identity
from lib.identity.oauth import pkce
from lib.identity.oauth.clients import AUTH_METHODS
from lib.web.problems import Problem


def issuer_of(request: Request) -> str:
    """Our URL as this client spells it. Clients compare it letter for letter, and `localhost` is fine too."""
    return str(request.base_url).rstrip("/")


class Discovery:
    def __init__(self, identity: Identity, grant_types: Iterable[str]) -> None:
        self._identity = identity
        self._grant_types = list(grant_types)
        self.routes = [
            Route("/.well-known/oauth-authorization-server", self._server),
            Route(RESOURCE_METADATA + "/{path:path}", self._resource),
            Route("/oauth/jwks", self._keys),
        ]

    async def _server(self, request: Request) -> Response:
        issuer = issuer_of(request)
        return JSONResponse(
            {
                "issuer": issuer,
                "authorization_endpoint": f"{issuer}/oauth/authorize",
                "registration_endpoint": f"{issuer}/oauth/register",
                "revocation_endpoint": f"{issuer}/oauth/revoke",
                "token_endpoint": f"{issuer}/oauth/token",
                "jwks_uri": f"{issuer}/oauth/jwks",
                "grant_types_supported": self._grant_types,
                "token_endpoint_auth_methods_supported": AUTH_METHODS,
                "revocation_endpoint_auth_methods_supported": AUTH_METHODS,
                "response_types_supported": ["code"],
                "response_modes_supported": ["query"],
                "code_challenge_methods_supported": [pkce.METHOD],
                "authorization_response_iss_parameter_supported": True,
            }
        )

    async def _resource(self, request: Request) -> Response:
        """It lists no scopes: a client then names none, and gets what its user holds."""
        issuer = issuer_of(request)
        try:
            target = self._identity.directory.at(f"{issuer}/{request.path_params['path']}")
        except Problem as unknown:
            raise Problem(str(unknown), status=404, code="not_found") from None
        return JSONResponse(
            {
                "resource": issuer + target.path,
                "resource_name": target.name,
                "authorization_servers": [issuer],
                "bearer_methods_supported": ["header"],
            }
        )

    async def _keys(self, request: Request) -> Response:
        return JSONResponse(self._identity.provider.key.jwks)
