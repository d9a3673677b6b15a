from contextlib import closing

import pytest

from lib.datatech.company import Company


@pytest.fixture(scope="module")
def company(database):
    with closing(Company(database)) as opened:
        yield opened
