"""The two grants of an outside client: a code buys its first tokens, a refresh token the next."""

from collections.abc import Callable
from typing import Any

from lib.errors import listing
from lib.identity.errors import AccessDenied, NotAuthenticated, Refused
from lib.identity.layer import Identity
from lib.identity.oauth import pkce
from lib.identity.oauth.authorization_request import scopes_in
from lib.identity.oauth.clients import Clients
from lib.identity.oauth.forms import Form
from lib.identity.oauth.tickets import Approval, Kind, Ticket, Tickets
from lib.identity.oauth.token_endpoint import Grant


class CodeGrants:
    def __init__(
        self,
        identity: Identity,
        clients: Clients,
        tickets: Tickets,
        describe: Callable[[str], dict[str, Any]],
    ) -> None:
        self._identity = identity
        self._clients = clients
        self._tickets = tickets
        self._describe = describe
        self.grant_types: dict[str, Grant] = {
            "authorization_code": lambda form: self._redeem("code", form["code"], form),
            "refresh_token": lambda form: self._redeem("refresh token", form["refresh_token"], form),
        }

    def _redeem(self, kind: Kind, secret: str, form: Form) -> dict[str, Any]:
        """Nothing here awaits, so two requests cannot both find one ticket unspent."""
        audit, action = self._identity.audit, f"redeem {kind}"
        with audit.refusals("identity", action):
            client = self._clients.authenticate(form)
            ticket = self._tickets.find(kind, secret)
            if not ticket or ticket.approval.client_id != client.client_id:
                raise NotAuthenticated(f"This client has no such {kind}. Log in again.")
        approval = ticket.approval
        with audit.refusals(approval.target, action):
            scopes = self._check(ticket, form)
        token = self._identity.credentials.issue(
            approval.user_id, approval.session_id, approval.target, scopes, client_id=client.client_id
        )
        audit.record(True, approval.user_id, approval.target, action, f"Redeemed by {client}.")
        return {**self._describe(token), "refresh_token": self._tickets.rotate(ticket)}

    def _check(self, ticket: Ticket, form: Form) -> frozenset[str]:
        """The scopes that the ticket buys now."""
        approval = ticket.approval
        try:
            if ticket.kind == "code":
                _require_same_asker(approval, form)
            self._require_fresh(ticket)
            if "resource" in form and self._identity.directory.at(form["resource"]).name != approval.target:
                raise AccessDenied(f"The user allowed {approval.target} only.", code="invalid_target")
            return self._scopes(approval, scopes_in(form) if ticket.kind == "refresh token" else frozenset())
        except Refused as refusal:
            raise refusal.about(approval.user_id) from None

    def _require_fresh(self, ticket: Ticket) -> None:
        provider, approval = self._identity.provider, ticket.approval
        if ticket.spent:
            # Two parties hold this ticket, and we cannot tell which of them is the thief.
            provider.end_session(approval.session_id, approval.user_id)
            raise NotAuthenticated(
                f"This {ticket.kind} was used before, so its session is over. Log in again."
            )
        if ticket.expires_at <= provider.clock():
            raise NotAuthenticated(f"This {ticket.kind} has expired. Log in again.")
        provider.require_open(approval.session_id, approval.user_id)

    def _scopes(self, approval: Approval, asked: frozenset[str]) -> frozenset[str]:
        """Never more than the user allowed then, nor more than they hold now."""
        allowed = frozenset(approval.scope.split())
        if not asked <= allowed:
            raise AccessDenied(f"The user allowed only: {listing(allowed)}.", code="invalid_scope")
        if scopes := (asked or allowed) & self._identity.grants.scopes(approval.user_id, approval.target):
            return scopes
        raise NotAuthenticated(f"{approval.user_id} does not hold {listing(asked or allowed)} any more.")


def _require_same_asker(approval: Approval, form: Form) -> None:
    """OAuth 2.1 lets a client leave the redirect_uri out here, as PKCE does its job."""
    if form.get("redirect_uri", approval.redirect_uri) != approval.redirect_uri:
        raise NotAuthenticated("The redirect_uri is not the one that the code was sent to.")
    if not pkce.proves(form["code_verifier"], approval.code_challenge):
        raise NotAuthenticated(
            "The code_verifier must be 43 to 128 characters that hash to the code_challenge."
        )
