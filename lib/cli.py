"""The `workshop` command. Each command imports the SDKs only when it runs, so that help is instant."""

import atexit
import gc

import typer

from lib import console
from lib.commands.ask import ask
from lib.commands.check import check, evaluate
from lib.commands.doctor import doctor
from lib.commands.editions import init, new, pack
from lib.commands.grade import grade
from lib.commands.run import run
from lib.commands.serve import serve, token
from lib.commands.start import start
from lib.commands.update import update
from lib.errors import WorkshopError

# Rich's help would double the time to start, and its tracebacks can show local variables.
app = typer.Typer(
    help="Extensible Agents: MCP, Skills, A2A and event streams under one identity.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
app.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True})(start)
app.command()(serve)
app.command()(ask)
app.command()(token)
app.command()(check)
app.command("eval")(evaluate)
app.command()(run)
app.command()(init)
app.command()(new)
app.command()(pack)
app.command()(update)
app.command()(grade)
app.command()(doctor)


def main(arguments: list[str] | None = None) -> None:
    console.use_utf8()
    # At exit, Python would spend most of a second collecting the SDKs' objects.
    atexit.register(gc.freeze)
    try:
        app(arguments, prog_name="workshop")
    except WorkshopError as error:
        console.note(f"Error: {console.one_line(error)}")
        raise SystemExit(1) from None


if __name__ == "__main__":
    main()
