"""Puts a chart's panels, scales, legend, title and notes on a figure."""

import math
import textwrap
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.cm import ScalarMappable
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

from cubetally.report import curves, meshes
from cubetally.report.choice import MESHES, MOST_BARS, Chart
from cubetally.report.dimensions import Dimension, limited
from cubetally.report.panels import Panel, arrange
from cubetally.report.style import MUTED
from cubetally.report.summary import draw_summary
from cubetally.report.ticks import mark_logarithms
from cubetally.report.wording import shortened
from cubetally.tables.table import Table

WIDTHS = {1: 8.0, 2: 9.5, 3: 11.0, 4: 12.0}  # inches, by panels side by side
MARGIN = 0.12
CURVES = {"line": curves.lines, "histogram": curves.histogram, "bars": curves.bars}


def compose(table: Table, chart: Chart) -> Figure:
    """The Matplotlib figure of a table's chart."""
    figure = Figure()
    FigureCanvasAgg(figure)
    notes: dict[str, None] = {}
    if chart.unused:
        notes[f"These keys of plot do not apply to this figure: {', '.join(chart.unused)}."] = None
    panels, across = arrange(table, chart, notes) if chart.x else ([], 1)
    width = WIDTHS[across]
    if chart.x and panels:
        width = 6.0 if chart.kind == "sky" and len(panels) == 1 else width
        height = _draw_panels(figure, panels, across, width, chart.x)
    elif len(table) and not chart.x:
        height = draw_summary(figure, chart, notes)
    else:
        height = 1.0
        _say_empty(figure.subplots()).set_axis_off()
    _frame(figure, chart, list(notes), width, height)
    return figure


def _draw_panels(figure: Figure, panels: list[Panel], across: int, width: float, x: Dimension) -> float:
    """Draws the panels, `across` to a row, and returns the height that they need, in inches."""
    chart = panels[0].chart
    down = math.ceil(len(panels) / across)
    cells = figure.add_gridspec(down, across)
    ticks = {1: 9, 2: 5}.get(across, 4)
    scales: dict[Any, dict[Panel, Axes]] = {}
    for index, panel in enumerate(panels):
        axes = figure.add_subplot(cells[index], projection="polar" if chart.kind == "sky" else None)
        axes.set_title(textwrap.fill(shortened(panel.title, 192 // across), 96 // across))
        scales.setdefault(panel.scale, {})[panel] = axes
    for sharing in scales.values():
        if chart.kind in MESHES and chart.y:
            _draw_meshes(figure, sharing, x, chart.y, ticks)
        else:
            _draw_curves(sharing, x, ticks)
    for index, (panel, axes) in enumerate(zip(panels, figure.axes, strict=False)):
        _drop_repeated_labels(axes, panel, panels[index - 1] if index % across else None, panels[index + across :])
    return down * _panel_height(chart, x, width / across, down) + 0.3


def _drop_repeated_labels(axes: Axes, panel: Panel, to_the_left: Panel | None, below: list[Panel]) -> None:
    kind = panel.chart.kind
    if below and (kind != "bars" or below[0].label == panel.label):
        axes.set_xlabel("")
    if to_the_left and (kind in (*MESHES, "bars") or to_the_left.scale == panel.scale):
        axes.set_ylabel("")
        axes.tick_params(labelleft=False)


def _panel_height(chart: Chart, x: Dimension, width: float, down: int) -> float:
    if chart.kind == "sky":
        return min(width * 0.82, 4.3)
    if chart.kind == "map" and chart.y:
        beside = 0.5 if len(chart.measures) == 1 and width < 4 else 1.2  # small maps share a colour bar
        return min((width - beside) * meshes.map_shape(x, chart.y), 5.5) + 0.4
    if chart.kind == "bars":
        return min(min(x.size, MOST_BARS) * (0.13 + 0.14 * curves.bar_slots(chart)), 30 / down, 12) + 0.55
    usual = min(width * 0.8, 3.6) if down == 1 else 2.3
    if chart.kind == "heatmap" and chart.y and chart.y.positions is None:
        return max(usual, 0.16 * min(chart.y.size, meshes.MOST_NAMED_ROWS) + 0.4)
    return usual


def _draw_meshes(figure: Figure, sharing: dict[Panel, Axes], x: Dimension, y: Dimension, ticks: int) -> None:
    """Draws the panels that share a colour scale, and its colour bar."""
    first = next(iter(sharing))
    colours, passed_ends = meshes.colour_scale(list(sharing)) or ({}, "")
    for panel, axes in sharing.items():
        paint = meshes.sky if panel.chart.kind == "sky" else meshes.plane
        paint(axes, panel, x, y, colours or {"vmin": 0, "vmax": 1}, ticks)
        if not colours:
            _say_empty(axes, f"{panel.label}: no values")
    if not colours:
        return
    beside: dict[str, Any]
    if len(sharing) == 1:  # as tall as the panel, whatever its shape
        beside = {"cax": sharing[first].inset_axes((1.14 if first.chart.kind == "sky" else 1.03, 0, 0.035, 1))}
    else:
        beside = {"ax": list(sharing.values()), "fraction": 0.02, "pad": 0.02, "aspect": 25}
    bar = figure.colorbar(ScalarMappable(**colours), label=first.label, extend=passed_ends, **beside)
    bar.outline.set_linewidth(0)
    if first.chart.log:
        mark_logarithms(bar.ax.yaxis, colours["norm"].vmin, colours["norm"].vmax)


def _draw_curves(sharing: dict[Panel, Axes], x: Dimension, ticks: int) -> None:
    """Draws the panels that share a value axis."""
    chart = next(iter(sharing)).chart
    name = "x" if chart.kind == "bars" else "y"
    first, *others = sharing.values()
    for axes in others:
        getattr(axes, f"share{name}")(first)
    extremes: list[float] = []
    for panel, axes in sharing.items():
        CURVES[chart.kind](axes, panel, x, ticks)
        values = np.concatenate([panel.values(column) for column in panel.columns])
        if np.isnan(values).all():
            _say_empty(axes)
        else:
            extremes += [np.nanmin(values), np.nanmax(values)]
    value_axis = getattr(first, f"{name}axis")
    if not extremes:
        value_axis.set_ticks([])
    elif chart.log:
        margin = max(1.2, (max(extremes) / min(extremes)) ** 0.08)
        limits = limited(chart.limits, min(extremes) / margin, max(extremes) * margin)
        first.set(**{f"{name}lim": limits})
        first.set(**{f"{name}scale": "log"})
        mark_logarithms(value_axis, *limits)
    elif chart.limits != (None, None):
        first.set(**{f"{name}lim": limited(chart.limits, *getattr(first, f"get_{name}lim")())})


def _say_empty(axes: Axes, text: str = "no values") -> Axes:
    axes.text(0.5, 0.5, text, transform=axes.transAxes, ha="center", va="center", color=MUTED)
    return axes


def _subtitle(chart: Chart, most: int) -> str:
    """The keys that have one value, after a lone measure's long name and formula as far as those fit uncut."""
    parts = [constant.describe(0) for constant in chart.constants]
    if chart.x and len(chart.measures) == 1:
        (measure,) = chart.measures
        long_name = "" if measure.title in (chart.title, measure.quantity, measure.name) else measure.title
        fitting: list[str] = []
        for text in filter(None, (long_name, measure.definition)):
            if len(", ".join([*fitting, text, *parts])) <= most:
                fitting.append(text)
        parts = fitting + parts
    return shortened(", ".join(parts), most)


def _frame(figure: Figure, chart: Chart, notes: list[str], width: float, height: float) -> None:
    """Sizes the figure, with the title and legend above the panels and the notes below. Lengths are in inches."""
    entries: dict[str, Any] = {}
    for axes in figure.axes:
        for handle, label in zip(*axes.get_legend_handles_labels(), strict=True):
            entries.setdefault(label, handle)
    columns = max(1, int(width / (0.7 + 0.075 * max(map(len, entries), default=0))))
    subtitle = _subtitle(chart, int(width * 13))
    footer = textwrap.wrap(shortened(" ".join(notes), 1000), int(width * 15.5))
    heading = MARGIN + 0.3 + (0.2 if subtitle else 0)
    above = heading + 0.23 * math.ceil(len(entries) / columns)
    below = 0.06 + 0.16 * len(footer)
    total = above + height + below
    figure.set_size_inches(width, total)

    left = MARGIN / width
    figure.text(left, 1 - MARGIN / total, shortened(chart.title, int(width * 8.5)), va="top", size=12.5, weight="bold")
    figure.text(left, 1 - (MARGIN + 0.26) / total, subtitle, va="top", color=MUTED)
    figure.text(left, 0.08 / total, "\n".join(footer), va="bottom", size=8, color=MUTED)
    if entries:
        anchor = (left, 1 - heading / total)
        figure.legend(
            entries.values(),
            entries,
            loc="upper left",
            bbox_to_anchor=anchor,
            ncols=columns,
            borderpad=0,
            borderaxespad=0,
        )
    # Laid out once, and not again for each format.
    inset = 0.08 / width
    ConstrainedLayoutEngine(
        rect=(inset, below / total, 1 - 2 * inset, height / total), compress=chart.kind in ("map", "sky")
    ).execute(figure)
