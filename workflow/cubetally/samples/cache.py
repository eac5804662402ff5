"""The decoded blocks that one process keeps."""

import threading
from collections import OrderedDict, deque
from collections.abc import Iterator
from typing import Any

import numpy as np

from cubetally.samples import forking
from cubetally.samples.blocks import Blocks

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
