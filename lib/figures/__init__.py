"""Checking an answer's figures against the rows that the tools gave.

`reading` finds each figure with the labels beside it, and `facts` holds the rows and their totals. Here the
two meet: a figure is right when some fact has its size, its unit, its labels and its direction. When the
best fact lacks one of these, that is the doubt. Start at `_Check.doubts`.
"""

import math
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, combinations, pairwise, permutations, product

from lib.figures import facts, reading
from lib.figures.facts import AMOUNT_WORDS, COUNT, COUNT_WORDS, Fact, Facts, Source, combined, comparisons
from lib.figures.reading import MOVEMENT, PERCENT, TIME, Claim, Figure, Labels, figures_in, stems, wording

__all__ = ["MAX_ANSWER_CHARACTERS", "Doubt", "Figure", "Source", "check_figures", "figures_in"]

MAX_ANSWER_CHARACTERS = 50_000
MAX_STEPS = 400_000
# A figure of this many digits hardly matches a fact by chance, so the text need not name that fact.
TELLING_DIGITS = 4
MAX_UNNAMED_KEYS = 60
CALENDAR = (7, 12, 14, 24, 28, 29, 30, 31, 60, 90, 91, 92, 180, 365)
COUNTING = ("two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")

# Words that say which arithmetic was done.
_AVERAGE = wording(r"av(?:era)?g\w*, mean, aov, basket, per, usual, typical, trung bình")
_PER_PERIOD = wording("(?:per|a|each) (?:day|week|month), daily, weekly, monthly, mỗi")
_WHOLE = wording(r"total\w*, all, overall, company\w*, across, of (?:the|our|its), out of, tổng, toàn, cả")
_SEVERAL = wording(r"each, every, all, both, others?, rest, remaining, rang\w+, between, together, combined")
_FEW = wording(rf"(?:top|bottom|first|last|these|other|largest|biggest) ({'|'.join(COUNTING)}|[2-9]|10)")
_RUNNING = wording("cumulative, running, ytd, to date, lũy kế")
_RANKING = wording(r"next, runner, second, lead\w*, top, gap")
_DIFFERENCE = wording(r"by, gap, differ\w+, change\w*, short\w*, need\w*, more, extra, lead, thiếu, chênh")
_SHARE = wording("shares?, accounts? for, tỷ trọng, chiếm")
# Words that say that a figure states no data.
_CONDITION = wording("under, over, above, below, than, least, within, beyond, dưới, trên")
_SUPPOSING = wording(
    r"if, [wc]ould, should, (?:suggest|recommend|assum|project)\w*, consider, example, nếu, nên"
)
_BECAUSE = wording("because, since, given, vì")
_DENYING = wording(r"not, no, \w+n['’]t, cannot, unable, whether, if, không, chưa, nếu")
_QUOTING = wording(r"you \w+(?:ed|id), estimate, guess, target, goal, budget, threshold, short, mục tiêu")
_ASSERTING = wording(
    r"was, were, is, did, had, made, reached, came to, \w+ed at, là, đạt", r"\W+(?:\w+\W+)?$"
)
_CONFIRMING = re.compile(
    r"(?i)\W*(?:yes|correct|(?:that['’]s |you['’]re )?right|you (?:are|were)|đúng|vâng)\b"
)
_DURATION = re.compile(
    r"(?i)[ *-]*(?:\w+ )?(?:(?:minute|hour|day|week|month|quarter|year)s?|ngày|tháng|năm)\b"
)
# Words that make a claim without a figure.
_ADMITS_CUT = wording(r"truncat\w+, cut, capped, limit\w*, partial, first, more, only, at least, đầu tiên")
_COUNTS_ALL = wording("there (?:are|were), have, has, had, total, found, tổng, có")
_CLAIMS_ALL = wording(
    r"(?:those|these|that|this|here|list|table)(?: are| is|['’]s| shows| covers| lists) (?:all|every\w*), "
    r"(?<!for the )(?<!for a )(?:complete|full|entire|whole) (?:list|set), (?:list|result) is complete, "
    r"no (?:others?|more|further), all(?= (?:the )?\W*\d), (?:đây|đó) là (?:tất cả|toàn bộ), "
    r"(?:returned|lists?|listed|shows?|includes?|contains?|covers?) (?:all|every\w*), danh sách đầy đủ, "
    r"nothing (?:is|was) (?:missing|left out|omitted)"
)
_MOVED = wording("(?P<up>rose, grew, increased, climbed, jumped), fell, dropped, decreased, declined")
_EXTREME = wording(
    "(?P<up>highest, largest, biggest, strongest, best, peaked, led(?! to| by), leads, cao nhất, dẫn đầu, "
    r"(?<=our )top, (?<=the )most(?= \w+[^u]s\b| revenue| expensive), most often, nhiều nhất), "
    "lowest, smallest, weakest, worst, fewest, cheapest, least often, thấp nhất"
)
_QUALIFIED = wording(
    rf"second, third, next, {', '.join(COUNTING)}, other, among, after, since, until, except, apart, "
    r"outside, one of, would, (?-i:may), might, nhì"
)
_VAGUE = wording("strongest, weakest, best, worst, peaked")
_RATE = wording("share, rate, per")
_SUBJECT = re.compile(
    r"\b(?!(?:We|You|It|They|He|She|This|That|There|Here|The|Our|Last|Let)\b)[A-Z][a-z]+(?: [A-Z][a-z]+)*"
    r"(?=\**(?:['’]s| (?:made|took|had|has|brought|earned|sold|booked|generated)\b))"
)
_THEN_AT = re.compile(r"[^,;\d]{0,40}(?:20\d\d)?[ *,]*(?:\(|\b(?:at|with|với)\b)[ *a-z]{0,10}")
_THINGS = {
    "orders": wording("orders, đơn"),
    "units": wording("units, qty, quantity, stock"),
    "customers": wording("customers, khách"),
}
_MOVED_FROM = re.compile(r"(?:[^.;|\n]|\.\d)*\b(?:from|từ)[ *]+$")
_THEN_TO = re.compile(r"[^.;,|\n]{0,30}\b(?:to|lên|xuống|xuống còn)[ *]+")
_CODE = re.compile(r"(?is)```sql.*?(?:```|\Z)|`(?=[^`\n]*[a-z_]{2}[ (=])[^`\n]*`")

# For each kind of fault, the first fact that has the figure's size and that fault.
Faults = dict[str, Fact]
Pair = tuple[Fact, Fact]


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
    by_start = {doubt.start: doubt for doubt in _Check(answer, list(sources), question).doubts()}
    return [by_start[start] for start in sorted(by_start)]


class _Check:
    def __init__(self, answer: str, sources: list[Source], question: str) -> None:
        self.is_too_long = len(answer) > MAX_ANSWER_CHARACTERS
        # Code that an answer shows, such as its SQL, states nothing. Blanking it keeps every offset.
        self.text = _CODE.sub(lambda code: re.sub(".", " ", code[0]), answer[:MAX_ANSWER_CHARACTERS])
        self.data = Facts(sources, counts_partial_rows=bool(_ADMITS_CUT.search(self.text)))
        self.by_size = sorted(chain(self.data.cells, *self.data.groups.values()), key=abs)
        question = question[-MAX_ANSWER_CHARACTERS:]
        self.question = question
        self.asked = self.data.names.labels_in(question)
        self.periods = self.asked | reading.labels_of(reading.periods_in(self.text))
        # A sentence about "each" or "the others" names nothing. It may mean any of the largest groups.
        by_breadth = sorted(self.data.groups, key=lambda key: len(key - self.periods))
        self.broad_keys = set(by_breadth[:MAX_UNNAMED_KEYS])
        self.users_figures = [figure for figure in figures_in(question) if not 1900 < figure.value < 2100]
        self.currencies = self.data.currencies.union(reading.currencies_in(question))
        self.right: dict[Claim, Fact] = {}
        self.open: dict[Claim, Faults] = {}
        self.steps_left = MAX_STEPS

    def doubts(self) -> Iterator[Doubt]:
        """Try each figure against the rows, then against what follows from them, then against the others."""
        lines = reading.lines_in(self.text)
        own_lines = {number for number, line in enumerate(lines) if line.text.strip() not in self.data.lines}
        for claim in reading.claims_in(lines, self.data.names):
            if self.steps_left < 0:
                yield _doubt(claim.figure, "and the figures after it were not checked: there are too many.")
                break
            if claim.line in own_lines:
                self.open[claim] = {}
                self.steps_left -= 100
                self._try(claim, self._as_given(claim))
                self._try(claim, self._worked_out(claim))
        for claim in list(self.open):
            self._try(claim, self._worked_out(self._with_implied_labels(claim)))
        for claim in list(self.open) * 3:  # A total may follow from a subtotal, which follows from others.
            self._try(claim, self._from_the_answer(claim))
        for claim, faults in self.open.items():
            yield _doubt(claim.figure, self._explain(claim, faults))
        yield from self._reversed_movements()
        yield from self._beaten_extremes()
        yield from self._wrong_subject()
        for number in own_lines:
            for sentence in [] if lines[number].headings else lines[number].pieces:
                yield from self._doubtful_words(*sentence)
        if self.is_too_long:
            yield Doubt("", len(self.text), len(self.text), "The answer is too long to check to its end.")

    def _try(self, claim: Claim, candidates: Iterable[Fact]) -> None:
        """Accept the claim if a candidate bears it out. If none does, note what those of its size lack."""
        faults = self.open.get(claim)
        if faults is None or self._is_misplaced(claim, faults):
            return
        own = Fact(abs(claim.figure.value), unit=claim.unit, how="text")
        if self.data.currencies and claim.unit in set(reading.CURRENCIES.values()) - self.currencies:
            faults["currency"], candidates = own, []
        if (
            claim.figure.value in self.data.cut_at
            and _COUNTS_ALL.search(claim.sentence)
            and not _ADMITS_CUT.search(claim.sentence)
        ):
            faults["cut"] = own
            return
        ranges = claim.figure.ranges()
        for fact in candidates:
            self.steps_left -= 1
            for low, high in ranges:
                if low <= abs(fact.value) <= high:
                    faults.setdefault(self._fault(claim, fact), fact)
            if "" in faults or self.steps_left < 0:
                break
        if "" in faults or self._is_the_users(claim) or self._states_no_data(claim):
            fact = self.open.pop(claim).get("", own)
            self.right[claim] = fact._replace(unit=PERCENT) if claim.unit == PERCENT else fact

    def _is_misplaced(self, claim: Claim, faults: Faults) -> bool:
        """Whether the figure is plainly another row's or column's, whatever else it may equal by chance."""
        figure = claim.figure
        if "label" in faults:
            return figure.digits > 2
        count = faults.get("unit")
        if not count or count.how or figure.hedge or claim.unit != PERCENT:
            return False
        return count.value == figure.value >= 10 and self._is_named(
            _without(count.key, "half", "quarter"), claim.nearby
        )

    def _as_given(self, claim: Claim) -> Iterator[Fact]:
        """The cells and totals of about the figure's size. A tool may give 12% as 0.12."""
        is_loose = claim.figure.digits >= TELLING_DIGITS or _SEVERAL.search(claim.sentence)
        for (low, high), factor in product(
            claim.figure.ranges(), (1, 100) if claim.unit == PERCENT else (1,)
        ):
            start = bisect_left(self.by_size, low / factor, key=abs)
            for fact in self.by_size[start : bisect_right(self.by_size, high / factor, key=abs)]:
                # A tool's own value needs no naming, unless it is one of its many short percentage changes.
                names = _without(fact.key, *TIME) or _without(fact.key, "year", "half", "quarter")
                is_unnamed = names and not names & (claim.nearby | self.periods)
                is_stray = fact.unit == PERCENT and fact.is_change and is_unnamed
                is_cell = fact.how in ("", "text") and not is_stray
                if factor == 1 and (is_cell or is_loose or self._is_named(fact.key, claim.nearby)):
                    yield self.data.with_its_rows(fact)
                elif factor == 100 and is_cell and fact.unit in ("", PERCENT) and abs(fact) < 1:
                    yield fact._replace(value=fact.value * 100, unit=PERCENT)

    def _worked_out(self, claim: Claim) -> Iterator[Fact]:
        """The changes, shares and sums that a person could mean, given what the paragraph names."""
        keys = {key for key in self.data.groups if self._is_named(key, claim.nearby)}
        if claim.figure.digits > TELLING_DIGITS or _SEVERAL.search(claim.sentence):
            keys |= self.broad_keys
        self.steps_left -= len(self.data.groups) + len(self.data.series)
        namings = [self.data.names.labels_in(claim.sentence, loosely=True), claim.owners, claim.nearby]
        sums: dict[str, list[Fact]] = {}
        for axis, series in self.data.series:
            if _shared_key(series) not in keys or (series[0].unit == PERCENT and not claim.is_in_points):
                continue
            self.steps_left -= 5 * len(series)
            yield from self._along(axis, series, claim, keys)
            for part in _parts(series, axis, namings, claim.sentence) if series[0].is_amount else []:
                total = combined(part)
                yield from (total, combined(part, "mean"), *self._within_wholes(total, claim))
                # The same members in another period, or the same months of another region.
                alike = sums.setdefault(str([total.measure, *(sorted(f.key - total.key) for f in part)]), [])
                for other in alike:
                    yield from comparisons(total, other) + comparisons(other, total)
                alike.append(total)
        for key in filter(keys.__contains__, self.data.groups):
            for fact in self.data.groups[key]:
                yield from self._within_wholes(fact, claim)

    def _along(self, axis: str, series: list[Fact], claim: Claim, keys: set[Labels]) -> Iterator[Fact]:
        """Compare members of a series with those that the text names, the earlier ones, or the extremes."""
        bases = [fact for fact in series if self._is_named(fact.key, claim.nearby, as_base=True)]
        if axis != "time" and (
            _RANKING.search(claim.sentence) or (claim.is_comparison and not claim.references)
        ):
            ranked = sorted(series, key=abs)
            bases += [ranked[0], *ranked[-2:]]
        for fact in series:
            if fact.key in keys:
                for base in bases + (_earlier(fact, series) if axis == "time" else []):
                    yield from comparisons(fact, base, with_share=bool(claim.references))

    def _within_wholes(self, fact: Fact, claim: Claim) -> Iterator[Fact]:
        """A fact beside those of its own labels or fewer: its share of a total, or its ratio to a count."""
        if not fact.is_amount or facts.EARLIER_WORDS.search(fact.measure):
            return
        if _PER_PERIOD.search(claim.sentence):
            yield from (fact._replace(value=fact.value / length, how="mean") for length in CALENDAR)
        for key in chain.from_iterable(combinations(sorted(fact.key), size) for size in range(4)):
            is_own_key = len(key) == len(fact.key)
            for whole in self.data.groups.get(frozenset(key), []):
                self.steps_left -= 1
                if not whole.is_amount or whole.value <= 0 or self.steps_left < 0:
                    continue
                if whole.unit == COUNT and is_own_key:
                    measure = f"{fact.measure} ÷ {whole.measure}"
                    yield fact._replace(value=fact.value / whole.value, measure=measure, how="ratio")
                if fact.is_like(whole) and (
                    is_own_key or fact.measure == whole.measure or claim.figure.digits > 1
                ):
                    is_other_column = fact.labels == whole.labels and fact.measure != whole.measure
                    is_beside = is_own_key and (is_other_column or fact.time_order(whole))
                    is_within = facts.fits(fact.labels, whole.labels) and not facts.EARLIER_WORDS.search(
                        whole.measure
                    )
                    for each in comparisons(fact, whole):
                        if is_within if each.how == "share" else is_beside:
                            yield each

    def _with_implied_labels(self, claim: Claim) -> Claim:
        """A label may be translated or reworded. The line's right figures still tell what it is about."""
        keys = [fact.key for other, fact in self.right.items() if other.line == claim.line]
        return replace(claim, nearby=claim.nearby.union(*keys))

    def _from_the_answer(self, claim: Claim) -> Iterator[Fact]:
        """One step of arithmetic on right figures near this one, or on the user's."""
        if "direction" in self.open[claim]:
            return
        yield from [fact for fact in self.right.values() if fact.measure]  # It may be said again.
        is_far = claim.figure.digits >= TELLING_DIGITS or claim.is_in_points
        is_fine = claim.figure.digits > 2
        reach = math.inf if is_far else 1 if is_fine else 0
        near = [other for other in self.right if abs(other.line - claim.line) <= reach]
        near.sort(key=lambda other: abs(other.figure.start - claim.figure.start))
        users = [Fact(abs(each.value), unit=PERCENT * each.percent) for each in self.users_figures[-5:]]
        users = [fact for fact in users if fact.value != abs(claim.figure.value)]
        stated = [self.right[other] for other in near[: 20 if is_far else 8]]
        operands = [fact._replace(value=abs(fact), base=None) for fact in stated if fact.value != 1] + users
        for fact in operands:
            yield from self._within_wholes(fact, claim)
        named = [
            group for key, group in self.data.groups.items() if users and is_fine and key <= claim.nearby
        ]
        may_add_percentages = claim.is_in_points or _SEVERAL.search(claim.sentence)
        for a, b in chain(permutations(operands, 2), product(chain(*named[:10]), users)):
            if a.is_like(b) and (a.unit != PERCENT or may_add_percentages):
                yield from comparisons(a, b) + [combined([a, b], "sum")] * (is_fine or a.measure == b.measure)
            if a.unit != PERCENT and b.value and (is_fine or claim.figure.hedge):
                rate = b.value / 100
                factors = (rate, 1 + rate, 1 - rate) if b.unit == PERCENT else (b.value, 1 / b.value)
                yield from (Fact(a.value * factor, how="product") for factor in factors)
        alike = [other for other in self.right if other.unit == claim.unit]
        above = [other for other in alike if other.heading == claim.heading and other.line < claim.line]
        in_line = [other for other in alike if other.line == claim.line]
        in_list = [other for other in above if claim.line - other.line < 6]
        for others in (others for others in (in_line, above, in_list) if len(others) > 1):
            total = sum(abs(self.right[other]) for other in others)
            yield from (Fact(value, unit=claim.unit, how="sum") for value in (total, total / len(others)))

    def _is_named(self, key: Labels, nearby: Labels, as_base: bool = False) -> bool:
        """Whether the text names all of `key`. A period that was named anywhere goes on counting."""
        for label in key:
            if label in nearby or label in self.asked:
                continue
            if label.dimension == "year":
                if label not in self.periods and "year" in dict(self.periods):
                    return False
            elif as_base or label not in self.periods:
                return False
        return True

    def _fault(self, claim: Claim, fact: Fact) -> str:
        """What is wrong with reading the figure as this fact, if anything."""
        self.steps_left -= 10
        has_unit = _is_that_percentage(claim, fact) if claim.unit == PERCENT else _is_that_amount(claim, fact)
        heading = stems(claim.heading or "") - {"in", "unit"}
        is_its_column = heading & stems(fact.measure) or fact.measure in ("", "figure", "rows")
        if not has_unit or (heading in self.data.measures and not is_its_column):
            return "unit"
        if not _has_labels(claim, fact) or (claim.figure.is_in_words and not self._is_plain(claim, fact)):
            return "label"
        return "" if _has_direction(claim, fact) else "direction"

    def _is_plain(self, claim: Claim, fact: Fact) -> bool:
        """Whether the text names the fact outright. "A third" is so loose that much else would fit it."""
        base = fact.base or fact
        is_of_a_whole = fact.how != "share" or base.key < fact.key
        keys = _without(fact.key | base.key, "half", "quarter")
        return is_of_a_whole and bool(fact.measure) and self._is_named(keys, claim.nearby, as_base=True)

    def _is_the_users(self, claim: Claim) -> bool:
        """Whether this is the user's own number, such as a target, and not their guess confirmed."""
        sentence = claim.sentence
        if not any(math.isclose(abs(claim.figure.value), abs(each.value)) for each in self.users_figures):
            return False
        is_confirmed = _CONFIRMING.match(sentence)
        if not is_confirmed and (
            _QUOTING.search(claim.clause) or _CONDITION.search(claim.before[-12:]) or sentence.endswith("?")
        ):
            return True
        is_asserted = claim.direction or _ASSERTING.search(claim.lead_in)
        is_listed = claim.heading is not None or claim.lead_in.rstrip(" *").endswith((":", "="))
        is_long = abs(claim.figure.value) >= 1000  # A short one may be the quantity that they asked for.
        has_no_rows = not self.data.measures
        is_bare = has_no_rows and (is_listed or is_long or claim.unit)
        is_stated = is_confirmed or is_asserted or (is_listed and is_long) or is_bare
        return not is_stated or bool(_DENYING.search(sentence) or _SUPPOSING.search(sentence))

    def _states_no_data(self, claim: Claim) -> bool:
        """Whether it is a supposition, a length of time, a threshold, or a tally that cannot be redone."""
        size, digits = abs(claim.figure.value), f"{abs(claim.figure.value):f}".replace(".", "").strip("0")
        if _SUPPOSING.search(_BECAUSE.split(claim.lead_in)[-1] + claim.after) and not claim.direction:
            return (len(digits) <= 2 and size % 1 == 0) or bool(claim.figure.hedge)
        if _DURATION.match(claim.after):
            return (
                bool(claim.figure.hedge)
                or size in CALENDAR
                or size in range(13)
                or size in self.data.criteria
            )
        if _CONDITION.search(claim.before[-12:]):
            is_round = len(digits) == 1 and self.data.most_rows > 0
            return size in self.data.criteria or (is_round and not _CONFIRMING.match(claim.sentence))
        if not self.data.most_rows or size in (0, 100):
            return self.data.most_rows > 0 and (not size or (claim.unit == PERCENT and not claim.direction))
        if (
            claim.unit
            or claim.references
            or claim.heading is not None
            or size % 1
            or size > max(self.data.most_rows, 12)
        ):
            return False
        noun = " ".join(claim.after.split()[:1])
        is_part = noun.strip("*") in ("of", "out", "in", "other", "more") or _CONDITION.search(claim.sentence)
        is_picked = re.search(r"(?i)\b(?:other|remaining|first|last|next|the) $|^ in $", claim.before)
        return bool(size == 1 or is_part or is_picked)

    def _explain(self, claim: Claim, faults: Faults) -> str:
        if "currency" in faults:
            return (
                f"is given in {claim.unit}, but the data is in {' and '.join(sorted(self.data.currencies))}."
            )
        if "cut" in faults:
            return "is only the number of rows that came back: the tool's result was cut short."
        if "direction" in faults and self._is_named(faults["direction"].key, claim.nearby | claim.owners):
            return f"points the wrong way: the data gives {faults['direction']}."
        if claim.figure.is_in_words:
            return "does not match the data."
        # Only a cell or a total is named: one of the many shares and changes may have this size by chance.
        other = next(
            (fact for fact in faults.values() if fact.how in ("", "total") and abs(fact) >= 10), None
        )
        meant = self._probably_meant(claim, other if "label" in faults else None)
        reason = f"is something else in the data: {other}." if other else "does not match the data."
        return f"{reason} The nearest figure that fits is {meant}." if meant else reason

    def _probably_meant(self, claim: Claim, misplaced: Fact | None) -> Fact | None:
        """The fact that fits the figure's words best, and among those the nearest in size."""
        size = abs(claim.figure.value) or 1
        slips = [size * 10**power for power in (-3, -1, 1, 3)] if size > 1000 else []  # A zero or a scale.
        words = stems(f"{claim.sentence} {self.question}")
        is_about_averages = _AVERAGE.search(f"{claim.sentence} {self.question}")
        ranked: list[tuple[int, float, int, int, Fact]] = []
        for fact in chain(self.by_size, self._worked_out(claim)):
            self.steps_left -= 1
            if self.steps_left < 0:
                return None
            is_slip = any(math.isclose(abs(fact), slip, rel_tol=0.005) for slip in slips)
            distance = 0 if is_slip else abs(abs(fact) / size - 1)
            is_near = (
                (fact.measure, fact.unit) == (misplaced.measure, misplaced.unit)
                if misplaced
                else distance < 0.2
            )
            if misplaced and (fact.how not in ("", "total") or fact.value == misplaced.value):
                continue
            if not is_near or not fact.measure or facts.EARLIER_WORDS.search(fact.measure):
                continue
            if "÷" in fact.measure and (fact.how == "mean" or not is_about_averages):
                continue
            if not self._is_named(fact.key, claim.nearby) or self._fault(claim, fact):
                continue
            keys = fact.key | (fact.base.key if fact.base else frozenset())
            unmatched = (claim.owners | claim.references) - keys
            misfit = (not words & stems(fact.measure)) + (bool(claim.direction) != fact.is_change)
            # A short figure is near many facts. To name one that fits its words badly would mislead.
            allowed = (claim.figure.digits > 2 or bool(_without(claim.owners & keys, *TIME))) + (
                distance < 0.01
            )
            if misplaced or misfit + len(unmatched - fact.labels) <= allowed:
                ranked.append((misfit + len(unmatched), distance, len(fact.key), len(ranked), fact))
        return min(ranked)[-1] if ranked else None

    def _reversed_movements(self) -> Iterator[Doubt]:
        """Find "rose from 288 to 197" and "197, up from 288", in which only the verb is wrong."""
        claims = sorted(self.right, key=lambda claim: claim.figure.start)
        for index, old in enumerate(claims):
            start = max(old.figure.start - 60, 0)
            lead_in = _MOVED_FROM.search(self.text, start, old.figure.start)
            verbs = list(MOVEMENT.finditer(self.text, *lead_in.span())) if lead_in else []
            new = self._new_value(old, claims[max(index - 3, 0) : index], claims[index + 1 : index + 2])
            if verbs and new and new.figure.percent == old.figure.percent:
                rise = abs(self.right[new]) - abs(self.right[old])
                if rise and (rise > 0) != bool(verbs[-1]["up"]):
                    move = f"from {old.figure.text} to {new.figure.text}"
                    yield _word_doubt(verbs[-1], 0, f"points the wrong way for a move {move}.")

    def _new_value(self, old: Claim, earlier: list[Claim], later: list[Claim]) -> Claim | None:
        """The figure after "to" or, with none, the last one of the same kind before `old`."""
        if later and _THEN_TO.fullmatch(self.text, old.figure.end, later[0].figure.start):
            return later[0]
        for claim in reversed(earlier):
            a, b = self.right[claim], self.right[old]
            is_same_measure = a.measure == b.measure != "" or facts.EARLIER_WORDS.search(b.measure)
            if claim.sentence == old.sentence and is_same_measure and not claim.direction:
                return None if a.how == "change" or a.unit != b.unit else claim
        return None

    def _wrong_subject(self) -> Iterator[Doubt]:
        """Find "South took 412", when the user asked about North and the answer never names it."""
        subjects = _without(self.asked, *TIME)
        first = min(self.right, key=lambda claim: claim.figure.start, default=None)
        if len(subjects) != 1 or not first or subjects & self.data.names.labels_in(self.text, loosely=True):
            return
        name = _SUBJECT.search(first.lead_in)
        if (
            name
            and not self.data.names.find(name[0])
            and not stems(name[0]) & (stems(self.question) | self.data.nouns)
        ):
            offset = first.figure.start - len(first.lead_in)
            yield _word_doubt(
                name, offset, f"is not in the data, and the question is about {min(subjects).name}."
            )

    def _beaten_extremes(self) -> Iterator[Doubt]:
        """Find "North was the lowest, at 3.1%", where the figure is right but a neighbour's is lower."""
        for claim, fact in self.right.items():
            lead_in = claim.lead_in
            words, moved = list(_EXTREME.finditer(lead_in)), MOVEMENT.search(lead_in)
            if len(words) != 1 or bool(moved) != fact.is_change or _is_qualified(lead_in):
                continue
            word = words[0]
            if not _THEN_AT.fullmatch(lead_in, word.end()) or self.steps_left < 0:
                continue
            if fact.unit == PERCENT and _VAGUE.match(word[0]):
                continue  # The best rate may be the lowest.
            sign = 1 if word["up"] else -1
            if moved and not moved["up"]:
                sign = -sign  # The biggest drop is the lowest change.
            # A row may be compared along several axes. It need be the best along only one.
            best = [max(rivals, key=lambda rival: sign * rival.value) for rivals in self._peers(fact, claim)]
            if best and all(sign * rival.value > sign * fact.value for rival in best):
                offset = claim.figure.start - len(lead_in)
                yield _word_doubt(word, offset, f"does not fit the data, which gives {best[0]}.")

    def _peers(self, fact: Fact, claim: Claim) -> Iterator[list[Fact]]:
        """The same figure for the neighbours of `fact`, along each axis that the sentence names."""
        named = self.data.names.labels_in(claim.sentence)
        if fact.is_change and not fact.how:  # A tool's own changes are in no series.
            self.steps_left -= len(self.data.cells)
            period = fact.key - _without(fact.key, *TIME)
            column = [
                cell
                for cell in self.data.cells
                if cell.measure == fact.measure and dict(cell.key).keys() == dict(fact.key).keys()
            ]
            peers = [cell for cell in column if period <= cell.key]
            if peers and named & fact.key - period:
                yield peers
            return
        for axis, series in self.data.series:
            self.steps_left -= len(series)
            own = [each for each in series if each.measure == fact.measure and each.labels == fact.labels]
            if not own or not named & own[0].key - _shared_key(series):
                continue
            if axis == "time" and len(named & self.asked) < len(self.asked):
                continue
            if not fact.base and own[0].value == fact.value:
                yield series
            elif fact.base and fact.base.labels == fact.labels:
                peers = []
                for each in series:
                    for base in self.data.groups[each.key]:
                        if (base.measure, base.how) == (fact.base.measure, each.how):
                            peers += comparisons(each, base)
                peers = [peer for peer in peers if (peer.how, peer.unit) == (fact.how, fact.unit)]
                if peers:
                    yield peers

    def _doubtful_words(self, sentence: str, offset: int) -> Iterator[Doubt]:
        """Claims without a figure: "those are all", "North rose" and "North was the highest"."""
        everything = _CLAIMS_ALL.search(sentence)
        if everything and self.data.cut_at:
            rest = sentence.replace(everything[0], "")
            counts = figures_in(sentence[everything.end() :])[:1]
            is_counted = any(count.value > self.data.most_rows for count in counts)
            if not is_counted and not any(each.search(rest) for each in (_DENYING, _ADMITS_CUT, _SUPPOSING)):
                yield _word_doubt(everything, offset, "is not so: the tool's result was cut short.")
        if _is_qualified(sentence) or _RATE.search(sentence) or self.steps_left < 0:
            return
        mentions = self.data.names.find(sentence)
        for clause, start in reading.clauses_in(sentence, mentions):
            extreme, moves = _EXTREME.search(clause), MOVEMENT.findall(clause)
            word = extreme or (None if figures_in(clause) else _MOVED.search(clause))
            if not word or len(moves) + bool(extreme) != 1 or PERCENT in clause:
                continue
            named, around = self.data.names.labels_in(clause), reading.labels_of(mentions)
            pairs = list((self._with_the_best if extreme else self._with_the_earlier)(word, named, around))
            sign = 1 if word["up"] else -1
            # It is a doubt only if every column of the data speaks against it.
            if pairs and all(sign * own.value < sign * rival.value for own, rival in pairs):
                own, rival = pairs[-1]
                shown = rival if extreme else comparisons(own, rival)[0]
                yield _word_doubt(word, offset + start, f"does not fit the data, which gives {shown}.")

    def _with_the_best(self, word: re.Match[str], named: Labels, around: Labels) -> Iterator[Pair]:
        """Each fact that "North was the highest" may be about, and the highest of its neighbours."""
        noun = stems("".join(re.findall(r"^[ *]+(\w+)", word.string[word.end() :])))
        if not noun <= self.data.nouns:  # "The largest gap" is in no column.
            return
        for axis, series in self._series_meant(word.string, around):
            if axis != "time" and _VAGUE.match(word[0]):  # A "weakest" region may be so by its trend.
                continue
            rivals = [fact for fact in series if facts.fits(around, fact.labels, but_for=axis)]
            best = sorted(rivals, key=lambda fact: fact.value, reverse=bool(word["up"]))[:2]
            for fact in rivals:
                is_tie = fact.unit == COUNT and best[0].value == best[-1].value
                if not is_tie and _is_subject(fact, named) and named & fact.key - _shared_key(series):
                    yield fact, best[0]

    def _with_the_earlier(self, word: re.Match[str], named: Labels, around: Labels) -> Iterator[Pair]:
        """Each fact that "North rose" may be about, and the one that it moved from."""
        for axis, series in self._series_meant(word.string, around):
            if axis != "time":
                continue
            steps = [(fact, before) for before, fact in pairwise(series) if self._is_named(fact.key, around)]
            # With no period in the clause, it speaks of the latest that the text names, or of the whole.
            steps = steps if dict(named).keys() & set(TIME) else steps[-1:]
            if self._is_named(series[0].key, around):
                steps.append((series[-1], series[0]))
            for fact, before in steps:
                is_in_scope = facts.fits(around, fact.labels, but_for=axis)
                if is_in_scope and _is_subject(fact, named) and fact.value != before.value:
                    yield fact, before

    def _series_meant(self, clause: str, around: Labels) -> Iterator[tuple[str, list[Fact]]]:
        """The series that a clause may speak of. "Units" is one column, but "orders" may mean their size."""
        said = stems(clause) & frozenset().union(*self.data.measures) - stems("orders total")
        for axis, series in reversed(self.data.series):
            self.steps_left -= len(series)
            first = series[0]
            if first.how in ("ratio", "mean") or _AVERAGE.search(first.measure):
                is_meant = bool(_AVERAGE.search(clause) or COUNT_WORDS.search(clause))
            else:
                is_its_column = not said or bool(stems(first.measure) & said)
                is_meant = first.is_amount and is_its_column and not _AVERAGE.search(clause)
            if is_meant and _shared_key(series) <= around | self.periods:
                yield axis, series


def _shared_key(series: list[Fact]) -> Labels:
    return series[0].key & series[-1].key


def _is_subject(fact: Fact, named: Labels) -> bool:
    return bool(named & fact.key) and facts.fits(named, fact.labels) and not _holds_others(fact, named)


def _is_that_amount(claim: Claim, fact: Fact) -> bool:
    """Whether the fact is of the kind that a figure without a percent sign is: money, a count, a multiple."""
    figure = claim.figure
    if fact.unit in (PERCENT, "times"):
        return fact.unit == claim.unit or bool(claim.heading and not claim.unit and figure.value % 1)
    is_chancy = fact.how == "mean" or (fact.how == "ratio" and figure.value in range(100))
    if (
        is_chancy
        and not figure.hedge
        and not (_AVERAGE.search(claim.sentence) or _PER_PERIOD.search(claim.sentence))
    ):
        return False
    if claim.is_comparison and fact.how in ("mean", "ratio"):
        return False
    if fact.how == "change" and 12 < figure.value < 100 and not claim.direction and claim.heading is None:
        return bool(_DIFFERENCE.search(claim.sentence) or MOVEMENT.search(claim.sentence))
    if not claim.unit and COUNT_WORDS.match(claim.after.lstrip(" *")):
        said, counted = _things_in(claim.after.split()[0]), _things_in(fact.measure)
        if said and counted and not said & counted:
            return False
        return fact.unit == COUNT or not (
            fact.unit or (fact.value > 10_000 and AMOUNT_WORDS.search(fact.measure))
        )
    return fact.unit in ("", claim.unit) or not claim.unit or fact.how == "ratio"


def _things_in(text: str) -> set[str]:
    return {thing for thing, words in _THINGS.items() if words.search(text)}


def _is_that_percentage(claim: Claim, fact: Fact) -> bool:
    """Whether the fact is a percentage of the kind meant: a share or a change, of money or of a count."""
    if fact.unit != PERCENT:  # A column's name need not say that it holds percentages.
        return (
            not fact.unit
            and not fact.how
            and (fact.is_change or (fact.value % 1 != 0 and not COUNT_WORDS.search(fact.measure)))
        )
    if claim.direction and not fact.is_change:
        return fact.how != "share" and "share" not in fact.measure
    if (
        fact.is_change
        and not claim.direction
        and (_SHARE.search(claim.before) or claim.after.startswith(" of "))
    ):
        return False
    if "÷" in fact.measure:
        is_about_totals = AMOUNT_WORDS.search(claim.sentence) and not COUNT_WORDS.search(claim.sentence)
        return not is_about_totals or bool(_AVERAGE.search(claim.sentence))
    # In "revenue reached 5 billion, 2% ahead of last year", the second clause has no subject of its own.
    words = claim.clause if len(claim.before.split()) > 1 else claim.sentence
    kind = facts.unit_of(fact.measure)
    if kind == COUNT and (not fact.base or fact.base.measure == fact.measure):
        return bool(COUNT_WORDS.search(words) or not AMOUNT_WORDS.search(words.replace("sales", "")))
    is_money = kind in reading.CURRENCIES.values()
    return not is_money or not COUNT_WORDS.search(claim.clause) or bool(AMOUNT_WORDS.search(words))


def _has_labels(claim: Claim, fact: Fact) -> bool:
    both = fact.labels | fact.base.labels if fact.base else fact.labels
    is_movement = claim.direction and not claim.is_comparison and fact.base and fact.time_order(fact.base)
    if not facts.fits(claim.owners, fact.labels if is_movement or fact.how == "share" else both):
        return False
    is_summary = fact.how in ("total", "mean", "count") or claim.heading or claim.direction
    is_whole = _WHOLE.search(claim.clause) or claim.before.endswith("of ")
    if is_summary and not is_whole and not _AVERAGE.search(claim.clause):
        # A figure of several together is not that of the one that stands beside it.
        is_beside = any(owner.name in claim.clause for owner in claim.owners if owner.dimension not in TIME)
        if is_beside and _holds_others(fact, claim.owners):
            return False
    if fact.base and fact.how == "share":  # A share "of April's fees" is not one of all months' fees.
        others = fact.base.labels - claim.references
        if fact.base.key < fact.key and dict(others).keys() & dict(claim.references & fact.key).keys():
            return False
    return not fact.base or fact.base.measure != fact.measure or facts.fits(claim.references, both)


def _holds_others(fact: Fact, named: Labels) -> bool:
    """Whether the fact also covers the neighbours of what is named, as a total of all regions does."""
    return bool(dict(fact.labels - named).keys() & dict(named).keys() - set(TIME))


def _has_direction(claim: Claim, fact: Fact) -> bool:
    """Whether the sign agrees, and a change goes forward in time or from the base that the text names."""
    agrees = fact.value * claim.direction >= 0
    if not claim.direction or not fact.base or fact.how != "change":
        has_minus = claim.figure.value < 0 and fact.unit == PERCENT and fact.how != "text"
        return agrees or not (fact.is_change or has_minus)
    only_base, only_own = fact.base.labels - fact.labels, fact.labels - fact.base.labels
    if claim.references & only_base and not claim.references & only_own:
        return agrees
    is_ordered_by_text = claim.is_comparison and (claim.owners or claim.references)
    if fact.time_order(fact.base) and not is_ordered_by_text:
        return agrees and fact.time_order(fact.base) > 0
    is_reversed = claim.references & only_own or (claim.owners & only_base and not claim.owners & only_own)
    return agrees and not (is_reversed and not claim.references & only_base)


def _without(labels: Labels, *dimensions: str) -> Labels:
    return frozenset(label for label in labels if label.dimension not in dimensions)


def _is_qualified(text: str) -> bool:
    return bool(_QUALIFIED.search(text) or _DENYING.search(text))


def _earlier(fact: Fact, series: list[Fact]) -> list[Fact]:
    """What a period is compared with when the text does not say: the one before, and a year before."""
    earlier = series[: series.index(fact)]
    return earlier[-1:] + [each for each in earlier if dict(each.key ^ fact.key).keys() == {"year"}][-1:]


def _parts(series: list[Fact], axis: str, namings: list[Labels], sentence: str) -> list[list[Fact]]:
    """The members of a series that a sentence may add up: those it names, the others, or the first few."""
    parts = []
    for labels in namings:
        named = frozenset(label for label in labels if facts.axis_of(label) == axis)
        keys = {fact.key for fact in series if named & fact.key and facts.fits(named, fact.key)}
        parts.append([fact for fact in series if fact.key in keys])
        if reading.OTHERS.search(sentence):
            parts.append([fact for fact in series if fact.key not in keys])
    counts = [
        int(few) if few.isdigit() else COUNTING.index(few) + 2 for few in _FEW.findall(sentence.lower())
    ]
    for count in range(2, 40) if _RUNNING.search(sentence) else counts:
        for order in (series, sorted(series, key=abs)):
            parts += [order[:count], order[-count:]]
    return [part for part in parts if 1 < len(part) < len(series)]


def _doubt(figure: Figure, reason: str) -> Doubt:
    return Doubt(figure.text, figure.start, figure.end, f"“{figure.text}” {reason}")


def _word_doubt(word: re.Match[str], offset: int, reason: str) -> Doubt:
    return Doubt(word[0], offset + word.start(), offset + word.end(), f"“{word[0]}” {reason}")
