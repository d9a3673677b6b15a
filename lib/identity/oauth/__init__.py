"""The OAuth 2 authorization server: discovery, and the ways to get a token."""

from starlette.routing import Route

from lib.identity.layer import Identity
from lib.identity.oauth.discovery import Discovery
from lib.identity.oauth.token_endpoint import TokenEndpoint
from lib.identity.routes import SessionRoutes


def oauth_routes(identity: Identity, sessions: SessionRoutes) -> list[Route]:
    tokens = TokenEndpoint(identity)
    return [*Discovery(identity, tokens.grant_types).routes, *tokens.routes]
