"""What the tools' results say: each value with its labels, and what a person would work out from them."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import combinations, permutations
from typing import Any, NamedTuple

from lib.figures.reading import (
    MONTHS,
    PERCENT,
    TIME,
    Label,
    Labels,
    Names,
    currencies_in,
    figures_in,
    labels_of,
    lines_in,
    periods_in,
    scale_in,
    stems,
    wording,
)

MAX_SOURCE_CHARACTERS = 1_000_000
MAX_GROUPED_CELLS = 150_000
MAX_LABEL_CHARACTERS = 60
# A smaller number in both a call and its result, such as a LIMIT, is more likely chance than an echo.
SMALLEST_ECHO = 10_000
COUNT = "count"
# The ways to group rows by time: not at all, by year, by a year's quarters, by month over all years...
PERIODS = [
    (),
    ("year",),
    *(("year", part) for part in TIME[1:4]),
    ("quarter",),
    ("month",),
    ("year", "month", "day"),
]

_PERCENT_COLUMN = wording("%|pct|percent|percentage|share|rate|ratio|margin")
_COUNT_COLUMN = wording("count|cnt|n|num|number|qty|quantity|units|orders|stock")
_AMOUNT_COLUMN = wording("value|revenue|price|amount|sales|spent|spend|cost|avg|per")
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
    """A value that the data holds or implies.

    `key` holds the labels that set it apart from its neighbours, and `labels` those of all the rows behind
    it. `how` is "" for a value as the tool gave it. A share or a change also has the `base` that it is of.
    """

    value: float
    measure: str = ""
    unit: str = ""
    key: Labels = frozenset()
    labels: Labels = frozenset()
    how: str = ""
    base: "Fact | None" = None

    def __str__(self) -> str:
        number = f"{self.value:,.0f}" if abs(self.value) >= 1000 else f"{round(self.value, 2):g}"
        if self.unit == PERCENT:
            number = f"{self.value:{'+' if self.how == 'change' else ''}.1f}%"
        against = (
            f" against {self.base.subject}" if self.base and self.base.subject and self.how != "share" else ""
        )
        what = " ".join(filter(None, [self.how and f"{self.how} of", self.measure]))
        return f"{number} ({': '.join(filter(None, [self.subject + against, what]))})".removesuffix(" ()")

    @property
    def subject(self) -> str:
        """Its labels in words, such as "North, Mar 2026"."""
        time = dict(label for label in self.key if label.dimension in TIME)
        names = sorted(label.name for label in self.key if label.dimension not in TIME)[:3]
        parts = [f"{part[0].upper()}{int(time[part])}" for part in ("half", "quarter") if part in time]
        if "month" in time:
            parts = [time.get("day", ""), MONTHS[int(time["month"]) - 1]]
        return ", ".join(filter(None, [*names, " ".join([*parts, time.get("year", "")]).strip()]))


class Row(NamedTuple):
    labels: Labels
    values: dict[str, float]


class Facts:
    """All that some sources say. A series is the facts that differ in one dimension only, or only in time."""

    def __init__(self, sources: Iterable[Source], counts_partial_rows: bool) -> None:
        self.all: list[Fact] = []
        self.series: list[tuple[str, list[Fact]]] = []
        self.currencies: set[str] = set()
        self.is_truncated = False
        self.most_rows = 0
        self._dimensions: dict[str, str] = {}
        self._cells_left = MAX_GROUPED_CELLS
        tables = self._read(list(sources))
        self.names = Names(Label(dimension, name) for name, dimension in self._dimensions.items())
        alike: defaultdict[frozenset[str], list[list[Row]]] = defaultdict(list)
        for rows, is_partial in tables:
            rows = self._unpivoted(rows)
            for row in rows:
                self.all += [
                    Fact(value, name, unit_of(name), row.labels, row.labels)
                    for name, value in row.values.items()
                ]
            if counts_partial_rows or not is_partial:
                shape = {name for row in rows for name in [*row.values, *dict(row.labels)]}
                alike[frozenset(shape)].append(rows)
        for same in alike.values():
            # One call for each quarter, say, makes one table of the year. Calls may overlap.
            merged = {(row.labels, *row.values.values()): row for rows in same for row in rows}
            for rows in [list(merged.values()), *same] if len(same) > 1 else same:
                self._add_groups(rows)

    def _read(self, sources: list[Source]) -> list[tuple[list[Row], bool]]:
        """Read the newest sources first, so that it is the oldest that a limit leaves out."""
        tables: list[tuple[list[Row], bool]] = []
        room = MAX_SOURCE_CHARACTERS
        for source in reversed(sources):
            text, call = source.result[:room], " ".join(map(str, source.arguments.values()))
            room -= len(text)
            self.currencies.update(currencies_in(text))
            if re.match(r"\s*(select|with)\b", call, re.IGNORECASE) and not re.search(r"(?i)\bfrom\b", call):
                continue  # A query that reads no table gives back only what the model put in.
            is_partial = bool(re.search(r'"truncated": ?true', text))
            # A condition such as `day >= '2026-03'` names a period that the rows are not limited to.
            periods = [] if re.search("[<>]", call) else [each.labels for each in periods_in(call)]
            for records, period in _tables_in(_parsed(text), _shared_period(periods)):
                if len(records) > 1 and not self.most_rows:
                    self.is_truncated = is_partial
                self.most_rows = max(self.most_rows, len(records) if len(records) > 1 else 0)
                tables.append((self._rows(records, period, _echoes(call, source.failed)), is_partial))
        return tables

    def _rows(self, records: list[Record], period: Labels, echoes: set[float]) -> list[Row]:
        rows = [Row(frozenset(), {}) for _ in records]
        labels: list[set[Label]] = [set() for _ in records]
        dates: list[list[Labels]] = [[] for _ in records]
        for column in dict.fromkeys(name for record in records for name in record):
            name = re.sub(r"[\W_]+(?<!%)|(?<=[a-z])(?=[A-Z])", " ", column).strip().lower()
            cells = [record.get(column) for record in records]
            if all(isinstance(cell, int | float) and abs(cell) in echoes for cell in cells):
                continue
            known = (
                self._dimensions[cell] for cell in cells if isinstance(cell, str) and cell in self._dimensions
            )
            dimension = next(known, f"{name} {len(self._dimensions)}")
            for index, cell in enumerate(cells):
                date = _period_of(cell, name)
                cell = name if cell is True and name != "truncated" else cell
                if date:
                    dates[index].append(date)
                elif isinstance(cell, str):
                    found = [each for each in figures_in(cell) if abs(each.value) not in echoes]
                    for figure in found:
                        unit = PERCENT if figure.percent else ""
                        self.all += [Fact(value, unit=unit, how="mention") for value, _ in figure.readings]
                    if 0 < len(cell) <= MAX_LABEL_CHARACTERS and name:
                        labels[index].add(Label(self._dimensions.setdefault(cell, dimension), cell))
                elif isinstance(cell, int | float) and not isinstance(cell, bool) and abs(cell) < 1e30:
                    rows[index].values[name] = cell
        for index, row in enumerate(rows):
            time = dict(period) | dict(_shared_period(dates[index]))
            rows[index] = Row(frozenset(labels[index]) | {Label(*part) for part in time.items()}, row.values)
        return rows

    def _unpivoted(self, rows: list[Row]) -> list[Row]:
        """Make a column such as `revenue_2025` or `returned_orders` a row with that label."""
        columns = {}
        for name in {name for row in rows for name in row.values}:
            mentions = self.names.find(re.sub(r"(\d{4}) (\d\d)\b", r"\1-\2", name).replace("may", "May"))
            measure = name
            for mention in reversed(mentions):
                measure = measure[: mention.start] + measure[mention.end :]
            labels = labels_of(mentions)
            if len(dict(labels)) == len(labels) > 0:
                columns[name] = _with_longer_periods(labels), " ".join(measure.split()) or "value"
        extra = []
        for row in rows:
            for name, (labels, measure) in columns.items():
                if name in row.values:
                    extra.append(
                        Row(
                            frozenset(map(Label._make, (dict(row.labels) | dict(labels)).items())),
                            {measure: row.values[name]},
                        )
                    )
        return rows + extra

    def _add_groups(self, rows: list[Row]) -> None:
        """Group the rows as a pivot table would: by up to two dimensions, and by each length of period."""
        names = defaultdict(set)
        for label in {label for row in rows for label in row.labels}:
            names[label.dimension].add(label.name)
        varying = sorted(name for name in names if name not in TIME)
        repeating = [name for name in varying if 1 < len(names[name]) < len(rows)]
        periods = {tuple(part for part in parts if len(names[part]) > 1) for parts in PERIODS}
        for dimension in [*varying, "year", "month", "day"]:
            if names[dimension]:
                self.all.append(
                    Fact(len(names[dimension]), dimension.rstrip("0123456789 "), COUNT, how="count")
                )
        for dimensions in [(), *((name,) for name in varying), *combinations(repeating, 2)]:
            for period in sorted(periods):
                self._cells_left -= sum(len(row.values) + 1 for row in rows) * 5
                if self._cells_left > 0 or not (dimensions or period):
                    self._add_grouping(rows, dimensions, period)

    def _add_grouping(self, rows: list[Row], dimensions: tuple[str, ...], period: tuple[str, ...]) -> None:
        groups = defaultdict(list)
        for row in rows:
            key = frozenset(label for label in row.labels if label.dimension in dimensions + period)
            if len(key) == len(dimensions + period):
                groups[key].append(row)
        series = defaultdict(list)
        for key in sorted(groups, key=_time_order):
            for fact in _summaries(key, groups[key]):
                self.all.append(fact)
                kind = fact.measure, fact.how == "mean"
                for axis in [*dimensions, *(["time"] if period else [])]:
                    others = frozenset(label for label in key if axis_of(label) != axis)
                    series[axis, others, kind].append(fact)
                if fact.how in ("", "total") and fact.unit != PERCENT:
                    series["measure", key, (fact.unit.replace(COUNT, ""), False)].append(fact)
        self.series += [(axis, facts) for (axis, _, _), facts in series.items() if len(facts) > 1]


def axis_of(label: Label) -> str:
    return "time" if label.dimension in TIME else label.dimension


def unit_of(column: str) -> str:
    """Tell from a column's name whether it holds percentages, money or counts. Often it does not say."""
    if _PERCENT_COLUMN.search(column):
        return PERCENT
    is_count = _COUNT_COLUMN.search(column) and not _AMOUNT_COLUMN.search(column)
    return next(iter(currencies_in(column)), COUNT if is_count else "")


def combined(facts: list[Fact], how: str = "total") -> Fact:
    """Add facts up, or take their mean."""
    value = sum(fact.value for fact in facts) / (len(facts) if how == "mean" else 1)
    key = frozenset.intersection(*(fact.key for fact in facts))
    return facts[0]._replace(
        value=value, key=key, labels=frozenset().union(*(fact.labels for fact in facts)), how=how
    )


def share(part: Fact, whole: Fact) -> Fact:
    return part._replace(
        value=100 * part.value / (whole.value or 1e-30), unit=PERCENT, how="share", base=whole
    )


def comparisons(fact: Fact, base: Fact) -> Iterator[Fact]:
    """How `fact` compares with `base`: the difference, and that as a percentage and as a multiple."""
    yield fact._replace(value=fact.value - base.value, how="change", base=base)
    if base.value and fact.unit != PERCENT:
        yield fact._replace(
            value=100 * (fact.value - base.value) / abs(base.value), unit=PERCENT, how="change", base=base
        )
        yield fact._replace(value=fact.value / base.value, unit="times", how="multiple", base=base)


def _summaries(key: Labels, rows: list[Row]) -> Iterator[Fact]:
    """One group's count, totals and means, and such ratios and products as revenue per order."""
    labels = frozenset().union(*(row.labels for row in rows))
    yield Fact(len(rows), "rows", COUNT, key, labels, "count")
    totals = []
    for name in dict.fromkeys(name for row in rows for name in row.values):
        values = [row.values[name] for row in rows if name in row.values]
        if "id" not in name.split():
            totals.append(
                Fact(sum(values), name, unit_of(name), key, labels, "total" if len(values) > 1 else "")
            )
            yield totals[-1]
            if len(values) > 1:
                yield totals[-1]._replace(value=sum(values) / len(values), how="mean")
    for amount, count in permutations([fact for fact in totals if fact.unit != PERCENT][:5], 2):
        if count.unit in (COUNT, "") and amount.value > count.value > 0:
            yield amount._replace(
                value=amount.value / count.value, measure=f"{amount.measure} ÷ {count.measure}", how="ratio"
            )
            if stems(amount.measure) & stems("price cost"):
                product = sum(
                    row.values.get(amount.measure, 0) * row.values.get(count.measure, 0) for row in rows
                )
                yield amount._replace(
                    value=product, measure=f"{amount.measure} × {count.measure}", how="total"
                )


def _time_order(key: Labels) -> list[tuple[int, str]]:
    return sorted(
        (TIME.index(each.dimension) if each.dimension in TIME else len(TIME), each.name) for each in key
    )


def _parsed(text: str) -> Any:
    """Read JSON as JSON, in which [125,300] is two numbers. Anything else is Markdown."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def _tables_in(data: Any, period: Labels, depth: int = 0) -> Iterator[tuple[list[Record], Labels]]:
    """Find the lists of records at any depth, each with the period that the fields around it name."""
    if isinstance(data, str):
        yield [{"": data}], frozenset()
        yield from ((records, frozenset()) for records in _markdown_tables(data))
    elif (
        isinstance(data, dict)
        and isinstance(data.get("columns"), list)
        and isinstance(data.get("rows"), list)
    ):
        columns = [
            f"{name}{'_' * data['columns'][:index].count(name)}" for index, name in enumerate(data["columns"])
        ]
        rows = [
            dict(zip(columns, row, strict=False)) if isinstance(row, list) else row for row in data["rows"]
        ]
        yield from _tables_in({**data, "columns": None, "rows": rows}, period, depth)
    elif depth < 10:
        records = [
            item if isinstance(item, dict) else {"value": item}
            for item in (data if isinstance(data, list) else [data])
        ]
        yield records, period
        for record in records:
            dates = [_period_of(cell, name) for name, cell in record.items()]
            inner = _shared_period([date for date in dates if date]) if any(dates) else period
            for cell in record.values():
                if isinstance(cell, dict | list):
                    yield from _tables_in(cell, inner, depth + 1)


def _markdown_tables(text: str) -> Iterable[list[Record]]:
    tables = defaultdict(list)
    for line in lines_in(text):
        record: Record = {}
        for heading, cell in zip(line.headings, line.pieces, strict=False):
            record[heading] = written = cell.text.strip(" *")
            figures = figures_in(written)
            if len(figures) == 1 and len(written) <= len(figures[0].text) + 4 and not periods_in(written):
                power = 0 if figures[0].has_scale else scale_in(heading)
                del record[heading]
                record[f"{heading} %" if figures[0].percent else heading] = figures[0].value * 10**power
        if record and not re.match(r"(?i)\W*(total|tổng)", line.text):
            tables[tuple(line.headings)].append(record)
    return tables.values()


def _period_of(cell: object, column: str) -> Labels:
    """The period that a cell names, as "2026-03" does, or as 3 does in a column named month."""
    if not isinstance(cell, str | int) or isinstance(cell, bool) or len(str(cell)) > 30:
        return frozenset()
    text = str(cell)
    for part, prefix in {"month": "T", "mo": "T", "mm": "T", "quarter": "Q", "qtr": "Q", "half": "H"}.items():
        text = prefix + text if column == part and text.isdigit() and len(text) < 3 else text
    if isinstance(cell, int) and text.isdigit() and column not in ("year", "yr", "y"):
        return frozenset()
    periods = periods_in(re.sub(r"[T ]\d\d:.*", "", text).replace("-Q", " Q").replace("-H", " H"))
    is_whole_cell = (
        len(periods) == 1 and periods[0].start == 0 and not text[periods[0].end :].lstrip("T ")[:1].isalpha()
    )
    return _with_longer_periods(periods[0].labels) if is_whole_cell else frozenset()


def _with_longer_periods(labels: Labels) -> Labels:
    """March is also in the first quarter and the first half."""
    time = dict(labels)
    if "month" in time:
        time["quarter"] = f"{(int(time['month']) + 2) // 3:02}"
    if "quarter" in time:
        time["half"] = f"{(int(time['quarter']) + 1) // 2:02}"
    return frozenset(map(Label._make, time.items()))


def _shared_period(periods: list[Labels]) -> Labels:
    """The shortest period that holds all of `periods`."""
    labels = frozenset().union(*map(_with_longer_periods, periods))
    shared: set[Label] = set()
    for dimension in TIME:
        found = {label for label in labels if label.dimension == dimension}
        if len(found) > 1:
            break
        shared |= found
    return frozenset(shared)


def _echoes(call: str, failed: bool) -> set[float]:
    """The numbers that a result may only be repeating: a made-up argument does not come back as data."""
    sent = {abs(figure.value) for figure in figures_in(call)}
    constants = {
        abs(figure.value) for found in _SQL_CONSTANT.findall(call) for figure in figures_in("".join(found))
    }
    return constants | {value for value in sent if failed or value >= SMALLEST_ECHO}
