"""Lets netCDF-C, which opens only paths, read an HDF5 file that has none, such as one on an object store.

The library is given a temporary file of the same size, which holds only the bytes that it will look at. h5py can read
from any source, so it goes first, and shows which those are. The values of large variables bypass both.
"""

import gc
import io
import os
import struct
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from cubetally.errors import BadFile, UserError
from cubetally.io.bytestores.base import ByteFile
from cubetally.io.bytestores.local import LocalFile
from cubetally.io.bytestores.prefetching import AHEAD_BYTES, LONGEST_REQUEST, Range, prefetched

PAGE = 2**12
READ_AHEAD = 2**15  # after a piece of metadata, where more tends to follow
SMALL_FILE = 2**19  # is copied whole
GROUP_BYTES = 2**23  # of pages that are asked for together
BTREE_WIDTH = 64  # the children that a node of a chunk index has room for


class Mirror(ByteFile):
    """A sparse local copy of `source`, which gains each page as it is first read. Its user holds the HDF5 lock."""

    def __init__(self, source: ByteFile) -> None:
        self.name, self.size, self._source = source.name, source.size, source
        descriptor, path = tempfile.mkstemp(prefix="cubetally-")
        self.unlink = weakref.finalize(self, os.unlink, path)  # call it once the library has opened the copy
        os.ftruncate(descriptor, source.size)
        self.copy = LocalFile(source.name, io.FileIO(descriptor, "r+"), path)
        self._pages: set[int] = set()
        self._failure: Exception | None = None

    @property
    def is_complete(self) -> bool:
        """Whether the copy lacks nothing."""
        return len(self._pages) * PAGE >= self.size

    def get_range(self, offset: int, size: int) -> bytes:
        try:
            if self._lacking([(offset, size)]):
                self.fill([(offset, size if self.size > SMALL_FILE else 0), self._ahead_of(offset)])
            content = self.copy.get_range(offset, size)
            self.fill(_children(content))
        except (UserError, OSError) as error:
            self._failure = error
            raise
        return content

    def _ahead_of(self, offset: int) -> Range:
        return (offset, READ_AHEAD) if self.size > SMALL_FILE else (0, self.size)

    def fill(self, ranges: Iterable[Range]) -> None:
        """Copies these ranges, with many requests in flight."""
        groups: list[list[Range]] = [[]]
        for count, page in enumerate(self._lacking(ranges), 1):
            group = groups[-1]
            if group and sum(group[-1]) == page * PAGE and group[-1][1] < LONGEST_REQUEST:
                group[-1] = (group[-1][0], group[-1][1] + PAGE)
            else:
                group.append((page * PAGE, PAGE))
            if count % (GROUP_BYTES // PAGE) == 0:
                groups.append([])
        for group, prefetch in prefetched(groups, self._source.prefetch, AHEAD_BYTES):
            with prefetch:
                for offset, size in group:
                    self._write(offset, self._source.get_range(offset, size))
                    self._pages.update(range(offset // PAGE, (offset + size) // PAGE))

    def _lacking(self, ranges: Iterable[Range]) -> list[int]:
        spans = (range(offset // PAGE, -(-min(offset + size, self.size) // PAGE)) for offset, size in ranges)
        return sorted({page for span in spans for page in span} - self._pages)

    def _write(self, offset: int, content: bytes) -> None:
        done = 0
        while done < len(content):
            done += os.pwrite(self.copy.file.fileno(), memoryview(content)[done:], offset + done)

    @contextmanager
    def reporting(self) -> Iterator[None]:
        """Raises what went wrong in fetching during the block. h5py may take that for damage, or pass over it.

        The block waits for other threads while it holds HDF5's locks. Garbage is not collected meanwhile, since a
        thread that frees an HDF5 object waits for those locks in turn.
        """
        was_collecting = gc.isenabled()
        gc.disable()
        try:
            yield
        finally:
            if was_collecting:
                gc.enable()
            failure, self._failure = self._failure, None
            if failure:
                raise failure from None

    def close(self) -> None:
        self.unlink()
        self.copy.close()


def _children(node: bytes) -> list[Range]:
    """Where the nodes below an inner node of a chunk index lie. HDF5 would ask for them one at a time.

    It only saves time, so anything that is not plainly such a node has none.
    """
    key_size, rest = divmod(len(node) - 24 - 8 * BTREE_WIDTH, BTREE_WIDTH + 1)
    if not node.startswith(b"TREE\x01") or key_size < 16 or rest or node[5] == 0:
        return []
    used = min(struct.unpack_from("<H", node, 6)[0], BTREE_WIDTH)
    return [(struct.unpack_from("<Q", node, 24 + key_size + at * (key_size + 8))[0], len(node)) for at in range(used)]


def visit_metadata(path: str, hdf5: Any) -> None:
    """Reads all links, headers and attributes of an `h5py.File`. Raises BadFile if values lie in other files."""
    import h5py

    nodes, seen = [hdf5], set()
    while nodes:
        node = nodes.pop()
        for name in node.attrs:
            with suppress(OSError, TypeError):  # a type that h5py lacks
                node.attrs[name]
        is_linking = isinstance(node, h5py.Dataset) and (node.is_virtual or node.external)
        for name in node if isinstance(node, h5py.Group) else ():
            if isinstance(node.get(name, getlink=True), h5py.ExternalLink):
                is_linking = True
            elif (child := node.get(name)) is not None and child.id not in seen:
                seen.add(child.id)
                nodes.append(child)
        if is_linking:
            raise BadFile(path, f"values of {node.name} lie in other files; copy them all to a disk, and read it there")
