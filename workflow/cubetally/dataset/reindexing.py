"""Lazy reindexing: a variable whose cells are looked up in another, box by box, by the values of keys.

The source is the variable, table or sheet that is looked up. The target is the dataset whose cells get its values.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any

import numpy as np

from cubetally.cf.dataset import Variable, VariableMeta
from cubetally.cf.levels import KIND_WORDS, comparable_units, locate
from cubetally.cf.units import conversion
from cubetally.dataset.indexing import HELD_CELLS, REPEATED, RowIndex, spread
from cubetally.dataset.mismatches import why_absent
from cubetally.errors import UserError
from cubetally.expressions.values import Values
from cubetally.io.source import Box

Spans = dict[str, slice]  # a box, by the names of its dimensions


@dataclass(frozen=True, eq=False)
class LookupKey:
    """One key of a look-up: variables of the target, and a function from their values to the source's codes."""

    variables: tuple[Variable, ...]
    locate: Callable[..., np.ndarray]
    why: Callable[[Spans], str] = lambda _: ""  # why the source lacks the value of one cell

    @cached_property
    def sizes(self) -> dict[str, int]:
        """The dimensions of the variables together."""
        return {
            dim: size for variable in self.variables for dim, size in zip(variable.dims, variable.shape, strict=True)
        }

    @cached_property
    def whole(self) -> Values | None:
        """The codes of all cells. None if they are too many to hold."""
        if math.prod(self.sizes.values()) > HELD_CELLS:
            return None
        return self._computed({dim: slice(0, size) for dim, size in self.sizes.items()})

    def codes(self, spans: Spans) -> Values:
        """The codes of the cells in a box, on its axes. They are masked where the target's own value is missing."""
        box: Any = (*(spans[dim] for dim in self.sizes), ...)
        found = self._computed(spans) if self.whole is None else self.whole.rearranged(lambda array: array[box])
        # The days of a block mostly share their month. Its cells are then fetched once, and broadcast.
        if found.data.ndim == 1 and found.mask is None and (found.data == found.data[:1]).all():
            found = Values(found.data[:1])
        return spread(found, tuple(self.sizes), tuple(spans))

    def _computed(self, spans: Spans) -> Values:
        dims = tuple(self.sizes)
        parts = [spread(each.read(tuple(spans[dim] for dim in each.dims)), each.dims, dims) for each in self.variables]
        shape = [spans[dim].stop - spans[dim].start for dim in dims]
        mask = reduce(np.logical_or, (part.missing() for part in parts), np.zeros((), bool))
        codes = np.broadcast_to(self.locate(*parts), shape)
        return Values(codes, np.broadcast_to(mask, shape) if mask.any() else None)


def key_by_value(wanted: Variable, levels: np.ndarray, meta: VariableMeta, source: str, path: str) -> LookupKey:
    """A key that finds the target's `wanted` among the source's `levels`, converting units if need be.

    `meta` describes the levels. `source` and `path` name the source and the target in messages.
    """
    own = wanted.meta
    if len(levels) and KIND_WORDS[own.kind] != KIND_WORDS[meta.kind]:
        raise UserError(
            f"'{wanted.name}' holds {KIND_WORDS[own.kind]} in {path} but {KIND_WORDS[meta.kind]} in {source}, "
            "so the two cannot be matched."
        )
    if own.units and meta.units and own.kind != "text" and not comparable_units(own, meta):
        change = conversion(meta.units, own.units)
        if change is None:
            raise UserError(
                f"'{wanted.name}' is in '{own.units}' in {path} but in '{meta.units}' in {source}, "
                "so the two cannot be matched."
            )
        levels = levels.astype(np.float64)
        change.apply(levels)
        levels = levels.astype(np.float32) if meta.is_float32 else levels
        meta = replace(meta, kind="float")

    def why(cell: Spans) -> str:
        return why_absent(
            wanted, wanted.read(tuple(cell[dim] for dim in wanted.dims)).data.ravel(), levels, meta, source
        )

    return LookupKey((wanted,), lambda values: locate(values, own, levels, meta), why)


@dataclass(frozen=True, eq=False)
class Indexer:
    """Gives each cell of the target its position along some dimensions of the source, by one or more keys."""

    dims: tuple[str, ...]  # of the source; its rows are these, flattened
    keys: tuple[LookupKey, ...]
    index: RowIndex | None  # None if the one key gives the row itself

    def rows(self, spans: Spans) -> Values:
        """For each cell of a box, its flat position along `dims`, or ABSENT or REPEATED."""
        codes = [key.codes(spans) for key in self.keys]
        rows = codes[0].data if self.index is None else self.index.find([found.data for found in codes])
        mask = [found.mask for found in codes if found.mask is not None]
        return Values(rows, np.broadcast_to(reduce(np.logical_or, mask), rows.shape) if mask else None)

    def always_matches(self) -> bool:
        """Whether it is known, without reading more, that every cell of the target finds a row."""
        codes = [key.whole for key in self.keys]
        known = all(found is not None and ((found.data >= 0) | found.missing()).all() for found in codes)
        return known and (self.index is None or self.index.is_complete)


@dataclass(frozen=True, eq=False)
class Aligned:
    """A variable of the source on the dimensions of the target."""

    variable: Variable  # missing where there is no match
    matched: Variable | None = None  # 1 or 0; None if every cell has a match
    why: Callable[[Spans], str] = lambda _: ""  # why one cell has none, if a single key is the cause


def reindexed(variable: Variable, indexers: Sequence[Indexer], order: Sequence[str], source: str) -> Aligned:
    """The source's `variable` on the target's dimensions, which come in `order`.

    Each dimension of `variable` is indexed by one of `indexers`, or has length 1. `source` names it in messages.
    """
    found = {dim: size for indexer in indexers for key in indexer.keys for dim, size in key.sizes.items()}
    dims = tuple(sorted(found, key=lambda dim: order.index(dim) if dim in order else len(order)))
    shape = tuple(found[dim] for dim in dims)
    lengths = dict(zip(variable.dims, variable.shape, strict=True))

    def rows_in(box: Box) -> list[Values]:
        rows = [indexer.rows(dict(zip(dims, box, strict=True))) for indexer in indexers]
        for indexer, each in zip(indexers, rows, strict=True):
            if (each.data == REPEATED).any():
                names = ", ".join(wanted.name for key in indexer.keys for wanted in key.variables)
                raise UserError(
                    f"{source} holds '{variable.name}' more than once for the same {names}. Keep one of each."
                )
        return rows

    def reader(box: Box) -> Values:
        positions, lost = {}, np.zeros((), bool)
        for indexer, rows in zip(indexers, rows_in(box), strict=True):
            flat = rows.data
            if (absent := flat < 0).any():
                flat, lost = np.where(absent, max(flat.max(), 0), flat), lost | absent
            if len(indexer.dims) > 1 and all(lengths.values()):
                along = np.unravel_index(flat.ravel(), [lengths[dim] for dim in indexer.dims])
                positions.update({dim: at.reshape(flat.shape) for dim, at in zip(indexer.dims, along, strict=True)})
            else:
                positions[indexer.dims[0]] = flat
        size = tuple(span.stop - span.start for span in box)
        if not (math.prod(size) and math.prod(variable.shape)):
            blank = {"float": np.float64, "text": np.str_}.get(variable.meta.kind, np.int64)
            return Values(np.zeros(size, blank)).masked(np.ones((), bool))
        values = _take(variable, [positions.get(dim, np.zeros((), np.intp)) for dim in variable.dims])
        values = values.rearranged(lambda array: array if array.shape == size else np.broadcast_to(array, size))
        return values.masked(lost)

    def matches(box: Box) -> Values:
        flags = reduce(np.logical_and, ((rows.data >= 0) | rows.missing() for rows in rows_in(box)))
        return Values(np.broadcast_to(flags, [span.stop - span.start for span in box]).astype(np.uint8))

    def why(cell: Spans) -> str:
        keys = (key for indexer in indexers for key in indexer.keys)
        return next((key.why(cell) for key in keys if (key.codes(cell).data < 0).any()), "")

    aligned = Variable(variable.name, dims, shape, variable.meta, variable.role, reader, doubts=variable.doubts)
    if all(indexer.always_matches() for indexer in indexers):
        return Aligned(aligned)
    return Aligned(aligned, Variable(variable.name, dims, shape, VariableMeta("integer"), "other", matches), why)


def _take(variable: Variable, positions: list[np.ndarray]) -> Values:
    """Reads the box around the positions. Along the first axis, it skips long stretches that nobody wants."""
    box = [slice(int(along.min()), int(along.max()) + 1) for along in positions]
    offsets = [along - span.start if span.start else along for along, span in zip(positions, box, strict=True)]
    if len(box) > 1 and math.prod(span.stop - span.start for span in box) > HELD_CELLS:
        wanted = np.unique(positions[0])
        runs = np.split(wanted, np.flatnonzero(np.diff(wanted) > 1) + 1)
        parts = [variable.read((slice(int(run[0]), int(run[-1]) + 1), *box[1:])) for run in runs]
        has_gaps = any(part.mask is not None for part in parts)
        mask = np.concatenate([part.missing() for part in parts]) if has_gaps else None
        values, offsets[0] = (
            Values(np.concatenate([part.data for part in parts]), mask),
            wanted.searchsorted(positions[0]),
        )
    else:
        values = variable.read(tuple(box))
    if _are_in_place(offsets):
        return values
    steps = [math.prod(values.data.shape[axis + 1 :]) for axis in range(len(box))]
    terms = [along if step == 1 else along.astype(np.intp) * step for along, step in zip(offsets, steps, strict=True)]
    flat = reduce(np.add, sorted(terms, key=np.size)) if terms else np.zeros((), np.intp)
    return values.rearranged(lambda array: array.reshape(-1).take(flat))


def _are_in_place(offsets: Sequence[np.ndarray]) -> bool:
    """Whether the offsets along each axis count up from 0 along that same axis, so that no cell moves."""
    return bool(offsets) and all(
        along.ndim == len(offsets)
        and along.shape[axis] == along.size
        and np.array_equal(along.ravel(), np.arange(along.size))
        for axis, along in enumerate(offsets)
    )
