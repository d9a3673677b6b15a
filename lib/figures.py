"""Numbers as people and models write them, and which of them no source gave."""

import json
import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

MAX_DIGITS = 30
SCALES = {
    **dict.fromkeys(["k", "thousand", "nghìn", "ngàn"], 3),
    **dict.fromkeys(["m", "mn", "mil", "million", "tr", "triệu"], 6),
    **dict.fromkeys(["b", "bn", "billion", "tỷ", "tỉ"], 9),
    **dict.fromkeys(["t", "tn", "trillion", "nghìn tỷ"], 12),
}

_SCALE = "|".join(sorted(SCALES, key=len, reverse=True))
_MONTH = (
    r"(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|(?-i:May)|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\b"
)
_YEAR = r"(?:19|20)\d\d"
_DAY = r"(?:3[01]|[12]\d|0?[1-9])"
_ENDS = rf"(?!\w|[.,]\d|\ ?(?:%|₫|(?:{_SCALE}|vnd|percent)\b))"

_NOT_A_FIGURE = rf"""
    ^[ \t>#*]*+\d{{1,3}}[.)](?=\**[ \t]+\S)                         # list numbering
  | https?://\S++
  | \#\d++{_ENDS}
  | (?<!\w)_*+(?:
        {_YEAR}[-/](?:1[0-2]|0?[1-9]|q[1-4])(?:[-/]{_DAY}(?:T[\d:.+Z-]++)?)?{_ENDS}
      | (?:{_DAY}[-/.]{_DAY}[-/.]|{_DAY}/){_YEAR}{_ENDS}
      | \d\d?:\d\d(?::\d\d)?{_ENDS}
      | (?:{_DAY}\ )?{_MONTH}(?:\.?\ {_DAY}(?=,?\ {_YEAR}\b|st|nd|rd|th))?(?:[.,]?[ -]{_YEAR}{_ENDS})?
      | (?:in|since|during|year|năm|q[1-4])\ {_YEAR}{_ENDS}
      | (?:step|top|id|no\.|tháng|quý)\ \d++(?:/{_YEAR})?{_ENDS}
      | \d++(?:st|nd|rd|th)\b
      | [\da-f]{{8}}-[\da-f]{{4}}-[\da-f-]{{22}}                    # a UUID
      | (?:0|\+84\ ?)\d{{2,}}+(?:[ .-]\d{{3,}}+)*+                  # a telephone number or a code
      | (?!vnd\d|usd\d|\d++(?:e|(?:{_SCALE})-)\d)
        \d*+(?:[^\W\d]++-?){{1,8}}+\d[\w-]*+(?:\.\d++)?             # a name such as LT-204
    )
"""
_FIGURE = rf"""
    (?P<hedge>(?:\b(?:about|around|roughly|nearly|almost|approx\w*+\.?|khoảng)\ |[~≈]\ ?)\**(?:vnd\ ?|₫)?)?
    (?P<figure>
        (?P<sign>(?<![\w%])[-+−]₫?)? (?:\$\ ?|usd\ ?)?
        (?P<digits>\d{{1,3}}(?:(?:[\u00a0\u202f]\d{{3}})++|(?:\ \d{{3}}){{2,}}+)(?:[.,]\d++)?(?!\d)
                  | \d++(?:[.,]\d++)*+
                  | (?<![\w.])\.\d++)
        (?:e(?P<exponent>[-+]?\d\d?)(?!\w))?
        (?:[ \u00a0\u202f]?(?:(?P<percent>%|per\ ?cent\b)
                           | (?P<scale>{_SCALE})(?:(?<=llion)s)?(?![^\W_]|(?<=\ \w)-)))?
        (?:\ (?:usd|dollars)\b)?
    )
"""
_TOKEN = re.compile(f"{_NOT_A_FIGURE}|{_FIGURE}", re.VERBOSE | re.IGNORECASE | re.MULTILINE)
_SPELLINGS = [
    re.compile(r"(\d*|[1-9]\d{0,2}(?:,\d{3})+)(?:\.(\d+))?"),  # 1,250,000.5
    re.compile(r"(\d{1,4}|[1-9]\d{0,2}(?:\.\d{3})+)(?:,(\d{1,3}))?"),  # 1.250.000,5
]
_DOLLARS = re.compile(r"\$|usd(?![a-z])|dollar", re.IGNORECASE)
_FIRST_CELL = re.compile(r"^\|[ *]*+(\d{1,4})[ *]*+(?=\|)", re.MULTILINE)
_COLUMN_SCALE = re.compile(rf"(?:\(|\bin |\bvnd |₫ ?)({_SCALE})s?(?=\)| vnd\b| of\b| ?₫| ?\|)", re.IGNORECASE)


class Reading(NamedTuple):
    """A value, and the worth of the last digit that was written."""

    value: float
    unit: float

    def bounds(self) -> tuple[float, float]:
        """All that rounds to this, and a hair more, since floats are not exact."""
        margin = self.unit / 2 + abs(self.value) * 4e-16
        return self.value - margin, self.value + margin


@dataclass(frozen=True)
class Figure:
    """One number in a text. "1.250" has two readings: the English one first, then the Vietnamese."""

    text: str
    readings: tuple[Reading, ...]
    percent: bool = False
    approximate: bool = False

    @property
    def value(self) -> float:
        return self.readings[0].value

    def matches(self, value: float) -> bool:
        """Whether `value` rounds to this figure. The sign counts."""
        return any(low <= value <= high for low, high in map(Reading.bounds, self.readings))


def figures_in(text: str) -> list[Figure]:
    """The quantities in `text`. Dates, times, list numbering and ids are not quantities."""
    found = (token for token in _TOKEN.finditer(_without_ranks(text)) if token["figure"])
    return [figure for token in found for figure in _figures_of(token)]


def unsupported(text: str, sources: Iterable[str]) -> list[str]:
    """The figures in `text` that are in no source, whether rounded or written another way.

    A sum or a change that the writer worked out is among them: nothing tells it from an invented one.
    Signs are ignored, because "fell 12%" reports -12. Dollars count only if a source speaks of
    them, because small models put a $ before any sum of money.
    """
    figures = figures_in(text)
    if not figures:
        return []
    texts = set(sources)
    has_dollars = any(map(_DOLLARS.search, texts))
    known = sorted({abs(value) for source in texts for value in _values_in(source)})
    column_scales = {SCALES[word.lower()] for word in _COLUMN_SCALE.findall(text) if word.lower() in SCALES}

    def is_known(reading: Reading) -> bool:
        low, high = reading.bounds()
        first = bisect_left(known, low)
        return first < len(known) and known[first] <= high

    def is_given(figure: Figure) -> bool:
        is_in_a_known_currency = has_dollars or not _DOLLARS.search(figure.text)
        return is_in_a_known_currency and any(map(is_known, _meanings(figure, column_scales)))

    return list(dict.fromkeys(figure.text for figure in figures if not is_given(figure)))


def _without_ranks(text: str) -> str:
    """A table's first column is numbering when it counts 1, 2, 3."""
    ranks = count(1)

    def blank_if_next(cell: re.Match[str]) -> str:
        nonlocal ranks
        if cell[1] == "1":
            ranks = count(1)
        return "|" if int(cell[1]) == next(ranks) else cell[0]

    return _FIRST_CELL.sub(blank_if_next, text)


def _figures_of(token: re.Match[str]) -> Iterator[Figure]:
    digits = "".join(token["digits"].split())
    power = SCALES.get((token["scale"] or "").lower(), 0) + int(token["exponent"] or 0)
    sign = "" if (token["sign"] or "+").startswith("+") else "-"
    if readings := _readings(digits, sign, power):
        yield Figure(token["figure"], readings, bool(token["percent"]), bool(token["hedge"]))
    elif "," in digits:  # No one number is spelled so. It is a list without spaces, as in CSV.
        yield from (Figure(part, found) for part in digits.split(",") if (found := _readings(part)))


def _readings(digits: str, sign: str = "", power: int = 0) -> tuple[Reading, ...]:
    if len(digits) > MAX_DIGITS:
        return ()
    readings = []
    for spelling in _SPELLINGS:
        if parts := spelling.fullmatch(digits):
            whole, fraction = re.sub("[.,]", "", parts[1]), parts[2] or ""
            last_digit = power - len(fraction)
            readings.append(Reading(float(f"{sign}{whole}{fraction}e{last_digit}"), 10.0**last_digit))
    return tuple(dict.fromkeys(readings))


def _meanings(figure: Figure, column_scales: set[int]) -> Iterator[Reading]:
    """All that a figure may stand for: 12% for 0.12, or 1.2 under a heading in millions for 1,200,000."""
    for value, unit in figure.readings:
        size = abs(value)
        unit = _rounded_to(size, unit, kept_digits=1 if figure.approximate else 3)
        powers = [0, -2] if figure.percent and size < 100 else [0, *column_scales]
        yield from (Reading(size * 10.0**power, unit * 10.0**power) for power in powers)


def _rounded_to(size: float, unit: float, kept_digits: int) -> float:
    """Final zeros may come of rounding, but only after `kept_digits`: 1,250,000 or "about 1,000,000"."""
    digits = str(round(size / unit))
    zeros = len(digits) - max(len(digits.rstrip("0")), kept_digits)
    return unit * 10.0**zeros if unit >= 1 and zeros > 0 else unit


def _values_in(source: str) -> Iterator[float]:
    """JSON is read as JSON, in which [125,300] is two numbers."""
    numbers: list[str] = []
    try:
        data = json.loads(source, parse_int=numbers.append, parse_float=numbers.append)
        source = re.sub(r"\\[nrt]", " ", json.dumps(data, ensure_ascii=False))
    except (ValueError, RecursionError):
        numbers.clear()
    yield from map(float, [*numbers, *re.findall(rf"(?<![\d.,]){_YEAR}(?!\d)", source)])
    yield from (reading.value for figure in figures_in(source) for reading in figure.readings)
