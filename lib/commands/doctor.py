"""`workshop doctor`. Each check imports what it needs, so that a missing package is a finding too."""

import platform
import shlex
import subprocess
import sys
from collections.abc import Callable
from contextlib import ExitStack
from difflib import get_close_matches
from pathlib import Path

from lib.commands.start import KERNEL, kernel_python
from lib.console import one_line, say
from lib.errors import WorkshopError
from lib.workspace import Workspace

KERNEL_SECONDS = 120
SMALLEST_WINDOW = 8192
# The OpenAI SDK's and LangChain's own variables, which only look like mistyped ones of ours.
OTHERS_VARIABLES = {"OPENAI_ADMIN_KEY", "OPENAI_API_TYPE", "OPENAI_API_VERSION", "AZURE_OPENAI_API_KEY"}
REINSTALL = (
    "Run `pip install -r requirements.txt`, or delete .venv and run `python scripts/bootstrap.py start`."
)


def doctor() -> None:
    """Diagnose the set-up, with a remedy for each failure."""
    checks = {
        "Python": check_python,
        "Packages": check_packages,
        "Settings": check_settings,
        "Config": check_config,
        "Skills": check_skills,
        "Kernel": check_kernel,
        "Database": check_database,
        "Model": check_model,
        "Langfuse": check_langfuse,
    }
    if failed := [name for name, check in checks.items() if not _passes(name, check)]:
        raise WorkshopError(f"These need attention: {', '.join(failed)}.")


def _passes(name: str, check: Callable[[], str]) -> bool:
    try:
        say(f"ok      {name:9} {check()}")
        return True
    except WorkshopError as error:
        finding = str(error)
    except ImportError as error:
        finding = f"{error}. {REINSTALL}"
    except Exception as error:
        finding = f"{type(error).__name__}: {error}. See docs/troubleshooting.md."
    say(f"FAILED  {name:9} {one_line(finding)}")
    return False


def check_python() -> str:
    import sqlite3

    return f"{platform.python_version()} with SQLite {sqlite3.sqlite_version}, at {sys.executable}"


def check_packages() -> str:
    from importlib import metadata

    from packaging.requirements import Requirement

    declared = map(Requirement, metadata.requires("extensible-agents") or [])
    needed = [each for each in declared if not each.marker or each.marker.evaluate({"extra": ""})]
    for package in needed:
        version = metadata.version(package.name)
        if not package.specifier.contains(version, prereleases=True):
            raise WorkshopError(f"{package.name} is {version}, and must be {package.specifier}. {REINSTALL}")
    _require_importable()
    return f"all {len(needed)} are installed"


def _require_importable() -> None:
    """Check that a new process finds the workshop by itself, as the kernel and `workshop` must."""
    if subprocess.run(
        [sys.executable, "-E", "-P", "-c", "import lib.errors"], capture_output=True
    ).returncode:
        raise WorkshopError(
            "This Python does not find the workshop by itself. It skips a hidden .pth file, and syncing "
            "can hide all of .venv. Move the workshop out of such a folder, and run "
            "`python scripts/bootstrap.py start`. On macOS, this helps until the next sync: "
            f"chflags -R nohidden {shlex.quote(sys.prefix)}"
        )


def check_settings() -> str:
    from dotenv import dotenv_values

    from lib.settings import Settings, load_settings

    load_settings()
    file = Workspace.find().env_file
    if file.is_file():
        given = {name.upper() for name, value in dotenv_values(file, encoding="utf-8-sig").items() if value}
        known = {name.upper() for name in Settings.model_fields}
        _refuse_near_misses(file, given - known - OTHERS_VARIABLES, known - given)
        return f"read from {file}"
    for misnamed in (f"{file.name}.txt", file.name.lstrip(".")):
        if file.with_name(misnamed).is_file():
            raise WorkshopError(f"{file.with_name(misnamed)} is not read. Rename it to {file.name}.")
    return f"there is no {file}, which is fine"


def check_config() -> str:
    from lib.a2a_framework.cards import read_cards
    from lib.identity import lab_users
    from lib.workspace import PATHS

    workspace = Workspace.find()
    users, cards = lab_users(workspace.users), read_cards(workspace.agent_cards)
    grants = [grant for user in users.values() for grant in user.grants()]
    served, scopes = {*PATHS, *cards}, {scope for _, scope, _ in grants}
    _refuse_near_misses(workspace.users, {target for target, _, _ in grants} - served, served)
    _refuse_near_misses(workspace.users, scopes, scopes, likeness=0.9)
    return f"{len(users)} users and {len(cards)} agent cards"


def _refuse_near_misses(file: Path, names: set[str], known: set[str], likeness: float = 0.8) -> None:
    """A name that is merely unknown may be for another tool, or for a server that a cell will start."""
    for name in sorted(names):
        if like := get_close_matches(name, known - {name}, 1, likeness):
            raise WorkshopError(f"{file} has {name}, which is almost {like[0]}. Correct the mistyped name.")


def check_skills() -> str:
    from lib.code_sandbox import CodeSandbox
    from lib.skill_loader import SkillLibrary

    library = SkillLibrary(Workspace.find().skills, CodeSandbox())
    if skipped := [problem.message for problem in library.problems if problem.skipped]:
        raise WorkshopError(" ".join(skipped))
    return one_line(" ".join([f"{len(library.skills())} load.", *map(str, library.problems)]))


def check_kernel() -> str:
    from jupyter_client.manager import KernelManager

    if (python := kernel_python()) != sys.executable:
        fault = f"runs another Python, {python}" if python else "is not registered"
        raise WorkshopError(f"The kernel {KERNEL} {fault}. Run `workshop start`.")
    with ExitStack() as closing:
        manager = KernelManager(kernel_name=KERNEL, transport_encryption="auto")
        manager.start_kernel()
        closing.callback(manager.shutdown_kernel, now=True)
        kernel = manager.blocking_client()
        kernel.start_channels()
        closing.callback(kernel.stop_channels)
        kernel.wait_for_ready(timeout=KERNEL_SECONDS)
        reply = kernel.execute("import lib.stack", reply=True, timeout=KERNEL_SECONDS)["content"]
    if reply["status"] != "ok":
        raise WorkshopError(f"The kernel cannot import the workshop: {reply['evalue']}. {REINSTALL}")
    return f"{KERNEL} starts, with this Python"


def check_database() -> str:
    from lib.stack import Stack

    with Stack() as stack:
        (orders,) = stack.company.rows("SELECT count(*) AS count FROM orders")
        return f"{orders['count']:,} orders in {stack.database}"


def check_model() -> str:
    import asyncio

    finding = asyncio.run(_call_a_tool())
    _require_wide_window()
    return finding


def _require_wide_window() -> None:
    """Ask Ollama how much context it gave the model that it has just loaded."""
    import httpx2

    from lib.models.clients import pools
    from lib.models.endpoint import configured_endpoint
    from lib.models.failures import RAISE_WINDOW

    endpoint = configured_endpoint()
    if not (endpoint and endpoint.is_ollama):
        return
    try:
        loaded = pools(endpoint)[0].get(httpx2.URL(endpoint.url).join("/api/ps")).json()["models"]
        windows = {each["name"].removesuffix(":latest"): each["context_length"] for each in loaded}
        window = windows[endpoint.model.removesuffix(":latest")]
    except (httpx2.HTTPError, ValueError, LookupError):
        return  # Older versions do not say.
    if window < SMALLEST_WINDOW:
        raise WorkshopError(
            f"{endpoint.label} has a context window of {window:,} tokens, which is too small. {RAISE_WINDOW}"
        )


async def _call_a_tool() -> str:
    """The labs' whole path: log in, list tools over MCP, and have the model call one."""
    from lib.agent_builder import build_analytics_agent
    from lib.identity.tokens import new_secret
    from lib.runs import ask
    from lib.stack import ANALYTICS, Stack

    with Stack() as stack:
        password = new_secret()
        stack.provider.add_user("doctor", password)
        stack.grants.grant_mcp("doctor", ANALYTICS, "products:read")
        session = stack.login("doctor", password)
        agent = await build_analytics_agent(stack.connect(session), stack.chat_model())
        run = await ask(agent, "List the products that we sell.", session)
    worked = [step.tool for step in run.steps if not step.failed]
    if worked:
        return f"{run.model} called {worked[0]}"
    raise WorkshopError(
        f"{run.model} made no working tool call. Set OPENAI_MODEL to a model that calls tools."
    )


def check_langfuse() -> str:
    import httpx2

    from lib.settings import load_settings
    from lib.tracing.exporter import configured_destination
    from lib.web.loopback import client_options

    if not load_settings().langfuse_enabled:
        return "off: LANGFUSE_ENABLED is not true"
    if not (langfuse := configured_destination()):
        raise WorkshopError("Set LANGFUSE_PUBLIC_KEY, LANGFUSE_SECRET_KEY and LANGFUSE_HOST, a URL.")
    keys, url = (langfuse.public_key, langfuse.secret_key), f"{langfuse.url}/api/public/projects"
    try:
        response = httpx2.get(url, auth=keys, timeout=10, **client_options(url))
    except (httpx2.TransportError, httpx2.InvalidURL):
        raise WorkshopError("It cannot be reached. Check that it is running, then LANGFUSE_HOST.") from None
    if response.status_code in (401, 403):
        raise WorkshopError(
            "It refused the keys. Check both, and that LANGFUSE_HOST is their project's region."
        )
    if not response.is_success or "json" not in response.headers.get("content-type", ""):
        raise WorkshopError(f"The answer ({response.status_code}) is not Langfuse's. Check LANGFUSE_HOST.")
    return f"{response.url.host} accepts the keys"
