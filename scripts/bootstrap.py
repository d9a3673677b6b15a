"""Install the workshop into .venv if need be, then run a command there.

    python scripts/bootstrap.py start     open JupyterLab on Lab 1
    python scripts/bootstrap.py test      run the tests
    python scripts/bootstrap.py install   only install
    python scripts/bootstrap.py doctor    or any other `workshop` command

Further arguments go to that command.
"""

# This runs before anything is installed: the standard library only, and syntax that an old Python can read.
import hashlib
import os
import re
import signal
import sqlite3
import subprocess
import sys
import time
import venv
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from collections.abc import Iterator

OLDEST_PYTHON = (3, 11)
WINDOWS = os.name == "nt"

ROOT = Path(__file__).resolve().parent.parent
LOCK = ROOT / "requirements.txt"
VENV = ROOT / ".venv"
PROGRAMS = VENV / ("Scripts" if WINDOWS else "bin")
LIBRARY = VENV / ("Lib" if WINDOWS else "lib")
PYTHON = PROGRAMS / ("python.exe" if WINDOWS else "python")

# The stamp says what is installed. While an install runs it says how far that got.
STAMP = VENV / "workshop-stamp"
CREATING, UPDATING = "creating", "updating"

# Stands in site-packages as lib.py, and makes way for the real package.
SIGNPOST = """\
# Written by scripts/bootstrap.py. It finds the workshop's `lib`, even if Python skips the .pth file.

import importlib
import os
import sys

_root = os.path.normpath(os.path.join(os.path.dirname(__file__), {root!a}))
if not os.path.isfile(os.path.join(_root, "lib", "__init__.py")):
    raise ImportError(f"The workshop is not in {{_root}} any more. Run its scripts/bootstrap.py again.")
sys.path.insert(0, _root)
del sys.modules["lib"]
try:
    importlib.import_module("lib")
finally:
    sys.path.remove(_root)
if _root not in sys.path:
    sys.path.append(_root)
"""


def main(arguments: "list[str]") -> None:
    if sys.version_info < OLDEST_PYTHON:
        sys.exit(
            f"The workshop needs Python 3.11 or newer, and this is {sys.version.split()[0]}. "
            "Install one from https://www.python.org/downloads/ and run this command with it."
        )
    if not arguments or arguments[0] in ("-h", "--help"):
        print(__doc__)
        return
    command, *more = arguments
    try:
        if install_if_needed():
            compile_ahead(wait=command != "start")
    except KeyboardInterrupt:
        sys.exit("\nInterrupted. Run the same command again to finish the install.")
    except (OSError, sqlite3.Error) as error:
        sys.exit(f"Cannot install into {VENV}: {error}. Close Jupyter, check the folder, and try again.")
    if command in ("start", "test"):
        os.chdir(ROOT)
    if command == "test":
        hand_over("-m", "pytest", "--numprocesses=auto", "--maxprocesses=8", "--dist=worksteal", *more)
    elif command != "install":
        hand_over("-P", "-m", "lib.cli", command, *more)


def install_if_needed() -> bool:
    if is_current():
        return False
    with our_turn():
        if not is_current():
            install()
    return True


def is_current() -> bool:
    return PYTHON.exists() and read_stamp() == wanted_stamp()


def read_stamp() -> str:
    return STAMP.read_text(encoding="utf-8") if STAMP.exists() else ""


def wanted_stamp() -> str:
    """Where the folder is, then what it asks for."""
    sources = (LOCK, ROOT / "pyproject.toml")
    return f"{ROOT.as_uri()}\n" + "".join(
        f"{hashlib.sha256(file.read_bytes()).hexdigest()}\n" for file in sources
    )


@contextmanager
def our_turn() -> "Iterator[None]":
    """Wait for an install in another terminal. SQLite's lock works everywhere, and dies with its process."""
    folder = ROOT / ".workshop"
    folder.mkdir(exist_ok=True)
    with closing(sqlite3.connect(folder / "install.lock", timeout=3600)) as lock:
        lock.execute("BEGIN EXCLUSIVE")
        yield


def install() -> None:
    started, before = time.monotonic(), read_stamp()
    report("Setting up. This happens once, and again when requirements.txt changes.")
    if before == CREATING or not venv_works():
        report("[1/3] Making .venv")
        create_venv()
        before = ""
    # After an interruption or a move, a package can be listed as installed and yet be broken.
    damaged = bool(before) and not before.startswith(f"{ROOT.as_uri()}\n")
    if read_stamp() != CREATING:
        STAMP.write_text(UPDATING, encoding="utf-8")
    try:
        install_packages(again=damaged)
    finally:
        link_project()
    STAMP.write_text(wanted_stamp(), encoding="utf-8")
    report(f"Installed in {time.monotonic() - started:.0f} s.")


def venv_works() -> bool:
    if not PYTHON.exists() or not (VENV / "pyvenv.cfg").exists():
        return False
    link_project()
    if not succeeds("-c", "pass"):
        return False
    if not succeeds("-c", f"import sys; sys.exit(sys.version_info < {OLDEST_PYTHON})"):
        sys.exit(f"{VENV} was made with a Python older than 3.11. Delete that folder and try again.")
    return True


def create_venv() -> None:
    VENV.mkdir(exist_ok=True)
    venv.create(VENV, clear=True, symlinks=not WINDOWS)
    STAMP.write_text(CREATING, encoding="utf-8")


def install_packages(again: bool) -> None:
    """uv is many times faster than pip. But only pip reads pip's settings, such as a campus mirror."""
    report("[2/3] Fetching the installer")
    has_pip = succeeds("-c", "import pip")
    if not has_pip and not succeeds("-m", "ensurepip", "--default-pip"):
        sys.exit("This Python comes without pip. On Debian or Ubuntu: sudo apt install python3-venv")
    pinned_uv = re.findall(r"^uv==\S+", LOCK.read_text(encoding="utf-8"), re.MULTILINE)
    pip = ["-m", "pip", "--disable-pip-version-check", "install", *["--force-reinstall"] * again]
    uv = ["-m", "uv", "pip", "install", "--python", str(PYTHON), *["--reinstall"] * again]
    locked = ["--no-deps", "--requirement", LOCK.name]
    has_uv = pinned_uv and succeeds(*pip, "--quiet", *pinned_uv, quietly=False)
    report("[3/3] Installing the packages")
    if has_uv and succeeds(*uv, *locked, quietly=False):
        return
    report("Trying with pip, which takes a few minutes.")
    if not succeeds(*pip, *locked, quietly=False):
        sys.exit("The install failed: see above. Check the network, then run the same command again.")


def link_project() -> None:
    """Make the link from .venv to this folder hold where the installer's own `.pth` file does not.

    Python 3.11 reads that file in the system's encoding, which garbles a folder named with accents.
    And Python skips it if it is hidden, as macOS can make all of .venv in a synced folder.
    """
    for file in LIBRARY.glob(f"{'' if WINDOWS else '*/'}site-packages/*extensible_agents.pth"):
        root = os.path.relpath(ROOT, file.parent)
        file.unlink()  # It may be a hard link into uv's cache.
        file.write_text(root, encoding="ascii")
        if (ROOT / "lib" / "__init__.py").exists():
            file.with_name("lib.py").write_text(SIGNPOST.format(root=root), encoding="ascii")


def compile_ahead(wait: bool) -> None:
    """Bytecode halves the time that the SDKs take to import. JupyterLab need not wait for it."""
    unused = r"site-packages.(pip|debugpy|jedi|fontTools|.*\Wtests)\W"
    compileall = [str(PYTHON), "-m", "compileall", "-qq", "-j0", "-x", unused, "lib", str(LIBRARY)]
    compiling = subprocess.Popen(compileall, cwd=ROOT, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    if wait:
        report("Compiling, so that imports are quick")
        compiling.wait()


def succeeds(*arguments: str, quietly: bool = True) -> bool:
    return subprocess.run([PYTHON, *arguments], cwd=ROOT, capture_output=quietly).returncode == 0


def report(progress: str) -> None:
    print(progress, file=sys.stderr, flush=True)


def hand_over(*arguments: str) -> None:
    """Become the environment's Python, with its programs on the PATH for JupyterLab's terminals."""
    os.environ["PATH"] = os.pathsep.join([str(PROGRAMS), os.environ.get("PATH", os.defpath)])
    if not WINDOWS:
        os.execv(PYTHON, [str(PYTHON), *arguments])
    # Windows cannot replace a process. Wait, and leave Ctrl-C to the child.
    signal.signal(signal.SIGINT, lambda *_: None)
    sys.exit(subprocess.call([PYTHON, *arguments]))


if __name__ == "__main__":
    main(sys.argv[1:])
