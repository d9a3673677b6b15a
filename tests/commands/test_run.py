import pytest

from tests.support.commands import workshop
from tests.support.scripts import ROOT

SCRIPT = '''"""Say who I am."""
from lib.events import run_workshop_main
from neighbour import WORD

async def main(workshop):
    print(WORD, (await workshop.client.append("/a", {"type": "ping"})).author)

if __name__ == "__main__":
    run_workshop_main(main)
'''


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """Someone's own folder, with a script saved by a Windows editor."""
    for name in ("của tôi/mine.py", ".venv/hidden.py"):
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text(SCRIPT, encoding="utf-8-sig", newline="\r\n")
    (tmp_path / "của tôi/neighbour.py").write_text("WORD = 'hello'  # run_workshop_main", encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_run_lists_scripts_with_their_summaries_and_runs_none(cli, folder):
    assert cli("run").stdout == "của tôi/mine.py  Say who I am.\n"


def test_run_lists_the_examples_in_the_checkout_and_no_library_file(cli, monkeypatch):
    monkeypatch.chdir(ROOT)
    listed = [line.split()[0] for line in cli("run").stdout.splitlines()]
    assert {"scripts/scratch.py", "scripts/examples/01_hello_world.py"} <= set(listed)
    assert not [path for path in listed if path.startswith(("lib/", "tests/"))]


@pytest.mark.parametrize("name", ["của tôi/mine.py", "mi"])
def test_run_takes_a_path_or_the_start_of_a_name_in_anyones_folder(folder, name):
    assert workshop("run", "--script", name, cwd=folder).stdout == "hello analyst_duc\n"


def test_run_names_a_missing_an_ambiguous_or_a_broken_script(cli, folder):
    (folder / "mistake.py").write_text("run_workshop_main(", encoding="utf-8")
    assert "Cannot be run" in cli("run").stdout
    for name, reason in (("absent.py", "no script absent.py"), ("mi", "could be any of")):
        refused = cli("run", "--script", name)
        assert refused.returncode == 1 and reason in refused.stderr
