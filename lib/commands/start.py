"""`workshop start`: prepare the folder and the labs' kernel, and open JupyterLab."""

import os
import shutil
import sys
from pathlib import Path
from urllib.parse import quote

import typer

from lib.console import note
from lib.errors import WorkshopError
from lib.workspace import MARKER, Workspace

# It lives inside the environment, so that two checkouts never share one.
KERNEL = "extensible-agents"


def start(context: typer.Context) -> None:
    """Build what is missing and open JupyterLab on Lab 1.

    Further options go to JupyterLab, such as --no-browser or --port 9999.
    """
    from lib.datatech import ensure_database

    workspace = Workspace.find()
    if workspace.is_packaged:
        raise WorkshopError("This is not a workshop folder. Make one with `workshop init DIR`, and go there.")
    note("Preparing the database, the notebooks and the kernel")
    ensure_database(workspace.database)
    first_lab = _first_lab(workspace)
    register_kernel()
    note("Opening JupyterLab. If no browser opens, follow the link below. Ctrl-C twice stops it.")
    _run_jupyterlab(workspace, first_lab, context.args)


def _first_lab(workspace: Workspace) -> Path:
    """Write the notebooks that are missing, keep any that someone has edited, and return the first."""
    from lib.classroom.notebooks import labs_in, originals, run_generator, write_atomically

    try:
        if (workspace.root / MARKER).is_file():
            for line in run_generator(workspace.root):
                note(line)
        else:
            for name, content in originals(workspace.root).items():
                if not (workspace.root / name).exists():
                    write_atomically(workspace.root / name, content)
    except WorkshopError as fault:
        note(f"{fault}\nThe notebooks stay as they are.")
    listed = [workspace.root / lab.path for lab in labs_in(workspace.root) or []]
    for notebook in [*listed, *sorted(workspace.notebooks.glob("Lab1_*.ipynb"))]:
        if notebook.is_file():
            return notebook
    raise WorkshopError(f"There is no lab in {workspace.notebooks}, and {MARKER} did not make one.")


def kernel_python() -> str | None:
    """The interpreter that Jupyter would start for the labs, if it finds their kernel."""
    from jupyter_client.kernelspec import KernelSpecManager

    try:
        program: str = KernelSpecManager().get_kernel_spec(KERNEL).argv[0]
    except (LookupError, ValueError):
        return None
    return sys.executable if program == "python" else program


def register_kernel() -> None:
    """Restore the kernel that installing the package registered, and put it before any other of its name."""
    os.environ["JUPYTER_PREFER_ENV_PATH"] = "1"
    if kernel_python() == sys.executable:
        return
    spec = Path(sys.prefix, "share", "jupyter", "kernels", KERNEL, "kernel.json")
    try:
        spec.parent.mkdir(parents=True, exist_ok=True)
        spec.unlink(missing_ok=True)
        shutil.copyfile(Workspace.shipped().root / "config" / "jupyter" / "kernel.json", spec)
    except OSError as error:
        raise WorkshopError(f"Cannot register the kernel ({error}). Use a virtual environment.") from None
    if (other := kernel_python()) != sys.executable:
        raise WorkshopError(f"JUPYTER_PATH leads to a kernel {KERNEL} that runs {other}. Unset JUPYTER_PATH.")


def _run_jupyterlab(workspace: Workspace, notebook: Path, options: list[str]) -> None:
    from jupyterlab.labapp import LabApp

    page = quote(notebook.relative_to(workspace.root).as_posix())
    ours = [
        f"--ServerApp.root_dir={workspace.root}",
        f"--LabApp.default_url=/lab/tree/{page}",
        "--MappingKernelManager.transport_encryption=auto",
        "--Application.log_level=ERROR",
    ]
    if hasattr(os, "geteuid") and os.geteuid() == 0 and "--allow-root" not in options:
        ours.append("--allow-root")
    LabApp.launch_instance([*ours, *options])  # type: ignore[no-untyped-call]
