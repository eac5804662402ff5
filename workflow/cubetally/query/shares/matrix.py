"""The sparse matrix of shares, and the cache that has it made once for each grid."""

import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
from xxhash import xxh3_64_digest, xxh3_128

from cubetally.statistics.ragged import offsets_of, ranges
from cubetally.statistics.sparse import Entries
from cubetally.system import checksummed, serialization

MARK = "cubetally shares 1"
SLIVER = 1e-9  # a smaller share is what rounding leaves of none
MOST_HELD_BYTES = 128 * 2**20
MOST_LISTED_CELLS = 2**23  # of a grid whose cells are found by indexing, and not by searching

Triplets = tuple[np.ndarray, np.ndarray, np.ndarray]  # cells, targets and shares; those of one pair add up


@dataclass(frozen=True, eq=False)
class Shares:
    """A matrix in compressed rows. It has a row for each cell with a share, and a column for each target with one."""

    size: int  # of the grid
    cells: np.ndarray  # the number in the flattened grid of each row's cell, ascending
    targets: np.ndarray  # the number of each column's target, ascending
    offsets: np.ndarray  # of each row's entries
    columns: np.ndarray
    shares: np.ndarray
    _parts: dict[bytes, Entries] = field(default_factory=dict, repr=False)

    @classmethod
    def of(cls, size: int, triplets: Triplets) -> "Shares":
        """The matrix for a grid of `size` cells."""
        cells, targets, shares = triplets
        count = int(targets.max(initial=0)) + 1
        pairs, places = np.unique(cells.astype(np.int64) * count + targets, return_inverse=True)
        shares = np.minimum(np.bincount(places, shares, len(pairs)), 1.0)
        cells, targets = np.divmod(pairs[shares > SLIVER], count)
        starts = np.flatnonzero(np.diff(cells, prepend=-1))
        used, columns = np.unique(targets, return_inverse=True)
        offsets = np.append(starts, len(cells))
        return cls(size, cells[starts], used, offsets, columns.astype(np.int32), shares[shares > SLIVER])

    @property
    def per_cell(self) -> int:
        """The entries for each cell of the grid, on average, and at least 1."""
        return max(round(len(self.shares) / max(self.size, 1)), 1)

    @property
    def nbytes(self) -> int:
        """About the memory that it takes once it has been used."""
        return 16 * len(self.cells) + 32 * len(self.shares) + 4 * min(self.size, MOST_LISTED_CELLS)

    def rows_of(self, cells: np.ndarray) -> np.ndarray:
        """The row of each of these cells, or -1 if it has no share. A cell of -1 has none."""
        if self.size <= MOST_LISTED_CELLS:
            return np.asarray(self._rows[cells])
        rows = self.cells.searchsorted(cells)
        return np.where(self.cells.take(rows, mode="clip") == cells, rows, -1) if len(self.cells) else rows - 1

    def entries(self, rows: np.ndarray) -> Entries:
        """The entries of a flat array of rows. Block after block has the same, so they are remembered."""
        key = xxh3_64_digest(np.ascontiguousarray(rows).data)
        if (found := self._parts.get(key)) is None:
            held = np.flatnonzero(rows >= 0)
            starts = self.offsets[rows[held]]
            owners, places = ranges(starts, self.offsets[rows[held] + 1] - starts)
            found = Entries.of(held[owners], self.columns[places], self.shares[places], len(self.targets))
            if sum(len(part.cells) + 64 for part in list(self._parts.values())) > 2 * len(self.shares) + 2**16:
                self._parts.clear()
            self._parts[key] = found
        return found

    @cached_property
    def _rows(self) -> np.ndarray:
        rows = np.full(self.size + 1, -1, np.int32)
        rows[self.cells] = np.arange(len(self.cells))
        return rows


class ShareCache:
    """Matrices by a digest of all that they depend on: in memory and, in a workflow, in a folder that jobs share."""

    def __init__(self) -> None:
        self._held: dict[str, Shares] = {}
        self._folder: Path | None = None
        self._version = ""
        self._lock = threading.Lock()

    def keep_in(self, folder: Path, version: str) -> None:
        """From now on, also keeps the matrices in this folder. Those of another `version` are not used."""
        self._folder, self._version = folder, version

    def get(self, definition: object, make: Callable[[], Shares]) -> Shares:
        """The matrix that `definition`, which is plain data, describes."""
        hashed = xxh3_128()
        for piece in serialization.pieces([self._version, definition]):
            hashed.update(piece)
        key = hashed.hexdigest()
        with self._lock:
            if key not in self._held:
                while sum(held.nbytes for held in self._held.values()) > MOST_HELD_BYTES:
                    del self._held[next(iter(self._held))]
                self._held[key] = _stored(self._folder / key, make) if self._folder else make()
            return self._held[key]


def _stored(path: Path, make: Callable[[], Shares]) -> Shares:
    """The matrix in a file, which is written anew if it is absent or damaged."""
    with suppress(OSError, checksummed.DamagedFile, checksummed.OtherFormat):
        return Shares(*checksummed.load(path, MARK))
    made = make()
    checksummed.save(path, MARK, [made.size, made.cells, made.targets, made.offsets, made.columns, made.shares])
    return made


def joined(parts: list[Triplets]) -> Triplets:
    """The triplets of all the parts, of which there may be none."""
    nothing = np.empty(0, np.intp), np.empty(0, np.intp), np.empty(0)
    cells, targets, shares = map(np.concatenate, zip(nothing, *parts, strict=True))
    return cells, targets, shares


def by_row(rows: np.ndarray, count: int, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every pair of a place in `wanted` and a place in `rows` that hold the same number, which is below `count`."""
    lengths = np.bincount(rows, minlength=count)
    owners, places = ranges(offsets_of(lengths)[wanted], lengths[wanted])
    return owners, np.argsort(rows, kind="stable")[places]


CACHE = ShareCache()
