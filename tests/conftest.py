import gc

import httpx2
import pytest
from hypothesis import settings

from lib.identity import lab_users
from lib.settings import forget_settings
from lib.stack import Stack
from lib.web.loopback import client_options

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


def pytest_configure():
    """Keep the settings of whoever runs the tests out of them, and out of the kernels that they start."""
    forget_settings()


def pytest_collection_finish():
    """Spare the garbage collector the SDKs' million objects, which it would scan again and again."""
    gc.freeze()


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="session")
def database(tmp_path_factory):
    """Where the test run keeps DataTech's database. The first stack that needs it builds it."""
    return tmp_path_factory.mktemp("company") / "datatech.db"


@pytest.fixture
def stack(database):
    with Stack(database=database) as running:
        yield running


@pytest.fixture
def login(stack):
    return lambda user_id: stack.login(user_id, lab_users()[user_id].password)


@pytest.fixture
def http(stack):
    with httpx2.Client(base_url=stack.url, timeout=60, **client_options(stack.url)) as client:
        yield client
