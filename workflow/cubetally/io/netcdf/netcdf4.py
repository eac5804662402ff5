"""Reads netCDF-4. netCDF4-python says what a file holds, and reads its small variables.

The library serves one thread at a time, so large variables are read around it, by `hdf5`.
"""

import os
import re
import threading
import warnings
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from math import prod
from typing import Any

import numpy as np

from cubetally.errors import BadFile, UserError
from cubetally.io.arrays import check_chunk_size
from cubetally.io.bytestores.base import ByteFile
from cubetally.io.bytestores.local import LocalFile
from cubetally.io.bytestores.prefetching import Prefetch
from cubetally.io.bytestores.registry import store_of
from cubetally.io.chunk_cache import ChunkCache
from cubetally.io.faults import blaming
from cubetally.io.netcdf.hdf5 import (
    Reader,
    StoredRanges,
    dataset_kinds,
    direct_array,
    filtered_reader,
    has_dimensions,
    has_irregular_chunks,
    legacy_strings,
    library_array,
)
from cubetally.io.netcdf.hdf5_links import linked_files
from cubetally.io.netcdf.hdf5_mirror import Mirror, visit_metadata
from cubetally.io.source import Array, Box, Shape, Source, flat_chunks, lengths, whole

LOCK = threading.RLock()  # netCDF-C is not safe from several threads, even for different files
os.register_at_fork(before=LOCK.acquire, after_in_parent=LOCK.release, after_in_child=LOCK.release)

CHUNK_CACHE = 2**20  # each variable that was read keeps this much until the file closes
SKIPPED = re.compile(r"variable '(.*)' has unsupported")
PLAIN_NAME = re.compile(r"[ -\[\]-~]*")  # the library turns backslashes into slashes, and needs valid UTF-8

DIRECT_BYTES = 2**20  # for less, opening the file a second time costs more than it saves


@dataclass
class _SharedDataset:
    """An open `netCDF4.Dataset`, the variables that the library skipped in it, and the number of its handles."""

    dataset: Any
    skipped: list[str]
    users: int = 0


# HDF5 crashes on strings once a file has been open twice at a time, so each is opened once.
_OPEN: dict[tuple[int, ...], _SharedDataset] = {}


class Handle:
    """One user's access to an open netCDF-4 file, in the ways that the native libraries survive.

    It takes over `file`. It closes under the lock, also when it is merely garbage collected. Unless `direct`, the
    libraries read all values.
    """

    def __init__(self, path: str, file: ByteFile, direct: bool, copies_all: bool = False) -> None:
        """A file that has no local path gets a mirror, which holds all of it from the start if `copies_all`."""
        self.path, self.file, self.direct = path, file, direct
        self.linked: tuple[str, ...] = ()
        self.mirror: Mirror | None = None
        self._hdf5: Any = None
        self._ranges: dict[str, StoredRanges] = {}
        self._closing = ExitStack()
        self._closing.enter_context(file)
        self.close = weakref.finalize(self, _close, self._closing)
        with LOCK:
            try:
                local = file if isinstance(file, LocalFile) and file.path else self._mirrored(copies_all)
                status = os.fstat(local.file.fileno())
                identity = (status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns)
                shared = _OPEN[identity] = _OPEN.get(identity) or _open_dataset(path, local)
            except BaseException:
                self.close()
                raise
            shared.users += 1
        self.dataset, self.skipped = shared.dataset, shared.skipped
        self._closing.callback(_release_dataset, identity)
        if self.mirror:
            self.mirror.unlink()

    def _mirrored(self, copies_all: bool) -> LocalFile:
        """A local copy with what the library needs to open the file."""
        self.mirror = mirror = self._closing.enter_context(Mirror(self.file))
        is_classic = self.file.get_range(0, 3) == b"CDF"
        with mirror.reporting():
            if copies_all or is_classic:
                mirror.fill([(0, mirror.size)])
            if not is_classic:
                visit_metadata(self.path, self.hdf5())
        return mirror.copy

    @contextmanager
    def reading(self, part: str) -> Iterator[None]:
        """Hold the libraries' lock, and report errors as damage to `part` of the file."""
        with LOCK:
            if not self.close.alive:  # the library would read whichever file has its number now
                raise ValueError(f"{self.path} is closed")
            with blaming(self.path, part), self.fetching():
                yield

    def fetching(self) -> Any:
        """A context that raises what fails in fetching the file's bytes, whatever a library makes of it."""
        return self.mirror.reporting() if self.mirror else nullcontext()

    def read_by_library(self, variable: str, box: Box, read: Callable[[Box], Any]) -> Any:
        """What `read` gives for a box, once the library can find its bytes. For use while `reading`."""
        if not self.mirror or self.mirror.is_complete:
            return read(box)
        try:
            with self.fetching():
                ranges = self._ranges.get(variable) or StoredRanges(self.hdf5(), variable)
                self._ranges[variable] = ranges
                self.mirror.fill(ranges.of_box(box))
                ranges.visit_strings(box)
            return read(box)
        except (UserError, UnicodeDecodeError):
            raise
        except Exception:  # only a whole copy can show that the file is at fault
            self.mirror.fill([(0, self.mirror.size)])
            return read(box)

    def hdf5(self) -> Any:
        """The file in h5py, for use while `reading`: both libraries may be linked to one HDF5."""
        import h5py

        if self._hdf5 is None:
            self._hdf5 = self._closing.enter_context(h5py.File((self.mirror or self.file).stream(), "r"))
        return self._hdf5

    def follow_links(self) -> None:
        """Find the other files that hold values of this one. Raises BadFile if one is lost."""
        import h5py

        self.linked = linked_files(self.path, self.hdf5())
        if self.linked:  # given a file object, h5py would look for every other file in that same object
            self._hdf5, self.direct = self._closing.enter_context(h5py.File(self.path, "r")), False


def _open_dataset(path: str, file: LocalFile) -> _SharedDataset:
    os.environ.setdefault("HDF5_USE_FILE_LOCKING", "FALSE")  # NFS may have no locks. HDF5 reads this as it loads
    import netCDF4

    name = os.path.join(os.getcwd(), str(file.path))  # a relative one may pass for an address
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        usual = netCDF4.get_chunk_cache()
        netCDF4.set_chunk_cache(CHUNK_CACHE)
        try:
            dataset = netCDF4.Dataset(name if PLAIN_NAME.fullmatch(name) else f"/dev/fd/{file.file.fileno()}")
        except OSError:
            _name_lost_link(path, file)
            raise
        finally:
            netCDF4.set_chunk_cache(*usual)
    dataset.set_auto_maskandscale(False)
    dataset.set_auto_chartostring(False)
    return _SharedDataset(dataset, [found[1] for warning in caught if (found := SKIPPED.search(str(warning.message)))])


def _name_lost_link(path: str, file: ByteFile) -> None:
    """Raise BadFile if a linked file is lost, of which the library says only "HDF error"."""
    import h5py

    try:
        with h5py.File(file.stream(), "r") as hdf5:
            linked_files(path, hdf5)
    except BadFile:
        raise
    except Exception:  # it is damaged, as the library said
        return


def _release_dataset(identity: tuple[int, ...]) -> None:
    _OPEN[identity].users -= 1
    if not _OPEN[identity].users:
        _OPEN.pop(identity).dataset.close()


def _close(closing: ExitStack) -> None:
    with LOCK, suppress(OSError, RuntimeError):  # nothing was written, so nothing is lost
        closing.close()


class NetcdfLibraryArray(Array):
    """A variable, or one member of a compound variable, as netCDF4-python reads it."""

    from_netcdf = True
    _filtered: Reader | None = None  # takes over once the library has failed for lack of a filter

    def __init__(
        self, handle: Handle, path: str, variable: Any, attrs: dict[str, Any], member: tuple[str, ...] = ()
    ) -> None:
        self._handle, self._variable, self._member, self._rank = handle, variable, member, variable.ndim
        self._owner = path.removesuffix("".join(f".{name}" for name in member))
        self.is_remote = handle.file.is_remote
        stored: Any = np.dtype(object if variable.dtype is str else variable.dtype)
        inner: Shape = ()
        for name in member:
            inner, stored = (*inner, *stored[name].shape), stored[name].base
        self.path, self.attrs, self.dtype = path, attrs, stored.newbyteorder("=")
        own_dims = (f"{path.rpartition('/')[2]}.{axis}" for axis in range(len(inner)))
        self.dims, self.shape = (*variable.dimensions, *own_dims), (*variable.shape, *inner)
        chunking = variable.chunking()
        self.chunks = (*chunking, *inner) if isinstance(chunking, list) else flat_chunks(self.shape)
        self.is_contiguous = not isinstance(chunking, list)
        check_chunk_size(handle.path, path, self.chunks, self.dtype)

    def read(self, box: Box | None = None) -> np.ndarray:
        box = whole(self.shape) if box is None else box
        if 0 in (shape := lengths(box)):
            return np.empty(shape, self.dtype)
        with self._handle.reading(self.path):
            try:
                values = self._handle.read_by_library(self._owner, box[: self._rank], self._read_with_filters)
            except UnicodeDecodeError:
                values = legacy_strings(self._handle.hdf5(), self.path, box)
        for name in self._member:
            values = values[name]
        values = np.asarray(values, self.dtype).reshape(shape[: self._rank] + self.shape[self._rank :])
        return np.asarray(values[whole(shape[: self._rank]) + box[self._rank :] or ...], order="C")

    def _read_with_filters(self, box: Box) -> Any:
        if not self._filtered:
            try:
                return self._read_stored(box)
            except RuntimeError:
                self._filtered = filtered_reader(self._handle.path, self._handle.hdf5(), self._owner)
                if not self._filtered:
                    raise
        return self._filtered(box)

    def _read_stored(self, box: Box) -> Any:
        return self._variable[box or ...]


class NumericArray(NetcdfLibraryArray):
    """A variable of numbers or chars, read around the library where that is faster or the library is wrong."""

    def is_unlimited_inside(self) -> bool:
        """Whether a dimension other than the first is unlimited."""
        return self._rank > 1 and any(dim.isunlimited() for dim in self._variable.get_dims()[1:])

    def has_fill(self) -> bool:
        """Whether the variable was written with filling on."""
        return self._variable.get_fill_value() is not None

    @cached_property
    def _direct(self) -> Array | None:
        """The array that reads around the library, or around its faults. None where it is used as it is."""
        from netCDF4 import default_fillvals

        with self._handle.reading(self.path):
            if not self._handle.dataset.data_model.startswith("NETCDF4") or not (
                (self._handle.direct and prod(self.shape) * self.dtype.itemsize >= DIRECT_BYTES)
                or self._handle.linked
                # With filling off, the library returns uninitialised memory for what was never written.
                or not self.has_fill()
                # It misplaces the rows of a variable that ends early along an inner unlimited dimension.
                or self.is_unlimited_inside()
            ):
                return None
            fill = np.ravel(self.attrs.get("_FillValue", ()))
            if fill.size != 1 or fill.dtype.kind != self.dtype.kind:
                fill = np.ravel(default_fillvals[self.dtype.str[1:]])
            handle, fill = self._handle, fill.astype(self.dtype).reshape(())
            direct = direct_array(handle.file, handle.hdf5(), self, super().read, fill) if handle.direct else None
            return direct or library_array(
                handle.path, handle.hdf5(), self, super().read, fill, partial(handle.reading, self.path)
            )

    def _read_stored(self, box: Box) -> Any:
        """Read through netCDF4-python's private `_get`, or by indexing if that has gone or changed.

        Indexing takes longer to parse the slices than to read a small variable: with `_get`, opening and reading a
        small file takes a fifth less time.
        """
        if box:
            with suppress(AttributeError, TypeError):
                return self._variable._get([span.start for span in box], list(lengths(box)), [1] * len(box))
        return super()._read_stored(box)

    def read(self, box: Box | None = None) -> np.ndarray:
        return self._direct.read(box) if self._direct else super().read(box)

    def keep_chunks(self, cache: ChunkCache) -> None:
        if self._direct:
            self._direct.keep_chunks(cache)

    def prefetch(self, boxes: Iterable[Box]) -> Prefetch:
        return self._direct.prefetch(boxes) if self._direct else Prefetch()

    def read_chunk(self, index: Shape, buffer: np.ndarray) -> np.ndarray:
        if self._direct and self._direct.chunks == self.chunks:
            return self._direct.read_chunk(index, buffer)
        return super().read_chunk(index, buffer)


def open_netcdf4(path: str, file: ByteFile, direct: bool = True) -> Source:
    """Read the header of a netCDF-4 or HDF5 file. The Source takes over `file`, and closes it.

    Unless `direct`, the libraries read all values, and the file may be netCDF-3 too.
    """
    try:
        return _source_of(Handle(path, file, direct))
    except UserError:
        raise
    except Exception:
        if isinstance(file, LocalFile) and file.path:
            raise
    # The library may have looked where h5py did not. Only a whole copy can show that the file is at fault.
    again = store_of(path).open(path) if isinstance(file, LocalFile) else file  # closing frees only a local one
    return _source_of(Handle(path, again, direct, copies_all=True))


def _source_of(handle: Handle) -> Source:
    source = Source(handle.path, "netcdf4", {}, {}, release=handle.close)
    try:
        with LOCK, handle.fetching():
            _add_group(source, handle, handle.dataset, "", [])
            source.unreadable |= dict.fromkeys(handle.skipped, "its type is opaque or nests other user-defined types")
            dims = [dim for array in source.arrays.values() for dim in array.dims]
            if not handle.dataset.data_model.startswith("NETCDF4"):
                return source
            is_plain_hdf5 = not source.arrays or any(dim.startswith("phony_dim_") for dim in dims)
            if is_plain_hdf5:
                _note_foreign_types(source, handle)
            if is_plain_hdf5 or _may_have_foreign_storage(source, handle):
                handle.follow_links()
                source.linked = handle.linked
                source.irregular = any(has_irregular_chunks(handle.hdf5(), name) for name in source.arrays)
    except BaseException:
        source.close()
        raise
    return source


def _may_have_foreign_storage(source: Source, handle: Handle) -> bool:
    """Whether there is a sign that values are stored as netCDF-C never stores them. Asking h5py takes much longer.

    `_NCProperties` would name the writer, but reading that attribute corrupts netCDF-C's memory for some files.
    """
    numeric = [array for array in source.arrays.values() if isinstance(array, NumericArray)]
    if any(array.is_unlimited_inside() for array in numeric):
        return True
    # The library calls virtual and external datasets contiguous. Their bytes are not in the file.
    arrays = [array for array in numeric if array.is_contiguous]
    size = sum(prod(array.shape) * array.dtype.itemsize for array in arrays)
    return size > handle.file.size or not all(array.has_fill() for array in arrays)


def _note_foreign_types(source: Source, handle: Handle) -> None:
    """List as unreadable the HDF5 datasets whose types netCDF lacks.

    The library passes over most of them. It takes float16 for strings, and crashes on reading them.
    """
    for path, kind in dataset_kinds(handle.hdf5()).items():
        if path not in source.arrays or (kind == "f" and source.arrays[path].dtype.kind == "O"):
            source.arrays.pop(path, None)
            source.unreadable.setdefault(path, "netCDF has no such type")


def _add_group(source: Source, handle: Handle, group: Any, prefix: str, outer_dims: list[str]) -> None:
    """Add a group's attributes and variables to `source`, and those of the groups in it."""
    import netCDF4

    source.group_attrs[prefix.rstrip("/")] = _flattened(_attributes(source, group, prefix))
    dims = [*outer_dims, *group.dimensions]
    for name, variable in group.variables.items():
        path, kind = prefix + name, variable.datatype
        attrs = _attributes(source, variable, path)
        # netCDF4-python finds dimensions by name, and would cut the variable to the length of the nearest one.
        is_doubtful = outer_dims and any(dims.count(dim) > 1 for dim in variable.dimensions)
        if is_doubtful and not has_dimensions(handle.hdf5(), path, variable.get_dims()):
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
    """The path of field names to each plain member of a compound type, which may be nested."""
    for name in dtype.names or ():
        inner = dtype[name].base
        yield from ((name, *rest) for rest in (_members(inner) if inner.names else [()]))


def _part(value: Any, member: tuple[str, ...]) -> Any:
    for name in member:
        value = value[name]
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _flattened(attrs: dict[str, Any]) -> dict[str, Any]:
    """The attributes, with each compound one split into an attribute for each member."""
    flat = {}
    for name, value in attrs.items():
        for member in _members(value.dtype) if getattr(value, "dtype", np.dtype(int)).names else [()]:
            flat[".".join((name, *member))] = _part(value, member) if member else value
    return flat


def _add_members(source: Source, handle: Handle, path: str, variable: Any, attrs: dict[str, Any]) -> None:
    """Add each member of a compound variable to `source`, as an array named "variable.member"."""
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
