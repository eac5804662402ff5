"""Reads the classic netCDF formats (CDF-1, 2 and 5) without netCDF-C, which reads zeros past a truncated file's end."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from cubetally.errors import BadFile
from cubetally.io.arrays import StridedArray
from cubetally.io.bytestores.base import ByteFile
from cubetally.io.faults import Damaged, truncated
from cubetally.io.source import Array, Source

DIMENSIONS, VARIABLES, ATTRIBUTES = 10, 11, 12
TYPES = dict(enumerate(map(np.dtype, ["i1", "S1", ">i2", ">i4", ">f4", ">f8", "u1", ">u2", ">u4", ">i8", ">u8"]), 1))
READ_AHEAD = 2**14


@dataclass
class ClassicVariable:
    """A variable's entry in the header: its name, dimensions, attributes, type and place in the file."""

    name: str
    dims: list[tuple[str, int]]  # the record dimension has length 0
    attrs: dict[str, Any]
    stored: np.dtype
    offset: int

    @property
    def has_records(self) -> bool:
        """Whether its first dimension is the unlimited one."""
        return bool(self.dims) and self.dims[0][1] == 0

    @property
    def record_bytes(self) -> int:
        """The size of one step along its first dimension, without padding."""
        return self.stored.itemsize * prod(size for _, size in self.dims[1:])


class ClassicHeader:
    """The parsed header of a file: its number of records, its global attributes and its variables."""

    def __init__(self, file: ByteFile) -> None:
        self._file, self._content, self._at = file, b"", 0
        self.file_size = file.size
        version = self._take(4)[3]
        self._width, self._offset_width = (8 if version == 5 else 4), (4 if version == 1 else 8)
        self.records: int | None = self._number()
        if self.records == 256**self._width - 1:  # written as a stream
            self.records = None
        self._dims = [(self._name(), self._number()) for _ in self._list(DIMENSIONS)]
        self.attrs = self._attributes()
        self.variables = [self._variable() for _ in self._list(VARIABLES)]

    def _take(self, size: int) -> bytes:
        """The header's next `size` bytes. The padding to a multiple of four is skipped."""
        start, self._at = self._at, self._at + size + -size % 4
        if start + size > self.file_size:
            raise BadFile(self._file.name, "truncated or damaged inside its header")
        if self._at > len(self._content):
            self._content = self._file.get_range(0, 2 * self._at + READ_AHEAD)
        return self._content[start : start + size]

    def _number(self, width: int = 0) -> int:
        return int.from_bytes(self._take(width or self._width), "big")

    def _name(self) -> str:
        name = self._take(self._number()).partition(b"\0")[0].decode(errors="replace")
        if not name:
            raise Damaged("its header holds an empty name")
        return name

    def _list(self, tag: int) -> Iterator[int]:
        found, count = self._number(4), self._number()
        if found != tag and (found or count):
            raise Damaged("its header is not netCDF's")
        return iter(range(count))

    def _type(self) -> np.dtype:
        if (code := self._number(4)) not in TYPES:
            raise Damaged(f"its header names the unknown type {code}")
        return TYPES[code]

    def _attributes(self) -> dict[str, Any]:
        attrs: dict[str, Any] = {}
        for _ in self._list(ATTRIBUTES):
            name, stored = self._name(), self._type()
            content = self._take(self._number() * stored.itemsize)
            if stored.kind == "S":
                attrs[name] = content if name == "_FillValue" else content.decode(errors="replace").replace("\0", "")
            else:
                values = np.frombuffer(content, stored).astype(stored.newbyteorder("="))
                attrs[name] = values[0] if len(values) == 1 else values
        return attrs

    def _variable(self) -> ClassicVariable:
        name = self._name()
        ids = [self._number() for _ in range(self._number())]
        if any(at >= len(self._dims) for at in ids):
            raise Damaged(f"{name} has a dimension that the header lacks")
        attrs, stored = self._attributes(), self._type()
        self._number()  # its size, which overflows for large variables
        return ClassicVariable(name, [self._dims[at] for at in ids], attrs, stored, self._number(self._offset_width))


def open_netcdf3(path: str, file: ByteFile) -> Source:
    """Read the header of a classic file. The Source takes over `file`, and closes it."""
    header = ClassicHeader(file)
    recorded = [variable for variable in header.variables if variable.has_records]
    sizes = [variable.record_bytes for variable in recorded]
    record_bytes = sizes[0] if len(sizes) == 1 else sum(size + -size % 4 for size in sizes)
    records = header.records
    if records is None:
        records = -((recorded[0].offset - header.file_size) // record_bytes) if record_bytes else 0
    arrays: dict[str, Array] = {}
    end = 0
    for variable in header.variables:
        shape = tuple(size or records for _, size in variable.dims)
        stride = record_bytes if variable.has_records else None
        array = StridedArray(file, variable.name, shape, variable.stored, variable.offset, stride)
        array.dims, array.attrs, array.from_netcdf = tuple(dim for dim, _ in variable.dims), variable.attrs, True
        # A slash would read as a group. The library refuses to write one, but other writers do not.
        array.path = variable.name.replace("/", "_")
        arrays[array.path], end = array, max(end, array.end)
    if end > header.file_size:
        raise truncated(path, header.file_size, end)
    if len(arrays) < len(header.variables):
        raise Damaged("two variables have one name")
    return Source(path, "netcdf3", arrays, {"": header.attrs}, release=file.close)
