"""Where the workshop's files are, whichever folder a kernel or a command starts in."""

import os
from dataclasses import dataclass
from pathlib import Path

MARKER = "generate_notebooks.py"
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
        found = (folder for folder in (here, *here.parents) if (folder / MARKER).is_file())
        return cls(next(found, None) or cls.shipped().root)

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
    def notebooks(self) -> Path:
        return self.root / "notebooks"
