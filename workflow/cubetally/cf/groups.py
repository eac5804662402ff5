"""Names a file's variables and dimensions as the config does, given the dataset's `group`, `rename` and `dims`."""

import posixpath
import re
from collections.abc import Container
from copy import copy
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from cubetally.cf.attributes import TEXT_KINDS, text, words
from cubetally.cf.doubts import Doubt
from cubetally.cf.unnamed_axes import name_axes
from cubetally.config.specs import Reading
from cubetally.errors import BadFile, UserError, unknown
from cubetally.io.source import Array, Box, Source

OWN, ABOVE, BELOW, ELSEWHERE = range(4)  # where a variable lies, seen from the dataset's group
_LETTERS = re.compile(r"str(ing|len|_|\d|$)|char|len(gth)?($|_|\d)|letter", re.IGNORECASE)  # in a dimension's name


class _Transposed(Array):
    """A stored array with its axes reversed."""

    def __init__(self, array: Array) -> None:
        self._array, self.path, self.dtype, self.attrs = array, array.path, array.dtype, array.attrs
        self.dims, self.shape, self.chunks = array.dims[::-1], array.shape[::-1], array.chunks[::-1]
        self.from_netcdf, self.fill_marker = array.from_netcdf, array.fill_marker

    def read(self, box: Box | None = None) -> np.ndarray:
        return np.ascontiguousarray(self._array.read(box and box[::-1]).T)


@dataclass(eq=False)
class RawVariable:
    """A stored array before decoding, with the name and dimensions that the config knows it by."""

    name: str
    array: Array
    place: int  # OWN, ABOVE, BELOW or ELSEWHERE
    dims: tuple[str, ...]  # without the dimension of a string's characters
    shape: tuple[int, ...]
    units: str
    standard_name: str

    @property
    def is_text(self) -> bool:
        """Whether it holds characters or strings."""
        return self.array.dtype.kind in TEXT_KINDS

    @property
    def is_axis(self) -> bool:
        """Whether it is what CF calls a coordinate variable: one named after its only dimension."""
        return self.dims == (self.name,) or self.array.dims[:1] * len(self.dims) == (self.stored_name,)

    @property
    def stored_name(self) -> str:
        """Its name in the file, without its group."""
        return self.array.path.rpartition("/")[2]


class GroupView:
    """All variables of a file, as seen from the dataset's group.

    Those of the group and of its parents go by their names, those below it by paths such as "ku/swh", and others by
    paths such as "/a/b".
    """

    def __init__(self, source: Source, reading: Reading) -> None:
        if reading.group and reading.group not in source.group_attrs:
            raise BadFile(source.path, unknown("`group`", reading.group, filter(None, source.group_attrs)))
        self.path, self.attrs = source.path, source.group_attrs.get(reading.group, {})
        self._reading = reading
        self._names = self._named(list(source.arrays), list(source.unreadable))
        self.unreadable = {self._names[path][0]: why for path, why in source.unreadable.items() if path in self._names}
        arrays = {path: self._mended(array) for path, array in source.arrays.items()}
        arrays, ambiguous = name_axes(
            source.path, arrays, {path: self._names[path][0] for path in arrays}, reading.dims
        )
        self.sizes: dict[str, int] = {}
        self._dimensions: dict[tuple[str, int, str | None], str] = {}
        self._axes: dict[tuple[str, int], list[str]] = {}
        for path, array in arrays.items():
            if array.dims[:1] == (path.rpartition("/")[2],):
                self._axes.setdefault((array.dims[0], array.shape[0]), []).append(path)
        numeric_dims = {dim for array in arrays.values() if array.dtype != "S1" for dim in array.dims}
        self._by_path: dict[str, RawVariable] = {}
        self.doubts: list[Doubt] = []
        # Nearer variables come first, and so their dimensions get the plain names. The file's order must not matter.
        for path in sorted(arrays, key=lambda path: (self._names[path][1], path)):
            array, (name, place) = arrays[path], self._names[path]
            array = self._letters_last(array, name, numeric_dims)
            rank = len(array.dims) - bool(array.dtype == "S1" and array.dims and array.dims[-1] not in numeric_dims)
            units, standard_name = text(array.attrs, "units"), text(array.attrs, "standard_name")
            dims = self._dims(array, rank)
            self._by_path[path] = RawVariable(name, array, place, dims, tuple(array.shape[:rank]), units, standard_name)
        self.variables = {variable.name: variable for variable in self._by_path.values()}
        self.doubts += [replace(doubt, along=tuple(map(self.dimension_name, doubt.along))) for doubt in ambiguous]

    def moved_to(self, source: Source, kept: Container[str]) -> Self:
        """The view of a file with the same names and dimensions, and no text. The `kept` variables stay this one's."""
        view = copy(self)
        view.path, view.attrs = source.path, source.group_attrs.get(self._reading.group, {})
        view._by_path = self._by_path.copy()
        for path, raw in self._by_path.items():
            if raw.name not in kept:
                array = self._mended(source.arrays[path])
                units = text(array.attrs, "units")
                view._by_path[path] = RawVariable(
                    raw.name, array, raw.place, raw.dims, raw.shape, units, raw.standard_name
                )
        view.variables = {variable.name: variable for variable in view._by_path.values()}
        return view

    def is_told(self, variable: RawVariable, attribute: str) -> bool:
        """Whether the dataset's `attributes` set or remove this one."""
        return attribute in self._reading.attributes.get(variable.name, ())

    def _letters_last(self, array: Array, name: str, numeric_dims: set[str]) -> Array:
        """The array of characters with its letters along the last axis, as CF has them. R and MATLAB put them first."""
        if array.dtype != "S1" or len(array.dims) != 2 or array.dims[0] in numeric_dims:
            return array
        first, last = (bool(_LETTERS.search(self._reading.rename.get(dim, dim))) for dim in array.dims)
        if array.dims[1] not in numeric_dims and (last or not first):
            return array
        if not first:
            letters = array.dims[0]
            assumption = f"the letters of '{name}' are taken to lie along its first dimension, '{letters}'."
            remedy = f"To confirm that, set `rename: {{{letters}: strlen}}`."
            self.doubts.append(Doubt("letters first", name, assumption, remedy))
        return _Transposed(array)

    def _mended(self, array: Array) -> Array:
        """The array with the attributes that the dataset's `attributes` give it."""
        told = self._reading.attributes.get(self._names[array.path][0])
        if not told:
            return array
        mended = copy(array)
        mended.attrs = {name: value for name, value in (array.attrs | told).items() if told.get(name) is not False}
        if "_FillValue" in told:
            mended.fill_marker = None
        return mended

    def resolve(self, variable: RawVariable | None, reference: str) -> RawVariable | None:
        """The variable that a name or path means in an attribute of `variable`, or of the group if that is None."""
        group = variable.array.path.rpartition("/")[0] if variable else self._reading.group
        if "/" in reference:
            found = self._by_path.get(posixpath.normpath(posixpath.join("/", group, reference)).lstrip("/"))
            return found or self._by_path.get(reference)
        return next(filter(None, (self._by_path.get(prefix + reference) for prefix in _prefixes(group))), None)

    def listed(self, variable: RawVariable | None, attribute: str) -> list[RawVariable]:
        """The variables that an attribute such as `coordinates` names. Names that the file lacks are left out."""
        attrs = variable.array.attrs if variable else self.attrs
        if attribute not in attrs:
            return []
        names = words(attrs, attribute)
        if attribute == "grid_mapping":  # its long form is "crs: x y"
            names = [name[:-1] for name in names if name.endswith(":")] or names
        return list(filter(None, (self.resolve(variable, name) for name in names)))

    def dimension_name(self, stored: str) -> str:
        """The name in the config of a dimension that an attribute mentions."""
        return next((name for identity, name in self._dimensions.items() if identity[0] == stored), stored)

    def _named(self, arrays: list[str], unreadable: list[str]) -> dict[str, tuple[str, int]]:
        """Each path's name in the config, and where it lies: OWN, ABOVE, BELOW or ELSEWHERE.

        An unreadable variable is left out if `rename` gives its name to another.
        """
        paths = [*arrays, *unreadable]
        prefixes, rename, present = _prefixes(self._reading.group), self._reading.rename, set(paths)
        names: dict[str, tuple[str, int]] = {}
        owners: dict[str, str] = {}
        for path in paths:
            base = path.rpartition("/")[2]
            if path.startswith(prefixes[0]):
                name = path.removeprefix(prefixes[0])
                place = OWN if name == base else BELOW
            elif path == next((prefix + base for prefix in prefixes if prefix + base in present), None):
                name, place = base, ABOVE
            else:
                name, place = f"/{path}", ELSEWHERE
            name = rename.get(name) or rename.get(f"/{path}") or ("/" in path and rename.get(path)) or name
            if owners.setdefault(name, path) != path:
                if path in unreadable:
                    continue
                first, second = sorted((owners[name], path))
                raise UserError(
                    f"{self.path}: `rename` gives both '{first}' and '{second}' the name '{name}'. "
                    "Rename the other one too."
                )
            names[path] = name, place
        return names

    def _dims(self, array: Array, rank: int) -> tuple[str, ...]:
        group = array.path.rpartition("/")[0]
        dims: list[str] = []
        for stored, size in zip(array.dims[:rank], array.shape, strict=False):
            name = self._dimension(stored, size, group)
            if name in dims:  # a square matrix
                name = f"{name}_{len(dims) + 1}"
                self.sizes[name] = size
            dims.append(name)
        return tuple(dims)

    def _dimension(self, stored: str, size: int, group: str) -> str:
        """A dimension's name in the config. Where groups reuse a name, lengths and coordinates tell them apart."""
        axes = self._axes.get((stored, size), [])
        # CF looks for a coordinate variable in the parents, and then anywhere.
        nearest = (prefix + stored for prefix in _prefixes(group) if prefix + stored in axes)
        axis = next(nearest, axes[0] if len(axes) == 1 else None)
        identity = stored, size, axis
        if identity not in self._dimensions:
            name = self._names[axis][0] if axis else self._reading.rename.get(stored, stored)
            if name in self.sizes:
                name = f"{group}/{stored}" if group and f"{group}/{stored}" not in self.sizes else f"{name}_{size}"
            self._dimensions[identity], self.sizes[name] = name, size
        return self._dimensions[identity]


def _prefixes(group: str) -> list[str]:
    """The path prefixes of a group and of each of its parents, nearest first."""
    if not group:
        return [""]
    return [f"{group}/", *_prefixes(group.rpartition("/")[0])]
