"""The months, regions and words that a text names, in English or Vietnamese."""

import re

from lib.datatech.spelling import ENGLISH, NUMBERS, SPELLINGS, words

_NAME = "|".join(f"{name}|{name[:3]}" for name in ENGLISH.split()) + "|sept"
_NUMBER = "1[0-2]|0?[1-9]"
_MONTH = re.compile(
    rf"\b(?:(?P<year>20\d\d) (?P<number>{_NUMBER})"
    rf"|(?:(?P<name>{_NAME})|(?:thang |t |(?=\d\d? 20\d\d\b))(?P<digits>{_NUMBER}))"
    r"(?: (?:nam )?(?P<then>20\d\d))?)\b"
)
LONGEST_REGION_WORDS = 3


def plain(text: str) -> str:
    return " ".join(words(text))


def says(text: str, wording: str) -> bool:
    """Whether `text` has a word or symbol of `wording`, which separates them with commas."""
    spoken = f" {plain(text)} "
    return any(f" {term} " in spoken if words(term) else term in text for term in wording.split(", "))


def names_month(text: str, month: str, *, needs_year: bool = True) -> bool:
    """In "November and December 2026", November takes the year that follows it."""
    year = None
    for found in reversed(list(_MONTH.finditer(plain(text)))):
        year = found["year"] or found["then"] or year
        number = NUMBERS.get(found["name"]) or int(found["number"] or found["digits"])
        if number == int(month[5:]) and (year == month[:4] if year else not needs_year):
            return True
    return False


def names_any_month(text: str) -> bool:
    return bool(_MONTH.search(plain(text)))


def regions_in(text: str) -> set[str]:
    said = words(text)
    runs = (
        "".join(said[start : start + length])
        for start in range(len(said))
        for length in range(1, LONGEST_REGION_WORDS + 1)
    )
    return {SPELLINGS[name].name for run in runs if (name := run.removeprefix("tp")) in SPELLINGS}
