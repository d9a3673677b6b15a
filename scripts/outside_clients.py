"""Check the stack with software that we did not write: `python scripts/outside_clients.py`.

It installs its tools under .workshop/outside-clients, starts a stack on loopback, and runs the checks
in outside_clients_js/. Each prints one line, and any failure makes the exit status 1.
docs/outside-clients.md lists them.
"""

import filecmp
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from lib.identity import lab_users
from lib.settings import forget_settings
from lib.stack import Stack
from scripts.outside_clients_services import check_services

SOURCE = Path(__file__).resolve().with_name("outside_clients_js")
TOOLS = SOURCE.parents[1] / ".workshop" / "outside-clients"
NODE_MAJOR = 24
PATIENCE_SECONDS = 900


def run(program: str, *arguments: str | Path) -> None:
    command = [shutil.which(program) or program, *map(str, arguments)]
    subprocess.run(command, cwd=TOOLS, check=True, timeout=PATIENCE_SECONDS)


def node_is_new_enough() -> bool:
    if not (node := shutil.which("node")) or not shutil.which("npm"):
        return False
    version = subprocess.check_output([node, "--version"], encoding="utf-8", timeout=PATIENCE_SECONDS)
    return int(version.removeprefix("v").partition(".")[0]) >= NODE_MAJOR


def install_node() -> None:
    prefix = TOOLS / "node"
    programs = prefix if os.name == "nt" else prefix / "bin"
    os.environ["PATH"] = f"{programs}{os.pathsep}{os.environ['PATH']}"
    if node_is_new_enough():
        return
    if not shutil.which("micromamba"):
        sys.exit(
            f"These checks need Node {NODE_MAJOR} or newer. Install it, or micromamba, which fetches it."
        )
    print(f"Installing Node {NODE_MAJOR} from conda-forge.", flush=True)
    shutil.rmtree(prefix, ignore_errors=True)
    channel = ["--override-channels", "--channel", "conda-forge"]
    run("micromamba", "create", "--yes", "--quiet", "--prefix", prefix, *channel, f"nodejs={NODE_MAJOR}")


def install_clients() -> None:
    """`installed.json` is written last, so that an interrupted install is done again."""
    wanted, installed = SOURCE / "package.json", TOOLS / "installed.json"
    if not installed.exists() or not filecmp.cmp(wanted, installed, shallow=False):
        print("Installing the clients from npm.", flush=True)
        shutil.rmtree(TOOLS / "node_modules", ignore_errors=True)
        run(
            "npm",
            "install",
            "--no-package-lock",
            "--ignore-scripts",
            "--no-audit",
            "--no-fund",
            "--loglevel=error",
        )
        shutil.copy(wanted, installed)


def facts(stack: Stack, scratch: Path) -> dict[str, object]:
    """What the checks need to know. The right answer comes straight from the database."""
    (revenue,) = stack.company.rows(
        """SELECT name AS region, month, revenue_vnd AS vnd
           FROM revenue JOIN regions ON regions.id = region_id WHERE name = 'Hanoi' AND month = '2026-11'"""
    )
    passwords = {user_id: user.password for user_id, user in lab_users().items()}
    return {"url": stack.url, "passwords": passwords, "revenue": revenue, "scratch": str(scratch)}


def main() -> None:
    shutil.copytree(SOURCE, TOOLS, dirs_exist_ok=True)
    install_node()
    install_clients()
    with tempfile.TemporaryDirectory(prefix="outside-clients-") as folder:
        scratch = Path(folder)
        forget_settings()
        with Stack(database=scratch / "datatech.db") as stack:
            os.environ["WORKSHOP_FACTS"] = json.dumps(facts(stack, scratch))
            failed = check_services(stack, TOOLS)
            run("node", "main.js")
    if failed:
        sys.exit(f"{failed} of the outside services failed: see above.")


if __name__ == "__main__":
    try:
        main()
    except subprocess.CalledProcessError as error:
        sys.exit(f"{Path(error.cmd[0]).name} failed: see above.")
    except subprocess.TimeoutExpired as error:
        sys.exit(f"{Path(error.cmd[0]).name} did not finish in {PATIENCE_SECONDS} s.")
