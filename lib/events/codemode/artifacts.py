"""A copy of each block on disk, for a person to read. The stream is the record; nothing reads these back."""

import logging
from pathlib import Path

logger = logging.getLogger(__name__)


def write_artifact(root: Path, project: str, stream_path: str, count: int, code: str) -> None:
    """A folder that cannot be written to is no reason to keep the block from running."""
    target = root / f"{project}{stream_path}" / str(count) / "code.py"
    try:
        if not target.resolve().is_relative_to(root.resolve()):
            raise PermissionError(f"it leads out of {root}")
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_text(code, encoding="utf-8", newline="")
    except OSError as error:
        logger.warning("%s was not written: %s", target, error)
