"""Regions and periods as people type them: in English or Vietnamese, in any case, with or without accents."""

import calendar
import re
import unicodedata
from contextlib import suppress
from datetime import date
from typing import NamedTuple

from lib.errors import WorkshopError


class Region(NamedTuple):
    id: int
    name: str
    code: str


HANOI = Region(1, "Hanoi", "HN")
HO_CHI_MINH_CITY = Region(2, "Ho Chi Minh City", "HCM")
DA_NANG = Region(3, "Da Nang", "DN")
REGIONS = (HANOI, HO_CHI_MINH_CITY, DA_NANG)

SPELLINGS = {
    **dict.fromkeys(["hanoi", "hn"], HANOI),
    **dict.fromkeys(["hochiminh", "hcm", "hcmc", "saigon", "sg"], HO_CHI_MINH_CITY),
    **dict.fromkeys(["danang", "dn"], DA_NANG),
}
EVERYWHERE = ("all", "allregions", "tatca")


MONTHS = tuple(f"{year}-{month:02}" for year in (2025, 2026) for month in range(1, 13))

VALID = (
    f"The data covers {MONTHS[0]} to {MONTHS[-1]}. Write a month (2026-03, 03/2026, March 2026, "
    "tháng 3 năm 2026), a quarter (Q1 2026) or a year (2026). For a range, give `month` and `until`."
)

# Not calendar.month_name, which changes with the locale.
ENGLISH = "january february march april may june july august september october november december"
VIETNAMESE = "mot,hai,ba,tu,nam,sau,bay,tam,chin,muoi,muoi mot,muoi hai"
NUMBERS = {
    **{name[:size]: number for number, name in enumerate(ENGLISH.split(), 1) for size in (3, 9)},
    **{name: number for number, name in enumerate(VIETNAMESE.split(","), 1)},
    **{"sept": 9, "first": 1, "second": 2, "third": 3, "fourth": 4, "i": 1, "ii": 2, "iii": 3, "iv": 4},
}

YEAR = r"(?:nam |year |fy )?(?P<year>[0-9]{4})"
DAY = r"(?P<day>[0-9]{1,2})(?: st| nd| rd| th)?"
NUMBER = r"(?P<number>[0-9]{1,2})"
NAME = "(?P<number>" + "|".join(f"{name[:3]}|{name}" for name in ENGLISH.split()) + "|sept)"
THANG = rf"(?:thang|thg|th|t) (?P<number>[0-9]{{1,2}}|{VIETNAMESE.replace(',', '|')})"
ORDINAL = r"(?P<number>[1-4]|i|ii|iii|iv|first|second|third|fourth|mot|hai|ba)(?: st| nd| rd| th)?"

# Each form, with the number of months in the period that it names.
FORMS = (
    *((rf"{month} {YEAR}", 1) for month in (NUMBER, NAME, THANG)),
    *((rf"{YEAR} {month}", 1) for month in (NUMBER, NAME, THANG)),
    *((rf"(?:ngay )?{DAY} {month} {YEAR}", 1) for month in (NUMBER, NAME, THANG)),
    *((rf"{month} {DAY} {YEAR}", 1) for month in (NUMBER, NAME)),
    (rf"{YEAR} {NUMBER} {DAY}(?:(?: t)? [0-2][0-9] [0-5][0-9](?: [0-5][0-9])?(?: z)?)?", 1),
    (rf"{YEAR}(?P<number>[0-9]{{2}})(?P<day>[0-9]{{2}})?", 1),
    (rf"(?:q|quy|quarter) {ORDINAL} {YEAR}", 3),
    (rf"{YEAR} (?:q|quy|quarter) {ORDINAL}", 3),
    (rf"{ORDINAL} (?:q|quarter) {YEAR}", 3),
    (rf"h {ORDINAL} {YEAR}", 6),
    (rf"{ORDINAL} half {YEAR}", 6),
    (YEAR, 12),
)
PATTERNS = tuple((re.compile(form), length) for form, length in FORMS)
# A date has one separator, twice. With two kinds, as in 2026-01..03, the last number ends a range.
SHORT_RANGE = re.compile(r"\W*\d+(\W+)\d+(?!\1\d)\W+\d")
LATEST = ("latest", "latest month", "most recent", "most recent month")

Period = tuple[str, str]
Days = tuple[date, date]


class NotUnderstood(WorkshopError):
    """A value names nothing in the data, or more than one thing. The message says what is valid."""


def words(text: str) -> list[str]:
    """'Đà Nẵng' gives ['da', 'nang'], and 'Q1/2026' gives ['q', '1', '2026']."""
    letters = unicodedata.normalize("NFKD", text).casefold()
    plain = "".join(letter for letter in letters if not unicodedata.combining(letter))
    # Đ is a letter of its own, not a D with an accent. Ð is its look-alike on some keyboards.
    plain = plain.replace("đ", "d").replace("ð", "d")
    # Other punctuation means nothing, but '>2025' must not pass for '2025'.
    return re.findall(r"\d+|[^\W\d_]+|[<>≤≥]|!=", plain)


def stems(text: str) -> frozenset[str]:
    """The words without plural endings, so that 'laptops' finds 'Laptop'."""
    return frozenset(re.sub(r"ies$", "y", word).removesuffix("s") for word in words(text))


def months_between(month: str | None, until: str | None) -> Period:
    """First and last month of a request. With neither, the latest month; with only `until`, all up to it."""
    month, until = (month or "").strip(), (until or "").strip()
    if not until:
        return period_named(month or "latest")
    first, last = _days_named(month or MONTHS[0])[0], _days_named(until)[1]
    if first > last:
        raise NotUnderstood(f"The range starts on {first}, after its end on {last}. Swap the two.")
    return _whole_months(first, last)


def period_named(text: str) -> Period:
    """First and last month of the month, quarter or year that `text` names."""
    return _whole_months(*_days_named(text))


def _whole_months(first: date, last: date) -> Period:
    if first.day != 1 or last != _month_end(last):
        days = f"{first}" if first == last else f"{first} to {last}"
        raise NotUnderstood(
            f"Only whole months exist here, so there is no figure for {days}. "
            f"Ask for the month, {first:%Y-%m}, and say so; single days are only in the table `orders`."
        )
    return f"{first:%Y-%m}", f"{last:%Y-%m}"


def _days_named(text: str) -> Days:
    spelling = " ".join(word for word in words(text) if word not in ("the", "of", "in"))
    if spelling in LATEST:
        return _days_named(MONTHS[-1])
    readings = set() if SHORT_RANGE.match(text) else _readings(spelling)
    if not readings:
        raise NotUnderstood(f"{text!r:.80} is not a month, quarter or year with its year in full. {VALID}")
    if len(readings) > 1:
        choices = " or ".join(sorted(f"{first:%Y-%m}" for first, _ in readings))
        raise NotUnderstood(f"{text!r:.80} is ambiguous: it could be in {choices}. {VALID}")
    first, last = readings.pop()
    if f"{first:%Y-%m}" not in MONTHS or f"{last:%Y-%m}" not in MONTHS:
        raise NotUnderstood(f"There is no data for {text!r:.80}. {VALID}")
    return first, last


def _readings(spelling: str) -> set[Days]:
    readings = set()
    for pattern, length in PATTERNS:
        if match := pattern.fullmatch(spelling):
            with suppress(ValueError):  # No such date, so this is not how it was meant.
                readings.add(_days(length, **match.groupdict()))
    return readings


def _days(length: int, year: str, number: str = "1", day: str | None = None) -> Days:
    """First and last day of the `number`th period of `length` months in a year, or of one day in it."""
    last_month = (NUMBERS.get(number) or int(number)) * length
    first = date(int(year), last_month - length + 1, int(day or 1))
    return first, first if day else _month_end(first.replace(month=last_month))


def _month_end(day: date) -> date:
    return day.replace(day=calendar.monthrange(day.year, day.month)[1])


def regions_named(text: str | None) -> tuple[Region, ...]:
    """The one region that `text` names; or all of them, if it is blank or says so."""
    if not text or text.isspace():
        return REGIONS
    spelling = "".join(words(text)).removeprefix("thanhpho").removeprefix("tp").removesuffix("city")
    if spelling in EVERYWHERE:
        return REGIONS
    if spelling not in SPELLINGS:
        valid = ", ".join(f"{region.name} ({region.code})" for region in REGIONS)
        raise NotUnderstood(f"{text!r:.80} is not a region. Give one of {valid}, or leave it out for all.")
    return (SPELLINGS[spelling],)
