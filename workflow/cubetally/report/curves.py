"""Lines with bands, histograms and bars: a value for each level of one key, in a colour for each level of another."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes

from cubetally.report import spacing
from cubetally.report.choice import MOST_BARS, MOST_SERIES, Chart
from cubetally.report.dimensions import Dimension
from cubetally.report.measures import Measure, band_name
from cubetally.report.panels import MOST_MEASURES, Panel
from cubetally.report.style import MUTED, colour_of
from cubetally.report.ticks import axis_label, mark_dimension
from cubetally.report.wording import number, shortened
from cubetally.tables.table import Column

MOST_POINTS = 4000  # past this, a line keeps the extremes of each pixel's points
MARKED_POINTS = 40


class Series(NamedTuple):
    """One line with its bands, or one set of bars."""

    measure: Measure
    style: dict[str, Any]  # its colour and label
    rows: np.ndarray  # which of the panel's rows it has
    slot: int  # its place among the bars of one level


def lines(axes: Axes, panel: Panel, x: Dimension, ticks: int) -> None:
    """Draws a line for each series, with its bands. Lines break where values are missing or absent."""
    for measure, style, rows, _ in _series(panel):
        rows = rows[np.argsort(x.codes[panel.rows[rows]], kind="stable")]
        places = x.places[x.codes[panel.rows[rows]]]
        breaks = spacing.holes(x, 10**places if x.is_log else places)
        places = np.insert(places, breaks, places[breaks])

        def along(column: Column, rows: np.ndarray = rows, breaks: np.ndarray = breaks) -> np.ndarray:
            return np.insert(panel.values(column)[rows], breaks, np.nan)

        for depth, band in enumerate(measure.bands):
            at, low, high = _envelope(places, along(band[0]), along(band[1]))
            shade = {"color": style["color"], "alpha": 0.16 + 0.06 * depth}
            label = _band_label(panel, measure, depth, style)
            axes.fill_between(at, low, high, linewidth=0, label=label, **shade)
            isolated = _isolated(low + high)
            axes.vlines(at[isolated], low[isolated], high[isolated], linewidth=3, **shade)
        if measure.column:
            _line(axes, places, along(measure.column), x.positions is not None, style)
    axes.update_datalim([(x.places[0], 0), (x.places[-1], 0)], updatey=False)
    axes.margins(x=0.015)
    _finish(axes, panel, x, ticks)


def histogram(axes: Axes, panel: Panel, x: Dimension, ticks: int) -> None:
    """Draws each series as filled steps. With bands or very many bins, draws lines instead."""
    if any(measure.bands for measure in panel.measures) or x.size > MOST_POINTS:
        return lines(axes, panel, x, ticks)
    edges, cells = spacing.cells_around(x, x.places) if x.edges is None else (x.edges, np.arange(x.size))
    alpha = 0.12 if panel.chart.y or len(panel.measures) > 1 else 0.35
    for measure, style, rows, _ in _series(panel):
        heights = np.full(len(edges) - 1, np.nan)
        heights[cells[x.codes[panel.rows[rows]]]] = panel.values(measure.columns[0])[rows]
        if np.isnan(heights).all():
            continue
        axes.stairs(heights, edges, fill=True, color=style["color"], alpha=alpha)
        axes.stairs(heights, edges, linewidth=1.3, **style)
    _finish(axes, panel, x, ticks)


def bars(axes: Axes, panel: Panel, x: Dimension, ticks: int) -> None:
    """Draws horizontal bars, so that long names fit. With bands, a dot on whiskers replaces each bar."""
    shown = min(x.size, MOST_BARS)
    if shown < x.size:
        panel.note(f"Showing the first {shown} of {x.size:,} values of {x.name}.")
    slots = bar_slots(panel.chart) if panel.chart.y else len(panel.measures)
    thickness = 0.76 / slots
    for measure, style, rows, slot in _series(panel):
        rows = rows[x.codes[panel.rows[rows]] < shown]
        at = x.codes[panel.rows[rows]] + (slot - (slots - 1) / 2) * thickness
        for depth, band in enumerate(measure.bands):
            low, high = (panel.values(column)[rows] for column in band)
            label = _band_label(panel, measure, depth, style)
            axes.hlines(at, low, high, style["color"], linewidth=3 + 4 * depth, alpha=0.35, label=label)
        if not measure.column:
            continue
        values = panel.values(measure.column)[rows]
        if measure.bands:
            axes.plot(values, at, "o", markersize=5, **style)
        else:
            drawn = axes.barh(at, values, thickness, **style)
            if shown * slots <= MOST_BARS:
                labels = ["" if np.isnan(value) else number(value) for value in values]
                axes.bar_label(drawn, labels, padding=3, fontsize=8.5)
        for place in at[np.isnan(values)]:
            axes.text(0.01, place, "missing", transform=axes.get_yaxis_transform(), va="center", color=MUTED, size=8)
    axes.set_yticks(range(shown), [shortened(x.level_name(level), 32) for level in range(shown)])
    axes.set(ylim=(shown - 0.4, -0.6), xlabel=panel.label, ylabel=axis_label(x))
    axes.tick_params(axis="y", length=0)
    axes.locator_params(axis="x", nbins=ticks)
    axes.margins(x=0.04 if all(measure.bands for measure in panel.measures) else 0.16)
    axes.grid(axis="x")


def bar_slots(chart: Chart) -> int:
    """The most bars that one level has in a panel."""
    if chart.y:
        return min(chart.y.size + int(chart.y.codes.max() == chart.y.size), MOST_SERIES)
    return min(len(chart.measures), MOST_MEASURES) if chart.together else 1


def _series(panel: Panel) -> Iterator[Series]:
    """A series for each level of the chart's `y`, or else for each of the panel's measures."""
    chart, series = panel.chart, panel.chart.y
    if series is None:
        for slot, measure in enumerate(panel.measures):
            # The figure has one legend, in which a colour must mean one thing.
            colour = colour_of(None, chart.measures.index(measure) if chart.together else 0)
            is_named = chart.together or (measure.bands and not measure.has_interval)
            style = {"color": colour, "label": _legend_text(measure.title) if is_named else None}
            yield Series(measure, style, np.arange(len(panel.rows)), slot)
        return
    if series.size > MOST_SERIES:
        panel.note(f"Showing the first {MOST_SERIES} of {series.size:,} values of {series.name}.")
    codes, labels = series.codes[panel.rows], []
    for level in range(MOST_SERIES if series.size > MOST_SERIES else series.size + 1):
        label = _legend_text(series.describe(level))
        labels.append(f"{label} ({level + 1})" if label in labels else label)  # the legend has each label once
        if (rows := np.flatnonzero(codes == level)).size:
            style = {"color": colour_of(series, level, chart.colormap), "label": labels[-1]}
            yield Series(panel.measures[0], style, rows, level)


def _legend_text(text: str) -> str:
    return " " + shortened(text, 44)  # Matplotlib leaves out a label that starts with an underscore


def _band_label(panel: Panel, measure: Measure, depth: int, style: dict[str, Any]) -> str:
    """A band's legend entry. With several series the legend names those, and a note names the bands."""
    if not panel.chart.y and not panel.chart.together:
        return _legend_text(band_name(measure.bands[depth]))
    panel.note(f"Shaded: {', '.join(band_name(band) for band in measure.bands)}.")
    return "" if measure.column else style["label"]


def _line(axes: Axes, places: np.ndarray, values: np.ndarray, joined: bool, style: dict[str, Any]) -> None:
    at, low, high = _envelope(places, values, values)
    if len(at) < len(places):
        places, values = np.repeat(at, 2), np.stack([low, high], axis=1).ravel()
        isolated = np.repeat(_isolated(low), 2)
    else:
        isolated = _isolated(values)
    marked = isolated if joined and len(places) > MARKED_POINTS else None
    width = 1.5 if len(places) < 300 else 0.8
    axes.plot(places, values, "o-" if joined else "o", markevery=marked, markersize=3, linewidth=width, **style)


def _isolated(values: np.ndarray) -> np.ndarray:
    """Which points have no valid neighbour, and so need a marker to be seen."""
    gaps = np.concatenate([[True], np.isnan(values), [True]])
    return gaps[:-2] & ~gaps[1:-1] & gaps[2:]


def _envelope(places: np.ndarray, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """At most about `MOST_POINTS` points, which keep the extremes of those that they replace."""
    if len(places) <= MOST_POINTS:
        return places, low, high
    starts = np.searchsorted(places, np.linspace(places[0], places[-1], MOST_POINTS // 2, endpoint=False))
    # The first point of a hole is NaN, and stands for itself, if the hole is wider than a pixel.
    wide = np.flatnonzero(np.isnan(low[1:-1]) & (np.diff(places[:-1]) > np.ptp(places) / MOST_POINTS * 2)) + 1
    starts = np.union1d(starts, np.concatenate([wide, wide + 1]))
    return places[starts], np.fmin.reduceat(low, starts), np.fmax.reduceat(high, starts)


def _finish(axes: Axes, panel: Panel, x: Dimension, ticks: int) -> None:
    mark_dimension(axes.xaxis, x, ticks)
    if x.limits != (None, None):
        axes.set_xlim(x.shown(*axes.get_xlim()))
    axes.set_ylabel(panel.label)
    axes.grid(axis="y")
