"""Charts, drawn by matplotlib as SVG whose text takes the page's colour."""

import io
import logging
import re
import warnings
from collections.abc import Callable, Iterable, Mapping
from math import ceil
from typing import TYPE_CHECKING, Any

from lib.classroom.show.display import Display, entry, is_number, record, render, safe_text
from lib.errors import WorkshopError, listing

if TYPE_CHECKING:
    from matplotlib.axes import Axes

COLOURS = ["#3b82f6", "#e08600", "#16a34a", "#a855f7", "#ef4444", "#0d9488", "#db2777", "#888888"]
MOST_BARS = 40
MOST_TICKS = 8
LONGEST_LABEL = 50
# matplotlib knows no `currentColor`, so this one stands in for it until the SVG is written.
INK = "#010203"
STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.alpha": 0.15,
    **dict.fromkeys(["text.color", "axes.edgecolor", "grid.color", "xtick.color", "ytick.color"], INK),
}


def line_chart(rows: Iterable[Any], *, x: str, y: str, by: str | None = None, title: str = "") -> Display:
    """Field `y` against field `x`, with a line for each value of field `by`."""
    lines: dict[str, dict[Any, float]] = {}
    for row in map(record, rows):
        line = lines.setdefault(str(_field(row, by)) if by else y, {})
        if _field(row, x) in line:
            raise WorkshopError(
                f"Several rows have {x} {row[x]!r:.80}. Name the field that parts them in by=."
            )
        line[row[x]] = _number(_field(row, y))
    shown = dict(list(lines.items())[: len(COLOURS)])
    steps = sorted({step for line in shown.values() for step in line})
    places = {step: step if is_number(step) else index for index, step in enumerate(steps)}

    def draw(axes: "Axes") -> None:
        drawn = []
        for line, colour in zip(shown.values(), COLOURS, strict=False):
            points = sorted((places[step], value) for step, value in line.items())
            drawn += axes.plot(
                *zip(*points, strict=True), color=colour, marker="." if len(points) < 60 else ""
            )
        ticks = steps[:: ceil(len(steps) / MOST_TICKS)]
        axes.set_xticks([places[step] for step in ticks], [safe_text(step, LONGEST_LABEL) for step in ticks])
        axes.update_datalim([(places[steps[0]], 0)])
        axes.autoscale_view()
        axes.yaxis.set_major_formatter(lambda value, _: _short(value))
        axes.grid(axis="y")
        names = [safe_text(name, LONGEST_LABEL) for name in shown]
        axes.legend(drawn, names, frameon=False, loc="upper left", bbox_to_anchor=(1, 1))

    summary = f"Line chart of {y} by {x}: {', '.join(shown)}"
    return _chart(draw, 3, title or f"{y} by {x}", summary, len(shown), len(lines))


def bar_chart(values: Mapping[str, float], *, title: str = "", unit: str = "") -> Display:
    """A bar for each label."""
    shown = [
        (safe_text(label, LONGEST_LABEL), _number(value)) for label, value in list(values.items())[:MOST_BARS]
    ]
    amounts = [f"{entry(value)} {safe_text(unit, LONGEST_LABEL)}".strip() for _, value in shown]

    def draw(axes: "Axes") -> None:
        bars = axes.barh(range(len(shown)), [value for _, value in shown], height=0.6, color=COLOURS[0])
        axes.bar_label(bars, amounts, padding=4)
        axes.set_yticks(range(len(shown)), [label for label, _ in shown])
        axes.invert_yaxis()
        axes.margins(x=0.2)
        axes.set_xticks([])
        axes.spines["bottom"].set_visible(False)

    said = (f"{label}: {amount}" for (label, _), amount in zip(shown, amounts, strict=True))
    return _chart(draw, 0.2 + 0.35 * len(shown), title, "; ".join(said), len(shown), len(values))


def _field(row: Mapping[str, Any], name: str) -> Any:
    if name not in row:
        raise WorkshopError(f"A row has no field {name!r:.80}. It has: {listing(row)}.")
    return row[name]


def _number(value: Any) -> float:
    if not is_number(value):
        raise WorkshopError(f"A chart needs numbers, and got {safe_text(repr(value), 80)}.")
    return value if isinstance(value, int) else float(value)


def _short(value: float) -> str:
    for size, word in ((1e12, "trillion"), (1e9, "billion"), (1e6, "million")):
        if abs(value) >= size:
            return f"{value / size:g} {word}"
    return f"{value:,g}"


def _chart(
    draw: Callable[["Axes"], None], height: float, title: str, summary: str, shown: int, total: int
) -> Display:
    if not total:
        return render("note", text="There is no data to draw.", tone="warn")
    return render(
        "chart", svg=Display(_svg(draw, height)), title=title, summary=summary, left_out=total - shown
    )


def _svg(draw: Callable[["Axes"], None], height: float) -> str:
    # On first use matplotlib would report that it builds its font cache, and where.
    logging.getLogger("matplotlib").setLevel(logging.ERROR)
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    picture = io.StringIO()
    with rc_context(STYLE), warnings.catch_warnings():
        # It warns of each letter that its font lacks, but the browser draws the text, in its own fonts.
        warnings.simplefilter("ignore", UserWarning)
        figure = Figure(figsize=(7, height))
        draw(figure.add_subplot())
        no_metadata = dict.fromkeys(["Creator", "Date", "Format", "Type"])
        figure.savefig(picture, format="svg", transparent=True, bbox_inches="tight", metadata=no_metadata)
    svg = picture.getvalue()
    # Its one style rule is for `*`, which would reach the whole page.
    svg = re.sub(r"<style.*?</style>", "", svg[svg.index("<svg") :], flags=re.DOTALL)
    return svg.replace(INK, "currentColor")
