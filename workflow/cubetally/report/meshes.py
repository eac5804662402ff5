"""Maps, sky plots and heat maps: a colour for each pair of levels of two keys."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm, Normalize

from cubetally.report import dimensions
from cubetally.report.dimensions import Dimension
from cubetally.report.panels import Panel
from cubetally.report.style import mark_dimension

MOST_CELLS = 1000  # along an axis; past this, neighbours are averaged
MOST_SKY_CELLS = 360
MOST_NAMED_ROWS = 42  # of a heat map; past this, only some have their name beside them
MOST_SAMPLED = 100_000  # values that decide a colour scale
MOST_DOTS = 20_000
SCATTERED = 20  # cells per row, past which the keys are taken for points and not for a grid
OUTLYING = 0.005  # the share of values at each end that may lie off the colour scale
STRETCH = 5  # they do, if they would make it this many times as long


def colour_scale(panels: Sequence[Panel]) -> tuple[dict[str, Any], str] | None:
    """The panels' common `norm` and `cmap`, and the colour bar's `extend`. None if they have no values."""
    stride = 1 + sum(len(panel.rows) for panel in panels) // MOST_SAMPLED
    values = np.concatenate([_ordered_sample(panel, stride) for panel in panels])
    if not len(values):
        return None
    least, greatest = low, high = float(values.min()), float(values.max())
    if least == greatest:
        low, high = low - (abs(low) or 1) / 10, high + (abs(high) or 1) / 10
    if panels[0].chart.log:
        return {"norm": LogNorm(low, high), "cmap": "viridis"}, "neither"
    inner = np.quantile(values, [OUTLYING, 1 - OUTLYING], method="nearest").tolist()
    if 0 < STRETCH * (inner[1] - inner[0]) < high - low:
        low, high = inner
        panels[0].note(f"The colours of {panels[0].measure.name} end short of its extremes.")
    reach = max(-low, high)
    is_signed = least < 0 and min(-low, high) > reach / 3  # about as much on each side of zero
    if is_signed:
        low, high = -reach, reach
    passed = ("neither", "min", "max", "both")[(least < low) + 2 * (greatest > high)]
    return {"norm": Normalize(low, high), "cmap": "RdBu_r" if is_signed else "viridis"}, passed


def _ordered_sample(panel: Panel, stride: int) -> np.ndarray:
    """Every `stride`th of the panel's sorted values, including the least and the greatest."""
    values = panel.values(panel.measure.columns[0])
    values = np.sort(values[~np.isnan(values)])
    return np.concatenate([values[:-1:stride], values[-1:]])


def plane(axes: Axes, panel: Panel, x: Dimension, y: Dimension, colours: dict[str, Any], ticks: int) -> None:
    """Draws a map or a heat map."""
    is_map = panel.chart.kind == "map"
    across = _unwrapped(x) if x.key.meta.axis == "lon" and x.edges is None else x.places
    _paint(axes, panel, (x, across), (y, y.places), colours)
    mark_dimension(axes.xaxis, x, ticks)
    mark_dimension(axes.yaxis, y, 7 if y.positions is not None else MOST_NAMED_ROWS // 3)
    axes.spines[:].set_visible(True)
    south, north = axes.get_ylim()
    if y.key.meta.axis == "lat":
        axes.set_ylim(max(south, -90), min(north, 90))
    if is_map:
        axes.set_box_aspect(map_shape(x, y))
    elif y.positions is None or y.points_down:
        axes.set_ylim(north, south)


def map_shape(x: Dimension, y: Dimension) -> float:
    """A map's height over its width: true to scale at the middle latitude, unless that would leave a sliver."""
    width = np.ptp(_unwrapped(x) if x.key.meta.axis == "lon" else x.places) * x.size / max(1, x.size - 1)
    height = np.ptp(y.places) * y.size / max(1, y.size - 1)
    if y.key.meta.axis == "lat":
        width *= max(0.1, math.cos(math.radians((y.places[0] + y.places[-1]) / 2)))
    return float(np.clip(height / width, 0.25, 1.4)) if width else 1.0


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


def _paint(
    axes: Any, panel: Panel, x: tuple[Dimension, np.ndarray], y: tuple[Dimension, np.ndarray], colours: dict[str, Any]
) -> None:
    """Draws the values as cells, or as dots if they lie on no grid. `x` and `y` come with their levels' places."""
    is_sky = panel.chart.kind == "sky"
    values = panel.values(panel.measure.columns[0])
    rows = len(x[0].codes)
    scattered = x[0].size * y[0].size > SCATTERED * rows and all(
        d.positions is not None and d.edges is None and not dimensions.regular_step(d, d.places) for d, _ in (x, y)
    )
    if scattered and len(values) <= MOST_DOTS:
        across, up = (places[dimension.codes[panel.rows]] for dimension, places in (x, y))
        if is_sky:
            across, up = np.radians(across * _degrees(x[0])), 90 - up * _degrees(y[0])
        size = float(np.clip(40_000 / len(values), 3, 36))
        axes.scatter(across, up, size, values, linewidths=0, rasterized=True, **colours)
        gaps = np.isnan(values)
        axes.scatter(across[gaps], up[gaps], size, "#c3cad2", marker="x", linewidths=0.5, rasterized=True, zorder=0.9)
        return

    most = min(MOST_SKY_CELLS if is_sky else MOST_CELLS, math.isqrt(len(values)) // 2 if scattered else MOST_CELLS)
    (x_edges, columns), (y_edges, lines) = (_cells(*axis, panel, most) for axis in (x, y))
    shape = (len(y_edges) - 1, len(x_edges) - 1)
    valid = ~np.isnan(values)
    cells = (lines * shape[1] + columns)[valid]
    with np.errstate(invalid="ignore"):
        grid = (
            np.bincount(cells, values[valid], math.prod(shape)) / np.bincount(cells, None, math.prod(shape))
        ).reshape(shape)
    axes.patch.set(facecolor="#f0f2f4", hatch="/////")
    if np.isnan(grid).any():
        panel.note("Hatched: no value.")
    if is_sky:
        angles = x_edges * _degrees(x[0])
        fine = np.union1d(angles, np.linspace(angles[0], angles[-1], 181))  # so that arcs are round
        grid = grid[:, np.searchsorted(angles, fine[:-1], side="right") - 1]
        radii = (90 - y_edges * _degrees(y[0])).clip(0)
        axes.pcolormesh(np.radians(fine), radii, grid, rasterized=True, **colours)
    else:
        axes.pcolorfast(x_edges, y_edges, np.ma.masked_invalid(grid), **colours)
        axes.set(xlim=x_edges[[0, -1]], ylim=y_edges[[0, -1]])


def _cells(dimension: Dimension, places: np.ndarray, panel: Panel, most: int) -> tuple[np.ndarray, np.ndarray]:
    """The edges of the cells along an axis, and the cell of each of the panel's rows."""
    if dimension.edges is None:
        distinct, level_places = np.unique(places, return_inverse=True)
        edges, cells = dimensions.cells_around(dimension, distinct)
        cells = cells[level_places]
    else:
        edges, cells = dimension.edges, np.arange(dimension.size)
    fewer, merged = dimensions.coarsened(edges, most)
    if len(fewer) < len(edges):
        panel.note("Neighbouring cells are averaged, to fit the picture.")
    return fewer, merged[cells][dimension.codes[panel.rows]]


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
