"""The options with which a command logs in."""

from typing import Annotated

import typer

User = Annotated[str, typer.Option(metavar="USER", help="A user id, such as analyst_duc.")]
Password = Annotated[
    str, typer.Option(metavar="PASSWORD", prompt=True, hide_input=True, help="Asked for if left out.")
]
