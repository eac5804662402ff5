"""netCDF-4. The library says what the file holds; large variables are then read around it, as it has one lock."""

from collections.abc import Iterator
from functools import cached_property
from math import prod
from typing import Any, BinaryIO

import numpy as np

from cubetally.io.arrays import check_chunk_size
from cubetally.io.hdf5 import dataset_kinds, direct_array, has_dimensions, legacy_strings
from cubetally.io.netcdf_handles import LOCK, Handle
from cubetally.io.source import Array, Box, Shape, Source, flat_chunks, lengths, whole

DIRECT_BYTES = 2**20  # for less, opening the file a second time costs more than it saves


class NetcdfLibraryArray(Array):
    """A variable, or one member of a compound variable, as netCDF4-python reads it."""

    from_netcdf = True

    def __init__(
        self, handle: Handle, path: str, variable: Any, attrs: dict[str, Any], member: tuple[str, ...] = ()
    ) -> None:
        self._handle, self._variable, self._member, self._rank = handle, variable, member, variable.ndim
        stored: Any = np.dtype(object if variable.dtype is str else variable.dtype)
        inner: Shape = ()
        for name in member:
            inner, stored = (*inner, *stored[name].shape), stored[name].base
        self.path, self.attrs, self.dtype = path, attrs, stored.newbyteorder("=")
        own_dims = (f"{path.rpartition('/')[2]}.{axis}" for axis in range(len(inner)))
        self.dims, self.shape = (*variable.dimensions, *own_dims), (*variable.shape, *inner)
        chunking = variable.chunking()
        self.chunks = (*chunking, *inner) if isinstance(chunking, list) else flat_chunks(self.shape)
        check_chunk_size(handle.path, path, self.chunks, self.dtype)

    def read(self, box: Box | None = None) -> np.ndarray:
        box = whole(self.shape) if box is None else box
        if 0 in (shape := lengths(box)):
            return np.empty(shape, self.dtype)
        with self._handle.reading(self.path):
            try:
                values = self._stored(box[: self._rank])
            except UnicodeDecodeError:
                values = legacy_strings(self._handle, self.path, box)
        for name in self._member:
            values = values[name]
        values = np.asarray(values, self.dtype).reshape(shape[: self._rank] + self.shape[self._rank :])
        return np.asarray(values[whole(shape[: self._rank]) + box[self._rank :] or ...], order="C")

    def _stored(self, box: Box) -> Any:
        return self._variable[box or ...]


class NumericArray(NetcdfLibraryArray):
    """Read directly where that is faster, and where the library would make up values."""

    @cached_property
    def _direct(self) -> Array | None:
        from netCDF4 import default_fillvals

        with self._handle.reading(self.path):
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
            return direct_array(self._handle, self, super().read, fill.astype(self.dtype).reshape(()))

    def _stored(self, box: Box) -> Any:
        """The library takes longer to parse slices than to read a small variable."""
        if box and (get := getattr(self._variable, "_get", None)):
            return get([span.start for span in box], list(lengths(box)), [1] * len(box))
        return super()._stored(box)

    def read(self, box: Box | None = None) -> np.ndarray:
        return self._direct.read(box) if self._direct else super().read(box)

    def read_chunk(self, index: Shape, buffer: np.ndarray) -> np.ndarray:
        if self._direct and self._direct.chunks == self.chunks:
            return self._direct.read_chunk(index, buffer)
        return super().read_chunk(index, buffer)


def open_netcdf4(path: str, file: BinaryIO) -> Source:
    handle = Handle(path, file)
    source = Source(path, "netcdf4", {}, {}, release=handle.close)
    try:
        with LOCK:
            _add_group(source, handle, handle.dataset, "", [])
            source.unreadable |= dict.fromkeys(handle.skipped, "its type is opaque or nests other user-defined types")
            dims = [dim for array in source.arrays.values() for dim in array.dims]
            if not source.arrays or any(dim.startswith("phony_dim_") for dim in dims):  # plain HDF5, perhaps
                _name_foreign_types(source, handle)
    except BaseException:
        source.close()
        raise
    return source


def _name_foreign_types(source: Source, handle: Handle) -> None:
    """netCDF passes over most types that it lacks. It takes float16 for strings, and crashes on reading them."""
    for path, kind in dataset_kinds(handle).items():
        if path not in source.arrays or (kind == "f" and source.arrays[path].dtype.kind == "O"):
            source.arrays.pop(path, None)
            source.unreadable.setdefault(path, "netCDF has no such type")


def _add_group(source: Source, handle: Handle, group: Any, prefix: str, outer_dims: list[str]) -> None:
    import netCDF4

    source.group_attrs[prefix.rstrip("/")] = _flattened(_attributes(source, group, prefix))
    dims = [*outer_dims, *group.dimensions]
    for name, variable in group.variables.items():
        path, kind = prefix + name, variable.datatype
        attrs = _attributes(source, variable, path)
        # netCDF4-python finds dimensions by name, and would cut the variable to the length of the nearest one.
        is_doubtful = outer_dims and any(dims.count(dim) > 1 for dim in variable.dimensions)
        if is_doubtful and not has_dimensions(handle, path, variable.get_dims()):
            source.unreadable[path] = "it lies on an outer group's dimension, whose name a nearer dimension also has"
        elif variable.dtype is str:
            source.arrays[path] = NetcdfLibraryArray(handle, path, variable, _flattened(attrs))
        elif isinstance(kind, netCDF4.VLType):
            source.unreadable[path] = "it is ragged (a variable-length type), which no Zarr array can hold"
        elif isinstance(kind, netCDF4.CompoundType):
            _add_members(source, handle, path, variable, attrs)
        else:
            if isinstance(kind, netCDF4.EnumType):
                codes = np.array(list(kind.enum_dict.values()), variable.dtype)
                meanings = " ".join("_".join(meaning.split()) for meaning in kind.enum_dict)
                attrs = {"flag_values": codes, "flag_meanings": meanings, **attrs}
            source.arrays[path] = NumericArray(handle, path, variable, _flattened(attrs))
    for name, child in group.groups.items():
        _add_group(source, handle, child, f"{prefix}{name}/", dims)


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


def _add_members(source: Source, handle: Handle, path: str, variable: Any, attrs: dict[str, Any]) -> None:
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
        source.arrays[name] = NetcdfLibraryArray(handle, name, variable, _flattened(own), member)
    source.unreadable[path] = f"it is of a compound type; its members are the variables {', '.join(names)}"
