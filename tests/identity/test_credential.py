from lib.identity import redact


def test_no_repr_shows_a_secret(stack, duc):
    key = stack.credentials.derive_a2a_credentials(duc, "clerk")
    client = stack.credentials.derive_a2a_credentials(duc, "scribe")
    caller = stack.identity.verifier.verify(key.api_key, "clerk")
    shown = repr([duc, key, client, caller, stack.connect(duc)])
    assert "sk.analyst_duc.clerk.…" in shown
    for secret in (duc.token, key.api_key, client.client_secret):
        assert secret[-16:] not in shown


def test_redact_shortens_credentials_and_leaves_other_text_alone(stack, duc):
    key = stack.credentials.derive_a2a_credentials(duc, "clerk").api_key
    text = f"Bearer {duc.token}, key={key}; see task.a.b.c in Hà Nội"
    assert redact(text) == "Bearer eyJhbGciOi…, key=sk.analyst_duc.clerk.…; see task.a.b.c in Hà Nội"
