"""Keeps decoded blocks, and copies samples out of them."""

import threading
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from cubetally.combined import forking
from cubetally.ml.blocks import Blocks, Decoded
from cubetally.ml.layout import KeyPath

REMEMBERED_VISITS = 4
SMALL_BYTES = 2**14  # of a slot of one sample


class BlockCache:
    """The most recently used blocks of one process, up to `capacity` bytes. It is thread-safe, and is pickled empty."""

    def __init__(self, blocks: Blocks, capacity: int) -> None:
        self.blocks, self.capacity = blocks, capacity
        self._most_visits = len(blocks.sizes) if blocks.sizes.sum() <= capacity else REMEMBERED_VISITS
        self._held: OrderedDict[int, Decoded] = OrderedDict()
        self._visited: OrderedDict[int, None] = OrderedDict()
        self._size, self._lock = 0, threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return BlockCache, (self.blocks, self.capacity)

    def fill(self, batch: Mapping[KeyPath, np.ndarray], samples: np.ndarray, by_blocks: bool) -> None:
        """Copies samples into the arrays of a batch.

        `by_blocks` says that the rest of their blocks will be asked for soon, so these are worth decoding whole.
        """
        layout, tiles = self.blocks.reader.layout, self.blocks.tiles
        targets = [(slot, layout.target(slot, batch[slot.path])) for slot in layout.slots]
        rows, corners = self.blocks.rows(samples), tiles.corners[samples % len(tiles)].tolist()
        with forking.reading():
            for places, (arrays, held, corner) in self._sources(samples, by_blocks):
                own = held.searchsorted(rows[places])
                listed = own.tolist()
                boxes = [_box(tiles.sizes, corners[place], corner) for place in places]
                for slot, target in targets:
                    steps, dims = arrays[slot.variable], layout.dims[slot.variable]
                    if not tiles.sizes and len(places) > 4 and target[0].nbytes < SMALL_BYTES:
                        target[places] = steps[own[:, slot.columns]]  # one call, at the price of a second copy
                        continue
                    for place, wanted, box in zip(places, listed, boxes, strict=True):
                        _copy(target[place], steps, wanted[slot.columns], [box.get(dim, _ALL) for dim in dims])

    def clear(self) -> None:
        """Drops all blocks."""
        with forking.reading(), self._lock:
            self._held.clear()
            self._size = 0

    def _sources(self, samples: np.ndarray, by_blocks: bool) -> Iterator[tuple[list[int], Decoded]]:
        """For each block that `samples` touch, their places in the batch and the decoded steps."""
        places_of: dict[int, list[int]] = {}
        for place, number in enumerate(self.blocks.numbers(samples).tolist()):
            places_of.setdefault(number, []).append(place)
        # Cached blocks come first, so that loading the others cannot push them out unused.
        for number in sorted(places_of, key=lambda number: number not in self._held):
            places = places_of[number]
            yield places, self._block(number, by_blocks) or self.blocks.read_samples(samples[places])

    def _block(self, number: int, is_needed: bool) -> Decoded | None:
        """A decoded block. None if it does not fit, and on an isolated visit, which may well remain the only one."""
        size = int(self.blocks.sizes[number])
        with self._lock:
            if number in self._held:
                self._held.move_to_end(number)
                return self._held[number]
            if size > self.capacity:
                return None
            if not is_needed and number not in self._visited:
                self._visited[number] = None
                if len(self._visited) > self._most_visits:
                    self._visited.popitem(last=False)
                return None
            self._make_room(size)
        decoded = self.blocks.read_block(number)
        with self._lock:
            if number not in self._held:
                self._make_room(size)
                self._held[number], self._size = decoded, self._size + size
        return decoded

    def _make_room(self, size: int) -> None:
        while self._held and self._size + size > self.capacity:
            self._size -= int(self.blocks.sizes[self._held.popitem(last=False)[0]])


_ALL = slice(None)


def _box(sizes: Mapping[str, int], corner: list[int], origin: list[int]) -> dict[str | None, slice]:
    """Where the tile at `corner` lies in arrays that begin at `origin`."""
    along = zip(sizes.items(), corner, origin, strict=True)
    return {dim: slice(start - first, start - first + size) for (dim, size), start, first in along}


def _copy(target: np.ndarray, steps: np.ndarray, rows: list[int], box: list[slice]) -> None:
    if rows == list(range(rows[0], rows[0] + len(rows))):
        target[...] = steps[rows[0] : rows[-1] + 1, *box]
        return
    for at, row in enumerate(rows):
        target[at] = steps[row][*box, ...]
