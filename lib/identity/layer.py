"""The parts of the identity layer, put together."""

from lib.identity.audit import AuditLog
from lib.identity.credentials import CredentialFactory
from lib.identity.delegation import Delegation
from lib.identity.directory import Directory
from lib.identity.grants import GrantRegistry
from lib.identity.provider import IdentityProvider
from lib.identity.verifier import TokenVerifier
from lib.state import StateFolder
from lib.web.site import RateLimit


class Identity:
    def __init__(self, state: StateFolder, base_url: str, rate_limit: float) -> None:
        database = state.database("identity")
        self.audit = AuditLog(state.database("audit", durable=False))
        self.directory = Directory(base_url)
        self.provider = IdentityProvider(database, self.audit)
        self.grants = GrantRegistry(database, self.provider, self.directory)
        self.credentials = CredentialFactory(self.provider, self.grants, self.directory)
        self.verifier = TokenVerifier(self.provider, self.grants, self.directory)
        self.delegation = Delegation(self.credentials, self.verifier, self.audit)
        self.rate = RateLimit(rate_limit)

    def sweep(self) -> None:
        """Delete what has expired, so that a stack that runs for weeks stays the same size."""
        self.provider.sweep()
        self.verifier.sweep()
        self.audit.sweep()
