import pytest
from hypothesis import given
from hypothesis import strategies as st

from lib.identity.oauth.clients import checked_redirect, destination, matches, with_parameters


@pytest.mark.parametrize(
    ("uri", "shown"),
    [
        ("http://127.0.0.1:3000/callback", "127.0.0.1:3000"),
        ("http://localhost/callback?tab=1", "localhost"),
        ("http://[::1]:3000/", "[::1]:3000"),
        ("https://client.example/back", "client.example"),
        ("com.example.desk:/back", "the app that opens com.example.desk: links"),
        ("editor://bank.example/back", "the app that opens editor: links"),
    ],
)
def test_loopback_https_and_an_apps_own_scheme_are_accepted(uri, shown):
    assert destination(checked_redirect(uri)) == shown


@pytest.mark.parametrize(
    "uri",
    [
        "javascript:alert(1)",
        "JavaScript://x/%0Aalert(1)",
        " javascript://x/",
        "java\tscript://x/",
        "data:text/html,hello",
        "data:/,hello",
        "file:///notes.txt",
        "http://client.example/back",
        "http://localhost.client.example/",
        "http://localhost@client.example/",
        "http://client.example\\@localhost/",
        "https://bank.example@client.example/",
        "https://client.example/back#part",
        "https://client.example:99999/",
        "https://*.example/",
        "https://bаnk.example/",
        "https:///back",
        "http://[::1/",
        "/back",
        "",
        "https://client.example/" + "a" * 2000,
    ],
    ids=lambda uri: ascii(uri[:40]),
)
def test_any_other_redirect_uri_is_refused(uri):
    with pytest.raises(ValueError):
        checked_redirect(uri)


@given(
    st.sampled_from(["https://localhost:3000/back", "https://client.example/back", "editor://desk/back"]),
    st.integers(0, 30),
    st.sampled_from([*"/?#@.:0B\n", ":443", "/..", "%2f"]) | st.text(min_size=1),
)
def test_no_insertion_into_a_registered_uri_matches_it(uri, at, extra):
    assert matches(uri, uri)
    assert not matches(uri, uri[:at] + extra + uri[at:])


def test_a_loopback_uri_leaves_the_port_open_and_nothing_else():
    assert matches("http://127.0.0.1/back", "http://127.0.0.1:50123/back")
    assert not matches("http://127.0.0.1/back", "http://localhost:50123/back")
    assert not matches("http://127.0.0.1/back", "http://127.0.0.1:50123/other")
    assert not matches("http://127.0.0.1/back", "http://127.0.0.1:80@client.example/back")
    assert matches("http://127.0.0.1:3000/back", "http://127.0.0.1:3001/back")
    assert matches("http://[::1]:3000/back", "http://[::1]/back")
    assert not matches("https://client.example:3000/back", "https://client.example:3001/back")
    assert not matches("http://127.0.0.1/back", "http://127.0.0.1:3000:1/back")
    assert not matches("http://127.0.0.1:3000/back", "http://127.0.0.1:3000:1/back")


def test_a_clients_own_query_is_kept():
    assert with_parameters("editor:/back?tab=1", {"state": "a&b"}) == "editor:/back?tab=1&state=a%26b"
