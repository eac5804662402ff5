"""Chooses a table's figure from its keys, and from the overrides in its `plot` key."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from cubetally.errors import UserError, listing, unknown
from cubetally.report.dimensions import Dimension, Limits, dimensions_of, logarithmic
from cubetally.report.measures import Measure, banded, statistic_of
from cubetally.tables.table import Column, GridMetadata, Key, Table

MESHES = ("map", "sky", "heatmap")
SKY_NAMES = {"azimuth": ("azimuth", "az", "azim"), "elevation": ("elevation", "el", "elev", "altitude", "alt")}
GRID_ROWS = ("y", "j", "nj", "ny", "yc", "rlat", "nlat", "south_north")  # of grids without 1-D latitudes
MOST_SERIES = 10
FEWEST_SECTION_LEVELS = 6
MOST_BARS = 40
LAST_YEAR = 200_000  # that a time stamp holds
ADJUSTMENTS = ("label", "limits", "x_label", "x_limits", "y_label", "y_limits", "log_x", "hatch")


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
    together: bool = False  # measures of one unit share a panel, or in a mesh a colour scale
    label: str | None = None  # of the values
    limits: Limits = (None, None)  # of the values
    colormap: str | None = None
    hatch: tuple[Column, Limits] | None = None  # cells are hatched where the column is within the limits
    coastlines: bool = False
    grid: tuple[GridMetadata, GridMetadata] | None = None  # the latitudes and longitudes of a map on other axes
    unused: tuple[str, ...] = ()  # the keys of `plot` that do not apply to this kind and these keys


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
    kind = plot.get("kind")
    if kind in (None, "map") and not (x or y) and (grid := _curvilinear(table)):
        by_name = {d.name: d for d in varying}
        if all(name in by_name for name in grid[0].keys):
            kind, (y, x) = "map", (by_name[name] for name in grid[0].keys)
    kind = kind or _default_kind(x, y, varying)
    if kind == "summary" and given["facet"]:
        raise UserError(f"{place}.facet: that leaves no key for the x axis. Remove `facet`, or add a key to `by`.")
    if kind != "summary":
        x, y = _axes(kind, x, y, varying, [d for d in free if d not in varying], place)
    if plot.get("together") and kind not in MESHES:  # the colours go to the columns
        y = None
    rest = [d for d in dimensions if d not in (x, y)]
    facets = tuple(d for d in rest if d.varies or d.is_variable or d in given["facet"])
    constants = tuple(d for d in rest if d not in facets and d.size)
    measures = _measures(table, plot, kind, any(d.is_variable for d in dimensions))
    long_name = measures[0].columns[0].long_name if len(measures) == 1 and measures[0].column else None
    title = str(plot.get("title", long_name or table.name))
    chart = Chart(kind, x, y, facets, constants, tuple(measures), title, bool(plot.get("log")))
    return _adjusted(chart, table, plot)


def _adjusted(chart: Chart, table: Table, plot: Mapping[str, Any]) -> Chart:
    """The chart with the limits, labels and marks that `plot` asks for."""
    left = {option: plot[option] for option in ADJUSTMENTS if plot.get(option) not in (None, False)}
    kind, x, y, log = chart.kind, chart.x, chart.y, chart.log
    if not x:
        return replace(chart, unused=tuple(left))
    label, limits = left.pop("label", None), left.pop("limits", {})
    if kind not in MESHES:  # one of the axes holds the values
        axis = "x" if kind == "bars" else "y"
        label, limits = left.pop(f"{axis}_label", label), left.pop(f"{axis}_limits", limits)
    if kind == "bars":
        x, log = replace(x, given_label=left.pop("y_label", None)), left.pop("log_x", log)
    elif kind != "sky":
        if "log_x" in left and kind != "map" and (logarithms := logarithmic(x)):
            x = logarithms
            del left["log_x"]
        x = _with_axis_options(x, "x", left)
        y = _with_axis_options(y, "y", left) if y and kind in MESHES else y
    if log and any(end <= 0 for end in limits.values()):
        raise UserError(f"tables.{table.name}.plot: on a logarithmic scale, the limits must be above zero.")
    hatch = None
    if kind in MESHES and (where := left.pop("hatch", None)):
        hatch = next(column for column in table.columns if column.name == where["column"]), _limits(where)
    grid = _curvilinear(table)
    if grid and (not y or list(grid[0].keys) != [y.name, x.name]):
        grid = None
    on_earth = kind == "map" and y is not None and (grid or (x.key.meta.axis, y.key.meta.axis) == ("lon", "lat"))
    return replace(
        chart,
        x=x,
        y=y,
        log=log,
        together=bool(plot.get("together")),
        label=label,
        limits=_limits(limits),
        colormap=plot.get("colormap"),
        hatch=hatch,
        coastlines=bool(on_earth and plot.get("coastlines", True)),
        grid=grid,
        unused=tuple(left),
    )


def _curvilinear(table: Table) -> tuple[GridMetadata, GridMetadata] | None:
    """The latitudes and longitudes of the table's cells, if both lie along the same two keys."""
    found = {each.attributes["standard_name"]: each for each in table.grid_metadata if each.role == "coordinate"}
    lat, lon = found.get("latitude"), found.get("longitude")
    if not lat or not lon or len(lat.keys) != 2 or list(lat.keys) != list(lon.keys):
        return None
    return (lat, lon) if all(len(values) > 1 for values in lat.keys.values()) else None


def _with_axis_options(dimension: Dimension, axis: str, options: dict[str, Any]) -> Dimension:
    """The dimension with the label and limits of the axis "x" or "y", which are taken out of `options`."""
    dimension = replace(dimension, given_label=options.pop(f"{axis}_label", None))
    if dimension.positions is None:
        return dimension
    ends = _limits(options.get(f"{axis}_limits", {}))
    if dimension.is_time and any(abs(end or 0) > LAST_YEAR for end in ends):
        return dimension
    options.pop(f"{axis}_limits", None)
    low, high = (None if end is None else dimension.position(end) for end in ends)
    return replace(dimension, limits=(low, high))


def _limits(given: Mapping[str, Any]) -> Limits:
    return given.get("min"), given.get("max")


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


def _measures(table: Table, plot: Mapping[str, Any], kind: str, per_variable: bool) -> list[Measure]:
    by_name, names = {column.name: column for column in table.columns}, plot.get("columns", [])
    columns = [by_name[name] for name in names] or [column for column in table.columns if not column.interval_of]
    if kind in MESHES and "hatch" in plot and not names:
        columns = [column for column in columns if column.name != plot["hatch"]["column"]] or columns
    if kind == "summary":
        return [banded([column], table.columns)[0] for column in columns]
    measures = [Measure(column) for column in columns] if kind in MESHES else banded(columns, table.columns)
    if per_variable and not names:  # the panels go to the variables
        typical = [
            m for m in measures if (m.bands and not m.has_interval) or statistic_of(m.columns[0]) in ("mean", "median")
        ]
        return typical[:1] or measures
    return measures
