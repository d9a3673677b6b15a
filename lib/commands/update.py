"""`workshop update`: bring in new material, and keep the student's work.

First the files, then the notebooks. Each file is swapped whole, and what records the edition (git's branch,
or the pack's record) moves after the files. So a run that is killed loses nothing, and the next finishes it.
"""

import os
import shutil
import subprocess
import tempfile
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from lib.commands.editions import remove_file
from lib.console import note, say
from lib.errors import WorkshopError
from lib.workspace import MARKER, Workspace

if TYPE_CHECKING:
    from lib.classroom.merging import Merge


def update(
    pack: Annotated[
        Path | None, typer.Argument(metavar="[PACK]", help="A newer students' edition: a folder or a ZIP.")
    ] = None,
) -> None:
    """Bring in new material, from git's upstream or a newer pack, and keep your answers."""
    # Now, since the update may replace these very modules.
    from lib.classroom import merging, notebooks  # noqa: F401

    workspace = Workspace.find()
    if workspace.is_packaged:
        raise WorkshopError("This is not a workshop folder. Go to the one that has your notebooks.")
    try:
        with tempfile.TemporaryDirectory() as scratch:
            if pack:
                _files_from_pack(workspace.root, _unpacked(pack.expanduser(), Path(scratch)))
            else:
                _files_from_upstream(workspace.root, Path(scratch))
        _update_notebooks(workspace.root)
    except OSError as error:
        raise WorkshopError(
            f"Cannot use {error.filename}: {error.strerror}. Nothing is lost: mend that, and update again."
        ) from None


def _unpacked(pack: Path, scratch: Path) -> Path:
    from lib.classroom.notebooks import PACK

    folder = pack
    if zipfile.is_zipfile(pack):
        try:
            with zipfile.ZipFile(pack) as archive:
                archive.extractall(scratch)
        except (zipfile.BadZipFile, RuntimeError) as error:
            raise WorkshopError(f"Cannot unpack {pack}: {error}. Download it again.") from None
        folder = scratch
    for candidate in (folder, *sorted(folder.glob("*/"))):
        if (candidate / PACK).is_file():
            return candidate
    raise WorkshopError(f"{pack} is not a students' edition: it has no {PACK}. `workshop pack` writes one.")


def _files_from_pack(root: Path, pack: Path) -> None:
    from lib.classroom.notebooks import PACK, PackRecord, write_atomically

    old, new = PackRecord.read(root), PackRecord.read(pack)
    if not old or not new or (root / MARKER).exists():
        raise WorkshopError(
            f"This folder is not a pack: its own {MARKER} would undo the update. Copy your notebooks "
            "over those in the pack's notebooks folder, and run `workshop update` there."
        )
    if new.packed_at < old.packed_at:
        raise WorkshopError(f"That pack is from {new.packed_at}, and yours is newer: {old.packed_at}.")
    _update_files(root, old.digests, {name: pack / name for name in new.digests})
    write_atomically(root / PACK, new.serialize())


def _files_from_upstream(root: Path, scratch: Path) -> None:
    """Do what `git pull` does, but write the files ourselves: git would stop at an edited one."""
    from lib.classroom.notebooks import file_digest

    is_tracked = shutil.which("git") and _git(root, "ls-files", "notebooks", check=False)
    upstream = is_tracked and _git(root, "rev-parse", "--abbrev-ref", "@{upstream}", check=False)
    if not upstream:
        note("No pack is named and git knows no upstream, so the material is this folder's own.")
        return
    top = Path(_git(root, "rev-parse", "--show-toplevel"))
    if _git(top, "ls-files", "--unmerged"):
        raise WorkshopError(
            "A git merge is unfinished here. Finish it or run `git merge --abort`, then update."
        )
    note(f"Fetching {upstream}")
    _git(top, "fetch")
    head, new = _git(top, "rev-parse", "HEAD", "@{upstream}").split()
    base = _git(top, "merge-base", head, new)
    if base == new:
        return
    old_files, new_files = _check_out(top, base, scratch / "old"), _check_out(top, new, scratch / "new")
    _update_files(top, {name: file_digest(file.read_bytes()) for name, file in old_files.items()}, new_files)
    # Record the merge. Where both sides changed a file, the student's version now shows as an edit.
    changed = _git(top, "diff", "--name-only", "--no-renames", "-z", base, new)
    from_stdin = ["--pathspec-from-file=-", "--pathspec-file-nul"]
    if changed:
        _git(top, "--literal-pathspecs", "reset", "--quiet", new, *from_stdin, text=changed)
    if head != base:
        who = ["-c", "user.name=workshop update", "-c", "user.email=workshop@localhost"]
        tree = _git(top, "write-tree")
        new = _git(top, *who, "commit-tree", tree, "-p", head, "-p", new, "-m", f"Merge {upstream}")
    _git(top, "update-ref", "-m", "workshop update", "HEAD", new, head)


def _check_out(top: Path, commit: str, folder: Path) -> dict[Path, Path]:
    """Write a commit's files into a scratch folder, without touching the checkout's index."""
    index = {"GIT_INDEX_FILE": f"{folder}.index"}
    _git(top, "read-tree", commit, env=index)
    _git(top, "checkout-index", "--all", f"--prefix={folder.as_posix()}/", env=index)
    return {file.relative_to(folder): file for file in folder.rglob("*") if file.is_file()}


def _git(
    folder: Path, *arguments: str, check: bool = True, text: str = "", env: Mapping[str, str] | None = None
) -> str:
    done = subprocess.run(
        ["git", *arguments],
        cwd=folder,
        env={**os.environ, **(env or {})},
        input=text,
        capture_output=True,
        encoding="utf-8",
        errors="surrogateescape",
    )
    if done.returncode and check:
        said = done.stderr.strip() or "this branch and its upstream have no commit in common."
        raise WorkshopError(f"Your work is untouched, but git says: {said}")
    return "" if done.returncode else done.stdout.strip("\n")


def _update_files(root: Path, old: Mapping[Path, str], new: Mapping[Path, Path]) -> None:
    """Apply what the instructor changed. `old` has each file's digest as it was handed out."""
    from lib.classroom.notebooks import file_digest, is_generated, write_atomically

    contents = {name: file.read_bytes() for name, file in new.items()}
    updated = []
    for name in sorted(old.keys() | new.keys()):
        target = root / name
        current = target.read_bytes() if target.is_file() else None
        mine = None if current is None else file_digest(current)
        theirs = file_digest(contents[name]) if name in new else None
        if theirs in (old.get(name), mine) or is_generated(name, contents.get(name) or current or b""):
            continue
        if mine not in (old.get(name), None):
            if name not in new:
                say(f"{name}: the instructor removed it. You had changed it, so it stays.")
                continue
            target = target.with_name(f"{target.name}.new")
            say(f"{name}: you and the instructor both changed it. Yours stays; theirs is {target.name}.")
        if name in new:
            write_atomically(target, contents[name])
            target.chmod(new[name].stat().st_mode | 0o200)
        else:
            remove_file(target)
        updated.append(name.as_posix())
    if updated:
        more = f" and {len(updated) - 5} more" if len(updated) > 5 else ""
        say(f"Files brought up to date: {', '.join(updated[:5])}{more}.")


def _update_notebooks(root: Path) -> None:
    from lib.classroom.merging import merge
    from lib.classroom.notebooks import (
        INDEX,
        back_up,
        is_behind,
        keep_outputs,
        originals,
        parse,
        parse_index,
        state_of,
        write,
        write_index,
    )

    fresh_files = originals(root)
    labs = parse_index(fresh_files.pop(INDEX))
    written = False
    for name, content in fresh_files.items():
        path, fresh = root / name, parse(content)
        state = state_of(path, fresh)
        if state in ("damaged", "from another release"):
            say(f"{name} is {state}, so it is kept as it is. For a fresh one, rename it and update again.")
        elif state == "missing":
            write(path, fresh)
            say(f"{name} is new.")
        elif state == "current" or (state == "edited" and not is_behind(path, fresh)):
            continue
        elif "solutions" in name.parts:
            if state == "edited":
                say(f"{name} is replaced. Your edited copy is {back_up(path).relative_to(root)}.")
            else:
                keep_outputs(path)
            write(path, fresh)
        else:
            backup = back_up(path)
            merged = merge(parse(backup.read_bytes()), fresh)
            write(path, merged.notebook)
            _report(name, merged, backup.relative_to(root))
            written = True
    for line in write_index(root, labs):
        say(line)
    say("Your notebooks are up to date.")
    if written:
        say("If one is open in JupyterLab, choose File > Reload Notebook from Disk, and restart its kernel.")


def _report(name: Path, merged: "Merge", backup: Path) -> None:
    say(str(name))
    counts = f"{merged.added} new, {merged.changed} changed, {merged.removed} removed"
    say(f"  Cells: {counts}, {merged.kept} of yours kept.")
    if merged.new_exercises:
        say(f"  New exercises: {', '.join(merged.new_exercises)}.")
    if merged.both_changed:
        say(f"  You both changed {', '.join(merged.both_changed)}. Yours stays, with the new one below it.")
    say(f"  As it was: {backup}")
