"""Checking an answer's figures against the rows that the tools gave.

`reading` finds each figure with the labels beside it, and `facts` works out what the rows hold and imply.
A figure is right when some fact has its size, its unit, its labels and its direction. When the best fact
lacks one of these, that is the doubt.
"""

# ruff: noqa: E501
import math
import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise, permutations

from lib.figures.facts import COUNT, Fact, Facts, Source, axis_of, combined, comparisons, share
from lib.figures.reading import (
    CURRENCIES,
    MOVEMENT,
    PERCENT,
    TIME,
    Claim,
    Figure,
    Label,
    Labels,
    Line,
    Piece,
    claims_in,
    clause_ends,
    figures_in,
    lines_in,
    stems,
    wording,
)

__all__ = ["COUNT", "Doubt", "Figure", "Source", "check_figures", "figures_in"]

MAX_ANSWER_CHARACTERS = 50_000
MAX_STEPS = 400_000
# A figure of this many digits does not match a fact by chance, so the text need not name that fact.
TELLING_DIGITS = 5
DAYS_AND_MONTHS = (7, 12, 14, 24, 28, 29, 30, 31, 60, 90, 180, 365)

_WHOLE = wording(
    r"total\w*|all|overall|company\w*|combined|together|average|avg|mean|across|of (?:the|our|its)|out of|tổng|toàn|cả|trung bình"
)
_SEVERAL = wording(
    r"each|every|all|both|others?|rest|remaining|rang\w+|between|within|top|together|combined|first|last|two|three|four|five|mỗi|các|còn lại"
)
_CONDITION = wording(
    r"under|over|above|below|than|only|least|most|of|in|with|have|has|are|other|remaining|more|dưới|trên"
)
_SUPPOSING = wording(
    r"if|would|could|should|suggest\w*|recommend\w*|consider|assum\w+|suppose|say|e\.g|for example|such as|nếu|nên|đề xuất"
)
_QUOTING = wording(
    r"not|no|\w+n['’]t|cannot|unable|whether|you|your|target|goal|budget|threshold|than|over|under|above|below|short|không|chưa|bạn"
)
_ASSERTING = wording(
    r"was|were|is|are|did|had|made|by|reached|came to|totall?ed|là|đạt", r"[ *]*(?:\w+[ *]+)?\0"
)
_CHANGE_COLUMN = wording("change|chg|growth|diff|difference|delta|mom|yoy|qoq")
_ADMITS_CUT = wording(
    r"truncat\w+|cut|capped|limit\w*|partial|first|more|only|at least|sample|shown|returned|đầu tiên|cắt"
)
_CLAIMS_ALL = wording(
    r"(?:those|these|that|this|here|list|table)(?: are| is|['’]s| shows| covers| lists) (?:all|every\w*)"
    r"|(?:complete|full|entire|whole) (?:list|set)|(?:list|result) is complete|no (?:others?|more|further)|all(?= (?:the )?\W*\d)|(?:đây|đó) là (?:tất cả|toàn bộ)"
)
_DENYING = wording(
    r"not|\w+n['’]t|cannot|if|can|could|want|for (?:a|the) (?:full|complete)|to (?:see|get)|truncat\w+|cut|first|only|không|chưa|nếu"
)
_EXTREME = wording(
    "(?P<top>highest|largest|biggest|strongest|best|led|leads|the most|cao nhất|dẫn đầu)|lowest|smallest|weakest|worst|fewest|cheapest|thấp nhất"
)
_QUALIFIED = wording(
    r"second|third|next|two|three|other|among|after|since|until|except|apart|outside|not|no|never|one of|share|rate|per|average|to|\w+n['’]t|would|may|might|if|không|nhì"
)


@dataclass(frozen=True)
class Doubt:
    """A part of an answer, `answer[start:end]`, that the data does not bear out, and a sentence on why."""

    text: str
    start: int
    end: int
    message: str

    def __str__(self) -> str:
        return self.message


def check_figures(answer: str, sources: Iterable[Source], question: str = "") -> list[Doubt]:
    """Find what is doubtful in `answer`. The user's `question` is no source: it may hold a guess."""
    return sorted(_Check(answer, list(sources), question).doubts(), key=lambda doubt: doubt.start)


class _Check:
    def __init__(self, answer: str, sources: list[Source], question: str) -> None:
        self.answer = answer
        # Code that an answer shows, such as its SQL, states nothing. Blanking it keeps every offset.
        text = re.sub(
            r"(?is)```sql.*?```|`[^`\n]*[a-z][^`\n]*`",
            lambda code: re.sub(".", " ", code[0]),
            answer[:MAX_ANSWER_CHARACTERS],
        )
        self.lines = lines_in(text)
        self.facts = Facts(sources, counts_partial_rows=bool(_ADMITS_CUT.search(text)))
        self.by_size = sorted(self.facts.all, key=lambda fact: abs(fact.value))
        self.measures = {stems(fact.measure) for fact in self.facts.all if fact.measure and not fact.how}
        self.asked = self.facts.names.labels_in(question[-MAX_ANSWER_CHARACTERS:])
        self.periods = {
            label for label in self.asked | self.facts.names.labels_in(text) if label.dimension in TIME
        }
        self.has_data = any(
            not source.failed and source.arguments is not None for source in sources
        ) and bool(self.facts.all)
        said = [
            question,
            *(str(value) for source in sources if not source.failed for value in source.arguments.values()),
        ]
        self.given = figures_in(" ".join(said)[:MAX_ANSWER_CHARACTERS])
        self.asked_figures = figures_in(question[-MAX_ANSWER_CHARACTERS:])
        self.copied = {
            line.strip()
            for source in sources
            if not source.failed and not source.result.startswith(("{", "["))
            for line in source.result.splitlines()
        }
        self.steps_left = MAX_STEPS

    def doubts(self) -> Iterator[Doubt]:
        own_lines = {number for number, line in enumerate(self.lines) if line.text.strip() not in self.copied}
        right: list[tuple[Claim, float]] = []
        open_claims = []
        for claim in claims_in(self.lines, self.facts.names):
            if self.steps_left < 0:
                yield _doubt(claim.figure, "and the figures after it were not checked: there are too many.")
                break
            fault, fact = self._best_fact(claim) if claim.line in own_lines else ("", None)
            if not fault or self._needs_no_source(claim):
                right.append((claim, abs(fact.value if fact and not fault else claim.figure.value)))
            else:
                open_claims.append((claim, fault, fact))
        for claim, fault, fact in open_claims:
            if fault not in ("direction", "currency") and self._follows_from(claim, right):
                right.append((claim, abs(claim.figure.value)))
            else:
                yield _doubt(claim.figure, self._explain(claim, fault, fact))
        yield from _reversed_movements(self.answer, right)
        for number in sorted(own_lines):
            yield from self._doubtful_words(self.lines[number])
        if len(self.answer) > MAX_ANSWER_CHARACTERS:
            yield Doubt(
                "",
                MAX_ANSWER_CHARACTERS,
                MAX_ANSWER_CHARACTERS,
                f"Only the first {MAX_ANSWER_CHARACTERS:,} characters were checked.",
            )

    def _best_fact(self, claim: Claim) -> tuple[str, Fact | None]:
        """Find a fact of the figure's size with no fault or, failing that, the one with the least."""
        if (
            claim.unit in CURRENCIES.values()
            and self.facts.currencies
            and claim.unit not in self.facts.currencies
        ):
            return "currency", None
        faults: dict[str, Fact] = {}
        for fact in self._of_same_size(claim):
            fault = self._fault(claim, fact)
            if not fault:
                return "", fact
            faults.setdefault(fault, fact)
        least = next((fault for fault in ("direction", "label", "unit") if fault in faults), "size")
        return least, faults.get(least)

    def _of_same_size(self, claim: Claim) -> Iterator[Fact]:
        ranges = list(claim.figure.ranges())
        is_telling = _digits(claim) >= TELLING_DIGITS or _SEVERAL.search(claim.clause)
        for factor in (1, 100) if claim.unit == PERCENT else (1,):  # A tool may give 12% as 0.12.
            for low, high in ranges:
                index = bisect_left(self.by_size, low / factor, key=lambda fact: abs(fact.value))
                while index < len(self.by_size) and abs(self.by_size[index].value) <= high / factor:
                    fact, index = self.by_size[index], index + 1
                    self.steps_left -= 1
                    is_given = fact.how in ("", "mention")
                    if factor == 100 and is_given and fact.unit in ("", PERCENT) and fact.value % 1:
                        yield fact._replace(value=fact.value * 100, unit=PERCENT)
                    elif factor == 1 and (is_given or is_telling or self._is_named(fact, claim)):
                        yield fact
        for fact in self._worked_out(claim):
            if any(low <= abs(fact.value) <= high for low, high in ranges):
                yield fact

    def _worked_out(self, claim: Claim) -> Iterator[Fact]:
        """The sums, shares and changes that a person could mean, given what the paragraph names."""
        is_loose = _digits(claim) >= TELLING_DIGITS or _SEVERAL.search(claim.clause)
        in_sentence = self.facts.names.labels_in(claim.sentence)
        for axis, series in self.facts.series:
            self.steps_left -= len(series) // 4 + 1
            subjects = [
                fact for fact in series if self._is_named(fact, claim) or (is_loose and len(series) < 40)
            ]
            if not subjects:
                continue
            total, mean = combined(series), combined(series, "mean")
            named = [fact for fact in series if self._is_named(fact, claim, as_base=True)]
            if axis != "measure":
                yield mean
                for part in _parts(series, axis, claim, in_sentence):
                    subjects.append(combined(part))
                    yield from (subjects[-1], combined(part, "mean"))
            for fact in subjects:
                self.steps_left -= len(named) + 4
                if axis != "measure" and fact.how not in ("mean", "ratio") and fact.unit != PERCENT:
                    yield share(fact, total)
                bases = named + (_earlier(fact, series) if axis == "time" else [])
                if axis != "measure" and re.search(
                    r"(?i)av(era)?g|mean|usual|typical|trung bình", claim.sentence
                ):
                    bases.append(mean)
                if axis != "time" and re.search(r"(?i)next|runner|second|lead|top|gap|last", claim.sentence):
                    bases += sorted(series, key=lambda each: -each.value)[:2]
                for base in bases:
                    if base is not fact and self.steps_left > 0:
                        yield from comparisons(fact, base)
                        if axis == "measure" or re.search(r"\0[ *]* of", claim.clause):
                            yield share(fact, base)
                if re.search(
                    r"(?i)\b(?:per|a|each) (?:day|week|month)|daily|weekly|monthly|mỗi", claim.clause
                ):
                    yield from (
                        fact._replace(value=fact.value / days, how="mean") for days in DAYS_AND_MONTHS
                    )

    def _is_named(self, fact: Fact, claim: Claim, as_base: bool = False) -> bool:
        """Whether the text names this fact's labels. A period that was named anywhere goes on counting."""
        for label in fact.key:
            if label in claim.nearby or label in self.asked:
                continue
            if label.dimension == "year" and all(each.dimension != "year" for each in self.periods):
                continue
            if label not in self.periods or (as_base and label.dimension != "year"):
                return False
        return True

    def _fault(self, claim: Claim, fact: Fact) -> str:
        """What is wrong with reading the figure as this fact: its unit, its label, its direction or nothing."""
        if not self._has_unit(claim, fact):
            return "unit"
        if not _has_labels(claim, fact):
            return "label"
        return "" if _has_direction(claim, fact) else "direction"

    def _has_unit(self, claim: Claim, fact: Fact) -> bool:
        is_change = (
            fact.how == "change"
            or fact.how == "mention"
            or _CHANGE_COLUMN.search(fact.measure)
            or fact.value < 0
        )
        if claim.unit == PERCENT:
            could_be = fact.unit == PERCENT or (
                not fact.unit and not fact.how and (fact.value % 1 != 0 or is_change)
            )
            if not could_be or (
                claim.direction and (fact.how == "share" or "share" in fact.measure) and not is_change
            ):
                return False
            if (
                fact.how == "change"
                and not claim.direction
                and re.search(r"(?i)share|\0[ *]* of|tỷ trọng|chiếm", claim.clause)
            ):
                return False
        elif fact.unit == PERCENT:
            return claim.column is not None and not claim.unit
        elif (
            (claim.unit == "times") != (fact.unit == "times") and fact.how not in ("", "mention", "ratio")
        ) or (claim.unit and fact.unit and claim.unit != fact.unit and fact.how != "ratio"):
            return False
        noun, measure = stems(claim.noun), stems(fact.measure)
        if (
            fact.unit in CURRENCIES.values()
            and not claim.unit
            and noun
            and noun <= stems("orders units items customers")
        ):
            return False
        names_another = claim.column is not None and any(
            other and other - stems("vnd") == noun - stems("vnd") for other in self.measures
        )
        return (
            not names_another
            or bool(noun & measure - stems("vnd"))
            or fact.how in ("mention", "count")
            or fact.measure == "value"
        )

    def _needs_no_source(self, claim: Claim) -> bool:
        """Whether the figure states no data: a supposition, a length of time, or the user's own number."""
        size = abs(claim.figure.value)
        if (
            self.facts.currencies
            and claim.unit in CURRENCIES.values()
            and claim.unit not in self.facts.currencies
        ):
            return any(each.text == claim.figure.text for each in self.asked_figures) and bool(
                _QUOTING.search(claim.sentence)
            )
        if any(math.isclose(size, abs(each.value)) for each in self.given):
            if (
                _QUOTING.search(claim.sentence)
                or _SUPPOSING.search(claim.sentence)
                or claim.sentence.endswith("?")
            ):
                return True
            is_confirmed = (
                _ASSERTING.search(claim.clause)
                or claim.direction
                or re.match(r"(?i)\W*(yes|correct|right|đúng|vâng)", claim.sentence)
            )
            is_asked = any(math.isclose(size, abs(each.value)) for each in self.asked_figures)
            if is_asked and not is_confirmed and (self.has_data or not claim.unit):
                return True
        if (
            _SUPPOSING.search(claim.sentence)
            and len(f"{size:.0f}".rstrip("0")) <= 2
            and size % 1 == 0
            and not claim.direction
        ):
            return True
        if claim.unit:
            is_bound = claim.figure.hedge in ("over", "under") or "±" in claim.clause
            return (
                claim.unit == PERCENT and self.has_data and (size in (0, 100) or (is_bound and size % 5 == 0))
            )
        if re.search(
            r"(?i)\0[ *-]*(?:\w+ )?(?:days?|weeks?|months?|years?|quarters?|ngày|tuần|tháng|năm)\b",
            claim.clause,
        ):
            return size in DAYS_AND_MONTHS or (size <= 12 and size % 1 == 0)
        # Rows that meet a condition, as in "5 cost under a million", cannot be counted again.
        is_tally = re.search(
            r"\0[ *]* (?:of|out of|in|other|more)\b|(?i:other|remaining|first|last|next|\bin) \0",
            claim.clause,
        ) or re.search(r"(?i)\b(under|over|above|below|than|dưới|trên)\b", claim.sentence)
        return (
            size % 1 == 0
            and claim.column is None
            and (size <= 1 or (size <= max(self.facts.most_rows, 12) and bool(is_tally)))
            and self.has_data
        )

    def _follows_from(self, claim: Claim, right: list[tuple[Claim, float]]) -> bool:
        """Whether one step of arithmetic gives the figure from right ones near it, or from the user's."""
        is_telling = _digits(claim) >= TELLING_DIGITS
        reach = 0 if claim.column is not None or _digits(claim) < 3 else 1
        near = [each for each in right if is_telling or abs(each[0].line - claim.line) <= reach]
        near = sorted(near, key=lambda each: abs(each[0].figure.start - claim.figure.start))[
            : 30 if is_telling else 8
        ]
        operands = [(each.unit == PERCENT, value) for each, value in near]
        operands += [
            (each.percent, abs(each.value))
            for each in self.asked_figures[-5:]
            if not 1900 < each.value < 2100
        ]
        column = [
            value
            for each, value in right
            if each.column == claim.column and each.noun == claim.noun and each.line < claim.line
        ]
        results = list(_arithmetic(operands, claim.unit == PERCENT))
        alike = [value for each, value in near if each.line == claim.line and each.unit == claim.unit]
        for values in (column, alike):
            results += [sum(values), sum(values) / len(values)] if len(values) > 1 else []
        self.steps_left -= len(results) // 10
        return any(low <= result <= high for low, high in claim.figure.ranges() for result in results)

    def _explain(self, claim: Claim, fault: str, fact: Fact | None) -> str:
        if fault == "currency":
            return (
                f"is given in {claim.unit}, but the data is in {' and '.join(sorted(self.facts.currencies))}."
            )
        if fault == "direction":
            return f"points the wrong way: the data gives {fact}."
        is_chance = _digits(claim) < 3 and fault == "label"
        found = (
            f"stands for something else in the data: {fact}."
            if fact and not is_chance
            else "is not in the data, and does not follow from it."
        )
        meant = self._probably_meant(claim, fact if fault == "label" and not is_chance else None)
        return f"{found} Here the data gives {meant}." if meant else found

    def _probably_meant(self, claim: Claim, misplaced: Fact | None) -> Fact | None:
        """The fact that fits the figure's words best, and among those the nearest in size."""
        size = abs(claim.figure.value)
        ranked = []
        self.steps_left -= len(self.by_size) // 4
        for fact in [*self.by_size, *self._worked_out(claim)]:
            distance = abs(abs(fact.value) - size) / (size or 1)
            is_alike = (
                fact.measure == misplaced.measure and fact.how == misplaced.how
                if misplaced
                else distance < 0.25
            )
            if (
                is_alike
                and fact.how != "mention"
                and self._is_named(fact, claim)
                and not self._fault(claim, fact)
            ):
                fit = len(claim.owners & fact.key) + (bool(claim.direction) == (fact.how == "change"))
                ranked.append((-fit, distance, len(ranked), fact))
        return min(ranked)[-1] if ranked else None

    def _doubtful_words(self, line: Line) -> Iterator[Doubt]:
        """Claims without a figure: "those are all", "North rose" and "North was the highest"."""
        for sentence in [] if line.headings else line.pieces:
            everything = _CLAIMS_ALL.search(sentence.text)
            if everything and self.facts.is_truncated and not _DENYING.search(sentence.text):
                counts = figures_in(sentence.text[everything.end() :])
                if not counts or counts[0].value <= self.facts.most_rows:
                    yield _word_doubt(
                        everything,
                        sentence,
                        "is not so: the tool's result was cut short, and there are more rows.",
                    )
            cuts = clause_ends(sentence.text, self.facts.names.find(sentence.text))
            starts = [0, *(cut.end() for cut in cuts)]
            for start, end in zip(starts, [*(cut.start() for cut in cuts), None], strict=True):
                if self.steps_left > 0 and not _QUALIFIED.search(sentence.text):
                    yield from self._doubtful_clause(Piece(sentence.text[start:end], sentence.start + start))

    def _doubtful_clause(self, clause: Piece) -> Iterator[Doubt]:
        extreme, moves = _EXTREME.search(clause.text), list(MOVEMENT.finditer(clause.text))
        if bool(extreme) + len(moves) != 1:
            return
        named = self.facts.names.labels_in(clause.text)
        self.steps_left -= len(self.facts.series)
        if extreme:
            winners = []
            for axis, series in self.facts.series:
                if (
                    axis != "measure"
                    and series[0].how != "count"
                    and any(_differs(fact, series) & named for fact in series)
                ):
                    best = (max if extreme["top"] else min)(fact.value for fact in series)
                    winners += [
                        fact for fact in series if fact.value == best and _fits(named, fact.labels, axis)
                    ]
            if winners and not any(
                label.dimension != "year" and label in fact.labels & named and label in fact.key
                for fact in winners
                for label in named
            ):
                yield _word_doubt(extreme, clause, f"does not fit the data, where that is {winners[0]}.")
        elif (
            named
            and not figures_in(clause.text)
            and re.fullmatch("rose|grew|increased|fell|dropped|declined|decreased", moves[0][0].lower())
        ):
            changes = []
            for axis, series in self.facts.series:
                for base, fact in [*pairwise(series), (series[0], series[-1])] if axis == "time" else []:
                    is_meant = all(
                        label in named or label in self.periods or label.dimension == "year"
                        for label in fact.key
                    )
                    if (
                        is_meant
                        and named & fact.key
                        and _fits(named, fact.labels)
                        and not fact.how.startswith(("count", "ratio"))
                    ):
                        changes.append(next(comparisons(fact, base)))
            if changes and all(
                change.value and (change.value > 0) != bool(moves[0]["up"]) for change in changes
            ):
                yield _word_doubt(moves[0], clause, f"points the wrong way: the data gives {changes[0]}.")


def _differs(fact: Fact, series: list[Fact]) -> Labels:
    return fact.key - (series[0].key & series[-1].key)


def _digits(claim: Claim) -> float:
    """How many digits of a figure tell something: 3 for 1,250,000."""
    low, high = next(claim.figure.ranges())
    return math.floor(math.log10(max(high / (high - low), 1))) + 1


def _fits(named: Labels, labels: Labels, ignored_axis: str = "") -> bool:
    """Whether, in each dimension that both have, they share a label."""
    agreed = {label.dimension for label in named & labels}
    disputed = {label.dimension for label in named if axis_of(label) != ignored_axis} - agreed
    return not disputed or not any(label.dimension in disputed for label in labels)


def _has_labels(claim: Claim, fact: Fact) -> bool:
    both = fact.labels | fact.base.labels if fact.base else fact.labels
    if not _fits(
        claim.owners,
        fact.labels if fact.how == "share" or (_is_in_time(fact) and claim.is_movement) else both,
    ):
        return False
    if fact.how in ("total", "mean") and not _WHOLE.search(claim.clause):
        # A total of several is not the figure of the one that stands beside it.
        for owner in claim.owners & fact.labels:
            others = {label for label in fact.labels - claim.owners if label.dimension == owner.dimension}
            if others and owner.dimension not in TIME and owner.name in claim.clause:
                return False
    return not fact.base or _fits(claim.references, both)


def _is_in_time(fact: Fact) -> bool:
    return bool(
        fact.base
        and fact.base.how != "mean"
        and {axis_of(label) for label in fact.key ^ fact.base.key} == {"time"}
        and len(fact.key) == len(fact.base.key)
    )


def _has_direction(claim: Claim, fact: Fact) -> bool:
    if not claim.direction or not fact.value:
        return True
    agrees = (fact.value > 0) == (claim.direction > 0)
    if not fact.base or fact.how != "change":
        return (
            agrees
            or (fact.value > 0 and not _CHANGE_COLUMN.search(fact.measure) and claim.figure.value >= 0)
            or (fact.value > 0 and fact.how == "mention")
        )
    is_base_named = bool(claim.references & (fact.base.labels - fact.labels))
    is_base_misread = bool(claim.references & (fact.labels - fact.base.labels)) and not is_base_named
    if _is_in_time(fact) and claim.is_movement:
        is_forward = sorted(fact.key, key=_coarse_first) > sorted(fact.base.key, key=_coarse_first)
        return agrees and (
            is_forward or (is_base_named and not claim.references & (fact.labels - fact.base.labels))
        )
    return agrees and not is_base_misread


def _coarse_first(label: Label) -> int:
    return TIME.index(label.dimension) if label.dimension in TIME else len(TIME)


def _earlier(fact: Fact, series: list[Fact]) -> list[Fact]:
    """What a period is compared with when the text does not say: the one before, and a year before."""
    index = next((index for index, each in enumerate(series) if each is fact), 0)
    same_season = [
        each for each in series[:index] if {label.dimension for label in each.key ^ fact.key} == {"year"}
    ]
    return [*series[max(index - 1, 0) : index], *same_season[-1:]]


def _parts(series: list[Fact], axis: str, claim: Claim, named: Labels) -> Iterator[list[Fact]]:
    """The members of a series that a sentence may add up: those it names, the others, or the top few."""
    parts = []
    for labels in (named, claim.owners, claim.nearby):
        own = frozenset(label for label in labels if axis_of(label) == axis)
        parts.append([fact for fact in series if own & fact.key and _fits(own, fact.key)])
        if re.search(r"(?i)other|rest|remaining|outside|exclud|without|còn lại", claim.sentence):
            parts.append([fact for fact in series if fact not in parts[-1]])
    few = re.search(
        r"(?i)(?:top|bottom|first|last|these|other|largest|biggest) (two|three|four|five|six|ten|\d\d?)\b",
        claim.sentence,
    )
    if few:
        words = {"two": 2, "three": 3, "four": 4, "five": 5, "six": 6, "ten": 10}
        count = words.get(few[1].lower()) or int(few[1]) or 1
        for order in (series, sorted(series, key=lambda fact: fact.value)):
            parts += [order[:count], order[-count:]]
    return (part for part in parts if 1 < len(part) < len(series))


def _arithmetic(operands: list[tuple[bool, float]], gives_percent: bool) -> Iterator[float]:
    """All that one step makes of two numbers. The flag of each says that it is a percentage."""
    yield from (abs(100 - value) for is_percent, value in operands if is_percent and gives_percent)
    for (a_is_percent, a), (b_is_percent, b) in permutations(operands, 2):
        if a_is_percent == b_is_percent == gives_percent:
            yield from (a + b, abs(a - b))
        if a_is_percent or not b:
            continue
        if b_is_percent and not gives_percent:
            yield from (a * b / 100, a * (1 + b / 100), a * (1 - b / 100))
        elif not b_is_percent:
            yield from (100 * a / b, 100 * abs(a - b) / b) if gives_percent else (a * b, a / b)


def _reversed_movements(answer: str, right: list[tuple[Claim, float]]) -> Iterator[Doubt]:
    """Find "rose from 288 to 197", in which both figures are right and the verb is not."""
    for (first, start), (second, end) in pairwise(sorted(right, key=lambda each: each[0].figure.start)):
        lead_in = Piece(
            answer[max(first.figure.start - 60, 0) : first.figure.start], max(first.figure.start - 60, 0)
        )
        between = answer[first.figure.end : second.figure.start]
        words = [
            word
            for word in MOVEMENT.finditer(lead_in.text)
            if re.fullmatch(
                r"[^.;|\n]{0,3}(?:[^.;|\n]|\.\d){0,30}\b(?:from|từ|to)[ *]+", lead_in.text[word.end() :]
            )
        ]
        is_forward = bool(re.search(r"\b(?:from|từ)[ *]+$", lead_in.text))
        joint = "to|lên|xuống|xuống còn" if is_forward else "from"
        if (
            (
                words
                and first.unit in (second.unit, "")
                and re.fullmatch(rf"[^.;,|\n]{{0,30}}\b(?:{joint})[ *]+", between)
            )
            and start != end
            and ((end > start) == is_forward) != bool(words[-1]["up"])
        ):
            yield _word_doubt(
                words[-1],
                lead_in,
                f"points the wrong way for {first.figure.text} and {second.figure.text}.",
            )


def _doubt(figure: Figure, reason: str) -> Doubt:
    return Doubt(figure.text, figure.start, figure.end, f"“{figure.text}” {reason}")


def _word_doubt(word: re.Match[str], piece: Piece, reason: str) -> Doubt:
    return Doubt(word[0], piece.start + word.start(), piece.start + word.end(), f"“{word[0]}” {reason}")


def unsupported(text: str, sources: Iterable[str]) -> list[str]:
    """The doubtful figures of `text`, given sources that are plain texts."""
    return list(dict.fromkeys(doubt.text for doubt in check_figures(text, map(Source, sources))))
