"""The OAuth 2 authorization server: discovery, and the ways to get and give up a token.

An outside client goes: discovery -> registration -> consent -> code_grants -> revocation
"""

from lib.identity.layer import Identity
from lib.identity.oauth.authorize import Consent, Tickets
from lib.identity.oauth.clients import Clients, Discovery, Registration
from lib.identity.oauth.token import CodeGrants, Revocation, TokenEndpoint
from lib.identity.routes import SessionRoutes


class AuthorizationServer:
    def __init__(self, identity: Identity, sessions: SessionRoutes) -> None:
        self._clients = clients = Clients(identity.provider)
        self._tickets = tickets = Tickets(identity.provider)
        tokens = TokenEndpoint(identity)
        tokens.grant_types |= CodeGrants(identity, clients, tickets, tokens.describe).grant_types
        self.routes = [
            *Discovery(identity, tokens.grant_types).routes,
            *Registration(identity.audit, clients).routes,
            *Consent(identity, sessions, clients, tickets).routes,
            *tokens.routes,
            *Revocation(identity, clients, tickets).routes,
        ]

    def sweep(self) -> None:
        self._clients.sweep()
        self._tickets.sweep()
