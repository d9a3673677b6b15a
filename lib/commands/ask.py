"""`workshop ask`"""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from lib.commands.login import Password, User
from lib.console import note, plain, say
from lib.errors import WorkshopError, listing

if TYPE_CHECKING:
    from asyncio import Runner

    from lib.identity import SessionToken
    from lib.runs import Progress, Run
    from lib.stack import Stack
    from lib.supervisor import Outcome


def ask(
    words: Annotated[list[str], typer.Argument(metavar="QUESTION")],
    user: User,
    password: Password = "",
    supervisor: Annotated[
        bool, typer.Option("--supervisor", help="Let the supervisor delegate to the remote agents.")
    ] = False,
    server: Annotated[
        str, typer.Option("--server", metavar="NAME", help="The MCP server whose tools the agent gets.")
    ] = "",
) -> None:
    """Ask one question, on a stack of its own."""
    import asyncio

    from lib.stack import Stack

    if supervisor and server:
        raise WorkshopError("Give --supervisor or --server, not both: each agent has its own servers.")
    # In an ASCII locale, Python hands over accented letters as undecoded bytes.
    question = " ".join(words).encode(errors="surrogateescape").decode(errors="replace")
    with Stack() as stack:
        for problem in stack.skills.problems:
            note(str(problem))
        session, terminal = stack.login(user, password), _Terminal()
        try:
            # The loop runs only while an agent does, so that Ctrl+C works at a question too.
            with asyncio.Runner() as runner:
                if supervisor:
                    terminal.show(_ask_supervisor(runner, stack, session, question, terminal))
                else:
                    terminal.show(_ask_agent(runner, stack, session, question, terminal, server))
        except KeyboardInterrupt:
            terminal.show_changes()
            raise
        finally:
            terminal.end_line()


def _ask_agent(
    runner: "Runner",
    stack: "Stack",
    session: "SessionToken",
    question: str,
    terminal: "_Terminal",
    server: str,
) -> "Run":
    from lib import runs
    from lib.agent_builder import build_analytics_agent

    connection = stack.connect(session, server or _default_server(stack, session.user_id))
    agent = runner.run(
        build_analytics_agent(connection, stack.chat_model(), skills=stack.skills_for(session))
    )
    run = runner.run(runs.ask(agent, question, session, on_progress=terminal.hear))
    while run.approval:
        approve = terminal.confirm(run.answer)
        run = runner.run(runs.resume(agent, approve, session, thread=run.thread, on_progress=terminal.hear))
    return run


def _ask_supervisor(
    runner: "Runner", stack: "Stack", session: "SessionToken", question: str, terminal: "_Terminal"
) -> "Outcome":
    supervisor = stack.supervisor()
    outcome = runner.run(supervisor.ask(session, question, on_progress=terminal.hear))
    while outcome.approval:
        asked = f"{outcome.approval.agent_id} asks: {outcome.approval.answer}"
        if outcome.approval.needs_approval:
            answer = "yes" if terminal.confirm(asked) else "no"
        else:
            answer = terminal.read(asked)
        outcome = runner.run(supervisor.ask(session, answer, on_progress=terminal.hear))
    return outcome


def _default_server(stack: "Stack", user_id: str) -> str:
    """DataTech's analytics server, unless the user is granted only others."""
    from lib.workspace import ANALYTICS

    granted = [name for name in stack.identity.directory.names("mcp") if stack.grants.scopes(user_id, name)]
    if ANALYTICS in granted or not granted:
        return ANALYTICS
    if len(granted) > 1:
        raise WorkshopError(f"{user_id} may use {listing(granted)}. Choose one with --server.")
    return granted[0]


class _Terminal:
    """Writes steps to stderr and the answer to stdout, as they come."""

    def __init__(self) -> None:
        self._written: dict[int | None, str] = {}
        self._is_mid_line = False
        self._changes: dict[str, str] = {}
        self._at_work: set[int | None] = set()
        self._announced: set[int | None] = set()
        self._held_back: set[int | None] = set()

    def hear(self, progress: "Progress") -> None:
        speaker = f"{progress.agent_id}: " if progress.agent_id else ""
        if progress.kind == "text":
            self._hear_text(progress)
        elif progress.kind == "call":
            self._written.pop(progress.part, None)
            self._note(f"{speaker}Calling {progress.text}")
        elif progress.step and progress.step.failed and not progress.step.declined:
            self._note(f"{speaker}Failed: {progress.step.call}")
        elif progress.change:
            self._hear_change(progress)
        elif progress.kind == "part":
            self._hear_part(progress)

    def _hear_text(self, progress: "Progress") -> None:
        """Write a piece of the answer, unless it must wait for the end.

        It waits if other parts are at work, since a writer may retell it, and after a change, since the
        record comes before whatever a model claims.
        """
        if self._changes or self._at_work - {progress.part}:
            self._held_back.add(progress.part)
        if progress.part not in self._held_back:
            if self._written and progress.part not in self._written:
                say()
            print(plain(progress.text.replace("\r", "")), end="", flush=True)
            self._written[progress.part] = self._written.get(progress.part, "") + progress.text
            self._is_mid_line = not progress.text.endswith("\n")

    def _hear_change(self, progress: "Progress") -> None:
        change = progress.change
        if change and self._changes.get(change.id) != str(change):
            self._changes[change.id] = str(change)
            if change.state == "made":
                self._note(f"Done: {change.description or change.tool}")

    def _hear_part(self, progress: "Progress") -> None:
        if progress.state in ("planned", "working", "input-required"):
            self._at_work.add(progress.part)
        else:
            self._at_work.discard(progress.part)
        if progress.state == "working" and progress.part not in self._announced:
            self._announced.add(progress.part)
            self._note(f"Asking {progress.agent_id}: {progress.text}")

    def confirm(self, question: str) -> bool:
        from lib.a2a_framework.executor import decision_in

        return decision_in(self.read(f"{question} [y/N]")) is True

    def read(self, question: str) -> str:
        self._note(question)
        line = sys.stdin.readline()
        if not line:
            raise WorkshopError("There was no answer to that question, so the change was not made.")
        return line.strip()

    def show(self, result: "Run | Outcome") -> None:
        """The rest of the answer. Its caveats go with it, so that a saved answer keeps them."""
        self.end_line()
        rest = f"\n\n{result.answer.strip()}"
        for text in filter(str.strip, self._written.values()):
            rest = rest.replace(f"\n\n{text.strip()}", "", 1)
        if rest.strip():
            say(f"\n{rest.strip()}" if self._written else rest.strip())
        for caveat in [*result.caveats, result.notice]:
            if caveat not in result.answer:
                say(f"\nNote: {caveat}")

    def show_changes(self) -> None:
        for sentence in self._changes.values():
            self._note(sentence)

    def end_line(self) -> None:
        if self._is_mid_line:
            self._is_mid_line = False
            say()

    def _note(self, text: str) -> None:
        self.end_line()
        note(text)
