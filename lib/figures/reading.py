"""Reading a text in English or Vietnamese: its figures, and the labels and words that stand beside each."""

# ruff: noqa: E501
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import combinations, pairwise, zip_longest
from typing import NamedTuple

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
  | ^\|[ *]*+\d\d?[ *]*+(?=\|(?:[^|\n]*+\|){{2}})                   # a rank in a table's first column
  | \#\d++{_ENDS}
  | (?<!\w)_*+(?:
        {_YEAR}[-/](?:1[0-2]|0?[1-9]|q[1-4])(?:[-/]{_DAY}(?:T[\d:.+Z-]++)?)?{_ENDS}
      | (?:{_DAY}[-/.]{_DAY}[-/.]|{_DAY}/){_YEAR}{_ENDS}
      | \d\d?:\d\d(?::\d\d)?{_ENDS}
      | (?:(?:{_DAY}[-–])?{_DAY}\ )?{_MONTH}(?:\.?\ {_DAY}(?:[-–]{_DAY})?{_ENDS})?(?:[.,]?[ -]{_YEAR}{_ENDS})?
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
    (?:(?: \b(?P<about>about|around|roughly|nearly|almost|approx\w*+\.?|some|close\ to|khoảng|gần|xấp\ xỉ)[ ]
         | \b(?P<over>over|above|more\ than|at\ least|hơn|trên)[ ]
         | \b(?P<under>under|below|less\ than|within|at\ most|dưới)[ ]
         | (?P<tilde>[~≈])\ ? )\**(?:vnd\ ?|₫)?)?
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
_SPELLINGS = [
    re.compile(r"(\d*|[1-9]\d{0,2}(?:,\d{3})+)(?:\.(\d+))?"),  # 1,250,000.5
    re.compile(r"(\d{1,4}|[1-9]\d{0,2}(?:\.\d{3})+)(?:,(\d{1,3}))?"),  # 1.250.000,5
]
_CURRENCY = "|".join(map(re.escape, sorted(CURRENCIES, key=len, reverse=True)))
_CURRENCY_WORD = re.compile(rf"(?<![^\W\d_])(?:{_CURRENCY})(?![^\W\d_])", re.IGNORECASE)
_CURRENCY_BESIDE = re.compile(rf"(?:{_CURRENCY}) ?\0|\0[ *]*(?:{_CURRENCY})(?!\w)", re.IGNORECASE)
_SCALE_WORD = re.compile(rf"(?<![\w'’])(?!t\b)({_SCALE})s?\b(?![.\d])", re.IGNORECASE)
_WORD = re.compile(r"(?:[^\W_]|[\u0300-\u036f])+")
_PERIOD = re.compile(
    rf"""(?<![^\W_])(?<!\d[.,])(?:
        (?P<year>{_YEAR})(?:-(?P<month>0[1-9]|1[0-2])(?:-(?P<day>\d\d))?)?
      | (?:tháng\ |t|(?=\d\d?/{_YEAR}))(?P<month_number>1[0-2]|0?[1-9])
      | (?P<month_name>{_MONTH})
      | (?:q|quý\ )(?P<quarter>[1-4]) | h(?P<half>[12])
      | (?P<ordinal>first|second|third|fourth)[ -](?P<part>quarter|half)
    )(?![^\W_]|[.,]\d)""",
    re.VERBOSE | re.IGNORECASE,
)
_SENTENCE = re.compile(
    r"(?:\b(?:vs|tp|approx|e\.g|no|" + "|".join(MONTHS) + r")\.|[^.!?]|[.!?](?![*\"”)]*\s))+.?", re.IGNORECASE
)
_RULE = re.compile(r"[ |:-]*\|[ |:-]*")


def wording(words: str, then: str = "") -> re.Pattern[str]:
    """Compile a pattern for any of `words`, which are separated by bars, as whole words."""
    return re.compile(rf"(?<!\w)(?:{words})(?!\w){then}", re.IGNORECASE)


_UP = r"rose|ris(?:e|es|en|ing)|gr[eo]w(?:s|n|th|ing)?|increas\w+|(?:gain|climb|jump|surg)\w*|(?<!made )(?<!make )(?<!makes )(?<!making )up|tăng"
_DOWN = r"fell|fall\w*|(?:drop|declin|decreas|dip|slip|plung)\w*|shr[aiu]nk|down|lost|giảm"
_MORE, _LESS = (
    "more|higher|above|ahead|larger|bigger|greater|dearer",
    "less|lower|below|behind|smaller|fewer|cheaper",
)
MOVEMENT = wording(f"(?P<up>{_UP})|{_DOWN}")
_MOVED_BY = wording(
    f"(?P<up>{_UP})|{_DOWN}",
    r"[ *]+(?:(?!(?:to|from|at|with|after|as|lên|xuống|từ|còn|đạt)\b)[\w’']+[ *]+){0,3}[(~]?$",
)
_THEN_MOVED = re.compile(
    rf"(?:[ *)]|{_CURRENCY})*(?:(?P<up>{_UP})|{_DOWN}|(?P<more>{_MORE})|(?P<less>{_LESS}))\b(?! from \W*\d| \W*\d| about)",
    re.IGNORECASE,
)
_REFERENCE = wording(
    r"than|vs\.?|versus|against|compared (?:with|to)|above|below|over|behind|ahead of|on|from|since|after|unlike|so với|%[ *]* of|(?<=%) of",
    r"(?: the)?[ *]+$",
)
_CONTRAST = wording(
    r"than|vs\.?|versus|against|compared (?:with|to)|of (?:the|its|our|all)|out of|so với(?: mức)?",
    r"(?: \w+)?[ *]*$",
)
_CONJUNCTION = r"[;]|(?<!\w)(?:and|or|but|while|whereas|as|though|although|then|followed by|và|còn|nhưng|trong khi)(?!\w)"
CLAUSE_END = re.compile(
    rf"{_CONJUNCTION}|,[*]* | [—–] |—|\)(?![ *]*(?:{_MORE}|{_LESS}|so với))| (?:to|lên|xuống) ", re.IGNORECASE
)
_OTHERS = wording(r"not|never|excluding|except|without|others?|rest|remaining|else|không|còn lại|khác")
_OTHER_TIME = wording(r"previous\w*|prior|earlier|before|following|later|ago|last year\w*|trước|cùng kỳ")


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

    @property
    def end(self) -> int:
        return self.start + len(self.text)

    @property
    def value(self) -> float:
        return self.readings[0].value

    @property
    def has_scale(self) -> bool:
        return self.percent or bool(_SCALE_WORD.search(re.sub(r"\d", " ", self.text)))

    def matches(self, value: float) -> bool:
        """Whether `value` rounds to this figure. The sign counts."""
        return any(low <= value <= high for low, high in map(Reading.bounds, self.readings))

    def scaled(self, *powers: int) -> "Figure":
        """This figure under a heading such as "in millions", read with each power of ten."""
        readings = []
        for power in dict.fromkeys(powers):
            readings += [Reading(value * 10**power, unit * 10**power) for value, unit in self.readings]
        return replace(self, readings=tuple(readings))

    def ranges(self) -> Iterator[tuple[float, float]]:
        """The sizes that it may stand for. Final zeros may come of rounding: 1,250,000 or "about 300"."""
        for value, unit in self.readings:
            digits = f"{abs(value) / unit:.0f}"
            zeros = len(digits) - max(len(digits.rstrip("0")), 1 if self.hedge else 3)
            step = unit * 10 ** max(zeros, 0)
            low, high = Reading(abs(value), step).bounds()
            yield low - step / 2 * (self.hedge == "under"), high + step / 2 * (self.hedge == "over")


@dataclass(frozen=True)
class Claim:
    """A figure, and what the words around it say that it is.

    `owners` are the labels that it is given to, `references` those that it is compared with, and `nearby`
    all that its paragraph names. `direction` is 1 for "rose" or "more", and -1 for "fell" or "less".
    `noun` is the word after it, or its column's heading.
    """

    figure: Figure
    unit: str
    noun: str
    owners: Labels
    references: Labels
    direction: int
    clause: str
    sentence: str
    is_movement: bool = True
    line: int = 0
    column: int | None = None
    nearby: Labels = frozenset()


class Piece(NamedTuple):
    """A sentence or a table's cell, and where it starts in the whole text."""

    text: str
    start: int


class Line(NamedTuple):
    """The sentences of a line of prose or, if there are `headings`, the cells of a table's row."""

    text: str
    pieces: list[Piece]
    headings: list[str]


def figures_in(text: str, offset: int = 0) -> list[Figure]:
    """Find the quantities in `text`. Dates, times, list numbering and ids are not quantities."""
    figures = []
    for token in _TOKEN.finditer(text):
        if not token["figure"]:
            continue
        digits = "".join(token["digits"].split())
        power = SCALES.get((token["scale"] or "").lower(), 0) + int(token["exponent"] or 0)
        readings = _readings(digits, "-" if (token["sign"] or "+")[0] in "-−–▼↓" else "", power)
        hedge = next((name for name in ("about", "over", "under", "tilde") if token[name]), "")
        if readings:
            figures.append(
                Figure(
                    token["figure"], readings, bool(token["percent"]), hedge, offset + token.start("figure")
                )
            )
        elif "," in digits:  # No one number is spelled so. It is a list without spaces, as in CSV.
            for part in re.finditer("[^,]+", token["digits"]):
                if _readings(part[0]):
                    figures.append(
                        Figure(
                            part[0], _readings(part[0]), start=offset + token.start("digits") + part.start()
                        )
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
            parts["month"] = MONTHS.index(found["month_name"][:3].title()) + 1
        if found["ordinal"]:
            parts[found["part"].lower()] = ["fi", "se", "th", "fo"].index(found["ordinal"][:2].lower()) + 1
        labels = {Label(name, f"{int(number):02}") for name, number in parts.items() if number}
        start, gap = found.start(), text[periods[-1].end : found.start()] if periods else "."
        is_range = re.fullmatch(r" ?[-–→] ?| (?:to|through|đến) ", gap)
        if periods and (is_range or re.fullmatch(r"[ /_]| (?:of|năm) | \d\d?, ", gap)):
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
                if first == 0 and last > 2:
                    self._partial[stem("".join(word[0] for word in words[:last]))].add(label)

    def find(self, text: str) -> list[Mention]:
        """The labels and periods that `text` names, in order. The longest name wins."""
        words = list(_WORD.finditer(text))
        mentions: list[Mention] = []
        for index, first in enumerate(words):
            if mentions and first.start() < mentions[-1].end:
                continue
            for last in reversed(words[index : index + MAX_NAME_WORDS]):
                phrase = text[first.start() : last.end()]
                name = "" if re.search("[,;:|(]", phrase) else stem(phrase)
                if name in self._whole or (name in self._partial and phrase[0].isupper()):
                    labels = self._whole.get(name, set()) | self._partial.get(name, set())
                    mentions.append(Mention(first.start(), last.end(), frozenset(labels)))
                    break
        return sorted(mentions + periods_in(text))

    def labels_in(self, text: str) -> Labels:
        return labels_of(self.find(text))


def labels_of(mentions: Iterable[Mention]) -> Labels:
    return frozenset().union(*(mention.labels for mention in mentions))


def lines_in(text: str) -> list[Line]:
    """Split Markdown into sentences and table cells. A table's headings come with each of its rows."""
    lines: list[Line] = []
    headings: list[str] = []
    for line in re.finditer(r"[^\r\n]+", text):
        if lines and "-" in line[0] and _RULE.fullmatch(line[0]):
            headings = [cell.strip(" *") for cell in lines.pop().text.strip().removeprefix("|").split("|")]
            continue
        headings = headings if "|" in line[0] else []
        pattern = re.compile(r"(?:^\s*\|)?+([^|]*)\|?") if headings else _SENTENCE
        pieces = []
        for found in pattern.finditer(line[0]):
            pieces.append(Piece(found[pattern.groups], line.start() + found.start(pattern.groups)))
        lines.append(Line(line[0], pieces[: len(headings) or None], headings))
    return lines


def claims_in(lines: list[Line], names: Names) -> Iterator[Claim]:
    """Read each figure with its surroundings."""
    heading: Labels = frozenset()
    previous: Labels = frozenset()
    scales = [scale_in(line.text) for line in lines if not line.headings]
    for number, line in enumerate(lines):
        named = names.labels_in(" | ".join([line.text, *line.headings]))
        nearby = named | heading | previous
        if line.headings:
            claims = list(_row_claims(line, names, [*scales, *map(scale_in, line.headings)]))
        else:
            claims = [claim for sentence in line.pieces for claim in _sentence_claims(sentence, names)]
            previous = named
            heading = named if re.match(r"#|.*[:*]\s*$", line.text) else heading
        yield from (replace(claim, line=number, nearby=nearby) for claim in claims)


def _row_claims(row: Line, names: Names, other_scales: list[int]) -> Iterator[Claim]:
    """A cell belongs to its column's heading, and to the cells of its row that hold no figure."""
    name_cells = [cell.text for cell in row.pieces if not _quantities(cell) and len(cell.text.split()) < 7]
    row_name = " | ".join(name_cells)
    for column, (cell, heading) in enumerate(zip(row.pieces, row.headings, strict=False)):
        title = f"{heading} | {row.pieces[0].text if column else ''}"
        owners, references = _split_references(heading, names.find(heading))
        for claim in _sentence_claims(cell, names):
            figure, unit = claim.figure, claim.unit
            if not unit and "%" in title and not figure.has_scale:
                unit = PERCENT
            elif not figure.has_scale:
                figure = figure.scaled(*([scale_in(title)] if scale_in(title) else [0, *other_scales]))
            own = claim.owners or owners | names.labels_in(row_name)
            yield replace(
                claim,
                figure=figure,
                unit=unit or next(iter(currencies_in(heading)), ""),
                noun=claim.noun or heading,
                owners=frozenset() if _OTHERS.search(row_name) else own,
                references=claim.references | references,
                clause=f"{title} | {row_name} | {claim.clause}",
                sentence=f"{title} | {row_name} | {cell.text}",
                column=column,
            )


def _quantities(piece: Piece) -> list[Figure]:
    """The figures of a piece, less bare years. In "2–3 million" the first takes the second's scale."""
    figures = [each for each in figures_in(*piece) if not re.fullmatch(_YEAR, each.text)]
    for index, (first, second) in enumerate(pairwise(figures)):
        gap = piece.text[first.end - piece.start : second.start - piece.start]
        if not first.has_scale and re.fullmatch(r" ?[-–→] ?| (?:to|and|đến|lên|xuống) ", gap):
            power = scale_in(re.sub(r"[\d.,]", " ", second.text))
            figures[index] = replace(first.scaled(power, 0), percent=second.percent and gap != " and ")
            figures[index + 1] = replace(second, hedge=second.hedge or first.hedge)
    return figures


def _sentence_claims(sentence: Piece, names: Names) -> Iterator[Claim]:
    """A figure belongs to the labels in its own clause or, with none, to those that lead up to it."""
    text = sentence.text
    figures = [replace(each, start=each.start - sentence.start) for each in _quantities(sentence)]
    mentions = names.find(text) if figures else []
    cuts = clause_ends(text, mentions)
    for index, figure in enumerate(figures):
        earlier, later = figures[:index], figures[index + 1 :]
        start = max(
            [0, *(each.end for each in earlier), *(cut.end() for cut in cuts if cut.end() <= figure.start)]
        )
        end = min(
            [
                len(text),
                *(each.start for each in later),
                *(cut.start() for cut in cuts if cut.start() >= figure.end),
            ]
        )
        before, after, clause = text[start : figure.start], text[figure.end : end], text[start:end]
        following, references = _split_references(
            text, [each for each in mentions if figure.end <= each.start < end]
        )
        owners = following | labels_of(each for each in mentions if start <= each.start < figure.start)
        if not _CONTRAST.search(before):
            owners |= _inherited(text, figure, earlier, mentions, {label.dimension for label in owners})
        if _OTHER_TIME.search(clause) or re.search(r"\b(?:from|từ)\W+(?:\w+\W+)?$", before):
            owners = frozenset(label for label in owners if label.dimension not in TIME or label in following)
        if _OTHERS.search(clause) or re.search("respectively|lần lượt", text):
            owners = frozenset()
        beside = _CURRENCY_BESIDE.search(f"{before}\0{after}")
        currencies = currencies_in(f"{figure.text} {beside[0] if beside else ''}")
        unit = (
            PERCENT
            if figure.percent
            else "times"
            if re.match(r" ?(?:[x×]|times|lần)(?!\w| \d)", after)
            else ""
        )
        noun = re.match(r"[ *]+([^\W\d]+)", after)
        direction, is_movement = _direction(figure, before, after)
        yield Claim(
            replace(figure, start=figure.start + sentence.start),
            unit or next(iter(currencies), ""),
            noun[1] if noun else "",
            owners,
            references,
            direction,
            f"{before}\0{after}",
            text,
            is_movement,
        )


def clause_ends(text: str, mentions: list[Mention]) -> list[re.Match[str]]:
    """Where a sentence's clauses end. A list of names, as in "North, South and West", is not cut."""
    cuts = list(CLAUSE_END.finditer(text))
    for first, second in zip_longest(mentions, mentions[1:]):
        is_list = second and re.fullmatch(
            r"[ *,]*(?:and|or|và)?[ *]*(?:the )?", text[first.end : second.start]
        )
        end = second.start if second and is_list else first.end
        cuts = [cut for cut in cuts if not first.start <= cut.start() < end]
    return cuts


def _split_references(text: str, mentions: list[Mention]) -> tuple[Labels, Labels]:
    """Part the labels that own a figure from those after a word such as "than"."""
    references = [each for each in mentions if _REFERENCE.search(text[max(each.start - 25, 0) : each.start])]
    return labels_of(each for each in mentions if each not in references), labels_of(references)


def _inherited(
    text: str, figure: Figure, earlier: list[Figure], mentions: list[Mention], settled: set[str]
) -> Labels:
    """The labels earlier in the sentence that no other figure of this kind has taken."""
    start = max(
        [
            0,
            *(
                cut.end()
                for cut in clause_ends(text[: figure.start], mentions)
                if re.match(_CONJUNCTION, cut[0])
            ),
        ]
    )
    labels = set()
    for mention in (each for each in mentions if start <= each.start < figure.start):
        between = [each for each in earlier if each.start > mention.start]
        alike = [
            each for each in between if (each.percent, each.has_scale) == (figure.percent, figure.has_scale)
        ]
        for label in _split_references(text, [mention])[0]:
            if label.dimension not in settled and not (alike if label.name[0].isupper() else between):
                labels.add(label)
    return frozenset(labels)


def _direction(figure: Figure, before: str, after: str) -> tuple[int, bool]:
    """Which way the figure points, and whether that is a movement in time and not a comparison."""
    if figure.text[0] in "+▲↑" or figure.value < 0:
        return (-1 if figure.value < 0 else 1), True
    word = _THEN_MOVED.match(after)
    if word and (word["more"] or word["less"]):
        return (1 if word["more"] else -1), False
    word = _MOVED_BY.search(before[-60:]) or word
    return (0 if not word else 1 if word["up"] else -1), True
