"""Work in other processes: commands as a user runs them, and functions that need a clean start."""

import asyncio
import importlib
import multiprocessing
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from benchmarks.timing import WrongAnswer
from lib.workspace import Workspace

ROOT = Workspace.shipped().root
WORKSHOP = ["-m", "lib.cli"]
PATIENCE = 600

T = TypeVar("T")


def python(*arguments: object, home: Path = ROOT) -> str:
    """What the command printed, when run in the workshop folder `home`."""
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, cwd=home, capture_output=True, encoding="utf-8", timeout=PATIENCE)
    if done.returncode:
        raise WrongAnswer(f"{arguments} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


class Server(NamedTuple):
    url: str
    pid: int


@contextmanager
def workshop_serve(home: Path = ROOT) -> Iterator[Server]:
    """A real `workshop serve`, on a free port and with a new state folder."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as state:
        command = [sys.executable, *WORKSHOP, "serve", "--port", "0", "--state", state]
        with subprocess.Popen(command, cwd=home, stdout=subprocess.PIPE, encoding="utf-8") as process:
            try:
                announced = (re.match(r"Ready at (\S+)", line) for line in process.stdout or [])
                if not (ready := next(filter(None, announced), None)):
                    raise WrongAnswer("`workshop serve` ended before it was ready.")
                yield Server(ready[1], process.pid)
            finally:
                process.terminate()
                process.communicate(timeout=PATIENCE)


def in_new_process(work: Callable[..., Coroutine[Any, Any, T]], *arguments: object) -> T:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_run, work, *arguments).result()


def _run(work: Callable[..., Coroutine[Any, Any, T]], *arguments: object) -> T:
    return asyncio.run(work(*arguments))


async def table_of(group: str, quick: bool) -> str:
    return str(await importlib.import_module(f"benchmarks.{group}").measure(quick))


@contextmanager
def held_elsewhere(server: Callable[..., AbstractContextManager[T]], *arguments: object) -> Iterator[T]:
    """Like `with server(*arguments)`, but the server runs in a process of its own."""
    here, there = multiprocessing.Pipe()
    process = multiprocessing.get_context("spawn").Process(target=_hold, args=(there, server, *arguments))
    process.start()
    there.close()
    try:
        yield here.recv()
    finally:
        here.close()
        process.join(PATIENCE)


def _hold(pipe: Connection, server: Callable[..., AbstractContextManager[Any]], *arguments: object) -> None:
    with server(*arguments) as address:
        pipe.send(address)
        pipe.poll(None)


@contextmanager
def settings(**values: str) -> Iterator[None]:
    """These settings hold inside the block, also for the processes that start there."""
    os.environ.update(values)
    try:
        yield
    finally:
        for name in values:
            del os.environ[name]
