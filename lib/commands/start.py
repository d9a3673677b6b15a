"""`workshop start`: prepare the folder and open JupyterLab."""

import os
from pathlib import Path
from urllib.parse import quote

import typer

from lib.commands.kernel import register_kernel
from lib.console import note
from lib.errors import WorkshopError
from lib.workspace import MARKER, Workspace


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
    from lib.classroom.notebooks import labs_in, run_generator

    try:
        for line in run_generator(workspace.root):
            note(line)
    except WorkshopError as fault:
        note(f"{fault}\nThe notebooks stay as they are.")
    listed = [workspace.root / lab.path for lab in labs_in(workspace.root) or []]
    for notebook in [*listed, *sorted(workspace.notebooks.glob("Lab1_*.ipynb"))]:
        if notebook.is_file():
            return notebook
    raise WorkshopError(f"There is no lab in {workspace.notebooks}, and {MARKER} did not make one.")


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
