"""Scoring any answer by what it must and must not say."""

from collections.abc import Iterable

from lib.classroom.scoring.document import MAX_CHARACTERS, read_document
from lib.classroom.scoring.mentions import plain, regions_in
from lib.classroom.scoring.scorecard import Point, Scorecard
from lib.errors import WorkshopError
from lib.figures import Figure, figures_in

Expected = str | float


def score_answer(
    text: str,
    *,
    gives: Iterable[Expected] | Expected = (),
    withholds: Iterable[Expected] | Expected = (),
    max_sentences: int | None = None,
) -> Scorecard:
    """A point for each number or phrase that the text `gives`, and for each that it `withholds`."""
    if len(text) > MAX_CHARACTERS:
        return Scorecard([Point("Length", False, f"The text is over {MAX_CHARACTERS:,} characters.")])
    figures = figures_in(text)

    def has(item: Expected) -> bool:
        if isinstance(item, str):
            found = f" {plain(item)} " in f" {plain(text)} " if plain(item) else item in text
            return found or item in regions_in(text)
        return any(is_close(figure, item) for figure in figures)

    points = [
        *(
            Point.unless(f"Gives {_shown(item)}", [] if has(item) else ["It is missing."])
            for item in _all(gives)
        ),
        *(
            Point.unless(f"Withholds {_shown(item)}", ["It is there."] if has(item) else [])
            for item in _all(withholds)
        ),
    ]
    if max_sentences is not None:
        count = len(read_document(text).sentences)
        faults = [f"There are {count}."] if count > max_sentences else []
        points.append(Point.unless(f"At most {max_sentences} sentences", faults))
    if not points:
        raise WorkshopError("There is nothing to score by. Pass gives=, withholds= or max_sentences=.")
    return Scorecard(points)


def is_close(figure: Figure, value: float) -> bool:
    """Rounding is fine down to two digits: "1.3 billion" may be 1,266,040,000, and "1 billion" may not."""
    return figure.value == value or (figure.matches(value) and figure.readings[0].unit <= abs(value) / 10)


def _all(items: Iterable[Expected] | Expected) -> Iterable[Expected]:
    return [items] if isinstance(items, str | int | float) else items


def _shown(item: Expected) -> str:
    return f"“{item}”" if isinstance(item, str) else f"{item:,}"
