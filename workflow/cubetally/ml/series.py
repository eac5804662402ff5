"""The sequences that samples are cut from: one for each model or member, say."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from cubetally.combined.axes import Axis
from cubetally.combined.dataset import CombinedDataset
from cubetally.combined.virtual_array import Fragment, VirtualArray
from cubetally.errors import UserError, warn


@dataclass(frozen=True, eq=False)
class Series:
    """The positions along the samples' axis that one model, member or forecast has."""

    outer_position: dict[str, int]  # on each axis that tells series apart, by its name
    positions: np.ndarray  # on the samples' axis, where every variable has data
    variables: list[VirtualArray]  # those that lie along that axis, with this series' fragments only


def series_of(combined: CombinedDataset, along: Axis, variables: Sequence[VirtualArray]) -> list[Series]:
    """All series along an axis. Positions that some variable lacks are left out, with a warning."""
    outer = [
        axis.name for axis in combined.axes.values() if axis is not along and _tells_series_apart(combined, along, axis)
    ]
    varying = [variable for variable in variables if along.name in variable.dims]
    if not varying:
        raise UserError(f"dim: none of the variables lies along '{along.name}'.")
    outer = [name for name in outer if any(name in variable.dims for variable in varying)]
    fragments = {variable: _by_outer_position(variable, outer) for variable in variables}
    outer_positions = {
        outer_position for variable in varying for outer_position in fragments[variable] if None not in outer_position
    }
    found, lacking, total = [], dict.fromkeys(variables, 0), 0
    for outer_position in sorted(outer_positions):
        own = {each: fragments[each].get(_on_own_axes(each, outer, outer_position), []) for each in variables}
        held = {each: _covered(own[each], each.dims.index(along.name)) for each in varying}
        every = reduce(np.union1d, held.values())
        held |= {each: every if own[each] else every[:0] for each in variables if each not in held}
        total += len(every)
        for each in variables:
            lacking[each] += len(every) - len(held[each])
        if len(positions := reduce(np.intersect1d, held.values())):
            found.append(
                Series(
                    dict(zip(outer, outer_position, strict=True)), positions, [each.only(own[each]) for each in varying]
                )
            )
    if any(lacking.values()):
        counts = "; ".join(f"'{each.name}' lacks {count:,}" for each, count in lacking.items() if count)
        message = f"Of {total:,} positions along '{along.name}', {counts}."
        if not found:
            raise UserError(f"{message} None has all the variables. Name some that share labels and coordinates.")
        warn(f"{message} Those give no sample.")
    return found


def _tells_series_apart(combined: CombinedDataset, along: Axis, axis: Axis) -> bool:
    """Whether each position on `axis` is a series: true of labels, and of forecasts' starts along valid time."""
    is_start = along.is_time and axis.is_time and axis.size > 1 and all(len(each.targets) == 1 for each in axis.spans)
    return is_start or combined.arrangement.is_label(axis.key)


def _by_outer_position(variable: VirtualArray, outer: list[str]) -> dict[tuple, list[Fragment]]:
    """A variable's fragments by their position on the `outer` axes, with None for an axis that it lacks."""
    axes = [variable.dims.index(name) if name in variable.dims else None for name in outer]
    found: dict[tuple, list[Fragment]] = {}
    for fragment in variable.fragments:
        outer_position = tuple(None if axis is None else int(fragment.spans[axis].targets[0]) for axis in axes)
        found.setdefault(outer_position, []).append(fragment)
    return found


def _on_own_axes(variable: VirtualArray, outer: list[str], outer_position: tuple) -> tuple:
    return tuple(at if name in variable.dims else None for name, at in zip(outer, outer_position, strict=True))


def _covered(fragments: list[Fragment], axis: int) -> np.ndarray:
    return np.unique(np.concatenate([np.empty(0, np.int64), *(fragment.spans[axis].targets for fragment in fragments)]))
