"""The arrays that a sample consists of, and where each variable's steps go in them."""

import math
from collections.abc import Collection, Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from cubetally.combined.axes import Axis
from cubetally.combined.dataset import CombinedDataset
from cubetally.combined.numpy_types import to_numpy
from cubetally.expressions.values import Values
from cubetally.ml.options import STATIC, OffsetGroups, spelt
from cubetally.query.selection import matches

CHANNEL = "channel"
INPUTS = "inputs"  # the one group of a stacked sample without `steps`

KeyPath = tuple[str, ...]  # the keys that lead to an array of a sample
Sizes = dict[str, int]  # dimensions and their lengths, in order


class Slot(NamedTuple):
    """Some steps of one variable, and their place in a sample."""

    path: KeyPath
    variable: str
    columns: slice  # of the sample's offsets
    channels: slice | None = None  # among those of one step, if the variables are stacked


class Layout:
    """A sample with an array for each variable, or for each group and variable.

    Attributes:
        sizes: The dimensions of each of the sample's arrays.
        slots: What is copied into them.
        dims: For each variable, the dimensions of one step as `arrange` gives it. None is one that is never cut.
        channels: The names of each group's channels, if the variables are stacked.
    """

    def __init__(self, variables: Mapping[str, Sizes]) -> None:
        """`variables` have the dimensions of one step of a tile."""
        self._variables = variables
        self.sizes: dict[KeyPath, Sizes] = {}
        self.slots: list[Slot] = []
        self.dims: dict[str, tuple[str | None, ...]] = {name: tuple(sizes) for name, sizes in variables.items()}
        self.channels: dict[str, list[str]] = {}

    def add(
        self, group: KeyPath, names: Sequence[str], columns: slice, steps: Sizes, labels: Sequence[str] = ()
    ) -> None:
        """Adds variables at some of the offsets. `steps` is their leading axis, if any, and `labels` name them."""
        for name in names:
            self.sizes[*group, name] = steps | self._variables[name]
            self.slots.append(Slot((*group, name), name, columns))

    def arrange(self, name: str, steps: np.ndarray) -> np.ndarray:
        """A variable's steps as they are copied into samples."""
        return steps

    def target(self, slot: Slot, batch: np.ndarray) -> np.ndarray:
        """A slot's part of a batch's array, as a view with the samples and the steps as its first axes."""
        return batch if batch.ndim > len(self.dims[slot.variable]) + 1 else batch[:, None]


class StackedLayout(Layout):
    """A sample with an array for each group, whose first axis holds the offsets, variables and levels."""

    def __init__(self, variables: Mapping[str, Sizes], combined: CombinedDataset, cut: Collection[str]) -> None:
        """`cut` are the dimensions of a patch."""
        super().__init__(variables)
        self._grid = _grid_of(variables, combined, cut)
        axes = {axis.name: axis for axis in combined.axes.values()}
        others = {dim for sizes in variables.values() for dim in sizes if dim not in self._grid}
        self._orders = {dim: _selected_order(combined, axes[dim]) for dim in others}
        self._levels = {dim: np.array(_level_names(axes[dim]))[order].tolist() for dim, order in self._orders.items()}
        for name, sizes in variables.items():
            self.dims[name] = (None, *(dim if dim in sizes else None for dim in self._grid))

    def add(
        self, group: KeyPath, names: Sequence[str], columns: slice, steps: Sizes, labels: Sequence[str] = ()
    ) -> None:
        channels: list[str] = []
        for name in names:
            levels = product(*(self._levels[dim] for dim in self._variables[name] if dim in self._levels))
            own = [f"{name}({', '.join(each)})" if each else name for each in levels]
            self.slots.append(Slot(group, name, columns, slice(len(channels), len(channels) + len(own))))
            channels += own
        self.channels[group[0]] = [f"{each}@{label}" for label in labels for each in channels] or channels
        self.sizes[group] = {CHANNEL: len(self.channels[group[0]])} | self._grid

    def arrange(self, name: str, steps: np.ndarray) -> np.ndarray:
        axes = {dim: axis for axis, dim in enumerate(self._variables[name], 1)}
        levels = [dim for dim in axes if dim in self._orders]
        for dim in levels:
            if (np.diff(self._orders[dim]) != 1).any():
                steps = steps.take(self._orders[dim], axes[dim])
        shape = [steps.shape[axes[dim]] if dim in axes else 1 for dim in self._grid]
        moved = steps.transpose(0, *(axes[dim] for dim in (*levels, *self._grid) if dim in axes))
        return np.ascontiguousarray(moved).reshape(len(steps), -1, *shape)

    def target(self, slot: Slot, batch: np.ndarray) -> np.ndarray:
        count = slot.columns.stop - slot.columns.start
        return batch.reshape(len(batch), count, -1, *batch.shape[2:])[:, :, slot.channels]


def fill_layout(
    layout: Layout, along: str, static: Collection[str], steps: OffsetGroups | None, window: int | None
) -> None:
    """Adds the arrays that `steps` or `window` ask for. The offsets are numbered through all groups."""
    names = list(layout.dims)
    if steps is None and not isinstance(layout, StackedLayout):
        layout.add((), names, slice(0, window or 1), {along: window} if window else {})
        return
    varying, first = [name for name in names if name not in static], 0
    for group, offsets in (steps or {INPUTS: [*range(window or 1)]}).items():
        labels = [spelt(offset) for offset in offsets] if steps or window else []
        layout.add((group,), varying, slice(first, first + len(offsets)), {along: len(offsets)}, labels)
        first += len(offsets)
    if static:
        layout.add((STATIC,), [name for name in names if name in static], slice(0, 1), {})


def nested(by_path: Mapping[KeyPath, Any]) -> dict[str, Any]:
    """Values under the keys of a sample."""
    tree: dict[str, Any] = {}
    for (*group, name), value in by_path.items():
        (tree.setdefault(group[0], {}) if group else tree)[name] = value
    return tree


def _grid_of(variables: Mapping[str, Sizes], combined: CombinedDataset, cut: Collection[str]) -> Sizes:
    """The dimensions that do not become channels: the horizontal ones, or else the largest variable's last two."""
    by_size = sorted(variables.values(), key=lambda own: (math.prod(own.values()), len(own)), reverse=True)
    sizes = {dim: size for own in by_size for dim, size in own.items()}
    horizontal = {
        axis.name
        for axis in combined.axes.values()
        for schema, dim in {(part.schema, dim) for part, dim, _ in axis.file_dims.values()}
        if axis.name in sizes and any(dim in each.dims for each in filter(None, map(schema.ds.find, ("lat", "lon"))))
    }
    kept = horizontal or list(by_size[0])[-2:]
    return {dim: size for dim, size in sizes.items() if dim in kept or dim in cut}


def _selected_order(combined: CombinedDataset, axis: Axis) -> np.ndarray:
    """An axis's positions in the order in which `select` lists them."""
    turns = np.zeros(axis.size, np.int64)
    if axis.values is not None and axis.meta is not None:
        for turn, item in reversed(list(enumerate(combined.condition_on(axis)))):
            turns[matches(Values(axis.values), axis.meta, (item,), "select")] = turn
    return np.argsort(turns, kind="stable")


def _level_names(axis: Axis) -> list[str]:
    values = axis.ranks if axis.values is None or axis.meta is None else to_numpy(Values(axis.values), axis.meta)
    return [f"{axis.name}={value:.7g}" if values.dtype.kind == "f" else f"{axis.name}={value}" for value in values]
