"""netCDF-4. The library says what the file holds; large variables are then read around it, as it has one lock."""

import os
import re
import threading
import warnings
from collections.abc import Iterator
from functools import cached_property
from math import prod
from typing import Any, BinaryIO

import numpy as np

from cubetally.storage.boxes import Shape, flat_chunks, lengths, whole
from cubetally.storage.chunked import check_chunk_size
from cubetally.storage.faults import blaming
from cubetally.storage.hdf5 import Hdf5File
from cubetally.storage.source import Array, Box, Source

DIRECT_BYTES = 2**20  # for less, opening the file a second time costs more than it saves
SKIPPED = re.compile(r"variable '(.*)' has unsupported")

LOCK = threading.RLock()  # netCDF-C is not safe from several threads, even for different files
os.register_at_fork(before=LOCK.acquire, after_in_parent=LOCK.release, after_in_child=LOCK.release)


class LibraryArray(Array):
    """A variable, or one member of a compound variable, as netCDF4-python reads it."""

    from_netcdf = True

    def __init__(
        self, file: str, path: str, variable: Any, attrs: dict[str, Any], member: tuple[str, ...] = ()
    ) -> None:
        self._file, self._variable, self._member, self._rank = file, variable, member, variable.ndim
        stored, inner = np.dtype(object if variable.dtype is str else variable.dtype), ()
        for name in member:
            inner, stored = (*inner, *stored[name].shape), stored[name].base
        self.path, self.attrs, self.dtype = path, attrs, stored.newbyteorder("=")
        own_dims = (f"{path.rpartition('/')[2]}.{axis}" for axis in range(len(inner)))
        self.dims, self.shape = (*variable.dimensions, *own_dims), (*variable.shape, *inner)
        chunking = variable.chunking()
        self.chunks = (*chunking, *inner) if isinstance(chunking, list) else flat_chunks(self.shape)
        check_chunk_size(file, path, self.chunks, self.dtype)

    def read(self, box: Box | None = None) -> np.ndarray:
        box = whole(self.shape) if box is None else box
        if 0 in (shape := lengths(box)):
            return np.empty(shape, self.dtype)
        with LOCK, blaming(self._file, self.path):
            values = self._variable[box[: self._rank] or ...]
        for name in self._member:
            values = values[name]
        values = np.asarray(values, self.dtype).reshape(shape[: self._rank] + self.shape[self._rank :])
        return np.asarray(values[(..., *box[self._rank :])], order="C")


class NumericArray(LibraryArray):
    """Read directly where that is faster, and where the library would make up values."""

    def __init__(self, hdf5: Hdf5File, path: str, variable: Any, attrs: dict[str, Any]) -> None:
        super().__init__(hdf5.path, path, variable, attrs)
        self._hdf5 = hdf5

    @cached_property
    def _direct(self) -> Array | None:
        from netCDF4 import default_fillvals

        with LOCK, blaming(self._file, self.path):
            variable = self._variable
            if not (
                prod(self.shape) * self.dtype.itemsize >= DIRECT_BYTES
                # With filling off, the library returns stray memory for what was never written.
                or variable.get_fill_value() is None
                # It misplaces the rows of a variable that ends early along an inner unlimited dimension.
                or any(dim.isunlimited() for dim in variable.get_dims()[1:])
            ):
                return None
            fill = np.ravel(self.attrs.get("_FillValue", ()))
            if fill.size != 1 or fill.dtype.kind != self.dtype.kind:
                fill = np.ravel(default_fillvals[self.dtype.str[1:]])
            return self._hdf5.array(self, super().read, fill.astype(self.dtype).reshape(()))

    def read(self, box: Box | None = None) -> np.ndarray:
        return self._direct.read(box) if self._direct else super().read(box)

    def read_chunk(self, index: Shape, buffer: np.ndarray) -> np.ndarray:
        if self._direct and self._direct.chunks == self.chunks:
            return self._direct.read_chunk(index, buffer)
        return super().read_chunk(index, buffer)


def open_netcdf4(path: str, file: BinaryIO) -> Source:
    os.environ.setdefault("HDF5_USE_FILE_LOCKING", "FALSE")  # NFS may have no locks. HDF5 reads this as it loads
    import netCDF4

    hdf5 = Hdf5File(path, file)
    with LOCK, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        # The library takes some names for addresses and turns backslashes into slashes.
        name = os.path.abspath(path)
        dataset = netCDF4.Dataset(name if re.fullmatch(r"[ -\[\]-~]*", name) else f"/dev/fd/{file.fileno()}")

        def release() -> None:
            with LOCK, file, blaming(path):
                hdf5.close()
                dataset.close()

        source = Source(path, "netcdf4", {}, {}, release=release)
        try:
            dataset.set_auto_maskandscale(False)
            dataset.set_auto_chartostring(False)
            _add_group(source, hdf5, dataset, "")
        except BaseException:
            source.close()
            raise
    for warning in caught:
        if skipped := SKIPPED.search(str(warning.message)):
            source.unreadable[skipped[1]] = "its type is opaque or nests other user-defined types"
    return source


def _add_group(source: Source, hdf5: Hdf5File, group: Any, prefix: str) -> None:
    import netCDF4

    source.group_attrs[prefix.rstrip("/")] = _flattened(_attributes(source, group, prefix))
    for name, variable in group.variables.items():
        path, kind = prefix + name, variable.datatype
        attrs = _attributes(source, variable, path)
        if variable.dtype is str:
            source.arrays[path] = LibraryArray(source.path, path, variable, _flattened(attrs))
        elif isinstance(kind, netCDF4.VLType):
            source.unreadable[path] = "it is ragged (a variable-length type), which no Zarr array can hold"
        elif isinstance(kind, netCDF4.CompoundType):
            _add_members(source, path, variable, attrs)
        else:
            if isinstance(kind, netCDF4.EnumType):
                codes = np.array(list(kind.enum_dict.values()), variable.dtype)
                meanings = " ".join("_".join(meaning.split()) for meaning in kind.enum_dict)
                attrs = {"flag_values": codes, "flag_meanings": meanings, **attrs}
            source.arrays[path] = NumericArray(hdf5, path, variable, _flattened(attrs))
    for name, child in group.groups.items():
        _add_group(source, hdf5, child, f"{prefix}{name}/")


def _attributes(source: Source, owner: Any, path: str) -> dict[str, Any]:
    attrs = {}
    for name in owner.ncattrs():
        try:
            attrs[name] = owner.getncattr(name)
        except KeyError:
            source.unreadable[f"{path}:{name}"] = "it is an attribute of a ragged or opaque type"
    return attrs


def _members(dtype: np.dtype) -> Iterator[tuple[str, ...]]:
    for name in dtype.names or ():
        inner = dtype[name].base
        yield from ((name, *rest) for rest in (_members(inner) if inner.names else [()]))


def _part(value: Any, member: tuple[str, ...]) -> Any:
    for name in member:
        value = value[name]
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _flattened(attrs: dict[str, Any]) -> dict[str, Any]:
    """A compound attribute becomes one for each member."""
    flat = {}
    for name, value in attrs.items():
        for member in _members(value.dtype) if getattr(value, "dtype", np.dtype(int)).names else [()]:
            flat[".".join((name, *member))] = _part(value, member) if member else value
    return flat


def _add_members(source: Source, path: str, variable: Any, attrs: dict[str, Any]) -> None:
    names = []
    for member in _members(variable.dtype):
        # An attribute of the variable's own type, such as its units, has a part for each member.
        own = {
            name: _part(value, member)
            if getattr(value, "dtype", np.dtype(int)).names == variable.dtype.names
            else value
            for name, value in attrs.items()
        }
        names.append(name := ".".join((path, *member)))
        source.arrays[name] = LibraryArray(source.path, name, variable, _flattened(own), member)
    source.unreadable[path] = f"it is of a compound type; its members are the variables {', '.join(names)}"
