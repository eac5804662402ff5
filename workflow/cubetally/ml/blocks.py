"""Groups samples into blocks that follow the stored chunks, and reads them."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from cubetally.combined.virtual_array import Fetch, VirtualArray, merged_cuts
from cubetally.ml.coordinates import Indexers, region_of
from cubetally.ml.layout import Layout
from cubetally.ml.normalization import Normalization
from cubetally.ml.series import Series
from cubetally.ml.tiles import Tiles
from cubetally.ml.windows import Anchors

LEAST_CACHED = 8  # blocks that fit the cache at once, so that a batch can mix as many
OVERLAP_FACTOR = 4  # a block is this many times as long as what its samples take from its neighbours
BLOCK_OVERHEAD = 1000  # bytes of Python objects


class Decoded(NamedTuple):
    """The steps that some samples need, within a box that holds their tiles."""

    arrays: dict[str, np.ndarray]  # for each variable, with the steps on the first axis
    rows: np.ndarray  # of the steps, ascending
    corner: list[int]  # of the box


class VariableReader:
    """Reads the variables, and gives them the values and the arrangement that they have in samples."""

    def __init__(
        self,
        fetch: Fetch,
        variables: Mapping[VirtualArray, Normalization | None],
        along: str,
        layout: Layout,
        fill: float | None,
    ) -> None:
        self._fetch, self._variables, self.along, self.layout, self._fill = fetch, variables, along, layout, fill

    def read(self, indexers: Indexers) -> dict[str, np.ndarray]:
        """Each variable at these positions, normalised, as float32 with the steps on the first axis."""
        return {
            variable.name: self._read(variable, normalization, indexers)
            for variable, normalization in self._variables.items()
        }

    def _read(self, variable: VirtualArray, normalization: Normalization | None, indexers: Indexers) -> np.ndarray:
        data = variable.read(self._fetch, region_of(variable.dims, variable.shape, indexers)).data
        if normalization:
            normalization.apply(data, indexers)
        shape = [
            length
            for dim, length in zip(variable.dims, data.shape, strict=True)
            if dim != self.along and not isinstance(indexers.get(dim), int)
        ]
        if self.along in variable.dims:
            data = np.moveaxis(data, variable.dims.index(self.along), 0)
        with np.errstate(over="ignore"):
            data = np.ascontiguousarray(data, np.float32).reshape(-1, *shape)
        if self._fill is not None:
            np.copyto(data, self._fill, where=np.isnan(data))
        data = self.layout.arrange(variable.name, data)
        return np.broadcast_to(data, (np.size(indexers[self.along]), *data.shape[1:]))


class Blocks:
    """Numbers the samples of all series, and groups them into blocks that are decoded at once.

    The positions of all series, one after another, are the rows. An anchor is a row that has samples, one for each
    tile. A block is a run of anchors and a group of tiles.

    Attributes:
        bounds: If the samples are listed block by block, block `b` has those from `bounds[b]` to `bounds[b + 1]`.
        sizes: Each block's bytes when decoded, at most.
    """

    def __init__(
        self,
        reader: VariableReader,
        variables: Mapping[str, Mapping[str, int]],
        series: Sequence[tuple[Series, Anchors]],
        tiles: Tiles,
        cache_bytes: int,
    ) -> None:
        """`variables` have the dimensions of one whole step."""
        self.reader, self.tiles, self._variables = reader, tiles, variables
        self._outer_positions = [each.outer_position for each, _ in series]
        self._series_starts = np.cumsum([0, *(len(each.positions) for each, _ in series)])
        self._positions = np.concatenate([each.positions for each, _ in series])
        placed = [(own, start) for (_, own), start in zip(series, self._series_starts, strict=False)]
        self._anchors = np.concatenate([own.places + start for own, start in placed])
        self._shifts = _joined_shifts([own for own, _ in placed])
        reach, count = int(np.ptp(self._shifts)), len(np.unique(self._shifts[0]))

        largest = max(series[0][0].variables, key=lambda each: math.prod(variables[each.name].values()))
        least_steps = min(reach + count, count * count)  # of a block in which steps are used more than once
        room = cache_bytes // LEAST_CACHED
        self._groups = tiles.grouped(largest, lambda group: least_steps * self._step_bytes(group) <= 2 * room)
        self._group_of = np.empty(len(tiles), np.int64)
        for number, group in enumerate(self._groups):
            self._group_of[group] = number
        step_bytes = np.array([self._step_bytes(group) for group in self._groups])

        steps = room // int(step_bytes.max())
        most = max(steps - reach, steps // count, count if reach < count else 1)
        cuts = [
            self._cuts(each, reach, most)[:-1] + start
            for (each, _), start in zip(series, self._series_starts, strict=False)
        ]
        self._runs = np.unique([*self._anchors.searchsorted(np.concatenate(cuts)), len(self._anchors)])
        lengths = np.diff(self._runs)
        spanned = self._anchors[self._runs[1:] - 1] - self._anchors[self._runs[:-1]] + 1 + reach
        self.sizes = np.outer(np.minimum(spanned, lengths * count), step_bytes).ravel() + BLOCK_OVERHEAD
        self.bounds = np.append(0, np.outer(lengths, [len(group) for group in self._groups]).cumsum())

    def __len__(self) -> int:
        return len(self._anchors) * len(self.tiles)

    def numbers(self, samples: np.ndarray) -> np.ndarray:
        """The block of each sample."""
        anchors, tiles = np.divmod(samples, len(self.tiles))
        return np.asarray((self._runs.searchsorted(anchors, "right") - 1) * len(self._groups) + self._group_of[tiles])

    def samples_at(self, places: np.ndarray) -> np.ndarray:
        """The samples that have these places when all are listed block by block."""
        if len(self._groups) == 1:
            return places
        numbers = self.bounds.searchsorted(places, "right") - 1
        samples = np.empty_like(places)
        within = (places - self.bounds[numbers]).tolist()
        for at, number in enumerate(numbers.tolist()):
            run, group = divmod(number, len(self._groups))
            anchor, tile = divmod(within[at], len(self._groups[group]))
            samples[at] = (self._runs[run] + anchor) * len(self.tiles) + self._groups[group][tile]
        return samples

    def rows(self, samples: np.ndarray) -> np.ndarray:
        """For each sample, the row at each of its offsets."""
        anchors = samples // len(self.tiles)
        return np.asarray(self._anchors[anchors, None] + self._shifts[anchors % len(self._shifts)])

    def indexers(self, sample: int, all_steps: bool) -> Indexers:
        """The positions of a sample's tile: at all its steps, or at its anchor."""
        anchor, tile = divmod(sample, len(self.tiles))
        rows = self.rows(np.array([sample]))[0] if all_steps else self._anchors[anchor : anchor + 1]
        return self._indexers(rows, np.array([tile]))

    def read_block(self, number: int) -> Decoded:
        """All that a block's samples need."""
        run, group = divmod(number, len(self._groups))
        return self._read(np.arange(self._runs[run], self._runs[run + 1]), self._groups[group])

    def read_samples(self, samples: np.ndarray) -> Decoded:
        """What some samples of one block need."""
        return self._read(*np.divmod(samples, len(self.tiles)))

    def _read(self, anchors: np.ndarray, tiles: np.ndarray) -> Decoded:
        own = self._anchors[anchors]
        shifts = self._shifts[anchors] if len(self._shifts) > 1 else self._shifts
        first = own.min() + shifts.min()
        is_needed = np.zeros(own.max() + shifts.max() + 1 - first, bool)
        for column in shifts.T:
            is_needed[own + column - first] = True
        rows = np.flatnonzero(is_needed) + first
        arrays = self.reader.read(self._indexers(rows, tiles))
        return Decoded(arrays, rows, self.tiles.corners[tiles].min(axis=0).tolist())

    def _indexers(self, rows: np.ndarray, tiles: np.ndarray) -> Indexers:
        outer = self._outer_positions[self._series_starts.searchsorted(rows[0], "right") - 1]
        return {**outer, **self.tiles.region(tiles), self.reader.along: self._positions[rows]}

    def _step_bytes(self, tiles: np.ndarray) -> int:
        region = {dim: len(positions) for dim, positions in self.tiles.region(tiles).items()}
        return sum(4 * math.prod(map(region.get, sizes, sizes.values())) for sizes in self._variables.values())

    def _cuts(self, series: Series, reach: int, most: int) -> np.ndarray:
        """Where runs begin and end among a series' positions. They follow the chunks of the largest variable."""
        choices = [
            (-math.prod(self._variables[each.name].values()), len(cuts), number, cuts)
            for number, each in enumerate(series.variables)
            for cuts in [np.unique(series.positions.searchsorted(each.cuts(each.dims.index(self.reader.along))))]
        ]
        cuts = min(choices)[-1]
        least = OVERLAP_FACTOR * max(int(np.median(np.diff(cuts))), reach) if reach else 1
        return merged_cuts(cuts, least, most)


def _joined_shifts(placed: Sequence[Anchors]) -> np.ndarray:
    """The shifts of all series: one row if all anchors share it, and otherwise a row for each."""
    first = placed[0].shifts[:1]
    if all((each.shifts == first).all() for each in placed):
        return first.copy()
    return np.concatenate([np.broadcast_to(each.shifts, (len(each.places), first.size)) for each in placed])
