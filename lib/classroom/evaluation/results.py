"""The attempts as tables for a terminal."""

from collections.abc import Iterator, Sequence

from rich.table import Column, Table

from lib.classroom.evaluation.attempts import ARMS, Attempt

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
