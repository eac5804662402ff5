"""A table's `interval`: the percentile bootstrap of its columns.

The partials of such a table have one more key, the last, whose values are the units that are resampled: files, say.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from math import inf

import numpy as np

from cubetally import limits
from cubetally.config.naming import bound_names
from cubetally.config.specs import Interval, TableSpec
from cubetally.engine.aggregate.windows import pooled, window_codes
from cubetally.engine.budget import Budget
from cubetally.engine.combine import combined_tiles, unite
from cubetally.engine.partial import Keys, Partial, PartialRef
from cubetally.engine.spilling import Spill
from cubetally.errors import UserError
from cubetally.expressions.values import Values
from cubetally.query.accumulators import AREA_ACCUMULATOR, accumulator_of
from cubetally.statistics.quantiles import Quantiles
from cubetally.statistics.resampling import draws_of, is_additive, percentiles, resampled
from cubetally.system.memory import MEGABYTE
from cubetally.tables.table import Column, Table

VALUES_AT_ONCE = 2**17  # rows times resamples
COPIED_BYTES = 4 * MEGABYTE  # of drawn states at a time


def unit_tiles(
    pieces: Sequence[PartialRef], spec: TableSpec, source: Table | None, budget: Budget, known: Keys
) -> Iterator[Partial]:
    """The pieces combined, and pooled in their windows, as tiles. All the units of a row are in one tile."""
    _require_feasible(pieces, spec)
    tiles = combined_tiles(pieces, budget, inf, ranked=slice(-1))
    if not spec.window:
        yield from tiles
        return
    with Spill(budget.state_bytes) as spill:
        kept = [spill.keep(tile) for tile in tiles]
        if kept:
            entering = _entering(unite([tile.load().keys for tile in kept])[0], spec, source, known)
            every = [*(tile.load() for tile in kept), *([entering] if entering.size else [])]
            kept = [spill.keep(tile) for tile in pooled(every, spec, source, budget, known)]
            yield from combined_tiles(kept, budget, inf, ranked=slice(-1))


def _require_feasible(pieces: Sequence[PartialRef], spec: TableSpec) -> None:
    assert spec.interval
    wanted = spec.aggregates
    if any(accumulator_of(each, False).kind is Quantiles for each in wanted):
        most = limits.RESAMPLED_BYTES // max(sum(piece.nbytes for piece in pieces), 1)
        if spec.interval.samples > most:
            raise UserError(
                f"tables.{spec.name}.interval: every resample of a quantile sorts its values anew, and this table has "
                f"too many for more than {most:,} `samples`. Make a table of the quantiles by '{spec.interval.over}', "
                "and take the interval of their mean in a table `from` that."
            )


def _entering(keys: Keys, spec: TableSpec, source: Table | None, known: Keys) -> Partial:
    """Rows without states, for the units that have cells in a row's window but none in the row itself."""
    reached = keys
    for at, key in enumerate(keys):
        if key.name in spec.window:
            moved = []
            for table in window_codes(key, spec, source, known):
                codes = [table[own.codes] if place == at else own.codes for place, own in enumerate(reached)]
                moved.append(tuple(own.with_codes(new[codes[at] >= 0]) for own, new in zip(keys, codes, strict=True)))
            reached = unite(moved)[0]
    _, _, (rows, reached_rows) = unite([keys[:-1], reached[:-1]])
    _, _, (held, wanted) = unite([keys, reached])
    is_new = np.isin(reached_rows, rows) & ~np.isin(wanted, held)
    return Partial(reached, len(wanted), {}).take(np.flatnonzero(is_new))


def _rows(tile: Partial) -> tuple[Keys, int, np.ndarray]:
    """The keys of the table's rows in a tile, their number, and the row of each unit."""
    if len(tile.keys) == 1:
        return (), 1, np.zeros(tile.size, np.intp)
    keys, size, (rows,) = unite([tile.keys[:-1]])
    return keys, size, rows


def without_units(tile: Partial) -> Partial:
    """The tile with the units of each row combined."""
    keys, size, rows = _rows(tile)
    return Partial(keys, size, {name: state.combine([state], [rows], size) for name, state in tile.states.items()})


def bounds(
    tile: Partial, interval: Interval, values: Mapping[str, Values], evaluate: Callable[[Partial], dict[str, Values]]
) -> dict[str, Values]:
    """The low and high column for each of `values`. `evaluate` gives the columns of a partial.

    Each row draws from its own units. They are missing where the value is, and where a row has just one unit.
    """
    _, size, rows = _rows(tile)
    area = AREA_ACCUMULATOR.name  # no column reads it
    states = Partial((), tile.size, {name: state for name, state in tile.states.items() if name != area})
    order, counts = rows.argsort(kind="stable"), np.bincount(rows, minlength=size)
    starts = counts.cumsum() - counts
    found = {name: np.full((2, size), np.nan) for name in values}
    shares, step = ((1 - interval.level) / 2, (1 + interval.level) / 2), max(VALUES_AT_ONCE // interval.samples, 1)
    for units in np.unique(counts[counts > 1]).tolist():
        alike = np.flatnonzero(counts == units)
        for some in np.split(alike, range(step, len(alike), step)):
            members = states.take(order[(starts[some, None] + np.arange(units)).ravel()])
            for name, drawn in _resampled_columns(members, units, interval.samples, evaluate).items():
                found[name][:, some] = percentiles(drawn, shares)
    return {
        bound: Values(np.where(own.missing(), np.nan, side))
        for name, own in values.items()
        for bound, side in zip(bound_names(name), found[name], strict=True)
    }


def _resampled_columns(
    members: Partial, units: int, samples: int, evaluate: Callable[[Partial], dict[str, Values]]
) -> dict[str, np.ndarray]:
    """Each column's value for each row and resample. `members` holds the units of one row after another."""
    rows = members.size // units
    copied = sum(state.nbytes for state in members.states.values() if not is_additive(state))
    parts: dict[str, list[np.ndarray]] = {}
    for draws in draws_of(units, samples, max(COPIED_BYTES // max(copied, 1), 1)):
        states = {name: resampled(state, draws) for name, state in members.states.items()}
        for name, values in evaluate(Partial((), rows * len(draws.positions), states)).items():
            parts.setdefault(name, []).append(values.floats().reshape(rows, -1))
    return {name: np.concatenate(own, axis=1) for name, own in parts.items()}


def bound_columns(column: Column, interval: Interval, values: Callable[[str], Values]) -> Iterator[Column]:
    """The two columns that follow `column`, whose `values` are given by name."""
    dtype = column.dtype if column.dtype == "float32" else None
    for name, side in zip(bound_names(column.name), ("lower", "upper"), strict=True):
        what = f"{side} end of the {100 * interval.level:.10g}% interval of {column.long_name or column.name}"
        data = values(name).floats().astype(dtype or np.float64).astype(np.float64)
        yield Column(name, column.expression, Values(data), column.units, what, dtype, column.name, interval.level)
