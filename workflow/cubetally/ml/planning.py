"""Works out a dataset's samples from its headers: where they lie, what they look like, and how they are read."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from cubetally.cf.calendars import SECOND, to_elapsed
from cubetally.combined.dataset import CombinedDataset
from cubetally.combined.inputs import DatasetInputs
from cubetally.combined.virtual_array import VirtualArray
from cubetally.errors import UserError, listing, warn
from cubetally.ml.blocks import Blocks, VariableReader
from cubetally.ml.coordinates import Coordinates, Indexers
from cubetally.ml.layout import Layout, StackedLayout, fill_layout
from cubetally.ml.normalization import Normalization
from cubetally.ml.options import TIME, Options, spelt
from cubetally.ml.series import Series, series_of
from cubetally.ml.tiles import Tiles
from cubetally.ml.windows import Anchors, Windows
from cubetally.query.groupers.base import Grouper
from cubetally.tables.table import Table


class Statistics(NamedTuple):
    """The table to normalise with, and the groupers of its keys."""

    table: Table
    groupers: Mapping[str, Grouper]


class SamplePlan(NamedTuple):
    """All that is needed to read samples. It can be sent to a worker process."""

    blocks: Blocks
    coordinates: Coordinates
    seconds: np.ndarray | None  # since 1970, of each anchor


def plan_samples(inputs: DatasetInputs, options: Options, statistics: Statistics | None) -> SamplePlan:
    """Plans the samples. The default variables are all, or those along `dim` if the others do not go with them."""
    try:
        return _plan(CombinedDataset(inputs, options.variables, options.select, options.dim), options, statistics)
    except UserError as error:
        if options.variables is not None:
            raise
        obstacle = error
    combined = CombinedDataset(inputs, None, options.select, options.dim, only_along=True)
    plan = _plan(combined, options, statistics)
    every = {name for schema in inputs.archive.schema_groups for name in schema.ds.data_variables()}
    warn(f"The samples leave out {listing(sorted(every - combined.sources.keys()))}. With them: {obstacle}")
    return plan


def _plan(combined: CombinedDataset, options: Options, statistics: Statistics | None) -> SamplePlan:
    along = combined.axes[combined.arrangement.along or ""]
    variables = [combined.variable(name, as_floats=True) for name in combined.sources]
    series = series_of(combined, along, variables)
    coordinates = Coordinates(combined, max(series[0].variables, key=lambda each: len(each.dims)))
    windows = Windows(combined, along, coordinates)
    placed = _placed(series, windows, along.name, options)

    outer = {along.name, *series[0].outer_position}
    sizes = {
        each.name: {dim: size for dim, size in zip(each.dims, each.shape, strict=True) if dim not in outer}
        for each in variables
    }
    every = {dim: size for own in sorted(sizes.values(), key=len, reverse=True) for dim, size in own.items()}
    tiles = Tiles(combined, every, options.patch, options.stride)
    cut = {name: {dim: tiles.sizes.get(dim, size) for dim, size in own.items()} for name, own in sizes.items()}
    layout = StackedLayout(cut, combined, tiles.sizes) if options.stack else Layout(cut)
    static = [each.name for each in variables if not combined.varies_along(each, along)]
    fill_layout(layout, along.name, static if len(static) < len(variables) else [], options.steps, options.window)
    if options.with_time and (TIME,) in layout.sizes:
        raise UserError(f"with_time: a variable is called '{TIME}' already. Give it another name with `rename`.")

    normalizations = {each: statistics and Normalization(combined, each, *statistics) for each in variables}
    reader = VariableReader(combined.fetch, normalizations, along.name, layout, options.fill)
    _require_rows(reader, normalizations, [each for each, _ in placed])
    seconds = np.concatenate([_seconds(windows, *pair) for pair in placed]) if options.with_time else None
    return SamplePlan(Blocks(reader, sizes, placed, tiles, options.cache_bytes), coordinates, seconds)


def _placed(series: Sequence[Series], windows: Windows, along: str, options: Options) -> list[tuple[Series, Anchors]]:
    """The series that have samples, and where those lie."""
    if options.steps:
        offsets = [offset for group in options.steps.values() for offset in group]
        found = [windows.at_offsets(each, offsets) for each in series]
        lack = (
            f"steps: no position along '{along}' has a step at each of {listing(map(spelt, offsets))}. They must all "
            "lie inside the selection, under the same labels."
        )
    else:
        found = [windows.consecutive(each, options.window or 1) for each in series]
        lack = (
            f"window: nowhere are there {options.window} consecutive positions along '{along}'. A window never "
            "spans a gap in the selection or in time, or a change of label."
        )
    if not (usable := [(each, own) for each, own in zip(series, found, strict=True) if len(own.places)]):
        raise UserError(lack)
    return usable


def _seconds(windows: Windows, series: Series, placed: Anchors) -> np.ndarray:
    times, calendar = windows.times(series, "with_time: it")
    if times.missing()[placed.places].any():
        raise UserError("with_time: some samples have no time. Leave them out with `select`.")
    return np.asarray((to_elapsed(times.data[placed.places], calendar) + SECOND // 2) // SECOND)


def _require_rows(
    reader: VariableReader, normalizations: Mapping[VirtualArray, Normalization | None], series: list[Series]
) -> None:
    """Raises now, and not in the middle of an epoch, if the normalising table lacks a row that a value needs."""
    for normalization in filter(None, normalizations.values()):
        for each in series:
            indexers: Indexers = {**each.outer_position, reader.along: each.positions}
            if (position := normalization.first_unmatched(indexers, reader.along)) is not None:
                reader.read({**indexers, reader.along: np.array([position])})
