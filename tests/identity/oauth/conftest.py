import pytest

from tests.identity.oauth.outsider import Outsider


@pytest.fixture
def client(http, targets):
    return Outsider(http)
