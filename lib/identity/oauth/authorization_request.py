"""What a client asks for in the URL that it opens in the user's browser."""

from dataclasses import dataclass

from lib.identity.directory import Directory, Scheme, Target
from lib.identity.names import BadName, checked_scopes
from lib.identity.oauth import pkce, redirects
from lib.identity.oauth.clients import Client
from lib.identity.oauth.forms import Form
from lib.web.problems import Problem

# Some clients add these out of habit. They name no right here.
OPENID_SCOPES = frozenset({"openid", "profile", "email", "offline_access"})


@dataclass(frozen=True)
class WayBack:
    """A redirect URI that the client has registered, and what every answer sent there carries."""

    uri: str
    state: str | None
    issuer: str

    @classmethod
    def read(cls, form: Form, client: Client, issuer: str) -> "WayBack":
        uri = form["redirect_uri"]
        if not any(redirects.matches(registered, uri) for registered in client.redirect_uris):
            raise Problem("The redirect_uri is not one that this client registered.")
        return cls(uri, form.get("state"), issuer)

    def url(self, **answer: str) -> str:
        """`iss` tells a client of several servers which one is answering (RFC 9207)."""
        state = {"state": self.state} if self.state else {}
        return redirects.with_parameters(self.uri, {**answer, **state, "iss": self.issuer})


@dataclass(frozen=True)
class AuthorizationRequest:
    client: Client
    back: WayBack
    target: Target
    scopes: frozenset[str]
    code_challenge: str

    @classmethod
    def read(cls, form: Form, client: Client, back: WayBack, directory: Directory) -> "AuthorizationRequest":
        if form["response_type"] != "code":
            raise Problem("The response_type must be 'code'.", code="unsupported_response_type")
        challenge = pkce.challenge_in(form)
        target = directory.at(form.get("resource", ""))
        if target.scheme is Scheme.API_KEY:
            raise Problem(f"{target.name} takes an API key: POST /agent-credentials.", code="invalid_target")
        return cls(client, back, target, scopes_in(form), challenge)


def scopes_in(form: Form) -> frozenset[str]:
    """Naming none asks for all that there is."""
    try:
        return checked_scopes(form.get("scope", "")) - OPENID_SCOPES
    except BadName:
        raise Problem(
            "Write scopes like 'revenue:read', with spaces between.", code="invalid_scope"
        ) from None
