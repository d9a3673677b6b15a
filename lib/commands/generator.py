"""Running a workshop folder's own notebook generator."""

import subprocess
import sys
from pathlib import Path

from lib.errors import WorkshopError
from lib.workspace import MARKER


def run_generator(folder: Path, *options: str) -> list[str]:
    """Its line about each notebook. A fault in the labs' source raises."""
    command = [sys.executable, "-X", "utf8", MARKER, *options]
    done = subprocess.run(command, cwd=folder, capture_output=True, encoding="utf-8")
    if done.returncode and done.stderr:
        raise WorkshopError(done.stderr.strip())
    return done.stdout.splitlines()
