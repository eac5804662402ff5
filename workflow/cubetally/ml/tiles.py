"""Cuts a sample's fields into patches, and groups the patches that are read together."""

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from cubetally.combined.dataset import CombinedDataset
from cubetally.combined.virtual_array import VirtualArray
from cubetally.errors import UserError, unknown
from cubetally.ml.options import Lengths, whole_number

STRADDLING = 3  # where tiles cross the edges of chunks, a group spans this many, since it also reads part of the next


class Tiles:
    """The tiles of one step, numbered with the last dimension running fastest. Without `patch` there is one.

    Attributes:
        sizes: A tile's length along each dimension that is cut.
        corners: A row for each tile, with its first position along those dimensions.
    """

    def __init__(
        self, combined: CombinedDataset, sizes: Lengths, patch: Lengths | None, stride: Lengths | int | None
    ) -> None:
        """`sizes` are the lengths of a sample's dimensions before it is cut."""
        if stride is not None and not patch:
            raise UserError("stride: it is the distance between patches, so give `patch` too.")
        names = {key: axis.name for key, axis in combined.axes.items() if axis.name in sizes}
        names |= {dim: dim for dim in sizes}
        given = {} if patch is None else _by_dimension("patch", patch, names)
        self.sizes = {dim: given[dim] for dim in sizes if dim in given}
        if isinstance(stride, Mapping):
            cut = {name: dim for name, dim in names.items() if dim in given}
            strides = given | _by_dimension("stride", stride, cut)
        else:
            strides = given if stride is None else dict.fromkeys(given, whole_number("stride", stride, 1))
        self._starts = []
        for dim, size in self.sizes.items():
            if (last := sizes[dim] - size) < 0:
                raise UserError(f"patch.{dim}: {size} is more than the {sizes[dim]} selected positions.")
            self._starts.append(np.append(np.arange(0, last, strides[dim]), last))
        self.corners = _combinations(self._starts)

    def __len__(self) -> int:
        return len(self.corners)

    def region(self, tiles: np.ndarray) -> dict[str, np.ndarray]:
        """The positions of the smallest box that holds these tiles, along the dimensions that are cut."""
        corners = self.corners[tiles].T
        return {
            dim: np.arange(starts.min(), starts.max() + size)
            for (dim, size), starts in zip(self.sizes.items(), corners, strict=True)
        }

    def grouped(self, variable: VirtualArray, fits: Callable[[np.ndarray], bool]) -> list[np.ndarray]:
        """The tiles in groups that follow the variable's chunks, and are halved until `fits` holds for each."""
        cells = [self._chunk_of_each(variable, axis, dim) for axis, dim in enumerate(self.sizes)]
        numbers = np.unique(_combinations(cells), axis=0, return_inverse=True)[1].ravel() if cells else np.zeros(1)
        order = np.argsort(numbers, kind="stable")
        waiting, groups = np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1), []
        while waiting:
            group = waiting.pop()
            if len(group) == 1 or fits(group):
                groups.append(group)
            else:
                starts = next(each for each in self.corners[group].T if np.ptp(each))
                is_first = starts <= (starts.min() + starts.max()) / 2
                waiting += [group[is_first], group[~is_first]]
        return groups[::-1]

    def _chunk_of_each(self, variable: VirtualArray, axis: int, dim: str) -> np.ndarray:
        """For each start along a dimension, a number that is the same for tiles that share chunks."""
        starts, size = self._starts[axis], self.sizes[dim]
        if dim not in variable.dims:
            return np.zeros(len(starts), np.int64)
        cuts = variable.cuts(variable.dims.index(dim))
        first, last = cuts.searchsorted(starts, "right") - 1, cuts.searchsorted(starts + size - 1, "right") - 1
        straddle = (last[:-2] >= first[1:-1]) & (first[1:-1] > first[:-2])  # the last tile is moved inward
        if straddle.any():
            return np.asarray(first // (STRADDLING * max(int((last - first).max()), 1)))
        return np.asarray(first)


def _combinations(along: Sequence[np.ndarray]) -> np.ndarray:
    """A row for each way to take one value of each array."""
    grids = np.meshgrid(*along, indexing="ij")
    return np.array(grids, np.int64).reshape(len(along), math.prod(map(len, along))).T


def _by_dimension(argument: str, given: object, names: Mapping[str, str]) -> dict[str, int]:
    if not isinstance(given, Mapping):
        raise UserError(f'{argument}: expected a length for each dimension, as in {{"lat": 64, "lon": 64}}.')
    for name in given:
        if name not in names:
            raise UserError(f"{argument}: {unknown('dimension', str(name), names)}")
    return {names[name]: whole_number(f"{argument}.{name}", length, 1) for name, length in given.items()}
