"""PKCE (RFC 7636): only the program that asked for a code can redeem it."""

import base64
import hashlib
import re

from lib.identity.oauth.forms import Form
from lib.web.problems import Problem

METHOD = "S256"


def challenge_in(form: Form) -> str:
    challenge = form.get("code_challenge", "")
    if form.get("code_challenge_method") != METHOD or not re.fullmatch(r"[\w-]{43}", challenge, re.ASCII):
        raise Problem(f"PKCE is required: send a code_challenge, with code_challenge_method={METHOD}.")
    return challenge


def proves(verifier: str, challenge: str) -> bool:
    if not re.fullmatch(r"[\w.~-]{43,128}", verifier, re.ASCII):
        return False
    hashed = hashlib.sha256(verifier.encode()).digest()
    return base64.urlsafe_b64encode(hashed).decode().rstrip("=") == challenge
