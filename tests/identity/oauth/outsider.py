"""An outside client and its user's browser, one request at a time."""

import html
import re
from urllib.parse import parse_qsl, urlsplit

from lib.identity import lab_users

CALLBACK = "http://127.0.0.1:3000/callback"
# The example in RFC 7636, appendix B.
VERIFIER = "dBjftJeZ4CVP-mB92K27uhbUJU1p1r_wW1gFWFOEjXk"
CHALLENGE = "E9Melhoa2OwvFrEMTJguCHaoeK1t8URWbuGJSstw-cM"


def register(http, **metadata):
    return http.post("/oauth/register", json={"client_name": "Desk", "redirect_uris": [CALLBACK], **metadata})


def submit(http, page, user_id="analyst_duc", headers=None, **fields):
    action, token = re.search(r'action="(.*?)".*?"csrf_token" value="(.*?)"', page.text, re.DOTALL).groups()
    login = {"user_id": user_id, "password": lab_users()[user_id].password}
    form = {"csrf_token": token, "decision": "allow", **login, **fields}
    return http.post(html.unescape(action), data=form, headers=headers)


def answer_in(response):
    assert response.status_code == 303, response.text
    return dict(parse_qsl(urlsplit(response.headers["location"]).query))


def error_of(response):
    return response.status_code, response.json()["error"]


def given(parameters):
    return {name: value for name, value in parameters.items() if value is not None}


class Outsider:
    """Keyword arguments replace a request's usual parameters, and None leaves one out."""

    def __init__(self, http, path="/shop", **metadata):
        self.http = http
        self.resource = str(http.base_url).rstrip("/") + path
        self.registered = register(http, **metadata).json()
        self.id = self.registered["client_id"]
        self.callback = self.registered["redirect_uris"][0]

    def link(self, **changes):
        usual = {
            "response_type": "code",
            "client_id": self.id,
            "redirect_uri": self.callback,
            "code_challenge": CHALLENGE,
            "code_challenge_method": "S256",
            "resource": self.resource,
            "state": "a b&c",
        }
        return str(self.http.build_request("GET", "/oauth/authorize", params=given(usual | changes)).url)

    def ask(self, **changes):
        return self.http.get(self.link(**changes))

    def code(self, **changes):
        return answer_in(submit(self.http, self.ask(**changes)))["code"]

    def redeem(self, code, **changes):
        usual = {"code_verifier": VERIFIER, "redirect_uri": self.callback, "resource": self.resource}
        return self._post("token", grant_type="authorization_code", code=code, **usual | changes)

    def tokens(self, **changes):
        return self.redeem(self.code(**changes)).raise_for_status().json()

    def refresh(self, tokens, **changes):
        return self._post(
            "token", grant_type="refresh_token", refresh_token=tokens["refresh_token"], **changes
        )

    def revoke(self, token, **changes):
        return self._post("revoke", token=token, **changes)

    def call(self, tokens, url=None):
        return self.http.get(
            url or self.resource, headers={"Authorization": f"Bearer {tokens['access_token']}"}
        )

    def _post(self, endpoint, **form):
        return self.http.post(f"/oauth/{endpoint}", data=given({"client_id": self.id, **form}))
