"""Dates as people write them."""

import re

MONTHS = "January February March April May June July August September October November December"
_NAMES = MONTHS.split()
_MONTH = "|".join(f"{name}|{name[:3]}" for name in _NAMES) + "|Sept"
_YEAR = r"(?:19|20)\d\d"
_DAY = r"\d\d?(?:st|nd|rd|th)?"

DATE = rf"""(?:(?i:
      {_YEAR}[-/]\d\d?(?:[-/]\d\d?)? | (?:\d\d?/){{1,2}}{_YEAR}
    | (?:{_DAY}\s)?(?:{_MONTH})\.?(?:\s{_DAY})?,?\s(?:of\s)?{_YEAR}
    | Q[1-4](?:[\s/-](?:of\s)?{_YEAR})? | {_YEAR}[\s-]?Q[1-4]
    | (?:first|second|third|fourth|last)\s(?:quarter|half)\s(?:of\s)?{_YEAR}
    | (?:last|this|next|previous|past)\s(?:\w+\s(?:week|month|quarter|year)s|week|month|quarter|year)
    | (?<=\bin\s){_YEAR} | yesterday | tomorrow | {"|".join(name for name in _NAMES if name != "May")}
    ) | (?<=\w\s)(?:{_MONTH})
)(?!\w)"""


def is_year(text: str) -> bool:
    return bool(re.fullmatch(_YEAR, text))


def year_in(text: str) -> str | None:
    found = re.search(rf"\b{_YEAR}\b", text)
    return found[0] if found else None


def iso(text: str, usual_year: str | None) -> str:
    """A date with a month's name in ISO form. Any other stays as written, for the tool to judge."""
    year = year_in(text) or usual_year
    if year and re.fullmatch(r"Q[1-4]", text, re.IGNORECASE):
        return f"{text} {year}"
    month = re.search(rf"\b(?:{_MONTH})\b", text, re.IGNORECASE)
    if not (month and year):
        return text
    number = [name[:3] for name in _NAMES].index(month[0][:3].title()) + 1
    day = re.search(r"\b\d\d?(?!\d)", text)
    return f"{year}-{number:02}" + (f"-{int(day[0]):02}" if day else "")
