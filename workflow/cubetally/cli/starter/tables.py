"""A few tables that fit a dataset. Each has passed the checks that a run makes before its heavy work."""

import re
from collections.abc import Iterator, Sequence
from math import prod
from typing import Any, NamedTuple

from cubetally.cf import stamps
from cubetally.cf.dataset import Variable
from cubetally.cf.lookup import horizontal
from cubetally.cli.starter.dataset import DatasetDraft
from cubetally.cli.starter.draft import DraftSection
from cubetally.cli.starter.headers import time_span
from cubetally.cli.starter.probing import Probe
from cubetally.errors import UserError, listing
from cubetally.expressions.tree import Name, show

MOST_VARIABLES = 4
MOST_SERIES = 10  # lines or panels of a figure
MOST_STEPS = 1500
MOST_ROWS = 1_200_000  # a quarter-degree map
MOST_PROFILES = 2
ANCILLARY = re.compile(r"(?:\b|_)(?:qc|dqf|flags?|qual(?:ity)?|std|rms|unc|err(?:or)?|count|mask|index)(?:\b|_)", re.I)
OBSERVED = re.compile(r"(?!.*(?:correction|bias|due_to|tid[ea]))(?:air_|sea_|surface_|precip|\w*wind|\w*humid).*")
STEPS = {("date", "hour"): stamps.HOUR, ("date",): stamps.DAY, ("year", "month"): stamps.MONTH, ("year",): stamps.YEAR}


class TableDraft(NamedTuple):
    """A table for the starter config, with the comment above it."""

    name: str
    comment: str
    table: dict[str, Any]


def tables_for(dataset: DatasetDraft) -> Iterator[TableDraft]:
    """A summary table, and those others that suit the dataset's dimensions."""
    summary = _summary(dataset)
    dataset.settle_overlap(summary.table)
    try:
        dataset.rows(summary.table)
    except UserError as error:
        dataset.refusal = str(error).replace("tables.starter", "a table")
    yield _settling_coverage(dataset, summary)
    if variables := _main_variables(dataset):
        for draft in _TableDrafts(dataset, variables).all():
            if _fits(dataset, draft.table):
                yield _settling_coverage(dataset, draft)


def _settling_coverage(dataset: DatasetDraft, draft: TableDraft) -> TableDraft:
    """The draft with a `min_coverage` if the files lack time steps, so that its comment warns in place of every run."""
    if not dataset.lacks_steps(draft.table):
        return draft
    note = "Some rows lack time steps. With `min_coverage: 0.8`, those that lack over a fifth would be empty."
    return TableDraft(draft.name, f"{draft.comment} {note}", {**draft.table, "min_coverage": 0})


def _fits(dataset: DatasetDraft, table: dict[str, Any]) -> bool:
    try:
        return 1 < dataset.rows(table) <= MOST_ROWS
    except UserError:
        return False


def _summary(dataset: DatasetDraft) -> TableDraft:
    comment = "Without `columns`, a table has a row for each variable, with its count, missing, min, max, mean and std."
    if "lat" in dataset.examples[0].aliases:
        comment += " Every cell counts the same, whatever its area."
    table: dict[str, Any] = {"from": dataset.name}
    if dataset.labelling and dataset.labelling.names:
        table["by"] = list(dataset.labelling.names)
    if dataset.unpooled:
        comment += f" The files' units of {listing(sorted(dataset.unpooled))} cannot be converted into each other."
        if pooled := [name for name in dataset.variables if name not in dataset.unpooled]:
            table["variables"] = pooled
        else:
            table["by"] = ["file"]
    return TableDraft("summary", comment, table)


def _main_variables(dataset: DatasetDraft) -> list[Variable]:
    """The variables most likely to be of interest, all along the same dimensions."""
    ds = dataset.examples[0]
    placing = {dim for alias in ds.aliases for dim in ds.variables[ds.aliases[alias]].dims}

    def is_ancillary(variable: Variable) -> bool:
        probe = dataset.probes.get(variable.name, Probe())
        is_wiped = probe.out_of_range == 1 and "valid_range" not in dataset.keys.values
        return probe.is_flag or not probe.varies or is_wiped or bool(ANCILLARY.search(variable.name))

    def rank(variable: Variable) -> tuple[bool, bool, int, bool]:
        # A field at the surface makes more sense as a map or a series than the mean of all levels does.
        is_flat = set(variable.dims) == placing and "lat" in ds.aliases
        is_observed = OBSERVED.fullmatch(dataset.probes.get(variable.name, Probe()).standard_name)
        return is_ancillary(variable), not is_flat, -prod(variable.shape), not is_observed

    variables = sorted((each for each in dataset.variables.values() if each.name not in dataset.unpooled), key=rank)
    alike = [
        each
        for each in variables
        if set(each.dims) == set(variables[0].dims) and is_ancillary(each) == is_ancillary(variables[0])
    ]
    return alike[:MOST_VARIABLES]


class _TableDrafts:
    """Proposes time series, maps and profiles of some variables."""

    def __init__(self, dataset: DatasetDraft, variables: Sequence[Variable]) -> None:
        self._dataset, self._variables = dataset, variables
        main = variables[0]
        self._ds = ds = next(ds for ds in dataset.examples if main.name in ds.variables)
        self._sizes = {dim: size for dim, size in zip(main.dims, main.shape, strict=True) if size > 1}
        time = ds.find("time")
        self._along_time = set(time.dims) if time and time.meta.kind == "time" else set()
        grid = [horizontal(ds, axis, main.dims) for axis in ("lat", "lon")]
        self._grid = {dim for axis in grid if axis for dim in axis.dims} & set(self._sizes) if all(grid) else set()
        labelling = dataset.labelling
        self._all_labels = list(labelling.names) if labelling else []
        values = (
            {tuple(own[name] for name in self._all_labels) for own in labelling.labels.values()} if labelling else ()
        )
        self._labels = self._all_labels if len(values) <= MOST_SERIES else []

    def all(self) -> Iterator[TableDraft]:
        free = [dim for dim in self._sizes if dim not in self._along_time]
        stations = [dim for dim in free if self._is_few_stations(dim)]
        yield from (in_time := list(self._in_time(stations[:1])))
        if in_time and self._along_time.isdisjoint(self._sizes):  # a step in each file, which the other tables pool
            self._sizes = {"time": len(self._dataset.paths), **self._sizes}
        if {"azimuth", "elevation"} <= set(free):
            flat = ["azimuth", "elevation"]
            yield self._draft("sky", "A value for each direction, drawn as a sky plot.", flat)
        elif self._grid and not self._grid <= set(stations):
            flat = list(self._grid)
            yield self._draft("map", "A value for each place, drawn as a map.", ["lat", "lon"], flat)
        elif flat := (free[-2:] if len(free) > 1 and not stations else []):
            yield self._draft("image", f"A value for each {flat[0]} and {flat[1]}, drawn as a heat map.", flat)
        profiles = sorted((dim for dim in free if dim not in flat), key=lambda dim: -self._sizes[dim])
        for dim in profiles[:MOST_PROFILES]:
            yield self._draft(f"by_{re.sub(r'[^A-Za-z0-9]+', '_', dim)[:40]}", f"A value for each {dim}.", [dim])

    def _is_few_stations(self, dim: str) -> bool:
        named = self._ds.variables.get(dim)
        is_place = self._grid == {dim} or (named is not None and named.meta.kind == "text")
        return is_place and self._sizes[dim] <= MOST_SERIES

    def _in_time(self, stations: list[str]) -> Iterator[TableDraft]:
        dataset, name = self._dataset, "time"
        spans = {span for header in dataset.headers.values() if (span := time_span(header))}
        if dataset.labelling and (label := dataset.labelling.time):
            name = "time" if dataset.keys.values.get("time") == label else label
            times = (stamps.from_datetime(own[label]) for own in dataset.labelling.labels.values())  # type: ignore[arg-type]
            spans = {(time, time, 1) for time in times}
        if not spans:
            return
        start = min(spans)[0]
        steps, reach = 0, start - 1
        for first, last, count in sorted(spans):  # files of the same period add no steps
            steps, reach = steps + count * (first > reach or last - reach > reach - first), max(reach, last)
        if steps < 2:
            return
        steps *= round(len(dataset.paths) / len(dataset.headers)) if name == "time" else 1
        parts, length = _parts_of_time(start, reach, steps), reach - start
        keys = [f"{name}.{part}" for part in parts] or [name]
        covered = [*self._along_time, *stations] if name == "time" else stations
        comment = f"A time series, with a row for each {parts[-1].replace('date', 'day') if parts else 'step'}."
        if steps > MOST_STEPS and parts:
            comment += " The first and the last may be incomplete."
        yield self._draft("series", comment, [*stations, *keys], covered)
        if length > 2 * stamps.YEAR and length / steps < 1.5 * stamps.MONTH:
            yield self._draft(
                "annual_cycle", "The mean of each month over all years.", [*stations, f"{name}.month"], covered
            )

    def _draft(self, name: str, comment: str, by: list[str], covered: Sequence[str] = ()) -> TableDraft:
        """A table of means. Its comment names the dimensions that it pools, except the `covered` ones."""
        table: dict[str, Any] = {"from": self._dataset.name, "by": [*self._labels, *by]}
        columns = {variable.name: f"mean({show(Name(variable.name))})" for variable in self._variables}
        if {"master", "counter"} <= self._dataset.variables.keys():  # the flagged and all samples of an occupancy store
            columns = {"probability": "sum(master) / sum(counter)"}
        pooled = [dim for dim in self._sizes if dim not in (*by, *covered)]
        labels = [name for name in self._all_labels if name not in self._labels]
        if pooled or labels:
            comment += f" It pools along {listing([*labels, *pooled])}."
        is_spatial = self._grid.intersection(pooled) - self._along_time
        if is_spatial and _fits(self._dataset, {**table, "weights": "area", "columns": columns}):
            table["weights"], comment = "area", f"{comment} Cells count by their area."
        return TableDraft(name, comment, {**table, "columns": columns})


def _parts_of_time(start: int, end: int, steps: int) -> tuple[str, ...]:
    """The coarsest parts that keep every step apart, or else the finest that give a readable number of rows."""
    rows = {parts: end // unit - start // unit + 1 for parts, unit in STEPS.items()}
    if steps <= MOST_STEPS:
        fitting = (parts for parts in reversed(rows) if 0.85 < (end - start) / (steps - 1) / STEPS[parts] < 1.15)
        return next((parts for parts in fitting if rows[parts] >= steps), ())
    return next((parts for parts in rows if 2 < rows[parts] <= MOST_STEPS), ("year",) if rows["year",] > 2 else ())


def as_section(table: dict[str, Any]) -> DraftSection:
    """A table's keys as a section, with a line for each column."""
    return DraftSection({key: DraftSection(value) if key == "columns" else value for key, value in table.items()})
