"""The bounds and areas of a combined dataset's cells, so that its weights are those of its files.

Headers hold neither, so a few of the files are opened to find them, and to see that they agree.
"""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import NamedTuple

import numpy as np

from cubetally.cf.areas import vertex_count
from cubetally.cf.calendars import family
from cubetally.cf.dataset import Variable
from cubetally.cf.opening import Structure
from cubetally.combined.axes import Axis, Span
from cubetally.combined.dataset import MOST_FETCHED, MOST_PRELOADED_CELLS, CombinedDataset, FileVariable, evenly_spaced
from cubetally.combined.file_parts import FilePart
from cubetally.combined.virtual_array import Fragment, VirtualArray
from cubetally.dataset.archive import SchemaGroup
from cubetally.errors import UserError, warn


class _Links(NamedTuple):
    """The names of the variables that describe the cells of one file."""

    bounds: dict[str, str]  # for each time, latitude or longitude
    areas: dict[str, str]  # for each data variable


class Cells:
    """Finds the bounds of a combined dataset's coordinates, and the areas of its variables."""

    def __init__(self, combined: CombinedDataset) -> None:
        self._combined, self._axes = combined, {axis.name: axis for axis in combined.axes.values()}
        self._examples = {part.schema: part.file for part in reversed(combined.parts)}
        self._links = cache(self._read_links)

    def bounds(self, name: str, dims: tuple[str, ...], sources: Sequence[FileVariable]) -> VirtualArray | None:
        """The bounds of the coordinate `name`, with the vertices last. None unless all its files have like ones."""
        found = {part: _named(part, self._links(part.schema).bounds.get(each.name)) for part, each in sources}
        held = {part: each for part, each in found.items() if each}
        if not held:
            return None
        counts = {vertex_count(each, held[part]) if part in held else 0 for part, each in sources}
        axes, count = [self._axes[dim] for dim in dims], max(counts)
        if sources[0].variable.meta.kind == "time":  # without bounds, `weights: time` is refused
            is_usable = counts == {2} and self._are_plain_steps(axes, sources)
            return self._array(f"{name}_bnds", axes, held, count) if is_usable else None
        return self._agreed(f"{name}_bnds", axes, held, count, is_complete=len(counts) == 1)

    def areas(self) -> dict[str, tuple[VirtualArray | None, FileVariable, list[str]]]:
        """By name, each variable of areas that the files' weights come from, one file's, and the variables on it."""
        users: dict[str, list[str]] = {}
        for name, sources in self._combined.sources.items():
            for area in {self._links(part.schema).areas.get(name, "") for part, _ in sources}:
                if area and area not in self._combined.sources:
                    users.setdefault(area, []).append(name)
        areas = {}
        for area, names in sorted(users.items()):
            parts = dict.fromkeys(part for name in names for part, _ in self._combined.sources[name])
            held = {part: each for part in parts if (each := _named(part, area))}
            first = FileVariable(*next(iter(held.items())))
            axes = [axis for axis in self._axes.values() if _dim_of(axis, *first)]
            is_complete = len(held) == len(parts) and len(axes) == len(first.variable.dims)
            areas[area] = self._agreed(area, axes, held, 0, is_complete), first, names
        return areas

    def _read_links(self, schema: SchemaGroup) -> _Links:
        inputs, areas = self._combined.inputs, {}
        with inputs.files.opened(self._examples[schema]) as (source, ds):
            roles = Structure.of(source, inputs.spec.reading).roles
            for name in self._combined.sources.keys() & ds.variables.keys():
                with suppress(UserError):
                    area = ds.measures["area"](name)
                    if area.name in ds.variables and ds.variables[area.name].dims == area.dims:
                        areas[name] = area.name
        wanted = (*roles.axes, *roles.rotated, *roles.times)
        return _Links({raw.name: roles.bounds[raw].name for raw in wanted if raw in roles.bounds}, areas)

    def _are_plain_steps(self, axes: Sequence[Axis], sources: Sequence[FileVariable]) -> bool:
        """Whether bounds give each step of a time axis the length and the middle that it has in the files."""
        if len(axes) != 1 or sum(len(span.targets) for span in axes[0].spans) != axes[0].size:
            return False  # a day and a month may have one middle
        calendars = {family(each.meta.calendar) for _, each in sources}
        return len(calendars) == 1 and not self._combined.inputs.spec.reading.time_shift

    def _agreed(
        self, name: str, axes: Sequence[Axis], held: Mapping[FilePart, Variable], vertices: int, is_complete: bool
    ) -> VirtualArray | None:
        """As `_array`. None, with a warning, if some files lack the variable or are seen to differ in it."""
        if is_complete:
            array = self._array(name, axes, held, vertices)
            count = min(max(MOST_PRELOADED_CELLS // math.prod(array.shape), 2), MOST_FETCHED)
            compared = (self._fragment(axes, *each, vertices) for each in evenly_spaced([*held.items()], count))
            if len(held) == 1 or all(self._shows(array, fragment, vertices > 0) for fragment in compared):
                return array
        warn(f"'{name}' is left out, because the files differ in it. Area weights may differ from those of the files.")
        return None

    def _shows(self, array: VirtualArray, fragment: Fragment, are_bounds: bool) -> bool:
        """Whether the array has a fragment's values. Bounds may be in another order, or another turn of the globe."""
        region = tuple(span.targets for span in fragment.spans)
        shown, own = (each.read(self._combined.fetch, region).data for each in (array, array.only([fragment])))
        if are_bounds:
            shown, own = (np.sort(np.sin(np.radians(each))) for each in (shown, own))
        return np.allclose(shown, own, rtol=1e-5, atol=1e-6 if are_bounds else 0, equal_nan=True)

    def _array(self, name: str, axes: Sequence[Axis], held: Mapping[FilePart, Variable], vertices: int) -> VirtualArray:
        """The files' variable on these axes, and on one of `vertices` unless that is 0. One file gives each cell."""
        fragments: dict[tuple[int, ...], Fragment] = {}
        for part, variable in held.items():
            spans = self._combined.arrangement.spans_in_file(part)
            if (place := tuple(spans[axis.key] for axis in axes)) not in fragments:
                fragments[place] = self._fragment(axes, part, variable, vertices)
        sizes = {axis.name: axis.size for axis in axes}
        if vertices:
            dim = "bnds" if vertices == 2 else f"vertices_{vertices}"
            sizes[f"{dim}_" if dim in self._axes else dim] = vertices
        meta = next(iter(held.values())).meta
        dtype = np.dtype(np.int64 if meta.kind == "time" else np.float64)
        return VirtualArray(name, sizes, meta, dtype, list(fragments.values()))

    def _fragment(self, axes: Sequence[Axis], part: FilePart, variable: Variable, vertices: int) -> Fragment:
        numbers, sizes = self._combined.arrangement.spans_in_file(part), self._combined.archive.sizes(part.file)
        dims = [_dim_of(axis, part, variable) for axis in axes]
        spans = [axis.spans[numbers[axis.key]] for axis in axes]
        if vertices:
            dims += [dim for dim in variable.dims if dim not in dims]
            spans.append(Span(np.arange(vertices), np.arange(vertices)))
        chunks = tuple(sizes[dim] if dim else 1 for dim in dims)
        return Fragment(part.file, variable.name, tuple(dims), variable.dims, tuple(spans), chunks, ())


def _named(part: FilePart, name: str | None) -> Variable | None:
    return part.schema.ds.variables.get(name) if name else None


def _dim_of(axis: Axis, part: FilePart, variable: Variable) -> str | None:
    """The dimension with which a file's variable lies along an axis, if any."""
    dim = axis.file_dims[part].dim if part in axis.file_dims else None
    return dim if dim in variable.dims else None
