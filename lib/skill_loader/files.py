"""A skill's files. Nothing outside its folder can be listed or read."""

import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from lib.skill_loader.errors import SkillError

MAX_FILE_BYTES = 256_000
MAX_LISTED_FOLDERS = 200
NOT_CONTENT = ("__pycache__", "node_modules")


def read_text(folder: Path, path: str) -> str:
    """Errors leave the path out, so that the caller can name it as its own reader should see it."""
    try:
        file = _locate(folder, path)
        if file.stat().st_size > MAX_FILE_BYTES:
            raise SkillError(f"it is over {MAX_FILE_BYTES:,} bytes. Split it into smaller files")
        return file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise SkillError("it is not UTF-8 text. Save it again as UTF-8") from None
    except OSError as error:
        raise SkillError(f"it cannot be read ({error.strerror})") from None


def list_files(folder: Path) -> Iterator[str]:
    for parent, folders, names in islice(os.walk(folder), MAX_LISTED_FOLDERS):
        folders[:] = sorted(filter(is_content, folders))
        for name in sorted(filter(is_content, names)):
            path = Path(parent, name).relative_to(folder).as_posix()
            with suppress(SkillError, OSError):
                _locate(folder, path)
                yield path


def is_content(name: str) -> bool:
    """Dot-files are left out: a skill cloned from somewhere may hold `.git` or `.env`."""
    return not name.startswith(".") and name not in NOT_CONTENT


def _locate(folder: Path, path: str) -> Path:
    relative = Path(path.strip().replace("\\", "/"))
    # Checked before resolving, which on Windows would contact the server in a path like //host/share.
    if relative.anchor or not path.strip().isprintable():
        raise SkillError("it is not a path inside the skill's folder")
    root, file = _real(folder), _real(folder / relative)
    if not file.is_relative_to(root):
        raise SkillError("it leads outside the skill's folder, by its path or by a symlink")
    if not file.is_file() or not all(map(is_content, file.relative_to(root).parts)):
        raise SkillError("there is no such file")
    return file


def _real(path: Path) -> Path:
    """Unlike `Path.resolve` before Python 3.13, this does not raise on a loop of symlinks."""
    return Path(os.path.realpath(path))
