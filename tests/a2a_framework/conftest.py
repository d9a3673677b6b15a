import pytest

from tests.support.agents import Gate, serve


@pytest.fixture
def client(stack):
    return stack.agents.client


@pytest.fixture
def duc(login):
    return login("analyst_duc")


@pytest.fixture
def echo(stack):
    serve(stack, "echo", lambda text: f"You said: {text}", users=["analyst_duc", "analyst_mai"])


@pytest.fixture
def gate(stack):
    gate = Gate()
    serve(stack, "slow", gate.work, users=["analyst_duc", "analyst_mai"])
    return gate
