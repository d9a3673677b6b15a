"""Moved to `start`."""

from lib.commands.start import KERNEL, kernel_python

__all__ = ["KERNEL", "kernel_python"]
