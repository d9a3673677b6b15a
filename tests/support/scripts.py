"""Running a script as a user does."""

import os
import subprocess
import sys

from lib.workspace import Workspace

ROOT = Workspace.shipped().root


def python(*arguments, cwd=ROOT, **environment):
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=cwd,
        env=os.environ | environment,
        capture_output=True,
        encoding="utf-8",
        timeout=300,
    )


def run_script(path, *arguments, **environment):
    """What the script printed. `path` is relative to the checkout."""
    finished = python(path, *arguments, **environment)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    assert "Traceback" not in finished.stderr, finished.stderr
    return finished.stdout
