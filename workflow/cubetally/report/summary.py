"""The figure of a table with nothing to lay along an axis: its numbers, or a line for each variable."""

import math
from typing import TypeVar

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cubetally.errors import counted
from cubetally.report.choice import Chart
from cubetally.report.measures import Measure, band_name, banded, statistic_of
from cubetally.report.style import COLOURS, MUTED, RULE
from cubetally.report.wording import number, shortened, value_at, with_units
from cubetally.tables.table import Column

MOST_CARDS = 24
CARDS_ACROSS = 4
MOST_VARIABLES = 40
FEW_VARIABLES = 12
MOST_NUMBERS = 6

Item = TypeVar("Item")


def draw_summary(figure: Figure, chart: Chart, notes: dict[str, None]) -> float:
    """Draws the summary, and returns the height that it needs, in inches."""
    axes = figure.subplots()
    axes.set_axis_off()
    if not chart.facets:
        return _cards(axes, _first(list(chart.measures), MOST_CARDS, "columns", notes))
    columns = [column for measure in chart.measures for column in measure.columns]
    (variable,) = chart.facets
    ranged = next((measure for measure in banded(columns) if measure.bands and measure.column), None)
    rows = list(range(len(variable.codes)))
    rows = _first(_changing(rows, ranged.bands[0], notes) if ranged else rows, MOST_VARIABLES, "variables", notes)
    axes.set(xlim=(0, 1), ylim=(len(rows) - 0.4, -0.9))
    for line, row in enumerate(rows):
        level, units = int(variable.codes[row]), variable.key.level_units
        name = shortened(variable.describe(level), 26)
        axes.text(0, line, with_units(name, units[level] if units else columns[-1].units), va="center", size=9)
        axes.axhline(line - 0.5, color=RULE, linewidth=0.7)
    if ranged and ranged.column:
        spread = next((column for column in columns if statistic_of(column) == "std"), None)
        _ranges(axes, rows, ranged.column, ranged.bands[0], spread)
        box = f", box: ± {spread.name}" if spread else ""
        notes[f"Each variable has its own scale. Line: {band_name(ranged.bands[0])}, dot: {ranged.name}{box}."] = None
    else:
        shown = _first(columns, MOST_NUMBERS, "columns", notes)
        for right, column in zip(np.linspace(0.3, 1, len(shown) + 1)[1:], shown, strict=True):
            axes.text(right, -0.6, shortened(column.name, 14), ha="right", color=MUTED)
            for line, row in enumerate(rows):
                axes.text(right, line, number(value_at(column, row)), ha="right", va="center")
    return 0.42 * len(rows) + 0.3


def _changing(rows: list[int], band: tuple[Column, Column], notes: dict[str, None]) -> list[int]:
    """The rows without those of constant variables, such as quality flags, if there are many."""
    changing = [row for row in rows if value_at(band[0], row) != value_at(band[1], row)]
    if len(rows) <= FEW_VARIABLES or len(changing) in (0, len(rows)):
        return rows
    notes[f"Not drawn: {counted(len(rows) - len(changing), 'variable')} with no spread."] = None
    return changing


def _cards(axes: Axes, measures: list[Measure]) -> float:
    """Draws each column of a one-row table as a large number, and returns the height in inches."""
    lines = math.ceil(len(measures) / CARDS_ACROSS)
    axes.set(xlim=(0, min(len(measures), CARDS_ACROSS)), ylim=(lines, 0))
    for index, measure in enumerate(measures):
        column = measure.columns[0]
        remark = column.expression if len(column.expression) <= 32 else ""
        for band in measure.bands:
            remark = f"{band_name(band)}: {' to '.join(number(value_at(bound, 0)) for bound in band)}"
        line, left = divmod(index, CARDS_ACROSS)
        text = number(value_at(column, 0), 6)
        name = measure.title if len(with_units(measure.title, column.units)) <= 26 else measure.name
        axes.plot([left + 0.01] * 2, [line + 0.1, line + 0.88], color=COLOURS[0], linewidth=2)
        axes.text(left + 0.06, line + 0.26, shortened(with_units(name, column.units), 26))
        axes.text(left + 0.06, line + 0.6, text, size=min(19, 200 / len(text)))
        axes.text(left + 0.06, line + 0.84, shortened(remark, 40), size=7.5, color=MUTED)
    return 1.0 * lines


def _ranges(axes: Axes, rows: list[int], centre: Column, band: tuple[Column, Column], spread: Column | None) -> None:
    """Draws each variable's range as a line, its centre as a dot and its spread as a box."""
    left, right = 0.45, 0.88
    for line, row in enumerate(rows):
        low, middle, high = (float(value_at(column, row)) for column in (band[0], centre, band[1]))
        if not math.isfinite(high - low) or low == high:
            text = f"{number(low)} to {number(high)}" if low < high else number(low)
            axes.text(
                (left + right) / 2,
                line,
                f"always {text}" if low == high else text,
                ha="center",
                va="center",
                color=MUTED,
            )
            continue
        reach = float(value_at(spread, row)) if spread else 0.0
        start, at, stop = np.interp([middle - reach, middle, middle + reach], [low, high], [left, right])
        digits = int(np.clip(3 + math.log10(max(abs(low), abs(high)) / (high - low)), 4, 8))
        rail = line + 0.14
        axes.plot([left, right], [rail] * 2, "|-", color=MUTED, linewidth=1)
        axes.plot([start, stop], [rail] * 2, color=COLOURS[0], alpha=0.3, linewidth=8, solid_capstyle="butt")
        axes.plot(at, rail, "o", color=COLOURS[0], markersize=5)
        axes.text(at, line - 0.07, number(middle, digits), ha="center", size=8.5, color=COLOURS[0])
        axes.text(left - 0.012, rail, number(low, digits), ha="right", va="center", size=8.5, color=MUTED)
        axes.text(right + 0.012, rail, number(high, digits), va="center", size=8.5, color=MUTED)


def _first(items: list[Item], most: int, noun: str, notes: dict[str, None]) -> list[Item]:
    if len(items) > most:
        notes[f"Showing the first {most} of {len(items):,} {noun}."] = None
    return items[:most]
