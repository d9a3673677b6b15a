"""What the tools' results say: each value with its labels, and what a pivot table would make of them."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import combinations, permutations
from typing import Any, NamedTuple

from lib.figures import reading
from lib.figures.reading import MONTHS, PERCENT, TIME, Label, Labels, Names, periods_in, stems, wording

MAX_SOURCE_CHARACTERS = 300_000
MAX_TABLE_CHARACTERS = 10_000
MAX_GROUPED_CELLS = 30_000
MAX_TABLES_APART = 12
MAX_LABEL_CHARACTERS = 60
MAX_DEPTH = 10
# A smaller number in both a call and its result, such as a LIMIT, is more likely chance than an echo.
SMALLEST_ECHO = 10_000
COUNT = "count"
# The ways to group rows by time: not at all, by year, by a year's quarters, by month over all years...
PERIODS = [(), ("year",), *(("year", part) for part in TIME[1:4]), ("month",), ("year", "month", "day")]

COUNT_WORDS = wording(
    "count, cnt, n, num, number, qty, quantity, units, items, orders, customers, stock, volume, đơn"
)
AMOUNT_WORDS = wording(
    r"value, worth, revenue, price, amount, sales, spen[dt], cost, av(?:era)?g\w*, per, doanh thu"
)
_UNIT_WORDS = {"pct", "percent", *reading.CURRENCIES}
_NOUNS = (
    "market seller sales revenue average with at in on for of was is by với là về trong month quarter year"
)
_PERCENT_WORDS = wording("pct, percent, percentage, share, rate, ratio, margin")
_CHANGE_WORDS = wording("change, chg, growth, diff, difference, delta, mom, yoy, qoq")
EARLIER_WORDS = wording("prev, previous, prior, last, old, before")
_SQL_CONSTANT = re.compile(
    r"(?:select|,)\s*'?-?([\d.]+)%?'?\s*(?:as\b|from\b|union\b|;|$)|select\s+([\d.]+)\s*,", re.IGNORECASE
)

Record = dict[str, Any]


@dataclass(frozen=True)
class Source:
    """A tool's result with the arguments of its call, or any other text that can be trusted."""

    result: str
    arguments: Mapping[str, Any] = field(default_factory=dict)
    failed: bool = False


class Fact(NamedTuple):
    """A value that the data holds or implies."""

    value: float
    measure: str = ""  # The column that it comes from.
    unit: str = ""  # "%", "times", "count", a currency, or "" if the column's name does not say.
    key: Labels = frozenset()  # The labels that set it apart from its neighbours.
    labels: Labels = frozenset()  # The labels of all the rows behind it.
    how: str = ""  # Such as "total", "mean", "share" or "change". "" is a cell, "text" a number in prose.
    base: "Fact | None" = None  # What a share is of, or a change is from.
    members: "tuple[Fact, ...]" = ()  # What was added up, if it was only some of the rows.

    def __abs__(self) -> float:
        return abs(self.value)

    @property
    def is_amount(self) -> bool:
        """Whether it can be added up, and be part of a whole."""
        return self.how in ("", "total", "text") and self.unit != PERCENT

    @property
    def is_change(self) -> bool:
        return self.how == "change" or self.value < 0 or bool(_CHANGE_WORDS.search(self.measure))

    def is_like(self, other: "Fact") -> bool:
        """Whether it makes sense to compare the two. Where the units are unknown, their sizes must tell."""
        units = {self.unit, other.unit}
        is_same_unit = len(units) == 1 or ("" in units and PERCENT not in units)
        if COUNT in units and any(
            each.unit != COUNT and AMOUNT_WORDS.search(each.measure) for each in (self, other)
        ):
            return False
        return is_same_unit and abs(self.value) / 10_000 < abs(other.value) < abs(self.value) * 10_000

    def time_order(self, other: "Fact") -> int:
        """1 if this is later than `other`, -1 if it is earlier, and 0 if their periods overlap."""
        by_name = bool(EARLIER_WORDS.search(other.measure)) - bool(EARLIER_WORDS.search(self.measure))
        for own, others in zip(shared_period([self.labels]), shared_period([other.labels]), strict=False):
            if own != others and own.dimension == others.dimension and not by_name:
                return 1 if own > others else -1
        return by_name

    def __str__(self) -> str:
        """Its value and what it is, such as "+4.2% (change of fees, Oslo, May 2031 against Apr 2031)"."""
        sign = "+" if self.how == "change" else ""
        places = 1 if self.unit == PERCENT else 0 if abs(self.value) >= 1000 or self.value % 1 == 0 else 2
        value = f"{self.value:{sign},.{places}f}{PERCENT * (self.unit == PERCENT)}"
        what, subject = self.column, self.subject
        if self.how not in ("", "text", "ratio") and not what.startswith(self.how):
            what = f"{self.how} of {what}"
        if self.base and self.base.measure != self.measure:
            what += f" against {self.base.column}"
        elif self.base and self.how != "share":
            base = self.base._replace(key=self.base.key - self.key).subject
            subject += f" against {base}" if base not in subject else ""
        about = ", ".join(part.strip() for part in (what, subject) if part)
        return f"{value} ({about})" if about else value

    @property
    def column(self) -> str:
        return " ".join(word for word in self.measure.split() if word not in _UNIT_WORDS)

    @property
    def subject(self) -> str:
        """Its labels in words, such as "North, Mar 2026"."""
        time = {dimension: int(name) for dimension, name in shared_period([self.labels])}
        period = [f"{part[0].upper()}{time[part]}" for part in ("quarter", "half") if part in time][:1]
        if "month" in time:
            period = [str(time.get("day", "")), MONTHS[time["month"] - 1]]
        names = sorted(label.name for label in self.key if label.dimension not in TIME)[:3]
        if self.members:
            members = [each._replace(key=each.key - self.key).subject.split(",")[0] for each in self.members]
            names.insert(0, " + ".join(members[:4]) + " + …" * (len(members) > 4))
        return ", ".join(filter(None, [*names, " ".join([*period, str(time.get("year", ""))]).strip()]))


class Row(NamedTuple):
    labels: Labels
    values: dict[str, float]


class Facts:
    """All that some sources say.

    `cells` are the values as given. `groups` hold totals and means by key, for each grouping of the rows.
    `series` are the facts that differ only along one axis, which is time or another dimension, in order.
    """

    def __init__(self, sources: list[Source], counts_partial_rows: bool) -> None:
        self.cells: list[Fact] = []
        self.groups: defaultdict[Labels, list[Fact]] = defaultdict(list)
        self.series: list[tuple[str, list[Fact]]] = []
        self.currencies: set[str] = set()
        self.criteria: set[float] = set()  # The numbers in the calls, such as a query's threshold.
        self.lines: set[str] = set()  # A line that an answer copies whole needs no check.
        self.cut_at: set[int] = set()  # How many rows the latest results had, if they were cut short.
        self.nouns = stems(_NOUNS)  # What the results are of: the names of their fields and columns.
        self.most_rows = 0
        self._dimensions: dict[str, str] = {}
        self._cells_left = MAX_GROUPED_CELLS
        tables = list(self._read(sources))
        self.names = Names(Label(dimension, name) for name, dimension in self._dimensions.items())
        alike = defaultdict(list)
        for rows, is_partial in tables:
            rows += self._unpivoted(rows)
            self._add_cells(rows)
            if counts_partial_rows or not is_partial:
                alike[frozenset(name for row in rows for name in [*row.values, *dict(row.labels)])].append(
                    rows
                )
        for same in alike.values():
            # One call for each quarter, say, makes one table of the year. Calls may overlap.
            merged = {(row.labels, *row.values.values()): row for rows in same for row in rows}
            for rows in [list(merged.values()), *same[:MAX_TABLES_APART]] if len(same) > 1 else same:
                self._group(rows)
        # A tool's own total names no rows. It stands for those that add up to it.
        totals = (fact for group in self.groups.values() for fact in group if fact.how == "total")
        self._wholes = {fact.value: fact for fact in totals if _is_only_dated(fact.key) and fact.value > 100}
        self.measures = {stems(name) for name in {fact.measure for fact in self.cells} if name}
        self.nouns |= stems(" ".join({fact.measure for fact in self.groups[frozenset()]}))

    def with_its_rows(self, fact: Fact) -> Fact:
        """A cell such as `total_fees`, with the labels of the rows that it adds up."""
        whole = self._wholes.get(fact.value)
        if not whole or fact.how not in ("", "total") or not _is_only_dated(fact.labels):
            return fact
        names = frozenset(label for label in whole.labels if label.dimension not in TIME)
        return fact._replace(measure=whole.measure, labels=fact.labels | names, how="total")

    def _read(self, sources: list[Source]) -> Iterator[tuple[list[Row], bool]]:
        """Give each table, and whether it was cut short. Newest first, so a limit drops the oldest."""
        room = MAX_SOURCE_CHARACTERS
        for age, source in enumerate(reversed(sources)):
            text, call = source.result[: max(room, 0)], " ".join(map(str, source.arguments.values()))[:10_000]
            room -= len(text)
            self.currencies.update(reading.currencies_in(text))
            self.nouns |= stems(" ".join(set(re.findall(r'"(\w+)":', text))))
            self.criteria.update(abs(figure.value) for figure in reading.figures_in(call))
            self.lines.update([] if source.failed else map(str.strip, text.splitlines()))
            if re.match(r"(?is)\s*(select|with)\b(?!.*\bfrom\b)", call):
                continue  # A query that reads no table gives back only what the model put in.
            is_partial = bool(re.search(r'"truncated": ?true', text))
            # A condition such as `day >= '2026-03'` names a period that the rows are not limited to.
            period = shared_period(
                [] if re.search("[<>]", call) else [each.labels for each in periods_in(call)]
            )
            echoes = _echoes(call, source.failed)
            for records, inner_period in _tables_in(_parsed(text), period):
                if len(records) > 1:
                    self.cut_at.update([len(records)] if is_partial and age < 3 else [])
                    self.most_rows = max(self.most_rows, len(records))
                yield self._rows(records, inner_period, echoes), is_partial

    def _rows(self, records: list[Record], period: Labels, echoes: set[float]) -> list[Row]:
        """Sort each record's cells into labels and values. Columns that share a label are one dimension."""
        columns = defaultdict(list)
        for record in records:
            for column, cell in record.items():
                columns[column].append(cell)
        readers = {}
        for column, cells in columns.items():
            name = " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", column))).lower()
            known = (self._dimensions.get(cell) for cell in cells if isinstance(cell, str))
            if not all(isinstance(cell, int | float) and abs(cell) in echoes for cell in cells):
                readers[column] = name, next(filter(None, known), f"{name} #{sorted(columns)}")
        rows = []
        for record in records:
            labels, values = dict(period) | dict(_period_of(record)), {}
            for column in filter(readers.__contains__, record):
                (name, dimension), cell = readers[column], record[column]
                if isinstance(cell, str) and not _period_of({name: cell}):
                    self.cells += [fact for fact in _numbers_in(cell) if abs(fact.value) not in echoes]
                    if name and 0 < len(cell) <= MAX_LABEL_CHARACTERS and not cell.endswith("."):
                        labels[self._dimensions.setdefault(cell, dimension)] = cell
                elif type(cell) in (int, float) and abs(cell) < 1e30 and not _period_of({name: cell}):
                    values[name] = cell
            rows.append(Row(frozenset(map(Label._make, labels.items())), values))
        return rows

    def _add_cells(self, rows: list[Row]) -> None:
        for labels, values in rows:
            for name, value in values.items():
                # A row's period is not that of its previous value, and a lone change is between two periods.
                is_timeless = EARLIER_WORDS.search(name) or (len(rows) == 1 and _CHANGE_WORDS.search(name))
                own = frozenset(each for each in labels if axis_of(each) != "time") if is_timeless else labels
                self.cells.append(Fact(value, name, unit_of(name), own, own))

    def _unpivoted(self, rows: list[Row]) -> list[Row]:
        """Move a column such as `revenue_2025` or `returned_orders` into rows of its own, with that label."""
        moved = []
        for name in sorted({name for row in rows for name in row.values}):
            mentions = self.names.find(re.sub(r"(\d{4}) (\d\d)\b", r"\1-\2", name).replace("may", "May"))
            labels = reading.labels_of(mentions)
            if 0 < len(labels) == len(dict(labels)):
                measure = f"{name[: mentions[0].start]} {name[mentions[-1].end :]}".strip() or "figure"
                for row in (row for row in rows if name in row.values):
                    both = dict(row.labels) | dict(_with_longer_periods(labels))
                    moved.append(
                        Row(frozenset(map(Label._make, both.items())), {measure: row.values.pop(name)})
                    )
        return moved

    def _group(self, rows: list[Row]) -> None:
        """Group the rows by up to two dimensions, and by each length of period."""
        names = defaultdict(set)
        for dimension, name in {label for row in rows for label in row.labels}:
            names[dimension].add(name)
        for dimension, distinct in names.items():
            self.groups[frozenset()].append(Fact(len(distinct), dimension.split(" #")[0], COUNT, how="count"))
        others = sorted(names.keys() - TIME)
        repeating = [name for name in others if 1 < len(names[name]) < len(rows)]
        periods = sorted({tuple(part for part in parts if len(names[part]) > 1) for parts in PERIODS})
        size = sum(len(row.values) + 1 for row in rows)
        for dimensions in [(), *combinations(others, 1), *combinations(repeating, 2)]:
            for period in periods:
                if self._cells_left > 0 or not dimensions + period:
                    self._cells_left -= size
                    self._group_by(rows, dimensions + period)

    def _group_by(self, rows: list[Row], dimensions: tuple[str, ...]) -> None:
        groups = defaultdict(list)
        for row in rows:
            labels = dict(row.labels)
            if all(dimension in labels for dimension in dimensions):
                groups[tuple(Label(dimension, labels[dimension]) for dimension in dimensions)].append(row)
        series = defaultdict(list)
        for key in sorted(groups):
            facts = list(_summaries(frozenset(key), groups[key]))
            self.groups[frozenset(key)] += facts
            for axis in dict.fromkeys(map(axis_of, key)):
                others = tuple(label for label in key if axis_of(label) != axis)
                for fact in (fact for fact in facts[1:] if not EARLIER_WORDS.search(fact.measure)):
                    series[axis, others, fact.measure, fact.how == "mean"].append(fact)
        self.series += [(axis, facts) for (axis, *_), facts in series.items() if len(facts) > 1]


def axis_of(label: Label) -> str:
    return "time" if label.dimension in TIME else label.dimension


def _is_only_dated(labels: Labels) -> bool:
    return all(label.dimension in TIME for label in labels)


def fits(named: Labels, labels: Labels, but_for: str = "") -> bool:
    """Whether, in each dimension that both have, they share a label."""
    disputed = {label.dimension for label in named if axis_of(label) != but_for} - dict(named & labels).keys()
    return not disputed or not any(label.dimension in disputed for label in labels)


@lru_cache(maxsize=1024)
def unit_of(column: str) -> str:
    """Tell from a column's name whether it holds percentages, money or counts. Often it does not say."""
    if _PERCENT_WORDS.search(column):
        return PERCENT
    is_count = COUNT_WORDS.search(column) and not AMOUNT_WORDS.search(column)
    return next(iter(reading.currencies_in(column)), COUNT if is_count else "")


def combined(facts: list[Fact], how: str = "total") -> Fact:
    """Add facts up, or take their mean."""
    value = sum(fact.value for fact in facts) / (len(facts) if how == "mean" else 1)
    key = frozenset.intersection(*(fact.key for fact in facts))
    labels = frozenset().union(*(fact.labels for fact in facts))
    return Fact(value, facts[0].measure, facts[0].unit, key, labels, how, members=tuple(facts))


def comparisons(fact: Fact, base: Fact, with_share: bool = True) -> list[Fact]:
    """How `fact` compares with `base`: the difference, and then as a percentage, a multiple and a share."""
    results = [("change", fact.unit, fact.value - base.value)] if fact is not base else []
    if results and base.value > 0 and fact.unit != PERCENT:
        ratio = fact.value / base.value
        results += [("change", PERCENT, 100 * ratio - 100), ("multiple", "times", ratio)]
        results += [("share", PERCENT, 100 * ratio)] if with_share else []
    return [fact._replace(value=value, unit=unit, how=how, base=base) for how, unit, value in results]


def shared_period(periods: Iterable[Labels]) -> tuple[Label, ...]:
    """The shortest period that holds all of `periods`, from its year down."""
    labels = frozenset().union(*map(_with_longer_periods, periods))
    shared: list[Label] = []
    for dimension in TIME:
        found = [label for label in labels if label.dimension == dimension]
        if len(found) > 1:
            break
        shared += found
    return tuple(shared)


def _summaries(key: Labels, rows: list[Row]) -> Iterator[Fact]:
    """One group's count, then its totals and means, and such ratios and products as revenue per order."""
    labels = frozenset().union(*(row.labels for row in rows))
    yield Fact(len(rows), "rows", COUNT, key, labels, "count")
    totals = []
    for name in dict.fromkeys(name for row in rows for name in row.values if "id" not in name.split()):
        values = [row.values[name] for row in rows if name in row.values]
        total = Fact(sum(values), name, unit_of(name), key, labels, "total" if len(values) > 1 else "")
        if _CHANGE_WORDS.search(name) or (EARLIER_WORDS.search(name) and len(values) < len(rows)):
            continue  # A sum of changes, or of some rows' previous values, means nothing.
        if total.unit != PERCENT and not EARLIER_WORDS.search(name):
            totals.append(total)
        yield from [total, total._replace(value=total.value / len(values), how="mean")][: len(values)]
    for amount, count in permutations(totals[:5], 2):
        if count.unit in (COUNT, "") and amount.value > count.value > 0:
            name, per = amount.measure, count.measure
            yield amount._replace(value=amount.value / count.value, measure=f"{name} ÷ {per}", how="ratio")
            if "price" in name:
                product = sum(row.values.get(name, 0) * row.values.get(per, 0) for row in rows)
                yield amount._replace(value=product, measure=f"{name} × {per}", how="total")


def _parsed(text: str) -> Any:
    """Read JSON as JSON, in which [125,300] is two numbers. Anything else is Markdown."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def _tables_in(data: Any, period: Iterable[Label], depth: int = 0) -> Iterator[tuple[list[Record], Labels]]:
    """Find the lists of records at any depth, each with the period that the fields around it name."""
    match data:
        case str():
            yield [{"": data}], frozenset()
        case {"columns": list(columns), "rows": list(rows)} if all(isinstance(row, list) for row in rows):
            names = [
                f"{name} {index}" if name in columns[:index] else str(name)
                for index, name in enumerate(columns)
            ]
            records = [dict(zip(names, row, strict=False)) for row in rows]
            yield from _tables_in({**data, "columns": None, "rows": records}, period, depth)
        case _ if depth < MAX_DEPTH:
            items = data if isinstance(data, list) else [data]
            records = [item if isinstance(item, dict) else {"value": item} for item in items]
            yield records, frozenset(period)
            for record in records:
                for cell in record.values():
                    if isinstance(cell, dict | list):
                        yield from _tables_in(cell, _period_of(record) or period, depth + 1)


@lru_cache(maxsize=32)  # The same system prompt stands behind every answer.
def _numbers_in(text: str) -> tuple[Fact, ...]:
    """The figures of a text, such as a script's report, without their labels."""
    figures = [(figure, figure.percent) for figure in reading.quantities_in(text)]
    if figures and "|" in text:  # In a table, a heading may give the scale or the percent sign.
        claims = reading.claims_in(reading.lines_in(text[:MAX_TABLE_CHARACTERS]), Names([]))
        figures += [(claim.figure, claim.unit == PERCENT) for claim in claims if claim.heading]
    facts: list[Fact] = []
    for figure, is_percent in figures:
        facts += [Fact(value, unit=PERCENT * is_percent, how="text") for value, _ in figure.readings]
    return tuple(facts)


def _period_of(record: Record) -> tuple[Label, ...]:
    """The period that a record's cells name, as "2026-03" does, or as 3 does in a column named month."""
    periods = []
    for column, cell in record.items():
        if type(cell) is str or (type(cell) is int and column in ("year", "month", "quarter")):
            text = str(cell)[:30]
            if text.isdigit() and len(text) < 3 and column in ("month", "quarter"):
                text = ("tháng " if column == "month" else "Q") + str(int(text))
            text = re.sub(r"[T ]\d\d:.*", "", text).replace("-Q", " Q").replace("-H", " H")
            periods += [each.labels for each in periods_in(text) if each.end - each.start == len(text)]
    return shared_period(periods) if periods else ()


@lru_cache(maxsize=1024)
def _with_longer_periods(labels: Labels) -> Labels:
    """March is also in the first quarter and the first half."""
    more = set(labels)
    for short, long, length in [("month", "quarter", 3), ("quarter", "half", 2)]:
        more |= {Label(long, f"{(int(name) - 1) // length + 1:02}") for part, name in more if part == short}
    return frozenset(more)


def _echoes(call: str, failed: bool) -> set[float]:
    """The numbers that a result may only be repeating: a made-up argument does not come back as data."""
    sent = {abs(figure.value) for figure in reading.figures_in(call)}
    constants = {
        abs(figure.value)
        for found in _SQL_CONSTANT.findall(call)
        for figure in reading.figures_in("".join(found))
    }
    return constants | {value for value in sent if failed or value >= SMALLEST_ECHO}
