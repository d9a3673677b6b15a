"""The `workshop` command in a process of its own, as a user runs it."""

import os
import re
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

WORKSHOP = [sys.executable, "-m", "lib.cli"]
PATIENCE = 300


def run(*command, env=None, input="", **options):
    """Without a terminal of its own, so that a password prompt reads `input` and not the keyboard."""
    return subprocess.run(
        [str(part) for part in command],
        env={**os.environ, **(env or {})},
        input=input,
        capture_output=True,
        encoding="utf-8",
        timeout=PATIENCE,
        start_new_session=True,
        **options,
    )


def workshop(*arguments, **options):
    return run(*WORKSHOP, *arguments, **options)


@dataclass
class Running:
    process: subprocess.Popen
    log: Path
    url: str = ""

    @property
    def output(self):
        return self.log.read_text(encoding="utf-8", errors="replace")

    def wait_for(self, pattern):
        deadline = time.monotonic() + PATIENCE
        while not (found := re.search(pattern, self.output)):
            assert self.process.poll() is None and time.monotonic() < deadline, self.output
            time.sleep(0.05)
        return found

    def kill(self):
        """As `kill -9` does, its children included."""
        if self.process.poll() is None:
            for each in [*psutil.Process(self.process.pid).children(recursive=True), self.process]:
                with suppress(psutil.NoSuchProcess):
                    each.kill()
        self.process.wait(PATIENCE)


@contextmanager
def running(*command, env=None, **options):
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
        Path(folder, "log").open("wb") as log,
    ):
        process = subprocess.Popen(
            [str(part) for part in command],
            env={**os.environ, **(env or {})},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            **options,
        )
        started = Running(process, Path(log.name))
        try:
            yield started
        finally:
            started.kill()


@contextmanager
def served(state, port=0, **options):
    with running(*WORKSHOP, "serve", "--port", port, "--state", state, **options) as server:
        server.url = server.wait_for(r"Ready at (\S+) ")[1]
        yield server
