import pytest

from tests.events.agent_support import codemode, model, workshop, workshop_of
from tests.support.slack import SIGNING_SECRET, SlackMock

__all__ = ["codemode", "model", "workshop", "workshop_of"]


@pytest.fixture
async def slack(stack, monkeypatch):
    async with SlackMock(stack.url, "analyst_duc", SIGNING_SECRET).running() as mock:
        monkeypatch.setenv("SLACK_SIGNING_SECRET", SIGNING_SECRET)
        monkeypatch.setenv("ALLOWED_HOSTS", mock.host)
        yield mock
