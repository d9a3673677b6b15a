"""Putting the questions to each arm of the comparison, and the results as tables for a terminal."""

import asyncio
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from rich.table import Column, Table

from lib.agent_builder import build_analytics_agent
from lib.classroom.evaluation.questions import Question
from lib.classroom.scoring import Point, Scorecard
from lib.errors import WorkshopError
from lib.identity import SessionToken, lab_users
from lib.runs import Run, ask
from lib.runs.record import EMPTY
from lib.stack import Stack
from lib.supervisor import Outcome

WITHOUT_SKILLS, WITH_SKILLS, SUPERVISOR = ARMS = ("Without skills", "With skills", "Supervisor")


@dataclass(frozen=True)
class Attempt:
    """`error` says why there is no answer. Such an attempt fails, and its calls and tokens are unknown."""

    question: Question
    arm: str
    seconds: float
    card: Scorecard = field(default_factory=lambda: Scorecard([]))
    answer: str = ""
    model_calls: int = 0
    tokens: int = 0
    error: str | None = None

    @property
    def passed(self) -> bool:
        return self.error is None and not self.card.failures


def arms_of(question: Question) -> tuple[str, ...]:
    return (SUPERVISOR,) if question.kind == "supervisor" else (WITHOUT_SKILLS, WITH_SKILLS)


class Examiner:
    """Both arms get the same model, tools and base prompt. Only `skills=` differs."""

    def __init__(self, stack: Stack, timeout: float) -> None:
        self._stack = stack
        self._timeout = timeout
        self._model = stack.chat_model()
        self._sessions: dict[str, SessionToken] = {}

    async def attempt(self, question: Question, arm: str) -> Attempt:
        session = self._session(question.user_id)
        started = time.perf_counter()
        try:
            async with asyncio.timeout(self._timeout):
                run = await self._ask(session, question.text, arm)
        except (WorkshopError, TimeoutError) as error:
            cause = str(error) or f"No answer within {self._timeout:g} seconds. Allow more with --timeout."
            return Attempt(question, arm, time.perf_counter() - started, error=cause)
        tokens = run.input_tokens + run.output_tokens
        return Attempt(question, arm, run.seconds, _score(question, run), run.answer, run.model_calls, tokens)

    async def _ask(self, session: SessionToken, text: str, arm: str) -> Run | Outcome:
        if arm == SUPERVISOR:
            return await self._stack.supervisor().ask(session, text)
        skills = self._stack.skills_for(session) if arm == WITH_SKILLS else None
        agent = await build_analytics_agent(self._stack.connect(session), self._model, skills=skills)
        return await ask(agent, text, session)

    def _session(self, user_id: str) -> SessionToken:
        """A slow model can outlast a session."""
        session = self._sessions.get(user_id)
        if not session or session.expires_at < datetime.now(UTC) + timedelta(seconds=self._timeout):
            users = lab_users(self._stack.workspace.users)
            if user_id not in users:
                raise WorkshopError(
                    f"The questions need {user_id}, who is not in {self._stack.workspace.users}."
                )
            session = self._sessions[user_id] = self._stack.login(user_id, users[user_id].password)
        return session


def _score(question: Question, run: Run | Outcome) -> Scorecard:
    """Silence or an invention also withholds the true figure, and must not pass for a refusal."""
    points = list(question.score(run.answer).points)
    if run.answer == EMPTY or (isinstance(run, Run) and run.cut_short):
        points.append(Point("Answers", False, "The model gave no answer of its own."))
    if all(point.name.startswith("Withholds") for point in points):
        points.append(Point.unless("Invents nothing", (f"No tool gave {text}." for text in run.unsupported)))
    return Scorecard(points)


STAND_IN_NOTE = (
    "These scores come from the offline stand-in. They show the mechanism, not a model's quality: "
    "it gains only by reading and running the skills' files. Configure a model in .env to try a real one."
)


def totals(attempts: Sequence[Attempt]) -> Table:
    arms = {arm: own for arm in ARMS if (own := [each for each in attempts if each.arm == arm])}
    table = Table("", *(Column(arm, justify="right") for arm in arms))
    for kind in dict.fromkeys(each.question.kind for each in attempts):
        table.add_row(
            kind, *(_passed([each for each in own if each.question.kind == kind]) for own in arms.values())
        )
    table.add_section()
    table.add_row("Pass rate", *(f"{_passed(own)} ({_rate(own):.0%})" for own in arms.values()))
    table.add_row("Model calls", *(f"{sum(each.model_calls for each in own):,}" for own in arms.values()))
    table.add_row("Tokens", *(f"{sum(each.tokens for each in own):,}" for own in arms.values()))
    table.add_row("Time", *(f"{sum(each.seconds for each in own):.1f} s" for own in arms.values()))
    return table


def failures(attempts: Sequence[Attempt], with_answers: bool) -> Iterator[str]:
    for attempt in attempts:
        if not attempt.passed:
            question = attempt.question
            yield f"{question.id}, {attempt.arm.lower()}, {question.user_id}: {question.text}"
            yield f"    {attempt.error or _first_failure(attempt)}"
            if with_answers:
                yield from (f"    > {line}" for line in attempt.answer.splitlines())


def _first_failure(attempt: Attempt) -> str:
    card, point = attempt.card, attempt.card.failures[0]
    return f"{card.passed} of {card.total} points. {point.name}: {point.detail}"


def _passed(attempts: Sequence[Attempt]) -> str:
    return f"{sum(each.passed for each in attempts)}/{len(attempts)}" if attempts else ""


def _rate(attempts: Sequence[Attempt]) -> float:
    return sum(each.passed for each in attempts) / len(attempts)
