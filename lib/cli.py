"""The `workshop` command. Each command imports the SDKs only when it runs, so that help is instant."""

import typer

from lib.commands import console
from lib.commands.serve import serve
from lib.errors import WorkshopError

# Rich's help would double the time to start, and its tracebacks can show local variables.
app = typer.Typer(
    help="Extensible Agents: MCP, Skills, A2A and event streams under one identity.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
app.command()(serve)


@app.callback()
def _group() -> None: ...


def main(arguments: list[str] | None = None) -> None:
    console.use_utf8()
    try:
        app(arguments, prog_name="workshop")
    except WorkshopError as error:
        console.note(f"Error: {console.one_line(error)}")
        raise SystemExit(1) from None


if __name__ == "__main__":
    main()
