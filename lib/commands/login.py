"""The options with which a command logs in."""

import sys
from getpass import getpass
from typing import Annotated

import typer


def _or_asked(password: str) -> str:
    """Typer's own prompt writes to stdout, where it would end up in `$(workshop token ...)`."""
    if password:
        return password
    return getpass() if sys.stdin.isatty() else sys.stdin.readline().rstrip("\r\n")


User = Annotated[str, typer.Option("--user", metavar="USER", help="A user id, such as analyst_duc.")]
Password = Annotated[
    str, typer.Option("--password", metavar="PASSWORD", callback=_or_asked, help="Asked for if left out.")
]
