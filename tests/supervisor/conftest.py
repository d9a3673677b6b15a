import pytest

from tests.support.model_server import ModelServer


@pytest.fixture
def supervisor(stack):
    return stack.supervisor()


@pytest.fixture
def admin(login):
    return login("admin_thiem")


@pytest.fixture
def duc(login):
    return login("analyst_duc")


@pytest.fixture
def model(monkeypatch):
    """The model of the supervisor and of the agents alike. Set its `script`."""
    with ModelServer() as server:
        yield server.configure(monkeypatch)
