"""The coordinates and labels of a variable's cells, in a form that a worker process can be sent."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from cubetally.cf.field import Field, Traits, held
from cubetally.config.naming import FILE_KEY
from cubetally.expressions.values import Values
from cubetally.samples.mosaic import Mosaic
from cubetally.samples.patchwork import Patchwork, Region, outer_index

Spot = Mapping[str, int | np.ndarray]  # positions on some axes, by name. The other axes are taken whole


class _Held(NamedTuple):
    dims: tuple[str, ...]
    shape: tuple[int, ...]
    traits: Traits
    values: Values


class Coordinates:
    def __init__(self, mosaic: Mosaic, variable: Patchwork, wanted: Collection[str] = ()) -> None:
        """Those that are large, and `file`, are left out unless they are `wanted`."""
        self._files = mosaic.holdings.files
        self._found: dict[str, _Held | Patchwork] = {}
        self._aliases: dict[str, str] = {}
        axes = {key: axis for key, axis in mosaic.axes.items() if axis.name in variable.dims}
        for key, axis in axes.items():
            values = Values(axis.ranks if axis.values is None else axis.values)
            if axis.values is not None or not axis.is_stacked:
                self._found[axis.name] = _Held((axis.name,), (axis.size,), axis.traits or Traits("integer"), values)
                self._aliases[key] = axis.name
        shares = [share for share, _ in mosaic.holders[variable.name]]
        for key, holders in mosaic.coordinate_holders(shares).items():
            is_wanted = key in wanted or holders[0].field.name in wanted
            if (is_wanted or key != FILE_KEY) and (found := mosaic.coordinate(key, holders)):
                if mosaic.is_at_hand(found) or not found.patches[0].stored_dims:
                    values = found.read(mosaic.fetch_coordinate)
                    self._found[found.name] = _Held(found.dims, found.shape, found.traits, values)
                elif is_wanted or len(found.patches[0].stored_dims) == 1:
                    self._found[found.name] = found
                self._aliases[key] = found.name

    def names(self) -> list[str]:
        return list(self._found)

    def dims(self, name: str) -> tuple[str, ...] | None:
        found = self._found.get(self._aliases.get(name, name))
        return None if found is None else found.dims

    def read(self, name: str, spot: Spot) -> Field | None:
        """It keeps all its dimensions."""
        if (found := self._found.get(self._aliases.get(name, name))) is None:
            return None
        region = region_of(found.dims, found.shape, spot)
        if isinstance(found, Patchwork):
            return held(name, found.dims, found.read(self._files.read, region), found.traits)
        return held(name, found.dims, found.values.rearranged(lambda array: array[outer_index(region)]), found.traits)


def region_of(dims: tuple[str, ...], shape: tuple[int, ...], spot: Spot) -> Region:
    along = (spot.get(dim, slice(0, size)) for dim, size in zip(dims, shape, strict=True))
    return tuple(slice(each, each + 1) if isinstance(each, int) else each for each in along)
