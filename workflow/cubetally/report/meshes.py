"""Maps, sky plots and heat maps: a colour for each pair of levels of two keys."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import LogNorm, Normalize, TwoSlopeNorm
from matplotlib.patches import PathPatch
from matplotlib.path import Path
from matplotlib.patheffects import withStroke

from cubetally.report import spacing
from cubetally.report.coastlines import coastlines, coastlines_on_grid, turns
from cubetally.report.dimensions import Dimension, limited
from cubetally.report.measures import is_signed
from cubetally.report.panels import Panel
from cubetally.report.style import INK
from cubetally.report.ticks import mark_dimension
from cubetally.report.wording import number

MOST_CELLS = 1000  # along an axis; past this, neighbours are averaged
MOST_SKY_CELLS = 360
MOST_NAMED_ROWS = 42  # of a heat map; past this, only some have their name beside them
MOST_SAMPLED = 100_000  # values that decide a colour scale
MOST_DOTS = 20_000
SCATTERED = 20  # cells per row, past which the keys are taken for points and not for a grid
OUTLYING = 0.005  # the share of values at each end that may lie off the colour scale
STRETCH = 5  # they do, if they would make it this many times as long

_Axis = tuple[Dimension, np.ndarray]  # with the place of each level


def colour_scale(panels: Sequence[Panel]) -> tuple[dict[str, Any], str] | None:
    """The panels' common `norm` and `cmap`, and the colour bar's `extend`. None if they have no values."""
    stride = 1 + sum(len(panel.rows) for panel in panels) // MOST_SAMPLED
    values = np.concatenate([_ordered_sample(panel, stride) for panel in panels])
    if not len(values):
        return None
    least, greatest = low, high = float(values.min()), float(values.max())
    if least == greatest:
        low, high = low - (abs(low) or 1) / 10, high + (abs(high) or 1) / 10
    chart, column = panels[0].chart, panels[0].columns[0]
    inner = np.quantile(values, [OUTLYING, 1 - OUTLYING], method="nearest").tolist()
    if not chart.log and chart.limits == (None, None) and 0 < STRETCH * (inner[1] - inner[0]) < high - low:
        low, high = inner
        panels[0].note(f"The colours of {column.name} end short of its extremes.")
    low, high = limited(chart.limits, low, high)
    reach = max(-low, high)
    is_balanced = (least < 0 or chart.limits[0] is not None) and min(-low, high) > reach / 3
    centred = limited(chart.limits, -reach, reach)
    diverges = not chart.log and centred[0] < 0 < centred[1] and (is_balanced or is_signed(column, least < 0))
    norm: Normalize
    if diverges:
        low, high = centred
        norm = Normalize(low, high) if low == -high else TwoSlopeNorm(0, low, high)
    else:
        norm = LogNorm(low, high) if chart.log else Normalize(low, high)
    passed = ("neither", "min", "max", "both")[(least < low) + 2 * (greatest > high)]
    return {"norm": norm, "cmap": chart.colormap or ("RdBu_r" if diverges else "viridis")}, passed


def _ordered_sample(panel: Panel, stride: int) -> np.ndarray:
    """Every `stride`th of the panel's sorted values, including the least and the greatest."""
    values = panel.values(panel.columns[0])
    values = np.sort(values[~np.isnan(values)])
    return np.concatenate([values[:-1:stride], values[-1:]])


def plane(axes: Axes, panel: Panel, x: Dimension, y: Dimension, colours: dict[str, Any], ticks: int) -> None:
    """Draws a map or a heat map."""
    across = _unwrapped(x) if _is_longitude(x) and x.edges is None else x.places
    _paint(axes, panel, (x, across), (y, y.places), colours)
    west, east = x.shown(*axes.get_xlim())
    south, north = y.shown(*axes.get_ylim())
    if y.key.meta.axis == "lat" and south < 90 and north > -90:
        south, north = max(south, -90), min(north, 90)
    mark_dimension(axes.xaxis, replace(x, limits=(west, east)) if _is_longitude(x) else x, ticks)
    mark_dimension(axes.yaxis, y, min(ticks + 2, 7) if y.positions is not None else MOST_NAMED_ROWS // 3)
    axes.spines[:].set_visible(True)
    axes.set(xlim=(west, east), ylim=(south, north))
    if panel.chart.coastlines:
        _draw_coastlines(axes, panel, width=0.5 if ticks > 4 else 0.35)
    if panel.chart.kind == "map":
        axes.set_box_aspect(map_shape(x, y))
        for axis, dimension in ((axes.xaxis, x), (axes.yaxis, y)):
            if dimension.is_geographic and not dimension.given_label:  # the ticks say it
                axis.set_label_text("")
    elif y.positions is None or y.points_down:
        axes.set_ylim(north, south)


def _draw_coastlines(axes: Axes, panel: Panel, width: float) -> None:
    if panel.chart.grid:
        lat, lon = panel.chart.grid
        y, x = lat.keys.values()
        lines = coastlines_on_grid(np.asarray(lat.values), np.asarray(lon.values), x, y)
    else:
        lines = coastlines(axes.get_xlim(), axes.get_ylim())
    halo = withStroke(linewidth=3 * width, foreground="white", alpha=0.35)  # to show on the darkest colours
    drawn = LineCollection(lines, colors="black", linewidths=width, path_effects=[halo], zorder=0.95)
    axes.add_collection(drawn, autolim=False)


def map_shape(x: Dimension, y: Dimension) -> float:
    """A map's height over its width: true to scale at the middle latitude, unless that would leave a sliver."""

    def ends(dimension: Dimension, places: np.ndarray) -> tuple[float, float]:
        half_cell = np.ptp(places) / max(1, dimension.size - 1) / 2
        return dimension.shown(places.min() - half_cell, places.max() + half_cell)

    (west, east), (south, north) = ends(x, _unwrapped(x) if _is_longitude(x) else x.places), ends(y, y.places)
    width = east - west
    if y.key.meta.axis == "lat":
        width *= max(0.1, math.cos(math.radians((south + north) / 2)))
    return float(np.clip((north - south) / width, 0.25, 1.4)) if width else 1.0


def sky(axes: Any, panel: Panel, x: Dimension, y: Dimension, colours: dict[str, Any], ticks: int) -> None:
    """Draws a polar plot of the sky, with north up, east to the right and the zenith in the middle."""
    _paint(axes, panel, (x, x.places), (y, y.places), colours)
    lowest = math.floor(min(0.0, float(y.places[0]) * _degrees(y)) / 30) * 30
    axes.set(theta_zero_location="N", theta_direction=-1, xlim=(0, 2 * math.pi), ylim=(0, 90 - lowest))
    axes.set_thetagrids(range(0, 360, 45), ["N", "45°", "E", "135°", "S", "225°", "W", "315°"])
    rings = range(lowest + 30, 90, 30)
    axes.set_yticks([])
    for ring in rings:
        axes.plot(np.linspace(0, 2 * math.pi, 181), np.full(181, 90 - ring), color="#9aa5b1", linewidth=0.6)
        backing = {"boxstyle": "round,pad=0.15", "facecolor": "white", "alpha": 0.8, "linewidth": 0}
        axes.text(math.radians(22.5), 90 - ring, f"{ring}°", size=7.5, ha="center", va="center", bbox=backing)
    axes.tick_params(pad=0)
    axes.grid(False)
    panel.note(f"Clockwise from north: {x.name}. Rings: {y.name}.")


def _paint(axes: Any, panel: Panel, x: _Axis, y: _Axis, colours: dict[str, Any]) -> None:
    """Draws the values as cells, or as dots if they lie on no grid."""
    is_sky = panel.chart.kind == "sky"
    values, marked = panel.values(panel.columns[0]), _marked(panel)
    rows = len(x[0].codes)
    scattered = x[0].size * y[0].size > SCATTERED * rows and all(
        d.positions is not None and d.edges is None and not spacing.regular_step(d, d.places) for d, _ in (x, y)
    )
    if scattered and len(values) <= MOST_DOTS:
        _paint_dots(axes, panel, x, y, colours)
        return

    most = min(MOST_SKY_CELLS if is_sky else MOST_CELLS, math.isqrt(len(values)) // 2 if scattered else MOST_CELLS)
    (x_edges, columns), (y_edges, lines) = (_cells(*axis, panel, most) for axis in (x, y))
    shape = (len(y_edges) - 1, len(x_edges) - 1)
    valid = ~np.isnan(values)
    cells = (lines * shape[1] + columns)[valid]
    counts = np.bincount(cells, None, math.prod(shape)).reshape(shape)
    with np.errstate(invalid="ignore"):
        grid = np.bincount(cells, values[valid], counts.size).reshape(shape) / counts
    hatched = np.zeros(shape, bool)
    if marked is None:
        axes.patch.set(facecolor="#f0f2f4", hatch="/////")
    else:
        axes.patch.set(facecolor="#b4bcc5")
        panel.note(f"Hatched: {_condition(panel)}.")
        hatched = 2 * np.bincount(cells, marked[valid], counts.size).reshape(shape) > counts
    if np.isnan(grid).any():
        panel.note("Hatched: no value." if marked is None else "Grey: no value.")
    if is_sky:
        angles = x_edges * _degrees(x[0])
        fine = np.union1d(angles, np.linspace(angles[0], angles[-1], 181))  # so that arcs are round
        sectors = np.searchsorted(angles, fine[:-1], side="right") - 1
        radii = (90 - y_edges * _degrees(y[0])).clip(0)
        axes.pcolormesh(np.radians(fine), radii, grid[:, sectors], rasterized=True, **colours)
        _hatch(axes, np.radians(fine), radii, hatched[:, sectors])
        return
    shifts: Sequence[int] = [0]
    if _is_longitude(x[0]) and x[0].limits != (None, None):  # the limits may count longitudes the other way
        west, east = x[0].shown(*x_edges[[0, -1]])
        shifts = turns((x_edges[0], x_edges[-1]), (west, min(east, west + 720))) or shifts
    for shift in shifts:
        axes.pcolorfast(x_edges + shift, y_edges, np.ma.masked_invalid(grid), **colours)
        _hatch(axes, x_edges + shift, y_edges, hatched)
    axes.set(xlim=x_edges[[0, -1]], ylim=y_edges[[0, -1]])


def _paint_dots(axes: Any, panel: Panel, x: _Axis, y: _Axis, colours: dict[str, Any]) -> None:
    values, marked = panel.values(panel.columns[0]), _marked(panel)
    across, up = (places[dimension.codes[panel.rows]] for dimension, places in (x, y))
    if panel.chart.kind == "sky":
        across, up = np.radians(across * _degrees(x[0])), 90 - up * _degrees(y[0])
    elif _is_longitude(x[0]) and x[0].limits[0] is not None:
        across = (across - x[0].limits[0]) % 360 + x[0].limits[0]
    size = float(np.clip(40_000 / len(values), 3, 36))
    axes.scatter(across, up, size, values, linewidths=0, rasterized=True, **colours)
    gaps = np.isnan(values)
    if marked is not None:
        panel.note(f"Ringed: {_condition(panel)}.")
        marked &= ~gaps
        axes.scatter(across[marked], up[marked], size, facecolors="none", edgecolors=INK, linewidths=0.8)
    axes.scatter(across[gaps], up[gaps], size, "#c3cad2", marker="x", linewidths=0.5, rasterized=True, zorder=0.9)


def _marked(panel: Panel) -> np.ndarray | None:
    """Flags the panel's rows that meet the condition of `hatch`, if there is one."""
    if not panel.chart.hatch:
        return None
    column, (low, high) = panel.chart.hatch
    values = panel.floats(column)
    return (values >= (-math.inf if low is None else low)) & (values <= (math.inf if high is None else high))


def _condition(panel: Panel) -> str:
    """The condition of `hatch` as a note has it: "p ≤ 0.05"."""
    assert panel.chart.hatch
    column, limits = panel.chart.hatch
    ends = (f"{sign} {number(end, 7)}" for sign, end in zip("≥≤", limits, strict=True) if end is not None)
    return f"{column.long_name or column.name} {' and '.join(ends)}"


def _hatch(axes: Axes, x_edges: np.ndarray, y_edges: np.ndarray, flags: np.ndarray) -> None:
    """Hatches the flagged cells exactly, as one rectangle for each run of them in a column."""
    columns, lines = np.nonzero(np.diff(flags.T, prepend=False, append=False))
    if not len(columns):
        return
    left, right = x_edges[columns[::2]], x_edges[columns[::2] + 1]
    bottom, top = y_edges[lines[::2]], y_edges[lines[1::2]]
    corners = np.array([[left, bottom], [right, bottom], [right, top], [left, top]]).transpose(2, 0, 1)
    with rc_context({"hatch.color": INK}):
        path = Path.make_compound_path_from_polys(corners)
        axes.add_artist(PathPatch(path, fill=False, edgecolor=INK, linewidth=0, hatch="////", zorder=1.5))


def _cells(dimension: Dimension, places: np.ndarray, panel: Panel, most: int) -> tuple[np.ndarray, np.ndarray]:
    """The edges of the cells along an axis, and the cell of each of the panel's rows."""
    if dimension.edges is None:
        distinct, level_places = np.unique(places, return_inverse=True)
        edges, cells = spacing.cells_around(dimension, distinct)
        cells = cells[level_places]
    else:
        edges, cells = dimension.edges, np.arange(dimension.size)
    fewer, merged = spacing.coarsened(edges, most)
    if len(fewer) < len(edges):
        panel.note("Neighbouring cells are averaged, to fit the picture.")
    return fewer, merged[cells][dimension.codes[panel.rows]]


def _is_longitude(dimension: Dimension) -> bool:
    return dimension.is_geographic and dimension.key.meta.axis == "lon"


def _unwrapped(longitude: Dimension) -> np.ndarray:
    """Longitudes shifted so that a region across 0° or 180° is in one piece."""
    places = longitude.places
    steps = np.diff(places)
    if not len(steps) or steps.max() <= max(30, 3 * np.median(steps), 2 * (places[0] + 360 - places[-1])):
        return places
    west = places > places[steps.argmax()]
    return places - 360 * west if places[0] >= 0 else places + 360 * ~west


def _degrees(angle: Dimension) -> float:
    """The degrees in one unit of an angle."""
    return math.degrees(1) if (angle.key.meta.units or "").lower() in ("rad", "radian", "radians") else 1.0
