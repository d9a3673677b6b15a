import httpx2
import pytest
from starlette.responses import RedirectResponse

from lib.events.allow_list import allowed_client, require_allowed
from lib.events.errors import HostNotAllowed
from lib.web.server import listen, serving


def test_by_default_only_slack_is_allowed():
    assert require_allowed("https://HOOKS.slack.com/commands/1").host == "hooks.slack.com"
    with pytest.raises(HostNotAllowed, match="ALLOWED_HOSTS"):
        require_allowed("http://127.0.0.1:8000/")


@pytest.mark.parametrize(
    "url",
    [
        "https://a.example.other.example/",
        "https://sub.a.example/",
        "https://a.example@other.example/",
        "https://other.example/a.example",
        "https://b.example/",
        "http://a.example/",
        "ftp://a.example/",
        "a.example",
        "https://a.example:port/",
        "https://a.example:99999/",
    ],
)
def test_a_url_must_name_a_listed_host_and_port_exactly(monkeypatch, url):
    monkeypatch.setenv("ALLOWED_HOSTS", "A.example, b.example:8443")
    assert require_allowed("https://a.example:444/") and require_allowed("https://b.example:8443/")
    with pytest.raises(HostNotAllowed):
        require_allowed(url)


async def test_a_redirect_off_the_list_is_not_followed(monkeypatch):
    with listen() as listener, listen() as off_list:
        listed, other = (f"127.0.0.1:{each.getsockname()[1]}" for each in (listener, off_list))
        monkeypatch.setenv("ALLOWED_HOSTS", listed)
        url = f"http://{listed}"
        async with serving(RedirectResponse(f"http://{other}"), listener), allowed_client(url) as http:
            assert (await http.get(url)).status_code == httpx2.codes.TEMPORARY_REDIRECT
            with pytest.raises(HostNotAllowed):
                await http.get(url, follow_redirects=True)
