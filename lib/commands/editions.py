"""`workshop init`, `new` and `pack`: write the workshop, the take-home project, or the students' edition."""

import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path
from typing import Annotated, Any

import typer

from lib.console import note, say
from lib.errors import WorkshopError
from lib.workspace import MARKER, PACKAGE, Workspace

GENERATOR = (MARKER, "nb_common.py")
FOR_EVERYONE = (".env.example", ".gitignore", "config", "db", "scripts", "skills")
LEFT_OUT = (
    *(".*", "__pycache__", "node_modules", "datatech.db*", "*~", "*.bak", "*.new"),  # Made on the spot.
    *("*.env", "*.pem", "*.key"),  # Secrets.
    *("*.ipynb", "generate_notebooks*", "_workshop"),  # These may hold solutions.
    *("bootstrap.py", "outside_clients*", "_installer"),  # For a checkout's own upkeep.
)
# What running the take-home project in place would have left in it.
RUN_PRODUCTS = shutil.ignore_patterns(".env", ".venv", ".*_cache", "__pycache__", "*.db", "uv.lock")
INSTALLER = ("pyproject.toml", "requirements.txt", "scripts/bootstrap.py")
MCP_SERVERS = Path("config", "mcp.json")
SECRET_VARIABLE = re.compile(r"(KEY|SECRET|TOKEN|PASSWORD|_PASS|_PWD|_PAT)$", re.IGNORECASE)
SHORTEST_SECRET = 12
SECRET_WORD = r"(?:[\w-]*(?:key|secret|token|pass|pwd|auth|cookie|credential)[\w-]*|(?:[\w-]*[_-])?pat)"
SECRETS_IN_TEXT = (
    rf"(?P<before>(?:^|[?&; ])(?P<name>{SECRET_WORD})=)(?P<secret>[^&\s]+)",  # --key=x, KEY=x or ?key=x
    rf"(?P<before>^(?P<name>{SECRET_WORD}): +(?:Bearer |Basic )?)(?P<secret>.+)",  # X-Api-Key: x
    r"(?P<before>://[^/:@]*:)(?P<secret>[^/]+)(?=@)",  # https://me:x@host
    r"(?P<before>Bearer )(?P<secret>\S+)",
)
# How a copy of the labs' source begins, and how the solutions start a lab, also in a handout.
SIGN_OF_SOLUTIONS = re.compile(rb"^from nb_common import|start_lab\(\d+, strict=True\)", re.MULTILINE)
README = """# Extensible Agents: the students' edition

You need Python 3.11 or newer. This installs what is missing, and opens JupyterLab on the first lab:

    python scripts/bootstrap.py start

The labs work offline. If you were given a key for a model, copy `.env.example` to `.env` and fill it in.

When you get a newer edition, this brings it in and keeps your answers:

    python scripts/bootstrap.py update PATH-TO-THE-NEWER-EDITION

To hand in, send the notebooks in `notebooks/`. If something fails, run `python scripts/bootstrap.py doctor`.
"""


def init(folder: Annotated[Path, typer.Argument(metavar="DIR")]) -> None:
    """Lay out a workshop folder. Files already there are kept."""
    from lib.classroom.notebooks import PACK, originals

    source, folder = Workspace.shipped().root, folder.expanduser().resolve()
    if (source / PACK).exists() or (folder / PACK).exists():
        raise WorkshopError(
            "This is a students' edition, which has all it needs. Run `workshop start` in it."
        )
    # The notebooks are generated anew, because those of a checkout may hold its owner's answers.
    files = read_files(source, [*GENERATOR, *FOR_EVERYONE]) | originals(source)
    absent = {name: content for name, content in files.items() if not os.path.lexists(folder / name)}
    write_files(folder, absent)
    say(f"Wrote {len(absent)} files to {folder}, and kept {len(files) - len(absent)} that were there.")
    say("Next: go to that folder and run `workshop start`.")


def new(folder: Annotated[Path, typer.Argument(metavar="DIR")]) -> None:
    """Lay out a project to take to work, in a new or empty folder."""
    try:
        folder = folder.expanduser().resolve()
        if folder.is_dir() and any(entry.name not in (".git", ".DS_Store") for entry in folder.iterdir()):
            raise WorkshopError(f"{folder} holds files already. Choose a new or an empty folder.")
        source = Workspace.shipped().root / "scripts" / "take_home"
        shutil.copytree(
            source, folder, ignore=RUN_PRODUCTS, copy_function=shutil.copyfile, dirs_exist_ok=True
        )
    except (OSError, RuntimeError) as error:
        raise WorkshopError(f"Cannot lay out the project in {folder}: {error}") from None
    say(f"Wrote the project to {folder}. Its README.md says how it works.")
    say("Next: run `workshop serve`, and in that folder `python -m helpdesk`.")


def pack(folder: Annotated[Path, typer.Argument(metavar="DIR")]) -> None:
    """Write the students' edition of this folder: no solutions, no source and no secrets."""
    from lib.classroom.notebooks import INDEX, PACK, PackRecord, parse_index

    workspace, folder = instructors_workspace(), folder.expanduser().resolve()
    _refuse_folder_in_use(folder, workspace)
    files = _without_solutions(students_files(workspace))
    _refuse_secrets(files, workspace)
    files |= _installer() | {Path("README.md"): README.encode()}
    files[PACK] = PackRecord.of(files).serialize()
    stale = _files_in(folder) - files.keys()
    write_files(folder, files)
    for name in stale:
        remove_file(folder / name)
    labs = parse_index(files[INDEX])
    exercises = sum(len(lab.exercises) for lab in labs)
    say(f"Wrote the students' edition to {folder}. Labs: {len(labs)}. Exercises: {exercises}.")
    say("A student goes to that folder and runs: python scripts/bootstrap.py start")


def instructors_workspace() -> Workspace:
    workspace = Workspace.find()
    if workspace.is_packaged or not (workspace.root / MARKER).is_file():
        raise WorkshopError(
            f"This needs the folder that has your {MARKER}. Go there, or run `workshop init`."
        )
    return workspace


def students_files(workspace: Workspace) -> dict[Path, bytes]:
    """What students get of a workshop folder, by its path there."""
    from lib.classroom.notebooks import originals

    files = read_files(workspace.root, [*FOR_EVERYONE, "docs", "LICENSE"])
    files |= {name: data for name, data in originals(workspace.root).items() if "solutions" not in name.parts}
    if MCP_SERVERS in files:
        files[MCP_SERVERS] = _without_secrets(files[MCP_SERVERS])
    return files


def read_files(root: Path, names: Iterable[str]) -> dict[Path, bytes]:
    """Read these files and folders, without what is private to this copy of them."""
    try:
        files = [file for name in names for file in _files_under(root / name)]
        return {file.relative_to(root): file.read_bytes() for file in files}
    except OSError as error:
        raise WorkshopError(f"Cannot read {error.filename}: {error.strerror}.") from None


def _files_under(path: Path) -> Iterator[Path]:
    if path.is_file():
        yield path
    elif path.is_dir() and not (path / "format-version").exists():  # That marks a stack's state folder.
        for child in sorted(path.iterdir()):
            if child.name not in FOR_EVERYONE and any(fnmatch(child.name.lower(), each) for each in LEFT_OUT):
                continue
            if child.is_symlink() and "site-packages" not in child.parts:
                raise WorkshopError(
                    f"{child} is a link, and may lead to something private. Put a copy there."
                )
            yield from _files_under(child)


def write_files(folder: Path, files: Mapping[Path, bytes]) -> None:
    try:
        for name, content in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
    except OSError as error:
        raise WorkshopError(
            f"Cannot write {error.filename}: {error.strerror}. Choose another folder."
        ) from None


def remove_file(file: Path) -> None:
    """Remove a file, and the folders that this leaves empty."""
    file.unlink()
    with suppress(OSError):
        os.removedirs(file.parent)


def _installer() -> dict[Path, bytes]:
    """This package and what installs it, so that students run the very release that the instructor does."""
    carried = PACKAGE / "_installer"
    files = read_files(PACKAGE.parent, [PACKAGE.name])
    for name in INSTALLER:
        files[Path(name)] = ((carried if carried.is_dir() else PACKAGE.parent) / name).read_bytes()
    # The lines that put the labs' source and the installer into a wheel.
    lines = files[Path("pyproject.toml")].splitlines(keepends=True)
    kept = [line for line in lines if not re.search(rb'= "lib/_(workshop|installer)/', line)]
    return files | {Path("pyproject.toml"): b"".join(kept)}


def _files_in(folder: Path) -> set[Path]:
    names = (file.relative_to(folder) for file in folder.rglob("*") if not file.is_dir())
    return {name for name in names if name.parts[0] != ".git"}


def _refuse_folder_in_use(folder: Path, workspace: Workspace) -> None:
    """Take a new folder, or an earlier pack that nobody has used. Other files would be lost or handed out."""
    from lib.classroom.notebooks import PACK, PackRecord, file_digest

    if any(folder.is_relative_to(workspace.root / name) for name in (*FOR_EVERYONE, "docs", "lib")):
        raise WorkshopError(f"{folder} is inside what is packed. Choose another folder.")
    if folder.is_file():
        raise WorkshopError(f"{folder} is a file. Choose a new folder.")
    record = PackRecord.read(folder)
    for name in sorted(_files_in(folder) - {PACK}):
        if not record or record.digests.get(name) != file_digest((folder / name).read_bytes()):
            raise WorkshopError(
                f"{folder} holds {name}, which is not as a pack left it. Choose a new folder."
            )


def _without_solutions(files: Mapping[Path, bytes]) -> dict[Path, bytes]:
    """Leave out each copy of the source and each export of the solutions, whatever its name."""
    kept = {}
    for name, content in files.items():
        if SIGN_OF_SOLUTIONS.search(re.sub(rb"</?span[^<>]*>", b"", content)):
            note(f"{name} holds solutions, so it is left out.")
        else:
            kept[name] = content
    return kept


def _without_secrets(content: bytes) -> bytes:
    """Put a variable in the place of each secret that an entry of `mcp.json` spells out."""
    try:
        config = json.loads(content)
        servers = config["mcpServers"].items()
        config["mcpServers"] = {name: _hide(entry, "", name) for name, entry in servers}
    except (ValueError, LookupError, TypeError, AttributeError):
        raise WorkshopError(f"{MCP_SERVERS} is not JSON with an object `mcpServers`. Correct it.") from None
    return f"{json.dumps(config, indent=2, ensure_ascii=False)}\n".encode()


def _hide(value: Any, label: str, server: str) -> Any:
    """`label` is the name of the field, or in a list of arguments the option before this one."""
    if isinstance(value, dict):
        return {key: each if key == "toolScopes" else _hide(each, key, server) for key, each in value.items()}
    if isinstance(value, list):
        options = [each if str(each).startswith("-") else "" for each in ["", *value]]
        return [_hide(each, option, server) for option, each in zip(options, value, strict=False)]
    if not isinstance(value, str) or re.fullmatch(r"(\w+ )?\$\{\w+\}", value):
        return value

    def variable_for(name: str) -> str:
        variable = re.sub(r"\W+", "_", f"{server} {name or 'secret'}").upper()
        note(f"A secret of {server} in {MCP_SERVERS} is left out. Students set {variable} in their .env.")
        return f"${{{variable}}}"

    def replace(found: re.Match[str]) -> str:
        if "${" in found["secret"]:
            return found[0]
        return found["before"] + variable_for(found.groupdict().get("name", label))

    hidden = value
    for pattern in SECRETS_IN_TEXT:
        hidden = re.sub(pattern, replace, hidden, flags=re.IGNORECASE)
    if hidden == value and re.fullmatch(SECRET_WORD, label, re.IGNORECASE):
        return variable_for(label)
    return hidden


def _refuse_secrets(files: dict[Path, bytes], workspace: Workspace) -> None:
    """Refuse a file in which one of the instructor's own keys is written out."""
    from dotenv import dotenv_values

    variables = list(os.environ.items())
    for file in (workspace.env_file, workspace.root / ".env.example"):
        variables += [
            (name, value or "") for name, value in dotenv_values(file, encoding="utf-8-sig").items()
        ]
    for variable, value in variables:
        # That one is a lab user's, and belongs in users.toml.
        is_secret = SECRET_VARIABLE.search(variable) and variable != "WORKSHOP_PASSWORD"
        if not is_secret or len(value) < SHORTEST_SECRET:
            continue
        for name, content in files.items():
            if os.fsencode(value) in content:
                raise WorkshopError(
                    f"{name} holds the value of your {variable}. Take it out, and pack again."
                )
