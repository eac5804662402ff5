"""Chooses a table's figure from its keys, and from the overrides in its `plot` key."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from cubetally.errors import UserError, listing, unknown
from cubetally.report.dimensions import Dimension, dimensions_of
from cubetally.report.measures import Measure, banded, statistic_of
from cubetally.tables.table import Key, Table

MESHES = ("map", "sky", "heatmap")
SKY_NAMES = {"azimuth": ("azimuth", "az", "azim"), "elevation": ("elevation", "el", "elev", "altitude", "alt")}
GRID_ROWS = ("y", "j", "nj", "ny", "yc", "rlat", "nlat", "south_north")  # of grids without 1-D latitudes
MOST_SERIES = 10
FEWEST_SECTION_LEVELS = 6
MOST_BARS = 40


@dataclass(frozen=True)
class Chart:
    """What a figure shows: its kind, the part that each key plays, and the columns."""

    kind: str  # one of `plot.kind`, or "summary" for a table with nothing to lay along an axis
    x: Dimension | None
    y: Dimension | None  # the second axis of a mesh; otherwise a line or bar for each of its levels
    facets: tuple[Dimension, ...]  # a panel for each combination
    constants: tuple[Dimension, ...]
    measures: tuple[Measure, ...]
    title: str
    log: bool


def choose(table: Table, plot: Mapping[str, Any]) -> Chart:
    """The chart of a table. `plot` has passed the config's checks, and is now checked against the table's keys."""
    place = f"tables.{table.name}.plot"
    named = {option: [plot[option]] if option in plot else [] for option in "xy"} | {"facet": plot.get("facet", [])}
    names = [name for names in named.values() for name in names]
    dimensions = dimensions_of(table.keys, [key for key in table.keys if key.name in names or key.origin in names])
    given = {option: [_named(name, dimensions, f"{place}.{option}") for name in named[option]] for option in named}
    if len({d for used in given.values() for d in used}) < len(names):
        raise UserError(f"{place}: two of {listing(names)} are the same key. Name it once.")
    free = [d for d in dimensions if d.size and not any(d in used for used in given.values())]
    x, y = (next(iter(given[option]), None) for option in ("x", "y"))

    varying = [d for d in free if d.varies and not d.is_variable]
    kind = plot.get("kind") or _default_kind(x, y, varying)
    if kind == "summary" and given["facet"]:
        raise UserError(f"{place}.facet: that leaves no key for the x axis. Remove `facet`, or add a key to `by`.")
    if kind != "summary":
        x, y = _axes(kind, x, y, varying, [d for d in free if d not in varying], place)
    rest = [d for d in dimensions if d not in (x, y)]
    facets = tuple(d for d in rest if d.varies or d.is_variable or d in given["facet"])
    constants = tuple(d for d in rest if d not in facets and d.size)
    measures = _measures(table, plot.get("columns", []), kind, any(d.is_variable for d in dimensions))
    title = str(plot.get("title", table.name))
    return Chart(kind, x, y, facets, constants, tuple(measures), title, bool(plot.get("log")))


def _named(name: str, dimensions: Sequence[Dimension], place: str) -> Dimension:
    """The dimension that a name in `plot` refers to. `time`, `lat` and `lon` also find keys of other names."""
    exact = [d for d in dimensions if name in (d.key.name, d.key.origin)]
    by_role = [d for d in dimensions if d.key.meta.axis == name or (name == "time" and d.is_time)]
    parts = [d for d in dimensions if d.key.origin.rpartition(".")[0] == name]
    if found := exact or by_role or parts:
        return found[0]
    raise UserError(f"{place}: {unknown('key', name, (key.name for d in dimensions for key in d.keys))}")


def _find(role: str, among: Sequence[Dimension]) -> Dimension | None:
    """The numeric dimension that is `lat`, `lon`, `azimuth` or `elevation`."""

    def has_role(key: Key) -> bool:
        return key.meta.axis == role or key.name.lower() in SKY_NAMES.get(role, ())

    return next((d for d in among if d.positions is not None and not d.is_time and has_role(d.key)), None)


def _best_x_first(among: Sequence[Dimension]) -> list[Dimension]:
    """Sorted by how well each suits the x axis: bins, then time, then numbers, then text; among equals the longest."""

    def rank(d: Dimension) -> tuple[bool, bool, bool, bool, int]:
        stands_upright = d.points_down or d.name.lower() in GRID_ROWS
        return d.edges is None, not d.is_time, d.positions is None, stands_upright, -d.size

    return sorted(among, key=rank)


def _needs_an_axis(dimension: Dimension) -> bool:
    """Whether it has too many levels for a colour each, or is a vertical coordinate."""
    return dimension.size > MOST_SERIES or (dimension.points_down and dimension.size >= FEWEST_SECTION_LEVELS)


def _default_kind(x: Dimension | None, y: Dimension | None, free: Sequence[Dimension]) -> str:
    pool = [d for d in (x, y) if d] + ([] if x and y else _best_x_first(free))
    if not pool:
        return "summary"
    for kind, across, up in (("map", "lon", "lat"), ("sky", "azimuth", "elevation")):
        found = _find(across, pool), _find(up, pool)
        if all(found) and x in (None, found[0]) and y in (None, found[1]):
            return kind
    first, *others = pool
    both_bins = first.edges is not None and any(d.edges is not None for d in others)
    if both_bins or any(map(_needs_an_axis, others)) or (y and not x and others):
        return "heatmap"
    if first.edges is not None:
        return "histogram"
    return "bars" if first.positions is None and first.size <= MOST_BARS else "line"


def _axes(
    kind: str, x: Dimension | None, y: Dimension | None, varying: list[Dimension], spare: list[Dimension], place: str
) -> tuple[Dimension, Dimension | None]:
    """The chart's `x` and `y`. Those not given come from `varying`, and then from `spare`."""
    pool = _best_x_first(varying) + _best_x_first(spare)
    keys = listing(d.name for d in (x, y, *pool) if d) or "none"
    if kind in ("map", "sky"):
        across, up = ("lon", "lat") if kind == "map" else ("azimuth", "elevation")
        x, y = x or _find(across, pool), y or _find(up, pool)
        if not x or not y or x.positions is None or y.positions is None or x.is_time or y.is_time:
            raise UserError(
                f"{place}: kind '{kind}' needs numeric keys for {across} and {up}. Name them with `x` and `y`, "
                f"or choose another kind. The table's keys: {keys}."
            )
        return x, y
    x = x or (pool.pop(0) if pool else None)
    if kind == "heatmap":
        y = y or next(iter([d for d in pool if _needs_an_axis(d) or d.edges is not None] + pool), None)
    else:
        fitting = [d for d in pool if d in varying and d.size <= MOST_SERIES]
        y = y or next(iter(fitting), None)
    if not x or (kind == "heatmap" and not y):
        needed = "two keys" if kind == "heatmap" else "a key"
        raise UserError(f"{place}: kind '{kind}' needs {needed} outside `facet`. The table's keys: {keys}.")
    if kind == "histogram" and x.positions is None:
        raise UserError(f"{place}: kind 'histogram' needs bins or numbers, but '{x.name}' is text. Use 'bars'.")
    return x, y


def _measures(table: Table, names: Sequence[str], kind: str, per_variable: bool) -> list[Measure]:
    by_name = {column.name: column for column in table.columns}
    columns = [by_name[name] for name in names] or list(table.columns)
    measures = [Measure(column) for column in columns] if kind in (*MESHES, "summary") else banded(columns)
    if per_variable and not names and kind != "summary":  # the panels go to the variables
        typical = [m for m in measures if m.bands or (m.column and statistic_of(m.column) in ("mean", "median"))]
        return typical[:1] or measures
    return measures
