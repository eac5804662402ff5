"""Choose a table's figure from its keys, and from the overrides in its `plot` key."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from cubetally.errors import UserError, listing, unknown
from cubetally.report.dimensions import Dimension, dimensions_of
from cubetally.report.measures import Measure, banded, statistic_of
from cubetally.tables.table import Column, Key, Table

KINDS = ("line", "map", "sky", "heatmap", "histogram", "bars")
MESHES = ("map", "sky", "heatmap")
OPTIONS = ("kind", "x", "y", "columns", "facet", "title", "log")
SKY_NAMES = {"azimuth": ("azimuth", "az", "azim"), "elevation": ("elevation", "el", "elev", "altitude", "alt")}
GRID_ROWS = ("y", "j", "nj", "ny", "yc", "rlat", "nlat", "south_north")  # of grids without 1-D latitudes
MOST_SERIES = 10
FEWEST_SECTION_LEVELS = 6
MOST_BARS = 40


@dataclass(frozen=True)
class Chart:
    kind: str  # one of KINDS, or "summary" for a table with nothing to lay along an axis
    x: Dimension | None
    y: Dimension | None  # the second axis of a mesh; otherwise a line or bar for each of its levels
    facets: tuple[Dimension, ...]  # a panel for each combination
    constants: tuple[Dimension, ...]
    measures: tuple[Measure, ...]
    title: str
    log: bool


def choose(table: Table, plot: Mapping[str, Any]) -> Chart:
    place = f"tables.{table.name}.plot"
    plot = {option: value for option, value in plot.items() if value is not None}
    for option in plot.keys() - OPTIONS:
        raise UserError(f"{place}: {unknown('key', str(option), OPTIONS)}")
    kind = plot.get("kind")
    if kind is not None and kind not in KINDS:
        raise UserError(f"{place}.kind: {unknown('kind', str(kind), KINDS)}")

    named = {option: _named_keys(table, plot.get(option), f"{place}.{option}") for option in ("x", "y", "facet")}
    taken = [key for keys in named.values() for key in keys]
    if len({key.name for key in taken}) < len(taken):
        raise UserError(f"{place}: x, y and facet must name different keys.")
    dimensions = dimensions_of(table.keys, taken)
    given = {option: [d for d in dimensions if any(d.key is key for key in keys)] for option, keys in named.items()}
    free = [d for d in dimensions if d.size and not any(d in used for used in given.values())]
    x, y = (next(iter(given[option]), None) for option in ("x", "y"))

    varying = [d for d in free if d.varies and not d.is_variable]
    kind = kind or _kind(x, y, varying)
    if kind == "summary" and given["facet"]:
        raise UserError(f"{place}.facet: that leaves no key for the x axis. Remove `facet`, or add a key to `by`.")
    if kind != "summary":
        x, y = _axes(kind, x, y, varying, [d for d in free if d not in varying], place)
    rest = [d for d in dimensions if d not in (x, y)]
    facets = tuple(d for d in rest if d.varies or d.is_variable or d in given["facet"])
    constants = tuple(d for d in rest if d not in facets and d.size)
    measures = _measures(table, plot.get("columns"), kind, any(d.is_variable for d in dimensions), place)
    title = str(plot.get("title", table.name))
    return Chart(kind, x, y, facets, constants, tuple(measures), title, bool(plot.get("log")))


def _named_keys(table: Table, names: Any, place: str) -> list[Key]:
    keys: dict[str, Key] = {key.traits.axis: key for key in table.keys if key.traits.axis}
    known = {**keys, **{key.origin: key for key in table.keys}, **{key.name: key for key in table.keys}}
    for name in _listed(names):
        if name not in known:
            is_column = any(column.name == name for column in table.columns)
            hint = f" '{name}' is a column, and `columns` chooses among those." if is_column else ""
            raise UserError(f"{place}: {unknown('key', name, (key.name for key in table.keys))}{hint}")
    return [known[name] for name in _listed(names)]


def _listed(names: Any) -> list[str]:
    return [] if names is None else [str(name) for name in (names if isinstance(names, list | tuple) else [names])]


def _find(role: str, among: Sequence[Dimension]) -> Dimension | None:
    def plays(key: Key) -> bool:
        return key.traits.axis == role or key.name.lower() in SKY_NAMES.get(role, ())

    return next((d for d in among if d.positions is not None and not d.is_time and plays(d.key)), None)


def _by_merit(among: Sequence[Dimension]) -> list[Dimension]:
    """The best x axis first: bins, then time, then numbers, then text; among equals the longest."""

    def rank(d: Dimension) -> tuple[bool, bool, bool, bool, int]:
        stands_upright = d.points_down or d.name.lower() in GRID_ROWS
        return d.edges is None, not d.is_time, d.positions is None, stands_upright, -d.size

    return sorted(among, key=rank)


def _wants_an_axis(dimension: Dimension) -> bool:
    """Whether a colour for each level would serve it badly."""
    return dimension.size > MOST_SERIES or (dimension.points_down and dimension.size >= FEWEST_SECTION_LEVELS)


def _kind(x: Dimension | None, y: Dimension | None, free: Sequence[Dimension]) -> str:
    pool = [d for d in (x, y) if d] + ([] if x and y else _by_merit(free))
    if not pool:
        return "summary"
    for kind, across, up in (("map", "lon", "lat"), ("sky", "azimuth", "elevation")):
        found = _find(across, pool), _find(up, pool)
        if all(found) and x in (None, found[0]) and y in (None, found[1]):
            return kind
    first, *others = pool
    both_bins = first.edges is not None and any(d.edges is not None for d in others)
    if both_bins or any(map(_wants_an_axis, others)) or (y and not x and others):
        return "heatmap"
    if first.edges is not None:
        return "histogram"
    return "bars" if first.positions is None and first.size <= MOST_BARS else "line"


def _axes(
    kind: str, x: Dimension | None, y: Dimension | None, varying: list[Dimension], spare: list[Dimension], place: str
) -> tuple[Dimension, Dimension | None]:
    pool = _by_merit(varying) + _by_merit(spare)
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
        y = y or next(iter([d for d in pool if _wants_an_axis(d) or d.edges is not None] + pool), None)
    else:
        fitting = [d for d in pool if d in varying and d.size <= MOST_SERIES]
        y = y or next(iter(fitting), None)
    if not x or (kind == "heatmap" and not y):
        needed = "two keys" if kind == "heatmap" else "a key"
        raise UserError(f"{place}: kind '{kind}' needs {needed} outside `facet`. The table's keys: {keys}.")
    if kind == "histogram" and x.positions is None:
        raise UserError(f"{place}: kind 'histogram' needs bins or numbers, but '{x.name}' is text. Use 'bars'.")
    return x, y


def _measures(table: Table, names: Any, kind: str, per_variable: bool, place: str) -> list[Measure]:
    by_name = {column.name: column for column in table.columns}
    for name in _listed(names):
        if name not in by_name:
            raise UserError(f"{place}.columns: {unknown('column', name, by_name)}")
    columns: list[Column] = [by_name[name] for name in _listed(names)] or list(table.columns)
    measures = [Measure(column) for column in columns] if kind in (*MESHES, "summary") else banded(columns)
    if per_variable and not names and kind != "summary":  # the panels go to the variables
        typical = [m for m in measures if m.bands or (m.column and statistic_of(m.column) in ("mean", "median"))]
        return typical[:1] or measures
    return measures
