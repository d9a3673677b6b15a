import os
from unittest import mock

from lib.web.loopback import client_options, exempt_loopback_from_proxies


def test_only_plain_loopback_skips_proxies():
    assert client_options("http://localhost:11434/v1")["trust_env"] is False
    assert client_options("https://localhost/v1") == client_options("http://localhost.example.com") == {}


def test_exempting_loopback_keeps_the_hosts_that_were_exempt():
    with mock.patch.dict(
        os.environ, {"HTTP_PROXY": "http://127.0.0.1:9", "NO_PROXY": "example.com"}, clear=True
    ):
        exempt_loopback_from_proxies()
        exempt_loopback_from_proxies()
        assert os.environ["no_proxy"] == "example.com,127.0.0.1,localhost,::1"
