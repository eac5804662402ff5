"""Decodes file after file of an archive, without working out again what an earlier file had too.

Files are alike if their metadata differ only in what gives no variable its role: their provenance, their packing and
the origin of their times. Alike files share one `Structure`, and the Variables of small coordinates whose values are
equal. Their times and their data are always their own, with the doubts that those give rise to.
"""

from collections.abc import Hashable
from dataclasses import replace
from functools import lru_cache
from math import prod
from typing import Any

import numpy as np

from cubetally.cf.attributes import TEXT_KINDS, Attributes
from cubetally.cf.conventions import HDF_EOS_MARKS, is_marker_name
from cubetally.cf.dataset import Dataset, Variable, part_of
from cubetally.cf.groups import RawVariable
from cubetally.cf.opening import Structure, dataset_of, decode_source
from cubetally.cf.roles import LISTS_OF_COORDINATES
from cubetally.cf.times import has_time_units
from cubetally.cf.unnamed_axes import is_unnamed
from cubetally.cf.variables import VariableDecoder
from cubetally.config.specs import Reading
from cubetally.errors import UserError
from cubetally.io.source import Array, Box, Source

MOST_SHARED_CELLS = 2**14  # of a variable. Each file's are read to compare them, be they needed or not
MOST_MODELS = 8  # as for variables that have files of their own
PROVENANCE = frozenset({"history", "comment", "actual_range", "actual_min", "actual_max"})  # which nothing here reads
PACKING = ("scale_factor", "add_offset")
_OWN_TO_A_FILE = PROVENANCE.union(PACKING)


class _HeldArray(Array):
    """What a stored array says of itself, and its values if they are wanted. It holds on to nothing of its file."""

    def __init__(self, array: Array, with_values: bool) -> None:
        for name in ("path", "dims", "shape", "dtype", "attrs", "chunks", "from_netcdf"):
            setattr(self, name, getattr(array, name))
        self.fill_marker, self.doubtful_fill = array.fill_marker, array.doubtful_fill
        self._values = array.read() if with_values else None

    def read(self, box: Box | None = None) -> np.ndarray:
        assert self._values is not None
        return np.array(self._values[box or ...])

    def equals(self, other: Array) -> bool:
        """Whether an array of an alike file has the same stored values, packed in the same way."""
        if any(_frozen(self.attrs.get(name)) != _frozen(other.attrs.get(name)) for name in PACKING):
            return False
        try:
            return other.read().tobytes() == self.read().tobytes()
        except UserError:  # which matters only if it is used
            return False


class _Model:
    """What the first of some alike files showed."""

    def __init__(self, source: Source, reading: Reading) -> None:
        self.reading, self._structure = reading, Structure.of(source, reading)
        self._shared: dict[str, tuple[_HeldArray, Variable]] = {}
        for raw in self._structure.view.variables.values():
            if self._structure.roles.of[raw] != "data" and not raw.is_text and prod(raw.shape) <= MOST_SHARED_CELLS:
                self._share(source, raw)
        arrays: dict[str, Array] = {path: _HeldArray(each, with_values=False) for path, each in source.arrays.items()}
        arrays |= {held.path: held for held, _ in self._shared.values()}
        self._structure = self._structure.moved_to(replace(source, arrays=arrays), kept=())

    def _share(self, source: Source, raw: RawVariable) -> None:
        """Keeps a variable of numbers for later files, unless there is something to say about it."""
        decoder = VariableDecoder(source, self._structure.roles, self.reading)
        try:
            variable = decoder.decode(raw, as_time=False)
            if variable.stored is None:
                return
            held = _HeldArray(source.arrays[raw.array.path], with_values=True)
            values = variable.stored.decode(held.read())
        except UserError:
            return
        if not decoder.doubts and not list(variable.doubts()):
            stored = replace(variable.stored, array=held)
            shared = replace(variable, reader=lambda box: part_of(values, box), stored=stored, doubts=tuple)
            self._shared[raw.name] = held, shared

    def decode(self, source: Source, is_first: bool) -> Dataset:
        """The Dataset of an alike file. A variable that differs in it is not compared again."""
        shared = self._shared
        if not is_first:
            shared = {name: each for name, each in shared.items() if each[0].equals(source.arrays[each[0].path])}
            self._shared = shared
        variables = {name: variable for name, (_, variable) in shared.items()}
        return dataset_of(source, self.reading, self._structure.moved_to(source, kept=variables), variables)


_models: dict[Hashable, _Model] = {}  # replaced whole, so threads need no lock


def decode_alike(source: Source, reading: Reading) -> Dataset:
    """As `decode_source`, but faster if an alike file was decoded lately."""
    global _models
    if not _may_have_a_model(source, reading):
        return decode_source(source, reading)
    likeness = _likeness(source)
    if (model := _models.get(likeness)) and (model.reading is reading or repr(model.reading) == repr(reading)):
        model.reading = reading
        return model.decode(source, is_first=False)
    model = _Model(source, reading)
    _models = dict([*_models.items(), (likeness, model)][-MOST_MODELS:])
    return model.decode(source, is_first=True)


def _may_have_a_model(source: Source, reading: Reading) -> bool:
    """Not if reading a coordinate may take long, or if more than metadata decides on names, axes or the time."""
    if source.format in ("grib", "xarray") or source.linked or reading.dims:
        return False
    return not any(each.is_remote or is_unnamed(each) or _holds_text(each) for each in source.arrays.values())


def _holds_text(array: Array) -> bool:
    """A lone char does not count. It only carries attributes, as a grid mapping does."""
    return array.dtype.kind in TEXT_KINDS and (bool(array.dims) or array.dtype != "S1")


def _likeness(source: Source) -> Hashable:
    """Equal for alike files."""
    arrays = [
        (
            (path, each.dims, each.shape, each.dtype, each.chunks, each.from_netcdf),
            (_frozen(each.fill_marker), _frozen(each.doubtful_fill), _telling(each.attrs)),
        )
        for path, each in source.arrays.items()
    ]
    groups = [
        (path, *[(name, _frozen(attrs[name])) for name in (attrs if path else _telling_globals(tuple(attrs)))])
        for path, attrs in source.group_attrs.items()
    ]
    return tuple(arrays), tuple(groups), tuple(source.unreadable.items())


def _telling(attrs: Attributes) -> Hashable:
    """A variable's attributes, without the values in which alike files may differ."""
    told = {name: value if type(value) is str else _frozen(value) for name, value in attrs.items()}
    for name in told.keys() & _OWN_TO_A_FILE:
        told[name] = None
    if isinstance(units := told.get("units"), str) and " since " in units and has_time_units(units.strip()):
        told["units"] = (units.partition(" since ")[0],)
    return frozenset(told.items())


@lru_cache(maxsize=MOST_MODELS)
def _telling_globals(names: tuple[str, ...]) -> list[str]:
    """The global attributes that say something of the variables."""
    return [name for name in names if name in LISTS_OF_COORDINATES or is_marker_name(name) or name in HDF_EOS_MARKS]


def _frozen(value: Any) -> Hashable:
    """Equal for values of one type that are equal bit for bit."""
    if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
        return value.dtype, value.shape, value.tobytes()
    return value if value is None else (repr(value),)
