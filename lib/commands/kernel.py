"""The Jupyter kernel that the labs name. It lives inside the environment, so checkouts cannot share one."""

import os
import shutil
import sys
from pathlib import Path

from lib.errors import WorkshopError
from lib.workspace import Workspace

KERNEL = "extensible-agents"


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
