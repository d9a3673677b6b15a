"""One identity: a login decides what every agent may see and do.

login -> SessionToken -> CredentialFactory -> a credential for one target -> TokenVerifier -> Caller
"""

from lib.identity.audit import AuditEntry, AuditLog
from lib.identity.caller import BorrowedRights, Caller, current_caller, require_same_user, running_for
from lib.identity.credentials import A2ACredentials, CredentialFactory
from lib.identity.delegation import Delegation
from lib.identity.directory import AGENT_SCOPE, STREAMS, Directory, Scheme, Target, checked_user_id
from lib.identity.grants import GrantRegistry
from lib.identity.provider import IdentityProvider
from lib.identity.resources import Resource, Resources
from lib.identity.seed import LabUser, lab_users, seed_lab_users
from lib.identity.tokens import Credential, SessionToken, redact
from lib.identity.verifier import TokenVerifier
from lib.state import StateFolder
from lib.web.problems import AccessDenied, NotAuthenticated, RateLimit, Refused, SessionEnded

__all__ = [
    "AGENT_SCOPE",
    "STREAMS",
    "A2ACredentials",
    "AccessDenied",
    "AuditEntry",
    "AuditLog",
    "BorrowedRights",
    "Caller",
    "Credential",
    "CredentialFactory",
    "Directory",
    "GrantRegistry",
    "Identity",
    "IdentityProvider",
    "LabUser",
    "NotAuthenticated",
    "Refused",
    "Resource",
    "Resources",
    "Scheme",
    "SessionEnded",
    "SessionToken",
    "Target",
    "TokenVerifier",
    "checked_user_id",
    "current_caller",
    "lab_users",
    "redact",
    "require_same_user",
    "running_for",
    "seed_lab_users",
]


class Identity:
    """The parts of the identity layer, put together over one state folder."""

    def __init__(self, state: StateFolder, base_url: str, rate_limit: float) -> None:
        database = state.database("identity")
        self.audit = AuditLog(state.database("audit", durable=False))
        self.directory = Directory(base_url)
        self.provider = IdentityProvider(database, self.audit)
        self.grants = GrantRegistry(database, self.provider, self.directory)
        self.credentials = CredentialFactory(self.provider, self.grants, self.directory)
        self.verifier = TokenVerifier(self.provider, self.grants, self.directory)
        self.delegation = Delegation(self.credentials, self.verifier, self.audit)
        self.resources = Resources(self.provider, self.grants, self.credentials, self.directory)
        self.rate = RateLimit(rate_limit)

    def sweep(self) -> None:
        """Delete what has expired, so that a stack that runs for weeks stays the same size."""
        self.provider.sweep()
        self.verifier.sweep()
        self.audit.sweep()
