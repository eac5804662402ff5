"""Makes a variable of each function along time and of each definition, and numbers the steps and series of spells."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from itertools import pairwise
from math import prod
from typing import Any, NamedTuple

import numpy as np

from cubetally.cf.dataset import Dataset, Variable, VariableMeta, in_memory
from cubetally.cf.lookup import as_operand
from cubetally.cf.rounding import Rounding, tolerance
from cubetally.dataset.computed import computed, doubts_of, meta_of, operands_of, sizes_of
from cubetally.dataset.indexing import spread
from cubetally.dataset.masks import Exclusion, on
from cubetally.errors import UserError
from cubetally.expressions.evaluator import evaluate
from cubetally.expressions.operators import Operand, apply
from cubetally.expressions.tree import COMPARISONS, Along, Node, Number, Operation, leaf_names, leaves, names, walk
from cubetally.expressions.values import Values
from cubetally.io.chunk_cache import ChunkCache
from cubetally.io.source import Box, lengths
from cubetally.query.along.positions import axis_of, position_codes, shared_dim
from cubetally.query.along.tracks import FileSteps, Track, offsets, places_in, steps_read
from cubetally.query.rows import as_slice
from cubetally.statistics import integers
from cubetally.statistics.rolling import rolling

MOST_READS = 16  # of one file for one box; steps that are more scattered are read with all that lies between
INTEGER = VariableMeta("integer")


def _no_neighbours(source: FileSteps) -> AbstractContextManager[Dataset]:
    raise LookupError(f"{source.paths[0]} cannot be reached from here")


@dataclass(frozen=True)
class Halo:
    """How much may be read at a time for a window, and how a file's neighbours are reached."""

    most_cells: int = 2**22
    chunks: ChunkCache | None = None  # for the variables whose chunks are read more than once
    open: Callable[[FileSteps], AbstractContextManager[Dataset]] = _no_neighbours
    table: str = ""  # whose attachments the neighbours are opened with

    def keep_chunks(self, variable: Variable) -> None:
        """Lets the cache serve the data that the variable is made of."""
        for each in variable.sources():
            if self.chunks and each.stored and each.role == "data":
                each.stored.array.keep_chunks(self.chunks)


NO_HALO = Halo()


def with_expressions(
    ds: Dataset, expressions: Iterable[Node], define: Mapping[str, Node], tracks: Sequence[Track], halo: Halo = NO_HALO
) -> Dataset:
    """The dataset with the variables of `define`, and one for each function along time there or in `expressions`."""
    by_name = {track.along: track for track in tracks}
    parts = [part for node in (*expressions, *define.values()) for part in walk(node)] if tracks else []
    for node in dict.fromkeys(part for part in reversed(parts) if isinstance(part, Along)):  # inner ones first
        function = _Function(ds, node, by_name, halo, _thresholds(node, parts))
        ds = replace(ds, variables={**ds.variables, node.name: function.variable})
    defined = {name: computed(ds, name, node) for name, node in define.items()}
    return replace(ds, variables={**ds.variables, **defined}) if defined else ds


def _thresholds(function: Along, nodes: Iterable[Node]) -> frozenset[float]:
    """The numbers, with either sign, in the comparisons among `nodes` that may see a function's values as stored."""
    if function.function not in ("lag", "rolling_min", "rolling_max"):
        return frozenset()
    compared = (node for node in nodes if isinstance(node, Operation) and node.operator in COMPARISONS)
    numbers = (part.value for node in compared for part in walk(node) if isinstance(part, Number))
    return frozenset(sign * float(number) for number in numbers for sign in (-1, 1))


def step_numbers(ds: Dataset, track: Track, dims: Iterable[str]) -> Variable:
    """The number of each of the file's steps. It is missing where the time is."""
    axis = axis_of(ds, track.along, set(dims))
    steps, places = track.own.steps_and_places()
    numbers, mask = np.zeros(prod(axis.shape), np.int64), np.ones(prod(axis.shape), bool)
    numbers[places], mask[places] = steps, False
    values = Values(numbers, mask if mask.any() else None).rearranged(lambda array: array.reshape(axis.shape))
    return in_memory(axis.name, axis.dims, values, INTEGER)


def series_numbers(ds: Dataset, track: Track, sizes: Mapping[str, int], exclusions: Sequence[Exclusion]) -> Variable:
    """A number for each series among cells of these sizes, which is the same for that series in other files.

    It is missing for the series that other files supply.
    """
    axis = axis_of(ds, track.along, sizes)
    dims = tuple(dim for dim in sizes if dim in ds.sizes and dim not in axis.dims)
    codes = [position_codes(ds, dim) for dim in dims]
    shape = tuple(map(len, codes))

    def read(box: Box) -> Values:
        parts = (along[span] for along, span in zip(codes, box, strict=True))
        numbers = reduce(np.add.outer, parts, np.array(track.series))
        flags = [
            reduce(np.logical_and, (np.broadcast_to(on(mask, dims), shape)[box] for mask in each.masks))
            for each in exclusions
            if all(set(mask.dims) <= set(dims) for mask in each.masks)
        ]
        return Values(numbers, reduce(np.logical_or, flags) if flags else None)

    return Variable(axis.name, dims, shape, INTEGER, "other", read)


class _Piece(NamedTuple):
    """Values that one file gives, and where they go: for each axis, a slice or an array of places."""

    values: Values
    places: tuple[slice | np.ndarray, ...]

    @property
    def has_all_series(self) -> bool:
        return all(isinstance(along, slice) for along in self.places[1:])


class _Function:
    """One function along time in one file. In all of its arrays, the steps are the first axis."""

    def __init__(
        self, ds: Dataset, node: Along, tracks: Mapping[str, Track], halo: Halo, thresholds: frozenset[float]
    ) -> None:
        self._ds, self._node, self._tracks, self._track, self._halo = ds, node, tracks, tracks[node.dim], halo
        self._thresholds = thresholds
        inputs = tuple(operands_of(ds, names(node), node.name).values())
        self._steps = step_numbers(ds, self._track, sizes_of(inputs))
        crossed = (axis_of(ds, part.dim, sizes_of(inputs)) for part in walk(node) if isinstance(part, Along))
        sizes = sizes_of([*inputs, *crossed])
        self._dims = tuple(dim for dim in sizes if dim not in self._steps.dims)  # after the steps
        self._held = [(source, *source.steps_and_places()) for source in self._track.sources]
        self._places: dict[tuple[tuple[str, ...], str], tuple[str, np.ndarray | None]] = {}
        for variable in inputs:
            halo.keep_chunks(variable)
        shape = tuple(sizes.values())
        self.variable = Variable(
            node.name,
            tuple(sizes),
            shape,
            meta_of(ds, node),
            "data",
            self._read,
            doubts=partial(doubts_of, inputs),
            inputs=inputs,
        )

    def _read(self, box: Box) -> Values:
        spans = dict(zip(self.variable.dims, box, strict=True))
        numbers = self._steps.read(tuple(spans[dim] for dim in self._steps.dims)).rearranged(np.ravel)
        steps = np.unique(numbers.data[~numbers.missing()])
        if not (len(steps) and prod(lengths(box))):
            return _assembled([], lengths(box), self.variable.meta)
        values = self._within_memory(steps, tuple(spans[dim] for dim in self._dims))
        if numbers.mask is not None or not np.array_equal(steps, numbers.data):
            valid = np.flatnonzero(~numbers.missing())
            piece = _Piece(_taken(values, steps.searchsorted(numbers.data[valid])), (valid,))
            values = _assembled([piece], (len(numbers.data), *values.data.shape[1:]), self.variable.meta)
        if not self._steps.dims:
            return values.rearranged(lambda array: array[0])
        return spread(values, (*self._steps.dims, *self._dims), self.variable.dims)

    def _within_memory(self, steps: np.ndarray, box: Box) -> Values:
        """The function in a box of series, which is halved until it fits with its halo."""
        shape = lengths(box)
        axis = next((axis for axis, length in enumerate(shape) if length > 1), None)
        if axis is None or self._depth(self._node, steps) * prod(shape) <= 2 * self._halo.most_cells:
            return self._evaluate(self._node, steps, box)
        pieces = []
        for start, stop in pairwise((0, shape[axis] // 2, shape[axis])):
            half = (*box[:axis], slice(box[axis].start + start, box[axis].start + stop), *box[axis + 1 :])
            values = self._within_memory(steps, half).rearranged(np.array)  # the copy lets go of the halo
            pieces.append(_Piece(values, (*[slice(None)] * (axis + 1), slice(start, stop))))
        return _assembled(pieces, (len(steps), *shape), self.variable.meta, is_full=True)

    def _depth(self, node: Node, steps: np.ndarray) -> int:
        """The most steps that are held at once."""
        inner = [leaf for leaf in leaves(node) if isinstance(leaf, Along) and self._follows(leaf)]
        read = (self._depth(each.operands[0], steps_read(each, steps, self._track.lengths)) for each in inner)
        return max(read, default=len(steps))

    def _follows(self, node: Node) -> bool:
        return isinstance(node, Along) and node.dim == self._track.along

    def _evaluate(self, node: Node, steps: np.ndarray, box: Box) -> Values:
        """An expression at these ascending steps, for a box of series."""
        if not any(map(self._follows, leaves(node))):
            return self._fetch(node, steps, box)
        if not isinstance(node, Along):
            return evaluate(node, lambda leaf: self._operand(leaf, steps, box))
        read = steps_read(node, steps, self._track.lengths)
        values = self._evaluate(node.operands[0], read, box)
        if any(map(self._follows, leaves(*node.operands))):  # these can have a value at a step that is absent
            present = places_in(self._present, read)[1]
            if len(present) < len(read):
                values = _assembled([_Piece(_taken(values, present), (present,))], values.data.shape, INTEGER)
        ranges = offsets(node, self._track.lengths)
        if node.function.startswith("rolling_"):
            values = rolling(node.function.removeprefix("rolling_"), values, read, ranges[0][1] - ranges[0][0] + 1)
        shifted = [_taken(values, read.searchsorted(steps + first)) for first, _ in ranges]
        if node.function != "diff":
            return shifted[0]
        with np.errstate(all="ignore"):
            return apply("-", list(map(Operand.of, shifted))).values()

    def _operand(self, leaf: Node, steps: np.ndarray, box: Box) -> Values:
        """As `_evaluate`, with the tolerance that comparisons allow a packed or converted variable."""
        values, variable = self._evaluate(leaf, steps, box), self._ds.find(leaf_names(leaf)[0])
        return as_operand(variable, values) if variable and variable.meta.rounding else values

    @cached_property
    def _present(self) -> np.ndarray:
        return np.unique(np.concatenate([np.empty(0, np.int64), *(steps for _, steps, _ in self._held)]))

    def _fetch(self, node: Node, steps: np.ndarray, box: Box) -> Values:
        """An expression that each file can compute on its own, from the files that hold these steps."""
        pieces: list[_Piece] = []
        for source, held, places in reversed(self._held):
            if not len(held) or held[0] > steps[-1] or held[-1] < steps[0]:
                continue
            known, wanted = places_in(held, steps)
            if not len(wanted):
                continue
            pieces += self._remembered(source, node, places[known], wanted, box)
        is_full = bool(pieces) and all(piece.has_all_series for piece in pieces)
        is_full = is_full and len(places_in(self._present, steps)[1]) == len(steps)
        is_full = is_full and sum(len(piece.values.data) for piece in pieces) == len(steps)
        return _assembled(pieces, (len(steps), *lengths(box)), meta_of(self._ds, node), is_full)

    def _remembered(
        self, source: FileSteps, node: Node, places: np.ndarray, targets: np.ndarray, box: Box
    ) -> list[_Piece]:
        """As `_pieces`, for a source. Files of one step are in many windows, so their values are kept."""
        if not source.paths:
            return list(self._pieces(self._ds, source, node, places, targets, box))
        cache = self._halo.chunks if len(places) == 1 else None
        spans = ((at.start, at.stop) for at in box)
        snapping = (self._thresholds, self.variable.meta.rounding) if self._thresholds else None
        key = (self._halo.table, source.paths, node, snapping, int(places[0]), self._grid, *spans)
        if cache and (data := cache.get(key)) is not None:
            return [_Piece(Values(data), (as_slice(targets),))]
        with self._halo.open(source) as ds:
            pieces = list(self._pieces(ds, source, node, places, targets, box))
        if cache and pieces and pieces[0].has_all_series and pieces[0].values.mask is None:
            cache.put(key, pieces[0].values.data)
        return pieces

    @cached_property
    def _grid(self) -> int:
        """Equal for files that follow one coordinate, and store the same series in the same order."""
        return hash((self._track.along, *(position_codes(self._ds, dim).tobytes() for dim in self._dims)))

    def _pieces(
        self, ds: Dataset, source: FileSteps, node: Node, places: np.ndarray, targets: np.ndarray, box: Box
    ) -> Iterator[_Piece]:
        """What one file has of a box of series, at its `places` along the steps. They go to `targets`."""
        if source.paths:
            ds = with_expressions(ds, [node], {}, self._tracks_within(node), self._halo)
        variable = computed(ds, "", node)
        self._halo.keep_chunks(variable)
        (along,) = axis_of(ds, self._track.along, variable.dims).dims or ("",)
        indexers: dict[str, slice | np.ndarray] = {}
        series: list[slice | np.ndarray] = []
        for dim, span in zip(self._dims, box, strict=True):
            name, theirs = self._matched(ds, source, dim, variable)
            found = None if theirs is None else np.flatnonzero(theirs[span] >= 0)
            if found is not None and not len(found):
                return
            indexers[name] = span if theirs is None else theirs[span][found]
            series.append(slice(None) if found is None or len(found) == span.stop - span.start else found)
        if strays := set(variable.dims) - {along, *indexers}:
            raise UserError(f"{self._node.name}: {ds.path} has the dimension '{min(strays)}', but {self._ds.path} not.")
        cuts = np.flatnonzero(np.abs(np.diff(places)) != 1) + 1
        for start, stop in pairwise([0, *(cuts.tolist() if len(cuts) < MOST_READS else ()), len(places)]):
            values = _read_at(variable, {along: places[start:stop], **indexers})
            if source.paths and (rounding := variable.meta.rounding) and rounding != self.variable.meta.rounding:
                values = _snapped(values, rounding, self._thresholds)
            yield _Piece(values, (as_slice(targets[start:stop]), *series))

    def _tracks_within(self, node: Node) -> list[Track]:
        """For a neighbour, the tracks along other dimensions. Planning has made sure that all files share them."""
        return [self._tracks[dim] for dim in {part.dim for part in walk(node) if isinstance(part, Along)}]

    def _matched(self, ds: Dataset, source: FileSteps, dim: str, variable: Variable) -> tuple[str, np.ndarray | None]:
        """A file's name for one of our dimensions, and its place for each of ours or -1. None if they are the same."""
        if not source.paths:
            return dim, None
        name = next((each for each in variable.dims if shared_dim(ds, each) == shared_dim(self._ds, dim)), None)
        if name is None:
            return dim, None
        if (source.paths, dim) not in self._places:
            ours, theirs = position_codes(self._ds, dim), position_codes(ds, name)
            order, places = theirs.argsort(), np.full(len(ours), -1)
            known, wanted = places_in(theirs[order], ours)
            places[wanted] = order[known]
            self._places[source.paths, dim] = name, None if np.array_equal(ours, theirs) else places
        return self._places[source.paths, dim]


def _read_at(variable: Variable, indexers: Mapping[str, slice | np.ndarray]) -> Values:
    """A variable at these places, with an axis for each indexer. It is repeated along the dimensions that it lacks."""
    spans = {
        dim: at if isinstance(at, slice) else slice(int(at.min()), int(at.max()) + 1) for dim, at in indexers.items()
    }
    values = spread(variable.read(tuple(spans[dim] for dim in variable.dims)), variable.dims, tuple(spans))
    shape = []
    for axis, (dim, at) in enumerate(indexers.items()):
        shape.append(at.stop - at.start if isinstance(at, slice) else len(at))
        if dim in variable.dims and not isinstance(at, slice):
            values = _taken(values, at - spans[dim].start, axis)
    return values.rearranged(lambda array: np.broadcast_to(array, shape))


def _snapped(values: Values, rounding: Rounding, thresholds: Iterable[float]) -> Values:
    """A neighbour's values, with each threshold in place of those that count as equal to it there.

    The file that compares them knows only the tolerance of its own packing.
    """
    for number in sorted(thresholds):
        if (is_equal := np.abs(values.data - number) <= tolerance(rounding, number)).any():
            values = Values(np.where(is_equal, number, values.data), values.mask)
    return values


def _taken(values: Values, places: np.ndarray, axis: int = 0) -> Values:
    index: Any = (*[slice(None)] * axis, as_slice(places))
    return values.rearranged(lambda array: array[index])


def _assembled(pieces: Sequence[_Piece], shape: tuple[int, ...], meta: VariableMeta, is_full: bool = False) -> Values:
    """One array from pieces, of which later ones overwrite earlier ones. Unless they fill it, the rest is missing."""
    if is_full and len(pieces) == 1:
        return pieces[0].values
    samples = [piece.values.data.flat[:1] for piece in pieces]
    blank: np.ndarray = np.zeros(0, {"float": np.float64, "text": np.str_}.get(meta.kind, np.int64))
    dtype = integers.concatenated(samples or [blank]).dtype
    if dtype.kind == "i" and any(sample.dtype == np.uint64 for sample in samples):
        dtype = np.dtype(object)
    is_float = dtype.kind == "f"
    data = np.full(shape, np.nan, dtype) if is_float and not is_full else np.zeros(shape, dtype)
    needs_mask = not is_float and (not is_full or any(piece.values.mask is not None for piece in pieces))
    mask = np.ones(shape, bool) if needs_mask else None
    for values, places in pieces:
        index: Any = places
        if sum(not isinstance(along, slice) for along in places) > 1:
            index = np.ix_(*(np.arange(length)[along] for length, along in zip(shape, places, strict=False)))
        data[index] = values.floats() if is_float and values.mask is not None else values.data
        if mask is not None:
            mask[index] = False if values.mask is None else values.mask
    return Values(data, mask)
