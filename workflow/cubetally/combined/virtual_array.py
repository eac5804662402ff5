"""An array that is read on demand from fragments in many files."""

from collections.abc import Callable, Iterator, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from cubetally.cf.dataset import VariableMeta
from cubetally.combined.axes import Span
from cubetally.dataset.indexing import spread
from cubetally.dataset.masks import CellSet, Mask, on
from cubetally.expressions.values import Values
from cubetally.io.source import Box, whole

Fetch = Callable[[int, str, Box], Values]  # takes a file's number and a variable. The result may be written to
Region = tuple[slice | np.ndarray, ...]  # along each dimension, a range or ascending positions


class Fragment(NamedTuple):
    """One file's variable, and where its cells lie in a VirtualArray."""

    file: int
    variable: str
    dims: tuple[str | None, ...]  # the file's, for each of the variable's; None where its values are repeated
    stored_dims: tuple[str, ...]  # in the file's order
    spans: tuple[Span, ...]
    chunks: tuple[int, ...]  # along `dims`
    masks: CellSet


class _Run(NamedTuple):
    """A range of one dimension that is read at once, and where its wanted positions go in the result."""

    stored: slice
    picked: slice | np.ndarray  # within it
    targets: slice | np.ndarray


class VirtualArray:
    """An array made of fragments. Where they overlap the later one counts, and cells that none covers are missing."""

    def __init__(
        self, name: str, sizes: dict[str, int], meta: VariableMeta, dtype: np.dtype, fragments: Sequence[Fragment]
    ) -> None:
        self.name, self.dims, self.shape = name, tuple(sizes), tuple(sizes.values())
        self.meta, self.dtype, self.fragments = meta, dtype, fragments
        ends = [[(span.targets[0], span.targets[-1]) for span in fragment.spans] for fragment in fragments]
        self._firsts, self._lasts = np.array(ends, np.int64).reshape(len(fragments), len(sizes), 2).transpose(2, 0, 1)

    def read(self, fetch: Fetch, box: Region | None = None) -> Values:
        """The values in a region, or all of them, in a new array. `fetch` reads from the files."""
        box = whole(self.shape) if box is None else box
        shape, is_float = shape_of(box), self.dtype.kind == "f"
        reads = [(self.fragments[at], runs) for at in self.near(box) for runs in _runs_of(self.fragments[at], box)]
        if len(reads) == 1 and all(_is_all(run.targets, size) for run, size in zip(reads[0][1], shape, strict=True)):
            values = self._read_fragment(fetch, *reads[0])
            if values.data.shape == shape:
                return values
            return values.rearranged(lambda array: np.broadcast_to(array, shape).copy())
        data = np.full(shape, np.nan, self.dtype) if is_float else np.zeros(shape, self.dtype)
        mask = None if is_float else np.ones(shape, bool)
        for fragment, runs in reads:
            values, index = self._read_fragment(fetch, fragment, runs), outer_index([run.targets for run in runs])
            data[index] = values.data
            if mask is not None:
                mask[index] = values.missing()
        return Values(data, mask if mask is not None and mask.any() else None)

    def near(self, box: Region) -> list[int]:
        """The places in `fragments` of those that may have a cell in a region."""
        starts = [each.start if isinstance(each, slice) else each[0] for each in box]
        stops = [each.stop if isinstance(each, slice) else each[-1] + 1 for each in box]
        return np.flatnonzero(((self._firsts < stops) & (self._lasts >= starts)).all(axis=1)).tolist()

    def to_plain(self) -> list[Any]:
        """The array in a form that can be serialized, with each span once."""
        spans = {id(span): span for fragment in self.fragments for span in fragment.spans}
        numbers = {identity: at for at, identity in enumerate(spans)}
        fragments = [each._asdict() | {"spans": [numbers[id(span)] for span in each.spans]} for each in self.fragments]
        return [self.name, self.dims, self.shape, self.meta, self.dtype.str, list(spans.values()), fragments]

    @classmethod
    def from_plain(cls, plain: list[Any]) -> "VirtualArray":
        """The inverse of `to_plain`."""
        name, dims, shape, meta, dtype, spans, rows = plain
        spans = [Span(*span) for span in spans]
        fragments = [Fragment(**row | {"spans": tuple(spans[at] for at in row["spans"])}) for row in rows]
        return cls(name, dict(zip(dims, shape, strict=True)), meta, np.dtype(dtype), fragments)

    def only(self, fragments: Sequence[Fragment]) -> "VirtualArray":
        """The same array with only these fragments."""
        return VirtualArray(self.name, dict(zip(self.dims, self.shape, strict=True)), self.meta, self.dtype, fragments)

    def cuts(self, axis: int) -> np.ndarray:
        """The positions along an axis at which a file or one of its chunks begins or ends."""
        found = [np.array([0, self.shape[axis]])]
        distinct = {(id(fragment.spans[axis]), fragment.chunks[axis]): fragment for fragment in self.fragments}
        for fragment in distinct.values():
            targets, sources = fragment.spans[axis]
            found.append(targets[[0, -1]] + [0, 1])
            if fragment.dims[axis]:
                found.append(targets[1:][np.diff(sources // fragment.chunks[axis]) != 0])
        return np.unique(np.concatenate(found))

    def _read_fragment(self, fetch: Fetch, fragment: Fragment, runs: Sequence[_Run]) -> Values:
        """A fragment's values on the array's dimensions, with length 1 where they are repeated."""
        stored = {dim: run.stored for dim, run in zip(fragment.dims, runs, strict=True)}
        values = fetch(fragment.file, fragment.variable, tuple(stored[dim] for dim in fragment.stored_dims))
        if self.dtype.kind == "f":
            with np.errstate(over="ignore"):
                data = values.data.astype(self.dtype, copy=False)
            for mask in fragment.masks:
                in_box = Mask(mask.dims, mask.flags[tuple(stored[dim] for dim in mask.dims)])
                np.copyto(data, np.nan, where=~on(in_box, fragment.stored_dims))
            if values.mask is not None:
                data[values.mask] = np.nan
            values = Values(data)
        else:
            values = Values(values.data.astype(self.dtype, copy=False), values.mask)
        index = outer_index([run.picked for run in runs])
        onto = [dim or "" for dim in fragment.dims]
        return spread(values, fragment.stored_dims, onto).rearranged(lambda array: array[index])


def shape_of(region: Region) -> tuple[int, ...]:
    """The shape of what a region selects."""
    return tuple(each.stop - each.start if isinstance(each, slice) else len(each) for each in region)


def _runs_of(fragment: Fragment, box: Region) -> Iterator[tuple[_Run, ...]]:
    along = zip(fragment.dims, fragment.spans, fragment.chunks, box, strict=True)
    return product(*(_runs(span, wanted, chunk if dim else None) for dim, span, chunk, wanted in along))


def _runs(span: Span, wanted: slice | np.ndarray, chunk: int | None) -> list[_Run]:
    """The reads that give a span's wanted positions. Scattered ones are read by chunk, to skip the chunks between."""
    if isinstance(wanted, slice):
        first, last = span.targets.searchsorted([wanted.start, wanted.stop]).tolist()
        targets, sources = span.targets[first:last] - wanted.start, span.sources[first:last]
    else:
        places = span.targets.searchsorted(wanted)
        targets = np.flatnonzero(span.targets.take(places, mode="clip") == wanted)
        sources = span.sources[places[targets]]
    if not len(targets):
        return []
    if chunk is None:
        return [_Run(slice(0, 1), slice(None), _as_slice(targets))]
    groups: list[Any] = [slice(None)]
    if sources.max() - sources.min() >= len(sources):
        order = np.argsort(sources // chunk, kind="stable")
        groups = np.split(order, np.flatnonzero(np.diff(sources[order] // chunk)) + 1)
    runs = []
    for group in groups:
        low, high = int(sources[group].min()), int(sources[group].max())
        runs.append(_Run(slice(low, high + 1), _as_slice(sources[group] - low), _as_slice(targets[group])))
    return runs


def _as_slice(positions: np.ndarray) -> slice | np.ndarray:
    first, last = int(positions[0]), int(positions[-1])
    if last - first == len(positions) - 1 and (len(positions) < 3 or (np.diff(positions) == 1).all()):
        return slice(first, last + 1)
    return positions


def _is_all(positions: slice | np.ndarray, size: int) -> bool:
    return isinstance(positions, slice) and positions.stop - positions.start == size


def outer_index(along: Sequence[slice | np.ndarray]) -> Any:
    """An index that takes each dimension's positions independently of the others."""
    listed = [axis for axis, positions in enumerate(along) if not isinstance(positions, slice)]
    if len(listed) < 2:
        return (*along, ...)
    between = [
        np.arange(each.start or 0, each.stop or 1) if isinstance(each, slice) else each
        for each in along[listed[0] : listed[-1] + 1]
    ]
    return (*along[: listed[0]], *np.ix_(*between), *along[listed[-1] + 1 :])


def merged_cuts(cuts: np.ndarray, least: int, most: int) -> np.ndarray:
    """New cuts, which join intervals until they have `least` positions, and split evenly those over `most`."""
    kept = [0]
    for cut, following in zip(cuts[1:].tolist(), [*cuts[2:].tolist(), None], strict=True):
        if following is None or cut - kept[-1] >= least or following - kept[-1] > most:
            start, pieces = kept[-1], -((kept[-1] - cut) // most)
            kept += [start + (cut - start) * piece // pieces for piece in range(1, pieces + 1)]
    return np.array(kept)
