import pytest

from lib.tracing.exporter import configured_destination, warn_once

KEYS = "LANGFUSE_ENABLED=1\r\nLANGFUSE_PUBLIC_KEY=pk\r\nLANGFUSE_SECRET_KEY='very-secret'\r\n"


@pytest.fixture
def env_file(tmp_path, monkeypatch):
    warn_once.cache_clear()
    monkeypatch.setenv("WORKSHOP_ENV_FILE", str(tmp_path / ".env"))
    return tmp_path / ".env"


@pytest.mark.parametrize(
    ("text", "missing"),
    [
        (KEYS, "LANGFUSE_HOST"),
        (KEYS + "LANGFUSE_HOST=localhost:3000", "LANGFUSE_HOST"),
        ("LANGFUSE_ENABLED=true\nLANGFUSE_HOST=http://localhost:3000", "LANGFUSE_SECRET_KEY"),
    ],
)
def test_half_a_configuration_sends_nowhere_and_says_so_once(env_file, caplog, text, missing):
    env_file.write_text(text, encoding="utf-8-sig")
    assert configured_destination() is configured_destination() is None
    (warning,) = caplog.messages
    assert missing in warning


def test_an_edit_of_the_env_file_counts_at_once(env_file):
    for port in 3000, 3001:
        env_file.write_text(f"{KEYS}LANGFUSE_HOST=http://localhost:{port}/", encoding="utf-8")
        assert configured_destination().url == f"http://localhost:{port}"
    assert "very-secret" not in repr(configured_destination())
