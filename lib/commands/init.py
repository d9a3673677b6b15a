"""`workshop init`: lay out a workshop folder from the installed package."""

import shutil
import tempfile
from collections.abc import Iterable, Iterator
from fnmatch import fnmatch
from pathlib import Path
from typing import Annotated

import typer

from lib.console import say
from lib.errors import WorkshopError
from lib.workspace import MARKER, Workspace

GENERATOR = (MARKER, "nb_common.py")
CONTENTS = (*GENERATOR, ".env.example", ".gitignore", "config", "db", "scripts", "skills")
# A checkout also holds what the package does not: caches, the database, the scripts for its own upkeep.
LEFT_OUT = (".*", "__pycache__", "datatech.db*", "bootstrap.py", "outside_clients*")


def init(folder: Annotated[Path, typer.Argument(metavar="DIR")]) -> None:
    """Lay out a workshop folder. Files already there are kept."""
    source, folder = Workspace.shipped().root, folder.expanduser().resolve()
    files = _read(source, CONTENTS) | _fresh_notebooks(source)
    try:
        written = sum(_write_if_absent(folder / name, content) for name, content in files.items())
    except OSError as error:
        raise WorkshopError(
            f"Cannot write {error.filename}: {error.strerror}. Choose another folder."
        ) from None
    say(f"Wrote {written} files to {folder}, and kept {len(files) - written} that were there.")
    say("Next: go to that folder and run `workshop start`.")


def _fresh_notebooks(source: Path) -> dict[Path, bytes]:
    """Generate the notebooks anew, because those of a checkout may hold its owner's answers."""
    from lib.classroom.notebooks import run_generator

    with tempfile.TemporaryDirectory() as scratch:
        for name in GENERATOR:
            shutil.copyfile(source / name, Path(scratch, name))
        run_generator(Path(scratch))
        return _read(Path(scratch), ["notebooks"])


def _read(root: Path, names: Iterable[str]) -> dict[Path, bytes]:
    return {file.relative_to(root): file.read_bytes() for name in names for file in _files_under(root / name)}


def _files_under(path: Path) -> Iterator[Path]:
    if not path.is_dir():
        yield path
        return
    for child in path.iterdir():
        if not any(fnmatch(child.name, pattern) for pattern in LEFT_OUT):
            yield from _files_under(child)


def _write_if_absent(target: Path, content: bytes) -> bool:
    if target.exists() or target.is_symlink():
        return False
    target.parent.mkdir(parents=True, exist_ok=True)
    target.write_bytes(content)
    return True
