"""The coordinates and labels of a variable's cells, in a form that a worker process can be sent."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from cubetally.cf.dataset import Variable, VariableMeta, in_memory
from cubetally.combined.dataset import CombinedDataset
from cubetally.combined.virtual_array import Region, VirtualArray, outer_index
from cubetally.config.naming import FILE_KEY
from cubetally.expressions.values import Values

Spot = Mapping[str, int | np.ndarray]  # positions on some axes, by name. The other axes are taken whole


class _Held(NamedTuple):
    dims: tuple[str, ...]
    shape: tuple[int, ...]
    meta: VariableMeta
    values: Values


class Coordinates:
    def __init__(self, combined: CombinedDataset, variable: VirtualArray, wanted: Collection[str] = ()) -> None:
        """Those that are large, and `file`, are left out unless they are `wanted`."""
        self._files = combined.inputs.files
        self._found: dict[str, _Held | VirtualArray] = {}
        self._aliases: dict[str, str] = {}
        axes = {key: axis for key, axis in combined.axes.items() if axis.name in variable.dims}
        for key, axis in axes.items():
            values = Values(axis.ranks if axis.values is None else axis.values)
            if axis.values is not None or not axis.is_stacked:
                self._found[axis.name] = _Held((axis.name,), (axis.size,), axis.meta or VariableMeta("integer"), values)
                self._aliases[key] = axis.name
        shares = [share for share, _ in combined.holders[variable.name]]
        for key, holders in combined.coordinate_holders(shares).items():
            is_wanted = key in wanted or holders[0].variable.name in wanted
            if (is_wanted or key != FILE_KEY) and (found := combined.coordinate(key, holders)):
                if combined.is_at_hand(found) or not found.patches[0].stored_dims:
                    values = found.read(combined.fetch_coordinate)
                    self._found[found.name] = _Held(found.dims, found.shape, found.meta, values)
                elif is_wanted or len(found.patches[0].stored_dims) == 1:
                    self._found[found.name] = found
                self._aliases[key] = found.name

    def names(self) -> list[str]:
        return list(self._found)

    def dims(self, name: str) -> tuple[str, ...] | None:
        found = self._found.get(self._aliases.get(name, name))
        return None if found is None else found.dims

    def read(self, name: str, spot: Spot) -> Variable | None:
        """It keeps all its dimensions."""
        if (found := self._found.get(self._aliases.get(name, name))) is None:
            return None
        region = region_of(found.dims, found.shape, spot)
        if isinstance(found, VirtualArray):
            return in_memory(name, found.dims, found.read(self._files.read, region), found.meta)
        return in_memory(
            name, found.dims, found.values.rearranged(lambda array: array[outer_index(region)]), found.meta
        )


def region_of(dims: tuple[str, ...], shape: tuple[int, ...], spot: Spot) -> Region:
    along = (spot.get(dim, slice(0, size)) for dim, size in zip(dims, shape, strict=True))
    return tuple(slice(each, each + 1) if isinstance(each, int) else each for each in along)
