"""Putting one question to one arm of the comparison."""

import asyncio
import time
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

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
