"""The coordinates and labels of a variable's cells, in a form that a worker process can be sent."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from cubetally.cf.dataset import Variable, VariableMeta, in_memory
from cubetally.combined.dataset import CombinedDataset
from cubetally.combined.virtual_array import Region, VirtualArray, outer_index
from cubetally.config.naming import FILE_KEY
from cubetally.expressions.values import Values

Indexers = Mapping[str, int | np.ndarray]  # positions on some axes, by name. The other axes are taken whole


class _InMemory(NamedTuple):
    dims: tuple[str, ...]
    shape: tuple[int, ...]
    meta: VariableMeta
    values: Values


class Coordinates:
    """Reads the coordinates and labels of one variable, by name or by the key of their axis."""

    def __init__(self, combined: CombinedDataset, variable: VirtualArray, wanted: Collection[str] = ()) -> None:
        """`file`, and large coordinates of several dimensions, are left out unless they are `wanted`."""
        self._files = combined.inputs.files
        self._found: dict[str, _InMemory | VirtualArray] = {}
        self._aliases: dict[str, str] = {}
        axes = {key: axis for key, axis in combined.axes.items() if axis.name in variable.dims}
        for key, axis in axes.items():
            values = Values(axis.ranks if axis.values is None else axis.values)
            if axis.values is not None or not axis.is_stacked:
                self._found[axis.name] = _InMemory(
                    (axis.name,), (axis.size,), axis.meta or VariableMeta("integer"), values
                )
                self._aliases[key] = axis.name
        parts = [part for part, _ in combined.sources[variable.name]]
        for key, sources in combined.coordinate_sources(parts).items():
            is_wanted = key in wanted or sources[0].variable.name in wanted
            if (is_wanted or key != FILE_KEY) and (found := combined.coordinate(key, sources)):
                if combined.can_preload(found) or not found.fragments[0].stored_dims:
                    values = found.read(combined.fetch_coordinate)
                    self._found[found.name] = _InMemory(found.dims, found.shape, found.meta, values)
                elif is_wanted or len(found.fragments[0].stored_dims) == 1:
                    self._found[found.name] = found
                self._aliases[key] = found.name

    def names(self) -> list[str]:
        """The names of the coordinates and labels."""
        return list(self._found)

    def dims(self, name: str) -> tuple[str, ...] | None:
        """A coordinate's dimensions, or None if there is no such coordinate."""
        found = self._found.get(self._aliases.get(name, name))
        return None if found is None else found.dims

    def read(self, name: str, indexers: Indexers) -> Variable | None:
        """A coordinate at some positions, with all its dimensions. None if there is no such coordinate."""
        own = self._aliases.get(name, name)
        return self._read(own, indexers, name) if own in self._found else None

    def read_all(self, indexers: Indexers) -> list[Variable]:
        """All coordinates and labels at some positions, under their own names."""
        return [self._read(name, indexers, name) for name in self._found]

    def _read(self, own: str, indexers: Indexers, name: str) -> Variable:
        found = self._found[own]
        region = region_of(found.dims, found.shape, indexers)
        if isinstance(found, VirtualArray):
            return in_memory(name, found.dims, found.read(self._files.read, region), found.meta)
        return in_memory(
            name, found.dims, found.values.rearranged(lambda array: array[outer_index(region)]), found.meta
        )


def region_of(dims: tuple[str, ...], shape: tuple[int, ...], indexers: Indexers) -> Region:
    """The region that `indexers` select of an array with these dimensions."""
    along = (indexers.get(dim, slice(0, size)) for dim, size in zip(dims, shape, strict=True))
    return tuple(slice(each, each + 1) if isinstance(each, int) else each for each in along)
