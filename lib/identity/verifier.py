"""The one verifier. Rights = the credential's scopes ∩ the user's grants now, while the session lasts."""

from lib.errors import listing
from lib.identity.caller import Caller
from lib.identity.directory import AGENT_SCOPE, STREAMS, Directory, Scheme
from lib.identity.grants import GrantRegistry
from lib.identity.provider import IdentityProvider
from lib.identity.tokens import SESSION_KIND, AgentSecrets, Claims, Credential
from lib.web.problems import AccessDenied, NotAuthenticated, Refused

ACCESS_KIND = "at+jwt"

SCHEMA = """
CREATE TABLE IF NOT EXISTS revoked_tokens (id TEXT PRIMARY KEY, expires_at INTEGER NOT NULL) WITHOUT ROWID;
"""


class TokenVerifier:
    def __init__(
        self, provider: IdentityProvider, grants: GrantRegistry, directory: Directory | None = None
    ) -> None:
        self._provider = provider
        self._grants = grants
        self._directory = directory or Directory()
        self._secrets = AgentSecrets(provider.database)
        provider.database.create(SCHEMA)

    def verify(self, credential: str, target: str, project: str | None = None) -> Caller:
        """Who presents `credential` to `target`, and with what rights; or raise `Refused`.

        For the streams, `project` defaults to the one named after the user.
        """
        served = self._directory.get(target)
        is_key = served.scheme is Scheme.API_KEY if served else credential.startswith("sk.")
        is_key = is_key and not self.is_exchanged(credential)
        claims = self._key_claims(credential, target) if is_key else self._token_claims(credential, target)
        user_id, actor = claims["sub"], claims.get("act", {}).get("sub")
        project = (project or user_id) if target == STREAMS else None
        try:
            self._provider.require_open(claims["sid"], user_id)
            if not is_key:
                self._require_current(claims)
            if actor:
                self._grants.require(user_id, actor)
            scopes = self._rights(claims, target, project)
        except Refused as refusal:
            raise refusal.about(user_id, actor) from None
        return Caller(user_id, claims["sid"], target, scopes, Credential(credential), actor, project)

    def is_exchanged(self, credential: str) -> bool:
        """Whether an agent got this token by exchange. Even an agent that asks for API keys takes those."""
        try:
            return not credential.startswith("sk.") and "act" in self._provider.key.read(credential)[1]
        except NotAuthenticated:
            return False

    def recheck(self, caller: Caller) -> None:
        """Raise if a caller, admitted a while ago, has lost any of their rights since."""
        now = self.verify(caller.credential, caller.target, caller.project)
        if lost := caller.scopes - now.scopes:
            reason = f"{listing(lost)} was withdrawn from {caller.user_id}."
            raise AccessDenied(reason).about(caller.user_id, caller.actor)

    def revoke(self, token_id: str, until: int) -> None:
        """Refuse one token by its `jti`."""
        self._provider.database.execute(
            "INSERT OR REPLACE INTO revoked_tokens VALUES (?, ?)", [token_id, until]
        )

    def sweep(self) -> None:
        self._provider.database.execute(
            "DELETE FROM revoked_tokens WHERE expires_at <= ?", [self._provider.clock()]
        )
        self._secrets.sweep()

    def _token_claims(self, token: str, target: str) -> Claims:
        kind, claims = self._provider.key.read(token)
        if kind == SESSION_KIND:
            reason = f"A session token opens nothing by itself. Derive a credential for {target} from it."
            raise NotAuthenticated(reason).about(claims["sub"])
        if kind != ACCESS_KIND:
            raise NotAuthenticated("This is not an access token.")
        if claims["aud"] != (audience := self._directory.audience(target)):
            reason = f"This token's audience is {claims['aud']}, not {audience}. Derive one for {target}."
            raise NotAuthenticated(reason).about(claims["sub"])
        return claims

    def _key_claims(self, api_key: str, target: str) -> Claims:
        if not (holder := self._secrets.holder(Scheme.API_KEY, api_key)):
            raise NotAuthenticated(
                "This API key is not one we issued: it was edited, or its session is long over."
            )
        if holder.agent_id != target:
            reason = f"This API key is for {holder.agent_id}, not {target}. Derive one for {target}."
            raise NotAuthenticated(reason).about(holder.user_id)
        return {"sub": holder.user_id, "sid": holder.session_id, "scope": AGENT_SCOPE}

    def _require_current(self, claims: Claims) -> None:
        if claims["exp"] <= self._provider.clock():
            raise NotAuthenticated("The token has expired. Derive a new one from your session.")
        sql = "SELECT 1 FROM revoked_tokens WHERE id = ?"
        if self._provider.database.one(sql, [claims["jti"]]):
            raise NotAuthenticated("The token was revoked. Derive a new one from your session.")

    def _rights(self, claims: Claims, target: str, project: str | None) -> frozenset[str]:
        granted = self._grants.require(claims["sub"], target, project)
        if rights := granted.intersection(claims["scope"].split()):
            return rights
        raise AccessDenied(f"{claims['sub']} does not hold this token's scopes ({claims['scope']}) any more.")
