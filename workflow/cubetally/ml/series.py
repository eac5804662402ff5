"""The sequences that samples are cut from: one for each model or member, say."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from cubetally.combined.axes import Axis
from cubetally.combined.dataset import CombinedDataset
from cubetally.combined.request import warn
from cubetally.combined.virtual_array import Patch, VirtualArray
from cubetally.errors import UserError


@dataclass(frozen=True, eq=False)
class Series:
    place: dict[str, int]  # on each axis that tells series apart, by its name
    positions: np.ndarray  # on the samples' axis, where every variable has data
    variables: list[VirtualArray]  # those that lie along that axis, with this series' patches only


def series_of(combined: CombinedDataset, along: Axis, variables: Sequence[VirtualArray]) -> list[Series]:
    outer = [
        axis.name for axis in combined.axes.values() if axis is not along and _tells_series_apart(combined, along, axis)
    ]
    moving = [variable for variable in variables if along.name in variable.dims]
    if not moving:
        raise UserError(f"dim: none of the variables lies along '{along.name}'.")
    outer = [name for name in outer if any(name in variable.dims for variable in moving)]
    patches = {variable: _by_place(variable, outer) for variable in variables}
    places = {place for variable in moving for place in patches[variable] if None not in place}
    found, lacking, total = [], dict.fromkeys(variables, 0), 0
    for place in sorted(places):
        own = {each: patches[each].get(_as_seen_by(each, outer, place), []) for each in variables}
        held = {each: _covered(own[each], each.dims.index(along.name)) for each in moving}
        every = reduce(np.union1d, held.values())
        held |= {each: every if own[each] else every[:0] for each in variables if each not in held}
        total += len(every)
        for each in variables:
            lacking[each] += len(every) - len(held[each])
        if len(positions := reduce(np.intersect1d, held.values())):
            found.append(
                Series(dict(zip(outer, place, strict=True)), positions, [each.only(own[each]) for each in moving])
            )
    if any(lacking.values()):
        counts = "; ".join(f"'{each.name}' lacks {count:,}" for each, count in lacking.items() if count)
        message = f"Of {total:,} positions along '{along.name}', {counts}."
        if not found:
            raise UserError(f"{message} None has all the variables. Name some that share labels and coordinates.")
        warn(f"{message} Those give no sample.")
    return found


def _tells_series_apart(combined: CombinedDataset, along: Axis, axis: Axis) -> bool:
    """Labels do, and so does the start of a forecast when samples run along its valid time."""
    is_start = along.is_time and axis.is_time and axis.size > 1 and all(len(each.targets) == 1 for each in axis.spans)
    return is_start or combined.arrangement.is_label(axis.key)


def _by_place(variable: VirtualArray, outer: list[str]) -> dict[tuple, list[Patch]]:
    axes = [variable.dims.index(name) if name in variable.dims else None for name in outer]
    found: dict[tuple, list[Patch]] = {}
    for patch in variable.patches:
        place = tuple(None if axis is None else int(patch.spans[axis].targets[0]) for axis in axes)
        found.setdefault(place, []).append(patch)
    return found


def _as_seen_by(variable: VirtualArray, outer: list[str], place: tuple) -> tuple:
    return tuple(at if name in variable.dims else None for name, at in zip(outer, place, strict=True))


def _covered(patches: list[Patch], axis: int) -> np.ndarray:
    return np.unique(np.concatenate([np.empty(0, np.int64), *(patch.spans[axis].targets for patch in patches)]))
