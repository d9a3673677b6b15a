import os
import subprocess
import sys

import pytest

from lib.workspace import Workspace


@pytest.fixture(scope="session")
def play(database):
    """Run a function of `scenarios` in a new process: OpenTelemetry's set-up cannot be undone."""

    def played(scenario, *arguments, **settings):
        done = subprocess.run(
            [sys.executable, "-m", "tests.tracing.scenarios", scenario.__name__, str(database), *arguments],
            env=os.environ | settings,
            cwd=Workspace.shipped().root,
            capture_output=True,
            encoding="utf-8",
            timeout=300,
        )
        assert done.returncode == 0, done.stderr
        return done

    return played
