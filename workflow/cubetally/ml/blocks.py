"""Groups samples into blocks that follow the stored chunks, and caches the decoded blocks."""

import math
import threading
from collections import OrderedDict, deque
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from cubetally.combined import forking
from cubetally.combined.open_files import OpenFiles
from cubetally.combined.virtual_array import VirtualArray, merged_cuts
from cubetally.ml.coordinates import Indexers, region_of
from cubetally.ml.normalization import Normalization
from cubetally.ml.series import Series

LEAST_CACHED = 8  # blocks that fit the cache at once, so that a batch can mix as many
OVERLAP_FACTOR = 4  # a block is this many times as long as what its windows take from the next
BLOCK_OVERHEAD = 1000  # bytes of Python objects


class Blocks:
    """Numbers the samples of all series, groups them into blocks that are decoded at once, and reads them.

    Attributes:
        bounds: Block `b` holds the samples from `bounds[b]` to before `bounds[b + 1]`.
        sizes: Each block's bytes when decoded.
        dims, shapes: Those of one step of each variable.
    """

    def __init__(
        self,
        files: OpenFiles,
        variables: dict[VirtualArray, Normalization | None],
        along: str,
        series: Sequence[tuple[Series, np.ndarray]],
        window: int,
        cache_bytes: int,
    ) -> None:
        """Each series comes with the indices into its `positions` at which a sample begins."""
        self.files, self._variables, self.along, self._window = files, variables, along, window
        self._outer_positions = [each.outer_position for each, _ in series]
        outer = {along, *self._outer_positions[0]}
        self.dims = {each.name: tuple(dim for dim in each.dims if dim not in outer) for each in variables}
        self.shapes = {
            each.name: tuple(each.shape[each.dims.index(dim)] for dim in self.dims[each.name]) for each in variables
        }
        step_bytes = sum(4 * math.prod(shape) for shape in self.shapes.values())
        most = max(cache_bytes // (LEAST_CACHED * step_bytes) - (window - 1), window)
        offsets = np.cumsum([0, *(len(each.positions) for each, _ in series)])
        self._positions = np.concatenate([each.positions for each, _ in series])
        self._firsts = np.concatenate([starts + offset for (_, starts), offset in zip(series, offsets, strict=False)])
        cuts = [self._cuts(each, most)[:-1] + offset for (each, _), offset in zip(series, offsets, strict=False)]
        self.bounds = np.unique([*self._firsts.searchsorted(np.concatenate(cuts)), len(self._firsts)])
        self._offsets = offsets
        steps = self._firsts[self.bounds[1:] - 1] - self._firsts[self.bounds[:-1]] + window
        self.sizes = steps * step_bytes + BLOCK_OVERHEAD

    def __len__(self) -> int:
        return len(self._firsts)

    def indexers(self, first: int, last: int) -> Indexers:
        """The positions that the samples from `first` to `last` cover. They must belong to one series."""
        start = int(self._firsts[first])
        outer = self._outer_positions[self._offsets.searchsorted(start, "right") - 1]
        return {**outer, self.along: self._positions[start : self._firsts[last] + self._window]}

    def rows(self, first: int, samples: np.ndarray) -> np.ndarray:
        """The row at which each of `samples` begins, in arrays that were read from the sample `first` on."""
        return self._firsts[samples] - self._firsts[first]

    def read(self, indexers: Indexers) -> dict[str, np.ndarray]:
        """Each variable at these positions, normalised, as float32 with the steps on the first axis."""
        return {
            variable.name: self._read(variable, normalization, indexers)
            for variable, normalization in self._variables.items()
        }

    def _read(self, variable: VirtualArray, normalization: Normalization | None, indexers: Indexers) -> np.ndarray:
        data = variable.read(self.files.read, region_of(variable.dims, variable.shape, indexers)).data
        if normalization:
            normalization.apply(data, indexers)
        if self.along in variable.dims:
            data = np.moveaxis(data, variable.dims.index(self.along), 0)
        with np.errstate(over="ignore"):
            data = np.ascontiguousarray(data, np.float32).reshape(-1, *self.shapes[variable.name])
        return np.broadcast_to(data, (np.size(indexers[self.along]), *data.shape[1:]))

    def _cuts(self, series: Series, most: int) -> np.ndarray:
        """Where blocks begin and end among a series' positions. They follow the chunks of the largest variable."""
        choices = [
            (-math.prod(self.shapes[each.name]), len(cuts), number, cuts)
            for number, each in enumerate(series.variables)
            for cuts in [np.unique(series.positions.searchsorted(each.cuts(each.dims.index(self.along))))]
        ]
        cuts = min(choices)[-1]
        least = OVERLAP_FACTOR * max(int(np.median(np.diff(cuts))), self._window - 1) if self._window > 1 else 1
        return merged_cuts(cuts, least, most)


Arrays = dict[str, np.ndarray]
REMEMBERED_VISITS = 4


class BlockCache:
    """The most recently used blocks of one process, up to `capacity` bytes. It is thread-safe, and is pickled empty."""

    def __init__(self, blocks: Blocks, capacity: int) -> None:
        self.blocks, self.capacity = blocks, capacity
        self._all_fit = blocks.sizes.sum() <= capacity
        self._held: OrderedDict[int, Arrays] = OrderedDict()
        self._visited: deque[int] = deque(maxlen=REMEMBERED_VISITS)
        self._size, self._lock = 0, threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return BlockCache, (self.blocks, self.capacity)

    def fill(self, out: Arrays, samples: np.ndarray, by_blocks: bool) -> None:
        """Copies samples into `out`, whose first two axes are the samples and the window.

        `by_blocks` says that the rest of their blocks will be asked for soon, so these are worth decoding whole.
        """
        with forking.reading():
            for places, arrays, rows in self._sources(samples, by_blocks):
                for name, target in out.items():
                    _copy(target, places, arrays[name], rows)

    def clear(self) -> None:
        """Drops all blocks."""
        with forking.reading(), self._lock:
            self._held.clear()
            self._size = 0

    def _sources(self, samples: np.ndarray, by_blocks: bool) -> Iterator[tuple[np.ndarray, Arrays, np.ndarray]]:
        """For each block that `samples` touch: their indices in the batch, the decoded arrays, and their rows there."""
        blocks = self.blocks
        numbers = blocks.bounds.searchsorted(samples, "right") - 1
        order = np.argsort(numbers, kind="stable")
        groups = np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1) if len(order) > 1 else [order]
        # Cached blocks come first, so that loading the others cannot push them out unused.
        for places in sorted(groups, key=lambda places: int(numbers[places[0]]) not in self._held):
            number, wanted = int(numbers[places[0]]), samples[places]
            first = int(blocks.bounds[number])
            if (arrays := self._block(number, by_blocks or len(places) > 1)) is None:
                first = int(wanted[0])
                arrays = blocks.read(blocks.indexers(first, first))
            yield places, arrays, blocks.rows(first, wanted)

    def _block(self, number: int, is_needed: bool) -> Arrays | None:
        """A decoded block. None on an isolated visit, since in random order it would be evicted before its next use."""
        blocks, size = self.blocks, int(self.blocks.sizes[number])
        with self._lock:
            if number in self._held:
                self._held.move_to_end(number)
                return self._held[number]
            if not (is_needed or self._all_fit or number in self._visited):
                self._visited.append(number)
                return None
            self._make_room(size)
        arrays = blocks.read(blocks.indexers(int(blocks.bounds[number]), int(blocks.bounds[number + 1]) - 1))
        with self._lock:
            if number not in self._held and size <= self.capacity:
                self._make_room(size)
                self._held[number], self._size = arrays, self._size + size
        return arrays

    def _make_room(self, size: int) -> None:
        while self._held and self._size + size > self.capacity:
            self._size -= int(self.blocks.sizes[self._held.popitem(last=False)[0]])


def _copy(target: np.ndarray, places: np.ndarray, steps: np.ndarray, rows: np.ndarray) -> None:
    window = target.shape[1]
    if len(places) > 4 and target[0].nbytes < 2**14:  # one call, at the price of a second copy
        target[places] = steps[rows[:, None] + np.arange(window)]
        return
    for place, row in zip(places.tolist(), rows.tolist(), strict=True):
        target[place] = steps[row : row + window]
