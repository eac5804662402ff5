"""Samples in blocks that follow the stored chunks, and the decoded blocks that one process keeps."""

import math
import threading
from collections import OrderedDict, deque
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from cubetally.combined import forking
from cubetally.combined.open_files import OpenFiles
from cubetally.combined.virtual_array import VirtualArray, merged_cuts
from cubetally.ml.coordinates import Spot, region_of
from cubetally.ml.scaling import Scaling
from cubetally.ml.series import Series

LEAST_CACHED = 8  # blocks that fit the cache at once, so that a batch can mix as many
OVERLAP_SHARE = 4  # a block is this many times as long as what its windows take from the next
BLOCK_OVERHEAD = 1000  # bytes of Python objects


class Blocks:
    """Block `b` holds the samples from `bounds[b]` to before `bounds[b + 1]`."""

    def __init__(
        self,
        files: OpenFiles,
        variables: dict[VirtualArray, Scaling | None],
        along: str,
        series: Sequence[tuple[Series, np.ndarray]],
        window: int,
        cache_bytes: int,
    ) -> None:
        """Each series comes with the places among its positions at which samples begin."""
        self.files, self._variables, self.along, self._window = files, variables, along, window
        self._places = [each.place for each, _ in series]
        outer = {along, *self._places[0]}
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

    def spot(self, first: int, last: int) -> Spot:
        """The cells of these samples, which lie in one series, and of those between them."""
        start = int(self._firsts[first])
        place = self._places[self._offsets.searchsorted(start, "right") - 1]
        return {**place, self.along: self._positions[start : self._firsts[last] + self._window]}

    def rows(self, first: int, samples: np.ndarray) -> np.ndarray:
        """Where the samples begin in what is read from the sample `first` on."""
        return self._firsts[samples] - self._firsts[first]

    def read(self, spot: Spot) -> dict[str, np.ndarray]:
        """Each variable as float32, with the steps first."""
        return {variable.name: self._read(variable, scaling, spot) for variable, scaling in self._variables.items()}

    def _read(self, variable: VirtualArray, scaling: Scaling | None, spot: Spot) -> np.ndarray:
        data = variable.read(self.files.read, region_of(variable.dims, variable.shape, spot)).data
        if scaling:
            scaling.apply(data, spot)
        if self.along in variable.dims:
            data = np.moveaxis(data, variable.dims.index(self.along), 0)
        with np.errstate(over="ignore"):
            data = np.ascontiguousarray(data, np.float32).reshape(-1, *self.shapes[variable.name])
        return np.broadcast_to(data, (np.size(spot[self.along]), *data.shape[1:]))

    def _cuts(self, series: Series, most: int) -> np.ndarray:
        """Among the series' positions, following the chunks of the largest variable."""
        choices = [
            (-math.prod(self.shapes[each.name]), len(cuts), number, cuts)
            for number, each in enumerate(series.variables)
            for cuts in [np.unique(series.positions.searchsorted(each.cuts(each.dims.index(self.along))))]
        ]
        cuts = min(choices)[-1]
        least = OVERLAP_SHARE * max(int(np.median(np.diff(cuts))), self._window - 1) if self._window > 1 else 1
        return merged_cuts(cuts, least, most)


Arrays = dict[str, np.ndarray]
REMEMBERED_VISITS = 4


class BlockCache:
    """Safe from several threads. It is pickled empty."""

    def __init__(self, blocks: Blocks, capacity: int) -> None:
        self.blocks, self.capacity = blocks, capacity
        self._all_fit = blocks.sizes.sum() <= capacity
        self._held: OrderedDict[int, Arrays] = OrderedDict()
        self._visited: deque[int] = deque(maxlen=REMEMBERED_VISITS)
        self._size, self._lock = 0, threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return BlockCache, (self.blocks, self.capacity)

    def fill(self, out: Arrays, samples: np.ndarray, by_blocks: bool) -> None:
        """`out` has an axis for the samples and one for the window. `by_blocks` promises their neighbours soon."""
        with forking.reading():
            for places, arrays, rows in self._sources(samples, by_blocks):
                for name, target in out.items():
                    _copy(target, places, arrays[name], rows)

    def clear(self) -> None:
        with forking.reading(), self._lock:
            self._held.clear()
            self._size = 0

    def _sources(self, samples: np.ndarray, by_blocks: bool) -> Iterator[tuple[np.ndarray, Arrays, np.ndarray]]:
        blocks = self.blocks
        numbers = blocks.bounds.searchsorted(samples, "right") - 1
        order = np.argsort(numbers, kind="stable")
        groups = np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1) if len(order) > 1 else [order]
        # Those at hand come first, so that loading the others cannot push them out unused.
        for places in sorted(groups, key=lambda places: int(numbers[places[0]]) not in self._held):
            number, wanted = int(numbers[places[0]]), samples[places]
            first = int(blocks.bounds[number])
            if (arrays := self._block(number, by_blocks or len(places) > 1)) is None:
                first = int(wanted[0])
                arrays = blocks.read(blocks.spot(first, first))
            yield places, arrays, blocks.rows(first, wanted)

    def _block(self, number: int, is_needed: bool) -> Arrays | None:
        """None for a stray visit: in a random order, the rest of the block would be gone before its turn."""
        blocks, size = self.blocks, int(self.blocks.sizes[number])
        with self._lock:
            if number in self._held:
                self._held.move_to_end(number)
                return self._held[number]
            if not (is_needed or self._all_fit or number in self._visited):
                self._visited.append(number)
                return None
            self._make_room(size)
        arrays = blocks.read(blocks.spot(int(blocks.bounds[number]), int(blocks.bounds[number + 1]) - 1))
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
