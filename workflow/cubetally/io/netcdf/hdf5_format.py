"""Parses the HDF5 structures in which netCDF-C keeps a file's metadata, as the HDF5 File Format Specification has them.

Whatever else it meets raises Unusual, or another error, and is then left to the libraries. It checks the checksums that
HDF5 checks. The files of an archive share most of these bytes, so what was parsed is remembered by its bytes.
"""

import ctypes
import struct
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, lru_cache
from importlib.util import find_spec
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cubetally.io.bytestores.base import ByteFile
from cubetally.io.bytestores.prefetching import Range
from cubetally.io.source import Shape

# The types of a header's messages.
DATASPACE, LINK_INFO, DATATYPE, OLD_FILL, FILL, LINK, LAYOUT, GROUP_INFO, FILTERS = 1, 2, 3, 4, 5, 6, 8, 10, 11
NIL, ATTRIBUTE, CONTINUATION, ATTRIBUTE_INFO = 0, 12, 16, 21
UNDEFINED = 2**64 - 1  # an address, or the limit of a dimension that has none
HEAD_BYTES = 2**17  # read at once
MOST_BLOCKS = 256  # of a header. They may form a loop
LONGEST_REMEMBERED = 2**12  # bytes
TEXT, REFERENCES = "text", "references"  # types of varying length
_PAIR, _MESSAGE, _ATTRIBUTE = struct.Struct("<QQ"), struct.Struct("<BHBH"), struct.Struct("<BBHHH")
_HEAP = struct.Struct("<5sHHB4x8xQ80xHQQH2xQH4x")
_TREE = struct.Struct("<5sBIHH2xQHQ4x")


class Unusual(Exception):
    """The file has something that is left to the libraries, or is damaged."""


def require(condition: object) -> None:
    """Raise Unusual unless the condition holds."""
    if not condition:
        raise Unusual


class Hdf5Object(NamedTuple):
    """A group or a dataset."""

    messages: dict[int, bytes]  # by their type; without attributes and links
    attrs: dict[str, Any]  # in the order of their creation, and typed as netCDF4-python gives them
    links: dict[str, int]  # a group's members in the order of their creation, with their addresses


class _InHeap(NamedTuple):
    """An attribute's values of varying length, which lie in the global heap."""

    kind: str
    places: tuple[tuple[int, int, int], ...]  # the length, the collection's address, and the index in it


class Hdf5File:
    """Reads the objects of a file that has 64-bit addresses, and that records the order of creation."""

    def __init__(self, file: ByteFile) -> None:
        self._file = file
        self._head = head = file.get_range(0, HEAD_BYTES)
        self._collections: dict[int, dict[int, bytes]] = {}
        if head[8] == 0:
            require(head[9:16] == b"\0\0\0\0\x08\x08\0")
            base, self.end, driver, self.root = struct.unpack_from("<Q8xQQ8xQ", head, 24)
        else:
            require(head[8] in (2, 3) and _checked(head[:48])[9:12] == b"\x08\x08\0")  # no writer has it open
            base, driver, self.end, self.root = struct.unpack_from("<4Q", head, 12)
        require(base == 0 and driver == UNDEFINED and self.end <= file.size)

    def _read(self, address: int, size: int) -> bytes:
        if (stop := address + size) > self.end:
            raise Unusual
        return self._head[address:stop] if stop <= len(self._head) else self._file.get_exactly(address, size)

    def object_at(self, address: int) -> Hdf5Object:
        """The group or dataset whose header is at this address."""
        start = self._read(address, 34)
        require(start[:5] == b"OHDR\2" and start[5] & 0x04)
        at, width = 6 + (start[5] & 0x20) // 2 + (start[5] & 0x10) // 4, 1 << (start[5] & 0x03)
        size = int.from_bytes(start[at : at + width], "little")
        blocks = [_header_block(self._read(address, at + width + size + 4), at + width)]
        messages: dict[int, bytes] = {}
        attributes, links = [], []
        for block in blocks:
            messages |= block.messages
            attributes += block.attributes
            links += block.links
            for place in block.continuations:
                content = self._read(*place)
                require(content[:4] == b"OCHK" and len(blocks) < MOST_BLOCKS)
                blocks.append(_header_block(content, 4))
        if info := messages.pop(ATTRIBUTE_INFO, None):
            for record, content in self._dense(info, 4, slice(0, 8)):
                require(not record[8])  # it is not shared
                attributes.append((int.from_bytes(record[9:13], "little"), *_attribute(content)))
        if info := messages.pop(LINK_INFO, None):
            links += [_link(content) for _, content in self._dense(info, 10, slice(4, 11))]
        attrs = {
            name: self._own(value) if isinstance(value, _InHeap | np.ndarray) else value
            for _, name, value in sorted(attributes)
        }
        return Hdf5Object(messages, attrs, {name: target for _, name, target in sorted(links)})

    def _own(self, value: _InHeap | np.ndarray) -> Any:
        """An attribute's value for this file alone."""
        if isinstance(value, np.ndarray):
            return value.copy()
        items = [self._collection(address)[index] if length else b"" for length, address, index in value.places]
        if value.kind == REFERENCES:
            return [struct.unpack("<Q", item)[0] for item in items]
        require(
            all(len(item) == place[0] and b"\0" not in item for item, place in zip(items, value.places, strict=True))
        )
        texts = [item.decode(errors="replace") for item in items]
        return texts[0] if len(texts) == 1 else texts

    def _collection(self, address: int) -> dict[int, bytes]:
        """The objects of a collection of the global heap, by their index."""
        if address not in self._collections:
            mark, size = struct.unpack("<5s3xQ", self._read(address, 16))
            require(mark == b"GCOL\1")
            self._collections[address] = _collected(self._read(address, size))
        return self._collections[address]

    def _dense(self, info: bytes, at: int, id_bytes: slice) -> list[tuple[bytes, bytes]]:
        """The record and the message of each attribute or link that an object keeps in a fractal heap."""
        require(info[0] == 0 and info[1] & 0x01)
        heap, tree = _PAIR.unpack_from(info, at)
        if heap == UNDEFINED:
            return []
        space, split, huge_tree = self._fractal_heap(heap)
        found = []
        for record in self._records(tree):
            heap_id = record[id_bytes]
            if heap_id[0] == 0:
                offset = int.from_bytes(heap_id[1:split], "little")
                found.append((record, space[offset : offset + int.from_bytes(heap_id[split:], "little")]))
            else:
                require(heap_id[0] == 0x10)
                places = {each[16:23]: _PAIR.unpack_from(each) for each in self._records(huge_tree)}
                found.append((record, self._read(*places[heap_id[1:]])))
        return found

    def _fractal_heap(self, address: int) -> tuple[bytes, int, int]:
        """A heap's blocks end to end, where the offset ends in an object's ID, and the tree of its huge objects."""
        fields = _HEAP.unpack(_checked(self._read(address, _HEAP.size)))
        mark, _, filtered, flags, huge_tree, width, first_size, largest_size, bits, root, rows = fields
        require(mark == b"FRHP\0" and not filtered and flags & 0x02 and bits % 8 == 0)
        start = 13 + bits // 8  # of a block's content
        blocks = [(root, first_size)]
        if rows:
            table = _checked(self._read(root, start + 8 * rows * width + 4))
            require(table[:5] == b"FHIB\0" and first_size << max(rows - 2, 0) <= largest_size)
            addresses = struct.unpack_from(f"<{rows * width}Q", table, start)
            blocks = [(each, first_size << max(at // width - 1, 0)) for at, each in enumerate(addresses)]
        space = []
        for place, size in blocks:
            block = bytes(size) if place == UNDEFINED else self._read(place, size)
            if place != UNDEFINED:  # its checksum lies before its content
                _checked(b"".join((block[:start], bytes(4), block[start + 4 :], block[start : start + 4])))
            space.append(block)
        return b"".join(space), 1 + bits // 8, huge_tree

    def _records(self, address: int) -> list[bytes]:
        """The records of a B-tree of version 2 that has one or two levels, in no order."""
        mark, _, node_size, size, depth, root, count, total = _TREE.unpack(_checked(self._read(address, _TREE.size)))
        require(mark == b"BTHD\0" and depth <= 1 and node_size // size < 256)
        nodes, leaves = [], [(root, count)] if count else []
        if depth:
            node = _checked(self._read(root, 6 + count * size + 9 * (count + 1) + 4))
            nodes.append(node[6 : 6 + count * size])
            leaves = list(struct.iter_unpack("<QB", node[6 + count * size : -4]))
        nodes += [_checked(self._read(place, 10 + held * size))[6:-4] for place, held in leaves]
        records = b"".join(nodes)
        require(len(records) == total * size)
        return [records[at : at + size] for at in range(0, len(records), size)]

    def chunks_at(self, address: int, chunks: Shape) -> Iterator[tuple[Shape, Range]]:
        """The index and the place of each chunk in a B-tree of version 1, in C order."""
        entry, level = struct.Struct(f"<II{len(chunks) + 2}Q"), None
        nodes = [] if address == UNDEFINED else [address]
        while nodes and level != 0:
            entries: list[tuple[int, ...]] = []
            for node in nodes:
                mark, own_level, count = struct.unpack("<5sBH", self._read(node, 8))
                require(mark == b"TREE\1" and count and (level is None or own_level == level - 1))
                entries += entry.iter_unpack(self._read(node + 24, count * entry.size))
            require(len(entries) * entry.size < self.end)
            nodes, level = [each[-1] for each in entries], own_level
        for size, skipped_filters, *starts, zero, place in entries if nodes else ():
            require(size and not skipped_filters and not zero and place + size <= self.end)
            require(not any(map(int.__mod__, starts, chunks)))
            yield tuple(map(int.__floordiv__, starts, chunks)), (place, size)


def lookup3(content: bytes) -> int:
    """HDF5's checksum. Its own C function spares a process the 60 ms of importing numcodecs."""
    if checksum := _c_lookup3():
        return int(checksum(content, len(content), 0))
    from numcodecs.jenkins import jenkins_lookup3

    return int(jenkins_lookup3(content))


@cache
def _c_lookup3() -> Any:
    spec = find_spec("h5py")
    for path in Path(spec.origin).parent.glob("defs.*so") if spec and spec.origin else ():
        with suppress(OSError, AttributeError):
            found = ctypes.PyDLL(str(path)).H5_checksum_lookup3
            found.restype, found.argtypes = ctypes.c_uint32, (ctypes.c_char_p, ctypes.c_size_t, ctypes.c_uint32)
            return found
    return None


def _remembered(parse: Any) -> Any:
    """The function, which remembers what it gave for the bytes that are its first argument, unless they are many."""
    cached = lru_cache(maxsize=1024)(parse)
    return lambda content, *more: (cached if len(content) <= LONGEST_REMEMBERED else parse)(content, *more)


@_remembered
def _checked(block: bytes) -> bytes:
    """A block that ends with its checksum."""
    require(lookup3(block[:-4]) == int.from_bytes(block[-4:], "little"))
    return block


class _HeaderBlock(NamedTuple):
    messages: dict[int, bytes]
    attributes: list[tuple[int, str, Any]]  # each with its place in the order of creation
    links: list[tuple[int, str, int]]
    continuations: list[Range]


@_remembered
def _header_block(block: bytes, at: int) -> _HeaderBlock:
    """The messages that begin at `at` in one block of an object's header."""
    found, end = _HeaderBlock({}, [], [], []), len(_checked(block)) - 4
    while at + _MESSAGE.size <= end:
        kind, size, flags, order = _MESSAGE.unpack_from(block, at)
        at += _MESSAGE.size + size
        content = block[at - size : at]
        require(at <= end and not flags & 0x02)  # it is not shared
        if kind == ATTRIBUTE:
            found.attributes.append((order, *_attribute(content)))
        elif kind == LINK:
            found.links.append(_link(content))
        elif kind == CONTINUATION:
            found.continuations.append(_PAIR.unpack_from(content))
        elif kind != NIL:
            found.messages[kind] = content
    return found


@_remembered
def _collected(collection: bytes) -> dict[int, bytes]:
    objects, at = {}, 16
    while at + 16 <= len(collection):
        index, size = struct.unpack_from("<H6xQ", collection, at)
        if not index:  # the free space
            require(at + size == len(collection))
            break
        objects[index] = collection[at + 16 : at + 16 + size]
        at += 16 + size + -size % 8
    require(at <= len(collection))
    return objects


@_remembered
def _link(message: bytes) -> tuple[int, str, int]:
    """A hard link's place in the order of creation, its name and its target."""
    require(message[0] == 1 and message[1] & 0x0F == 0x04)
    at = 12 if message[1] & 0x10 else 11
    name = message[at : at + message[at - 1]]
    return struct.unpack_from("<Q", message, 2)[0], name.decode(), struct.unpack_from("<Q", message, at + len(name))[0]


@_remembered
def _attribute(message: bytes) -> tuple[str, Any]:
    """An attribute's name and value. The value is None if netCDF4-python must be asked for it."""
    version, shared, *sizes = _ATTRIBUTE.unpack_from(message)
    require(version in (1, 2, 3) and not shared)
    parts, at = [], 9 if version == 3 else 8
    for size in sizes:
        parts.append(message[at : at + size])
        at += size + (-size % 8 if version == 1 else 0)
    name, stored, (shape, _) = parts[0].partition(b"\0")[0].decode(), type_of(parts[1]), extent_of(parts[2])
    count = 0 if shape is None else prod(shape)
    if isinstance(stored, np.dtype) and stored.kind == "S":
        content = message[at : at + count * stored.itemsize]
        require(len(content) == count * stored.itemsize)
        if shape:
            return name, None
        return name, content if name == "_FillValue" else content.decode(errors="replace").replace("\0", "")
    if stored is None or not count or len(shape) > 1:
        return name, None
    if isinstance(stored, str):
        return name, _InHeap(stored, tuple(struct.unpack_from("<IQI", message, at + 16 * n) for n in range(count)))
    values = np.frombuffer(message, stored, count, at).astype(stored.newbyteorder("="))
    return name, values[0] if count == 1 else values


@lru_cache(maxsize=256)
def extent_of(message: bytes) -> tuple[Any, Shape]:
    """A dataspace's shape, or None if it holds nothing, and the shape to which it may grow."""
    version, rank, flags, kind = message[:4]
    require(version in (1, 2) and flags <= 1)
    if version == 2 and kind == 2:
        return None, ()
    numbers = struct.unpack_from(f"<{rank * (1 + flags)}Q", message, 8 if version == 1 else 4)
    return numbers[:rank], numbers[len(numbers) - rank :]


@lru_cache(maxsize=256)
def type_of(message: bytes) -> np.dtype | str | None:
    """A datatype as NumPy's, or as TEXT or REFERENCES. None for any other, such as numbers of odd precision."""
    kind, flags, size = message[0] & 0x0F, message[1], int.from_bytes(message[4:8], "little")
    order = ">" if flags & 0x01 else "<"
    if kind == 0 and size in (1, 2, 4, 8) and message[8:12] == struct.pack("<HH", 0, 8 * size):
        return np.dtype(f"{order}{'i' if flags & 0x08 else 'u'}{size}")
    if kind == 1 and size in (4, 8) and flags & 0xFE == 0x20 and message[2] == 8 * size - 1:
        limits = np.finfo(f"f{size}")
        ieee = struct.pack("<HH4BI", 0, 8 * size, limits.nmant, limits.nexp, 0, limits.nmant, limits.maxexp - 1)
        return np.dtype(f"{order}f{size}") if message[8:20] == ieee else None
    if kind == 3 and size:
        return np.dtype(f"S{size}")
    if kind == 9 and flags & 0x0F == 1:
        return TEXT
    return REFERENCES if kind == 9 and message[8:10] == b"\x17\0" else None


@lru_cache(maxsize=256)
def filters_in(message: bytes) -> tuple[tuple[int, tuple[int, ...]], ...]:
    """The number and the settings of each filter of a pipeline, in order."""
    version, count = message[:2]
    require(version in (1, 2))
    filters, at = [], 8 if version == 1 else 2
    for _ in range(count):
        (number,) = struct.unpack_from("<H", message, at)
        if version == 1 or number >= 256:
            name, length = struct.unpack_from("<H2xH", message, at + 2)
            at += 8 + name
        else:
            (length,) = struct.unpack_from("<H", message, at + 4)
            at += 6
        filters.append((number, struct.unpack_from(f"<{length}I", message, at)))
        at += 4 * (length + length % 2 if version == 1 else length)
    return tuple(filters)


def fill_in(message: bytes) -> bytes:
    """The value that HDF5 reads where nothing was written. Empty unless the writer set one, with filling on."""
    if message[0] == 3:
        is_set, is_never, at = message[1] & 0x20, message[1] & 0x0C == 0x04, 2
    else:
        is_set, is_never, at = message[3], message[2] == 1, 4
    size = struct.unpack_from("<i", message, at)[0] if is_set and not is_never else 0
    return message[at + 4 : at + 4 + max(size, 0)]
