"""Where the workshop's files are, whichever folder a kernel or a command starts in."""

import importlib.util
import inspect
import os
import sys
import traceback
import uuid
from dataclasses import dataclass
from pathlib import Path

from lib.errors import WorkshopError

MARKER = "generate_notebooks.py"
PACK_MARKER = "config/pack.json"
PACKAGE = Path(__file__).resolve().parent

# What every workshop serves: the name that grants use, and its path.
ANALYTICS = "datatech-analytics-mcp"
INVENTORY = "datatech-inventory-mcp"
PATHS = {ANALYTICS: "/mcp/analytics", INVENTORY: "/mcp/inventory", "streams": "/api/streams"}


@dataclass(frozen=True)
class Workspace:
    """A folder with the labs' source, skills and configuration."""

    root: Path

    @classmethod
    def find(cls) -> "Workspace":
        """Take `WORKSHOP_HOME`, or the workshop folder around the current one, or the one we ship."""
        if home := os.environ.get("WORKSHOP_HOME"):
            return cls(Path(home).expanduser().resolve())
        here = Path.cwd()
        for folder in (here, *here.parents):
            if (folder / MARKER).is_file() or (folder / PACK_MARKER).is_file():
                return cls(folder)
        return cls.shipped()

    @classmethod
    def shipped(cls) -> "Workspace":
        """The copy inside an installed package, or else the checkout that holds this file."""
        packaged = PACKAGE / "_workshop"
        return cls(packaged if packaged.is_dir() else PACKAGE.parent)

    @property
    def is_packaged(self) -> bool:
        """Whether this is the installed package's own copy, which nothing may write to."""
        return self.root == PACKAGE / "_workshop"

    @property
    def home(self) -> Path:
        """Where the user's own files are."""
        return Path.cwd() if self.is_packaged else self.root

    @property
    def env_file(self) -> Path:
        if chosen := os.environ.get("WORKSHOP_ENV_FILE"):
            return Path(chosen)
        return self.home / ".env"

    @property
    def database(self) -> Path:
        return self.root / "db" / "datatech.db"

    def database_for(self, state: Path) -> Path:
        """Where a stack keeps the company's database. It may not write inside an installed package."""
        return state / "datatech.db" if self.is_packaged else self.database

    @property
    def skills(self) -> Path:
        return self.root / "skills"

    @property
    def users(self) -> Path:
        return self.root / "config" / "users.toml"

    @property
    def agent_cards(self) -> Path:
        return self.root / "config" / "agent_cards"

    @property
    def mcp_servers(self) -> Path:
        return self.root / "config" / "mcp.json"

    @property
    def extensions(self) -> list[Path]:
        """The folder's own code: each module or package in `config/extensions`, in order of name."""
        folder = self.root / "config" / "extensions"
        return sorted([*folder.glob("[!_.]*.py"), *folder.glob("[!_.]*/__init__.py")])

    @property
    def notebooks(self) -> Path:
        return self.root / "notebooks"


def load_extension(file: Path, stack: object) -> None:
    """Import `file` afresh, and call its `setup(stack)`. A failure names the line."""
    spec = importlib.util.spec_from_file_location(f"workshop_extension_{uuid.uuid4().hex}", file)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
        if not hasattr(module, "setup"):
            raise WorkshopError("It needs a function `def setup(stack):`, or a name that begins with _.")
        if inspect.iscoroutinefunction(module.setup):
            raise WorkshopError("Its `setup` must be a plain function, without `async`.")
        module.setup(stack)
    except Exception as error:
        place = str(file)
        for frame in traceback.extract_tb(error.__traceback__):
            if Path(frame.filename).is_relative_to(file.parent):
                place = f"{frame.filename}, line {frame.lineno}"
        fault = error if isinstance(error, WorkshopError) else f"{type(error).__name__}: {error}"
        raise WorkshopError(f"{place}: {fault}") from error
