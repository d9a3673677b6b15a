import json
import sys

import pytest
from jupyter_core import paths

from lib.commands.start import KERNEL, kernel_python, register_kernel
from lib.errors import WorkshopError


@pytest.fixture
def another_checkouts_kernel(tmp_path, monkeypatch):
    """It is in the user's Jupyter folder, and this environment has lost its own."""
    spec = tmp_path / "user" / "kernels" / KERNEL / "kernel.json"
    spec.parent.mkdir(parents=True)
    spec.write_text(json.dumps({"argv": ["another/python"], "display_name": "Old"}), encoding="utf-8")
    monkeypatch.setenv("JUPYTER_DATA_DIR", str(tmp_path / "user"))
    monkeypatch.setenv("JUPYTER_PREFER_ENV_PATH", "0")
    monkeypatch.setattr(sys, "prefix", str(tmp_path / "env"))
    monkeypatch.setattr(paths, "ENV_JUPYTER_PATH", [str(tmp_path / "env" / "share" / "jupyter")])
    return spec


def test_installing_the_package_registered_the_kernel():
    assert kernel_python() == sys.executable


def test_ours_is_restored_and_wins_over_another_checkouts_which_is_left_alone(another_checkouts_kernel):
    assert kernel_python() == "another/python"
    register_kernel()
    assert kernel_python() == sys.executable
    assert "another/python" in another_checkouts_kernel.read_text(encoding="utf-8")


def test_a_jupyter_path_that_hides_ours_is_named(another_checkouts_kernel, tmp_path, monkeypatch):
    monkeypatch.setenv("JUPYTER_PATH", str(tmp_path / "user"))
    with pytest.raises(WorkshopError, match="Unset JUPYTER_PATH"):
        register_kernel()
