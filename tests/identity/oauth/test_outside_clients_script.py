import shutil
import sys

from lib.workspace import Workspace
from tests.support.commands import run


def test_without_node_or_micromamba_the_script_says_what_to_install(tmp_path):
    scripts = shutil.copytree(Workspace.shipped().root / "scripts", tmp_path / "scripts")
    result = run(sys.executable, scripts / "outside_clients.py", env={"PATH": str(tmp_path)})
    assert result.returncode == 1
    assert result.stderr.startswith("These checks need Node 24 or newer.")
