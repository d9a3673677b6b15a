"""Reading a text in English or Vietnamese: its figures, and the labels and words that stand beside each."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import combinations, pairwise
from typing import NamedTuple


def wording(words: str, then: str = "") -> re.Pattern[str]:
    """Compile a pattern for any of some whole words. They are separated by commas, and may be patterns."""
    return re.compile(rf"(?<!\w)(?:{words.replace(', ', '|')})(?!\w){then}", re.IGNORECASE)


MAX_DIGITS = 30
SCALES = {
    **dict.fromkeys(["k", "thousand", "nghìn", "ngàn"], 3),
    **dict.fromkeys(["m", "mn", "mil", "million", "tr", "triệu"], 6),
    **dict.fromkeys(["b", "bn", "billion", "tỷ", "tỉ"], 9),
    **dict.fromkeys(["t", "tn", "trillion", "nghìn tỷ"], 12),
}
CURRENCIES = {
    **dict.fromkeys(["vnd", "vnđ", "dong", "đồng", "đ", "₫"], "VND"),
    **dict.fromkeys(["usd", "us$", "$", "dollar", "dollars"], "USD"),
    **dict.fromkeys(["eur", "€", "euro", "euros"], "EUR"),
    **dict.fromkeys(["gbp", "£"], "GBP"),
    **dict.fromkeys(["jpy", "¥", "yen"], "JPY"),
}
PERCENT = "%"
TIME = ("year", "half", "quarter", "month", "day")
MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
MAX_NAME_WORDS = 6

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
      | (?:(?:{_DAY}[-–])?{_DAY}\ )?{_MONTH}(?:\.?\ {_DAY}(?:[-–]{_DAY})?{_ENDS})?
        (?:[.,]?[ -]{_YEAR}{_ENDS})?
      | (?:in|since|during|year|năm|q[1-4])\ {_YEAR}{_ENDS}
      | (?:step|top|bottom|rank|week|id|no\.|ngày|tháng|quý)\ \d++(?:[-–/]\d\d?)?(?:/{_YEAR})?{_ENDS}
      | \d++(?:st|nd|rd|th)\b
      | [\da-f]{{8}}-[\da-f]{{4}}-[\da-f-]{{22}}                    # a UUID
      | (?:0|\+84\ ?)\d{{2,}}+(?:[ .-]\d{{3,}}+)*+                  # a telephone number or a code
      | (?!vnd\d|usd\d|\d++(?:e|(?:{_SCALE})-)\d)
        \d*+(?:[^\W\d]++-?){{1,8}}+\d[\w-]*+(?:\.\d++)?             # a name such as LT-204
    )
"""
_FIGURE = rf"""
    (?P<hedge>(?: \b(?:about|around|roughly|nearly|almost|approx\w*+\.?|some|close\ to|khoảng|gần|xấp\ xỉ)[ ]
         | \b(?P<over>over|above|more\ than|at\ least|hơn|trên)[ ]
         | \b(?P<under>under|below|less\ than|within|at\ most|dưới)[ ]
         | [~≈]\ ? )\**(?:vnd\ ?|₫)?)?
    (?P<figure>
        (?P<sign>(?<![\w%])[-+−–▲▼↑↓]₫?|[▲▼↑↓]\ )? (?:[$€£¥]\ ?|(?:usd|eur)\ ?)?
        (?P<digits>\d{{1,3}}(?:(?:[\u00a0\u202f]\d{{3}})++|(?:\ \d{{3}}){{2,}}+)(?:[.,]\d++)?(?!\d)
                  | \d++(?:[.,]\d++)*+
                  | (?<![\w.])\.\d++)
        (?:e(?P<exponent>[-+]?\d\d?)(?!\w))?
        (?:[ \u00a0\u202f]?(?:(?P<percent>%|per\ ?cent\b|(?:percentage\ )?points?\b|pp\b|điểm\b)
                           | (?P<scale>{_SCALE})(?:(?<=llion)s)?(?![^\W_]|(?<=\ \w)-)))?
        (?:\ (?:usd|dollars|eur|euros)\b)?
    )
"""
_TOKEN = re.compile(f"{_NOT_A_FIGURE}|{_FIGURE}", re.VERBOSE | re.IGNORECASE | re.MULTILINE)
# Percentages in words. They are looser than digits: "a third" serves from 29% to 37%.
_IN_WORDS = {
    "a fifth": (20, 6),
    "a quarter": (25, 7),
    "a third": (33, 8),
    "half": (50, 12),
    "two thirds": (67, 10),
    "three quarters": (75, 10),
    "halved": (50, 14),
    "doubled": (100, 50),
    "tripled": (200, 70),
}
_WORDED_FIGURE = re.compile(
    r"(?<!first )(?<!second )(?<!than )(?<!over )(?<!under )(?<!the )(?<![\w-])"
    rf"(?:{'|'.join(_IN_WORDS)})(?:(?<=ed)\b|(?=\** of (?!(?:the year|a|{_YEAR}[.,:])\W)))"
)
_SPELLINGS = [
    re.compile(r"(\d*|[1-9]\d{0,2}(?:,\d{3})+)(?:\.(\d+))?"),  # 1,250,000.5
    re.compile(r"(\d{1,4}|[1-9]\d{0,2}(?:\.\d{3})+)(?:,(\d{1,3}))?"),  # 1.250.000,5
]
_CURRENCY = "|".join(map(re.escape, sorted(CURRENCIES, key=len, reverse=True)))
_CURRENCY_WORD = re.compile(rf"(?<![^\W\d_])(?:{_CURRENCY})(?![^\W\d_])", re.IGNORECASE)
_SCALE_WORD = re.compile(rf"(?<![\w'’])(?!t\b)({_SCALE})s?\b(?![.\d])", re.IGNORECASE)
_WORD = re.compile(r"(?:[^\W_]|[\u0300-\u036f])+")
_PERIOD = re.compile(
    rf"""(?<![^\W_])(?<!\d[.,])(?:
        (?P<year>{_YEAR})(?:-(?P<month>0[1-9]|1[0-2])(?:-(?P<day>\d\d))?)?
      | (?:tháng\ |t|(?=\d\d?/{_YEAR}))(?P<month_number>1[0-2]|0?[1-9])
      | (?:(?P<day_first>{_DAY})\ )?(?P<month_name>{_MONTH})(?:\ (?P<day_last>{_DAY})\b(?![.,]?\d|%))?
      | (?:q|quý\ )(?P<quarter>[1-4]) | h(?P<half>[12])
      | (?P<ordinal>first|second|third|fourth)[ -](?P<part>quarter|half)
    )(?![^\W_]|[.,]\d)""",
    re.VERBOSE | re.IGNORECASE,
)
_SENTENCE = re.compile(
    rf"(?:^\W*\d+\.|\b(?:vs|tp|approx|e\.g|{'|'.join(MONTHS)})\.|[^.!?]|[.!?](?![*\"”)]*\s)){{1,1000}}+[.!?]?",
    re.IGNORECASE,
)
_CELL = re.compile(r"(?:^\s*\|)?+([^|]*)\|?")

_UP = (
    r"rose|ris(?:e|es|en|ing)|gr[eo]w(?:s|n|th|ing)?|(?:increas|gain|climb|jump|surg|improv|recover|rebound)\w*|tăng"
    r"|(?<!ma[dk]e )(?<!makes )(?<!making )up"
)
_DOWN = r"fell|(?:fall|drop|declin|decreas|dip|slip|slid|slump|plung|tumbl)\w*|shr[aiu]nk|down|lost|giảm"
_MORE = "more|higher|above|ahead|larger|bigger|greater|better"
_LESS = "less|lower|below|behind|smaller|fewer|cheaper|worse"
_VERSUS = r"than, vs\.?, versus, against, compared (?:with|to), so với(?: mức)?"
_AND = r";|\b(?:and|or|but|while|whereas|as|though|although|then|followed by|và|còn|nhưng|trong khi)\b"
MOVEMENT = wording(f"(?P<up>{_UP}), {_DOWN}")
_MOVED_BY = re.compile(
    MOVEMENT.pattern
    + r"[ *]+(?:(?!(?:to|from|at|with|after|as|lên|xuống|từ|còn|đạt)\b)[\w’']+[ *]+){0,3}[(~]?$",
    re.IGNORECASE,
)
_THEN_MOVED = re.compile(
    rf"(?:[ *)]|{_CURRENCY})*(?:(?P<up>{_UP})|{_DOWN}|(?P<more>{_MORE})|(?P<less>{_LESS}))\b"
    r"(?! (?:from |by |about )?\W*(?!20\d\d\b)\d)",
    re.IGNORECASE,
)
_AHEAD_BY = wording(f"(?P<more>{_MORE}), (?P<less>{_LESS})", r" by [ *]*(?:about )?$")
_REFERENCE = wording(
    f"{_VERSUS}, above, below, over, behind, ahead of, on, from, since, after, unlike, of, excluding",
    r"(?: in| the| that of)?[ *]+$",
)
_CONTRAST = wording(f"{_VERSUS}, of (?:the|its|our|all), out of", r"(?: \S+)?[ *]*$")
_CLAUSE_END = re.compile(
    rf"{_AND}|,\** | [—–] |—|\)(?![ *]*(?:{_MORE}|{_LESS}))| (?:to|lên|xuống) ", re.IGNORECASE
)
OTHERS = wording(
    r"not, never, exclud\w+, except, without, outside, others?, rest, remaining, không, còn lại, khác"
)
_OTHER_TIME = wording(
    r"previous\w*, prior, earlier, before, following, later, ago, last year, trước, cùng kỳ"
)


class Label(NamedTuple):
    """What a value is about, such as ("region", "North") or ("month", "03")."""

    dimension: str
    name: str


Labels = frozenset[Label]


class Mention(NamedTuple):
    """Where a text names one thing, or several that share the name."""

    start: int
    end: int
    labels: Labels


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
    hedge: str = ""
    start: int = 0
    scale: int = 0

    @property
    def end(self) -> int:
        return self.start + len(self.text)

    @property
    def value(self) -> float:
        return self.readings[0].value

    @property
    def has_scale(self) -> bool:
        return self.percent or self.scale > 0

    @property
    def is_in_words(self) -> bool:
        return self.text in _IN_WORDS

    def matches(self, value: float) -> bool:
        """Whether `value` rounds to this figure. The sign counts."""
        return any(low <= value <= high for low, high in map(Reading.bounds, self.readings))

    def scaled(self, *powers: int) -> "Figure":
        """This figure under a heading such as "in millions", read with each power of ten."""
        readings = []
        for power in dict.fromkeys(powers):
            readings += [Reading(value * 10**power, unit * 10**power) for value, unit in self.readings]
        return replace(self, readings=tuple(readings))

    def ranges(self) -> list[tuple[float, float]]:
        """The sizes that it may stand for. Final zeros may come of rounding: 1,250,000 or "about 300"."""
        if self.is_in_words:
            return [self.readings[0].bounds()]
        ranges = []
        for value, unit in self.readings:
            digits = f"{abs(value) / unit:.0f}"
            zeros = len(digits) - max(len(digits.rstrip("0")), 1 if self.hedge else 3)
            step = unit * 10 ** max(zeros, 0)
            if self.hedge and step > 1:  # "About 3 billion" is not 2.5 billion.
                step = min(step, abs(value) * 0.3) or step
            low, high = Reading(abs(value), step).bounds()
            if self.hedge == "over":
                low, high = abs(value) - unit / 2 * (step == unit), high + step / 2
            elif self.hedge == "under":
                low, high = low - step / 2, abs(value) + unit / 2 * (step == unit)
            ranges.append((low, high))
        return ranges

    @property
    def digits(self) -> int:
        """How many of its digits tell something: 3 for 1,250,000."""
        low, high = replace(self, hedge=self.hedge and "about").ranges()[0]
        return len(f"{high / (high - low):.0f}")


class Piece(NamedTuple):
    """A sentence, a clause or a table's cell, and where it starts in the whole text."""

    text: str
    start: int


class Line(NamedTuple):
    """The sentences of a line of prose or, if there are `headings`, the cells of a table's row."""

    text: str
    pieces: list[Piece]
    headings: list[str]


@dataclass(frozen=True, eq=False)
class Claim:
    """A figure, and what the words around it say that it is."""

    figure: Figure
    unit: str  # "%", "times", a currency, or "".
    owners: Labels  # What it is said to be the figure of.
    references: Labels  # What it is compared with.
    direction: int  # 1 for "rose" or "more", -1 for "fell" or "less", or 0.
    is_comparison: bool  # "More" compares in either order, while "rose" goes forward in time.
    before: str  # Its clause, up to the figure. In a table, also the headings of its row and column.
    after: str
    sentence: str
    lead_in: str  # Its sentence, up to the figure.
    line: int = 0
    heading: str | None = None  # Its column's, in a table.
    nearby: Labels = frozenset()  # All that its paragraph names.

    @property
    def is_in_points(self) -> bool:
        """Whether it is a difference between percentages."""
        return bool(re.search("point|pp|điểm", f"{self.figure.text} {self.heading}"))

    @property
    def clause(self) -> str:
        return f"{self.before} {self.after}"


def figures_in(text: str) -> list[Figure]:
    """Find the quantities in `text`. Dates, times, list numbering and ids are not quantities."""
    figures = []
    for token in _TOKEN.finditer(text):
        if not token["figure"]:
            continue
        scale = SCALES.get((token["scale"] or "").lower(), 0)
        sign = "-" if (token["sign"] or "+")[0] in "-−–▼↓" else ""
        readings = _readings("".join(token["digits"].split()), sign, scale + int(token["exponent"] or 0))
        hedge = "over" if token["over"] else "under" if token["under"] else "about" * bool(token["hedge"])
        if readings:
            start = token.start("figure")
            figures.append(Figure(token["figure"], readings, bool(token["percent"]), hedge, start, scale))
        elif "," in token["digits"]:  # No one number is spelled so. It is a list without spaces, as in CSV.
            for part in re.finditer(r"(?<![^,])\d{1,30}(?![^,])", token["digits"]):
                figures.append(
                    Figure(part[0], _readings(part[0]), start=token.start("digits") + part.start())
                )
    return figures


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


def scale_in(text: str) -> int:
    """The power of ten that a heading names, as "VND (millions)" does."""
    word = _SCALE_WORD.search(re.sub(r"\d[\d.,]* ?\w+", "", text))
    return SCALES.get(word[1].lower(), 0) if word else 0


def currencies_in(text: str) -> list[str]:
    return [CURRENCIES.get(word.lower(), "") for word in _CURRENCY_WORD.findall(text)]


@lru_cache(maxsize=4096)
def stem(word: str) -> str:
    """Drop case, accents and endings, so that "Cancellations" meets "cancelled"."""
    letters = unicodedata.normalize("NFKD", word.lower().replace("đ", "d"))
    plain = "".join(letter for letter in letters if letter.isalnum())
    return re.sub(r"(?<=...)(?:(?<=l)l(?:ed|ations?)|ions?|ies|ed|es|[esy])$", "", plain)


def stems(text: str) -> frozenset[str]:
    return frozenset(map(stem, _WORD.findall(text)))


def periods_in(text: str) -> list[Mention]:
    """Find the periods that `text` names. "March 2026" is one, and so is "January to March"."""
    periods: list[Mention] = []
    for found in _PERIOD.finditer(text):
        parts = {name: found[name] for name in TIME}
        parts["month"] = found["month"] or found["month_number"]
        if found["month_name"]:
            parts["day"] = found["day_first"] or found["day_last"]
            parts["month"] = MONTHS.index(found["month_name"][:3].title()) + 1
        if found["ordinal"]:
            parts[found["part"].lower()] = ["fi", "se", "th", "fo"].index(found["ordinal"][:2].lower()) + 1
        labels = {Label(name, f"{int(number):02}") for name, number in parts.items() if number}
        start, gap = found.start(), text[periods[-1].end : found.start()] if periods else "."
        is_range = re.fullmatch(r" ?[-–→] ?| (?:to|through|đến) ", gap)
        if periods and (is_range or re.fullmatch(r"[ /_]| (?:of|năm) ", gap)):
            start, _, earlier = periods.pop()
            labels |= earlier | (_between(earlier, labels) if is_range else set())
        periods.append(Mention(start, found.end(), frozenset(labels)))
    return periods


def _between(firsts: Labels, lasts: set[Label]) -> set[Label]:
    labels = set()
    for dimension, first in firsts:
        for last in (label.name for label in lasts if label.dimension == dimension):
            labels |= {Label(dimension, f"{number:02}") for number in range(int(first), int(last))}
    return labels


class Names:
    """Finds labels in a text: in full, by their initials, or by some of their words, as in "the Pro"."""

    def __init__(self, labels: Iterable[Label]) -> None:
        self._whole: defaultdict[str, set[Label]] = defaultdict(set)
        self._partial: defaultdict[str, set[Label]] = defaultdict(set)
        for label in labels:
            words = _WORD.findall(label.name)[:MAX_NAME_WORDS]
            (self._whole if len(label.name) > 2 else self._partial)[stem(label.name)].add(label)
            for first, last in combinations(range(len(words) + 1), 2):
                part = "".join(words[first:last])
                if len(part) > 2 and not part.isdigit():
                    self._partial[stem(part)].add(label)
                initials = "".join(word[0] for word in words[first:last])
                if first == 0 and last > 2 and not currencies_in(stem(initials)):
                    self._partial[stem(initials)].add(label)

    def find(self, text: str, loosely: bool = False) -> list[Mention]:
        """The labels and periods in `text`, in order. A part of a name needs a capital, unless `loosely`."""
        words = list(_WORD.finditer(text))
        mentions: list[Mention] = []
        for index, first in enumerate(words):
            if mentions and first.start() < mentions[-1].end:
                continue
            for last in reversed(words[index : index + MAX_NAME_WORDS]):
                phrase = text[first.start() : last.end()]
                name = "" if re.search("[,;:|(]", phrase) else stem(phrase)
                if name in self._whole or (name in self._partial and (loosely or phrase[0].isupper())):
                    labels = self._whole.get(name) or self._partial[name]
                    mentions.append(Mention(first.start(), last.end(), frozenset(labels)))
                    break
        return sorted(mentions + periods_in(text))

    def labels_in(self, text: str, loosely: bool = False) -> Labels:
        return labels_of(self.find(text, loosely))


def labels_of(mentions: Iterable[Mention]) -> Labels:
    return frozenset().union(*(mention.labels for mention in mentions))


def lines_in(text: str) -> list[Line]:
    """Split Markdown into sentences and table cells. A table's headings come with each of its rows."""
    lines: list[Line] = []
    headings: list[str] = []
    for line in re.finditer(r"[^\r\n]+", text):
        if text.endswith(("\n\n", "\n\r\n"), 0, line.start()):
            headings = []  # An empty line ends a table.
        is_rule = {"|", "-"} <= set(line[0]) <= set("|-: ")
        if lines and not headings and (is_rule or line[0][0] == lines[-1].text[0] == "|"):
            headings = [cell.strip(" *") for cell in lines.pop().text.strip().removeprefix("|").split("|")]
        headings = headings if "|" in line[0] else []
        if is_rule:
            continue
        pattern = _CELL if headings else _SENTENCE
        group = pattern.groups
        pieces = [
            Piece(found[group], line.start() + found.start(group)) for found in pattern.finditer(line[0])
        ]
        lines.append(Line(line[0], pieces[: len(headings) or None], headings))
    return lines


def clauses_in(sentence: str, mentions: list[Mention]) -> list[Piece]:
    """Cut a sentence at its commas and conjunctions, but not inside a name or a list of names."""
    kept: set[int] = set()
    for mention in mentions:
        kept.update(range(mention.start, mention.end))
    for first, second in pairwise(mentions):
        if re.fullmatch(r"[ *,]*(?:and|or|và)?[ *]*(?:the )?", sentence[first.end : second.start]):
            kept.update(range(first.end, second.start))
    clauses, start = [], 0
    for cut in _CLAUSE_END.finditer(sentence):
        if cut.start() not in kept:
            clauses.append(Piece(sentence[start : cut.start()], start))
            start = cut.end()
    return [*clauses, Piece(sentence[start:], start)]


def claims_in(lines: list[Line], names: Names) -> Iterator[Claim]:
    """Read each figure with its surroundings."""
    section: Labels = frozenset()
    previous: Labels = frozenset()
    scales = {scale_in(text) for line in lines for text in line.headings or [line.text]}
    for number, line in enumerate(lines):
        named = names.labels_in(" | ".join([line.text, *line.headings]), loosely=True)
        nearby = named | section | previous
        if line.headings:
            claims = list(_row_claims(line, names, scales))
        else:
            claims = [claim for sentence in line.pieces for claim in _sentence_claims(sentence, names)]
            previous = named
            section = (
                named if line.text.startswith("#") or line.text.rstrip().endswith((":", "*")) else section
            )
        yield from (replace(claim, line=number, nearby=nearby) for claim in claims)


def _row_claims(row: Line, names: Names, other_scales: set[int]) -> Iterator[Claim]:
    """A cell belongs to its column's heading, and to the short cells of its row that hold no figure."""
    name = " | ".join(
        cell.text for cell in row.pieces if not quantities_in(cell.text) and len(cell.text) < 40
    )
    in_row = names.labels_in(name)
    for column, (cell, heading) in enumerate(zip(row.pieces, row.headings, strict=False)):
        if column == 0 and re.fullmatch(r"[ *]*\d\d?[ *]*", cell.text):
            continue  # A rank.
        title = f"{heading} | {row.pieces[0].text if column else ''}"
        for claim in _sentence_claims(cell, names):
            figure, unit = claim.figure, claim.unit
            if not figure.has_scale and not unit and "%" in title:
                unit = PERCENT
            elif not figure.has_scale:
                figure = figure.scaled(*([scale_in(title)] if scale_in(title) else [0, *other_scales]))
            owners, references = _split_references(heading, names.find(heading))
            yield replace(
                claim,
                figure=figure,
                unit=unit or next(iter(currencies_in(heading)), ""),
                owners=frozenset() if OTHERS.search(name) else claim.owners or owners | in_row,
                references=claim.references | references,
                before=f"{title} | {name} | {claim.before}",
                sentence=f"{title} | {name} | {cell.text}",
                heading=heading,
            )


def quantities_in(text: str) -> list[Figure]:
    """The figures of a text, less bare years. In "2–3 million" the first takes the second's scale."""
    figures = [figure for figure in figures_in(text) if not re.fullmatch(f"–?{_YEAR}", figure.text)]
    for index, (first, second) in enumerate(pairwise(figures)):
        gap = text[first.end : second.start]
        if not first.has_scale and re.fullmatch(r" ?[-–→] ?| (?:to|and|và|đến|lên|xuống) ", gap):
            figures[index] = replace(first.scaled(second.scale, 0), percent=second.percent and gap != " and ")
            figures[index + 1] = replace(second, hedge=second.hedge or first.hedge)
    return figures


def _sentence_claims(sentence: Piece, names: Names) -> Iterator[Claim]:
    """A figure belongs to the labels next to it in its clause or, with none, to those that lead up to it."""
    text = sentence.text
    figures = quantities_in(text)
    for word in _WORDED_FIGURE.finditer(text):
        figures.append(Figure(word[0], (Reading(*_IN_WORDS[word[0]]),), percent=True, start=word.start()))
    figures.sort(key=lambda figure: figure.start)
    mentions = names.find(text) if figures else []
    clauses = clauses_in(text, mentions)
    for index, figure in enumerate(figures):
        clause = next(clause for clause in reversed(clauses) if clause.start <= figure.start)
        earlier = figures[max(index - 5, 0) : index]
        start = max([clause.start, *(each.end for each in earlier)])
        end = min([clause.start + len(clause.text), *(each.start for each in figures[index + 1 : index + 2])])
        before, after = text[start : figure.start], text[figure.end : end]
        following = [each for each in mentions if figure.end <= each.start < min(end, figure.end + 40)]
        owners, references = _split_references(text, following)
        lead_up = start if _CONTRAST.search(before) else 0
        leading = _leading(
            text, figure, earlier, [each for each in mentions if each.start >= lead_up], owners
        )
        if _OTHER_TIME.search(before + after) or re.search(r"\b(?:from|từ)\W+$", before) or "→" in after:
            leading = frozenset(label for label in leading if label.dimension not in TIME)
        is_unclear = OTHERS.search(before + after) or re.search("respectively|lần lượt", text)
        yield Claim(
            replace(figure, start=figure.start + sentence.start),
            _unit(figure, before, after),
            frozenset() if is_unclear else owners | leading,
            references,
            *_direction(figure, before, after),
            before,
            after,
            text,
            text[: figure.start],
        )


def _split_references(text: str, mentions: list[Mention]) -> tuple[Labels, Labels]:
    """Part the labels that own a figure from those that come after a word such as "than"."""
    references = [each for each in mentions if _REFERENCE.search(text[max(each.start - 30, 0) : each.start])]
    return labels_of(each for each in mentions if each not in references), labels_of(references)


def _leading(
    text: str, figure: Figure, earlier: list[Figure], mentions: list[Mention], own: Labels
) -> Labels:
    """The labels before a figure, back to the last "and", that no other figure has taken.

    A name such as "North" lasts until a figure of the same kind. A period or a word lasts until any figure.
    """
    labels: set[Label] = set()
    for mention in reversed([each for each in mentions if each.start < figure.start][-6:]):
        gap = text[mention.end : figure.start]
        between = [each for each in earlier if each.start > mention.start]
        is_direct = not between and not _CLAUSE_END.search(gap)
        if re.search(_AND, gap) and not labels:
            break
        is_taken = any(
            re.fullmatch(r"[^,;()]{0,20} (?:in|for) ", text[each.end : mention.start]) for each in earlier
        )
        alike = [
            each for each in between if (each.percent, each.scale > 0) == (figure.percent, figure.scale > 0)
        ]
        for label in mention.labels if is_direct else _split_references(text, [mention])[0]:
            is_free = not alike if label.name[0].isupper() else not between
            if is_free and not is_taken and (is_direct or label.dimension not in dict(own)):
                labels.add(label)
    return frozenset(labels)


def _unit(figure: Figure, before: str, after: str) -> str:
    if figure.percent:
        return PERCENT
    if re.match(r" ?(?:[x×]|times|lần)(?!\w| \d)", after):
        return "times"
    neighbours = re.findall(r"\S+", before)[-1:] + re.findall(r"^[ *]*(\S+)", after)
    return next(iter(currencies_in(" ".join([figure.text, *neighbours]))), "")


def _direction(figure: Figure, before: str, after: str) -> tuple[int, bool]:
    """Which way the figure points, and whether that is a comparison and not a movement in time."""
    if figure.value < 0 or figure.text == "halved":
        return -1, False
    if figure.text.startswith(("+", "▲", "↑", "doubled", "tripled")):
        return 1, False
    word = _THEN_MOVED.match(after) or _AHEAD_BY.search(before)
    if word and (word["more"] or word["less"]):
        return (1 if word["more"] else -1), True
    word = _MOVED_BY.search(before[-60:]) or word
    return (0 if not word else 1 if word["up"] else -1), False
