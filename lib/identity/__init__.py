"""One identity: a login decides what every agent may see and do.

login -> SessionToken -> CredentialFactory -> a credential for one target -> TokenVerifier -> Caller
"""

from lib.identity.audit import AuditEntry, AuditLog
from lib.identity.caller import Caller, current_caller
from lib.identity.credentials import A2ACredentials, CredentialFactory
from lib.identity.directory import AGENT_SCOPE, STREAMS, Directory, Scheme, Target
from lib.identity.errors import AccessDenied, NotAuthenticated, Refused, SessionEnded
from lib.identity.grants import GrantRegistry
from lib.identity.layer import Identity
from lib.identity.provider import IdentityProvider
from lib.identity.seed import LabUser, lab_users, seed_lab_users
from lib.identity.tokens import Credential, SessionToken, redact
from lib.identity.verifier import TokenVerifier

__all__ = [
    "AGENT_SCOPE",
    "STREAMS",
    "A2ACredentials",
    "AccessDenied",
    "AuditEntry",
    "AuditLog",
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
    "Scheme",
    "SessionEnded",
    "SessionToken",
    "Target",
    "TokenVerifier",
    "current_caller",
    "lab_users",
    "redact",
    "seed_lab_users",
]
