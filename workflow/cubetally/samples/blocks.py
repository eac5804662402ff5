"""Samples in blocks that follow the stored chunks, so that neighbours are decoded together."""

import math
from collections.abc import Sequence

import numpy as np

from cubetally.samples.coordinates import Spot, region_of
from cubetally.samples.open_files import OpenFiles
from cubetally.samples.patchwork import Patchwork, merged_cuts
from cubetally.samples.scaling import Scaling
from cubetally.samples.series import Series

LEAST_CACHED = 8  # blocks that fit the cache at once, so that a batch can mix as many
OVERLAP_SHARE = 4  # a block is this many times as long as what its windows take from the next
BLOCK_OVERHEAD = 1000  # bytes of Python objects


class Blocks:
    """Block `b` holds the samples from `bounds[b]` to before `bounds[b + 1]`."""

    def __init__(
        self,
        files: OpenFiles,
        variables: dict[Patchwork, Scaling | None],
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

    def _read(self, variable: Patchwork, scaling: Scaling | None, spot: Spot) -> np.ndarray:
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
