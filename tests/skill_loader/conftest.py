import pytest

from lib.code_sandbox import CodeSandbox
from lib.skill_loader import SkillLibrary


@pytest.fixture(scope="package")
def sandbox():
    running = CodeSandbox()
    yield running
    running.close()


@pytest.fixture
def library(tmp_path, sandbox):
    return SkillLibrary(tmp_path, sandbox)


@pytest.fixture
def granted():
    return set()


@pytest.fixture
def catalogue(library, granted):
    return library.catalogue(lambda: frozenset(granted))


@pytest.fixture
def save(tmp_path):
    """Save a SKILL.md byte for byte, and return its folder."""

    def saving(content, folder="notes"):
        (tmp_path / folder).mkdir(exist_ok=True)
        data = content if isinstance(content, bytes) else content.encode()
        (tmp_path / folder / "SKILL.md").write_bytes(data)
        return tmp_path / folder

    return saving


@pytest.fixture
def link():
    def linking(path, target):
        try:
            path.symlink_to(target)
        except OSError:
            pytest.skip("This account may not make symlinks.")

    return linking
