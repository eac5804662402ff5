"""Finds the groups and arrays of a Zarr store, format 2 or 3, with their attributes and dimension names."""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any

from cubetally.config.urls import absolute
from cubetally.errors import BadFile
from cubetally.io.bytestores.base import ZARR_MARKERS, ByteStore, CannotList
from cubetally.io.bytestores.local import LOCAL
from cubetally.io.bytestores.registry import store_of
from cubetally.io.faults import Damaged, blaming, check_link
from cubetally.io.source import ROUNDING, Array, Shape, Source
from cubetally.io.zarr import json_attributes, nczarr
from cubetally.io.zarr.store_manifest import MANIFEST, NOT_AS_CONVERTED, read_manifest, stored_checksum
from cubetally.io.zarr.zarr_arrays import (
    DirectArray,
    Document,
    Unsupported,
    ZarrLayout,
    ZarrLibraryArray,
    checked_lengths,
    layout_of,
)

NODE_FILES = {2: (".zarray", ".zgroup", ".zattrs"), 3: ("zarr.json",)}
DIMENSIONS = "_ARRAY_DIMENSIONS"
LEAST_MARKER = 99
SHORT_BYTES = 2**12  # of metadata that is remembered
DEEPEST_GROUP = 32  # links may form a loop


def open_zarr(path: str, files: ByteStore | None = None, folder: str | None = None) -> Source:
    """Read the metadata of the Zarr store at `path`. That is a folder, or else an archive with `folder` in `files`."""
    return _walked(path, files, folder).source


def store_contents(path: str) -> tuple[dict[str, bytes], Iterator[str]]:
    """A store's metadata files by name, and the path of each file that may hold chunks. No array's folder is listed."""
    walker = _walked(path)
    arrays = [array for array in walker.source.arrays.values() if isinstance(array, DirectArray | ZarrLibraryArray)]
    return walker.documents, (name for array in arrays for name in array.file_names())


def zarr_markers(files: ByteStore, folder: str) -> set[str]:
    """Which of the files that mark a Zarr store a folder has."""
    if not files.is_remote:
        return {entry.name for entry in files.list(folder)}.intersection(ZARR_MARKERS)
    found = files.map(files.info, [f"{folder}/{name}" for name in ZARR_MARKERS])  # web servers hide names with a dot
    return {name for name, info in zip(ZARR_MARKERS, found, strict=True) if info}


def _walked(path: str, files: ByteStore | None = None, folder: str | None = None) -> "_StoreWalker":
    files, folder = files or store_of(path), folder or absolute(path)
    if markers := zarr_markers(files, folder):
        version = 3 if "zarr.json" in markers else 2
        with files.prefetch([f"{folder}/{name}" for name in (MANIFEST, *markers, *NODE_FILES[version])], 0):
            return _StoreWalker(files, path, folder, version)
    raise BadFile(path, "a folder, but no Zarr store: it has no zarr.json, .zgroup or .zarray")


class _StoreWalker:
    """Builds `source` by visiting each folder of a store.

    Each node's own metadata is read, since the consolidated copy may be stale. That only stands in for a missing
    document, and shows which arrays are lost.
    """

    def __init__(self, files: ByteStore, path: str, folder: str, version: int) -> None:
        self._files, self._path, self._folder, self._version = files, path, folder, version
        self.documents: dict[str, bytes] = {}
        self._listed: set[str] = set()  # the arrays and groups in the consolidated copy
        self._consolidated: dict[str, Document] = {}
        self._unnamed: dict[int, int] = {}
        with blaming(path, MANIFEST):
            self._manifest = read_manifest(folder, files)
        self._written = self._manifest.sizes if self._manifest else {}
        self._checksums = self._manifest.documents if self._manifest else {}
        self._edited: set[str] = set()  # arrays and groups
        self.source = Source(path, f"zarr{version}", {}, {}, dict(self._manifest.unreadable) if self._manifest else {})
        if version == 2:
            self._consolidated = (self._document(".zmetadata") or {}).get("metadata", {})
            self._listed = {name.rpartition("/")[0] for name in self._consolidated}
            listed = [name.removesuffix("/.zarray") for name in self._consolidated if name.endswith("/.zarray")]
            self._visit("")
        else:
            copy = (self._visit("") or {}).get("consolidated_metadata") or {}
            listed = [name for name, node in copy.get("metadata", {}).items() if node.get("node_type") == "array"]
        for name in listed:
            if name not in self.source.arrays:
                self.source.unreadable.setdefault(name, "the store's consolidated metadata lists it, but it is gone")

    def _document(self, name: str) -> Document | None:
        with blaming(self._path, name):
            try:
                self.documents[name] = content = self._files.get(f"{self._folder}/{name}")
            except FileNotFoundError:
                check_link(f"{self._folder}/{name}")
                return self._consolidated.get(name)
            if name in self._checksums and stored_checksum(content) != self._checksums[name]:
                self._require_edited(name)
            if not isinstance(document := json.loads(content), dict):
                raise Damaged("it is not a JSON object")
            return document

    def _require_edited(self, name: str) -> None:
        """Users may change a converted store's metadata. A change that left the file's time alone is damage."""
        paths = (f"{self._folder}/{name}", f"{self._folder}/{MANIFEST}")
        if self._files is not LOCAL or os.stat(paths[0]).st_mtime_ns <= os.stat(paths[1]).st_mtime_ns:
            raise Damaged(NOT_AS_CONVERTED)
        self._edited.add(name.rpartition("/")[0])

    def _visit(self, prefix: str) -> Document | None:
        """Add the array or group at `prefix`, and all below it. Returns its metadata, if it has any."""
        if self._version == 3:
            node = self._document(prefix + "zarr.json")
            is_array, attrs = bool(node and node.get("node_type") == "array"), node and node.get("attributes")
        else:
            is_array = (node := self._document(prefix + ".zarray")) is not None
            node = node if is_array else self._document(prefix + ".zgroup")
            attrs = self._document(prefix + ".zattrs")
        path = prefix.rstrip("/")
        if node is not None and is_array:
            with blaming(self._path, f"the metadata of {path or 'its array'}"):
                self._add_array(path, node, dict(attrs or {}))
            return node
        if prefix.count("/") > DEEPEST_GROUP:
            raise Damaged("its folders nest without end")
        if node is None and prefix:
            if attrs is not None or _has_chunks(self._files, f"{self._folder}/{prefix}"):
                self.source.unreadable[path] = "its folder has no Zarr metadata"
            return None
        self.source.group_attrs[path] = self._attributes(path, dict(attrs or {}), None)
        self._listed |= set(((node or {}).get("consolidated_metadata") or {}).get("metadata", ()) if not prefix else ())
        children = [f"{prefix}{name}/" for name in sorted(self._folders_in(prefix))]
        names = (f"{self._folder}/{child}{name}" for child in children for name in NODE_FILES[self._version])
        with self._files.prefetch(names, 0):
            for child in children:
                self._visit(child)
        return node

    def _folders_in(self, prefix: str) -> set[str]:
        """The folders in a group. On a server, those that the consolidated copy lists count too."""
        known = {name.removeprefix(prefix).partition("/")[0] for name in self._listed if name.startswith(prefix)} - {""}
        try:
            entries = list(self._files.list(f"{self._folder}/{prefix}"))
        except CannotList as error:
            if not self._listed:
                raise CannotList(
                    f"{self._path} has no consolidated metadata, and the server does not list its arrays. Add it with "
                    "`zarr.consolidate_metadata`, or read the store through s3://, gs:// or az:// with the right to "
                    "list it."
                ) from error
            return known
        for entry in entries:
            name = f"{self._folder}/{prefix}{entry.name}"
            if not entry.is_folder and os.path.islink(name) and not os.path.exists(name):
                self.source.unreadable[prefix + entry.name] = "it is a dangling link"
        return {entry.name for entry in entries if entry.is_folder} | (known if self._files.is_remote else set())

    def _attributes(self, path: str, written: dict[str, Any], array: Array | None) -> dict[str, Any]:
        written = nczarr.typed_attributes(written)
        dtype = array.dtype if array else None
        if self._manifest and path in self._manifest.typed:
            return json_attributes.restored(written, self._manifest.typed[path], dtype, self._version)
        return json_attributes.from_json(written, dtype)

    def _add_array(self, path: str, node: Document, attrs: dict[str, Any]) -> None:
        folder = f"{self._folder}/{path}"
        if not path:  # a store that is one array names it
            path = os.path.basename(self._folder).removesuffix(".zip").removesuffix(".zarr")
            self.source.group_attrs[""] = {}
        shape = checked_lengths(node["shape"], 0)
        is_unsaid = self._version == 2 and len(shape) > 1 and not node.get("dimension_separator")
        content = self.documents.get(f"{path}/zarr.json", b"")
        if is_unsaid and _is_nested(self._files, folder, len(shape)):
            node = node | {"dimension_separator": "/"}
        node = nczarr.with_usual_codecs(node)
        array: Array
        fill: Any
        if layout := _layout_in(content) if 0 < len(content) <= SHORT_BYTES else layout_of(node):
            array = DirectArray(
                self._path, path, self._files, folder, shape=shape, layout=layout, written=self._written
            )
            fill = layout.fill
        else:
            try:
                array = library_array = ZarrLibraryArray(self._path, path, self._files, folder, node)
            except Unsupported as reason:
                self.source.unreadable[path] = str(reason)
                return
            fill, attrs = library_array.fill, library_array.implied_attrs | attrs
        names = _dimension_names(node, attrs, shape)
        array.dims = tuple(str(names[axis] or self._default_dimension(axis, size)) for axis, size in enumerate(shape))
        array.unnamed = not any(names)
        array.attrs = self._attributes(path, attrs, array)
        if isinstance(array, DirectArray) and self._manifest and self._manifest.chunks and path not in self._edited:
            array.checksums = self._manifest.chunks.get(path, "")
        if self._manifest and self._manifest.shards is not None:  # a copy elsewhere may have other values
            array.rounding = array.attrs.get(ROUNDING)
        array.from_netcdf = self._manifest is not None and path in self._manifest.checksums
        is_marker = self._version == 2 and not array.from_netcdf and node.get("fill_value") not in (None, 0, "")
        if is_marker and node["dtype"] != "|b1":
            array.fill_marker = fill[()]
        elif not array.from_netcdf and array.dtype.kind in "iuf" and node.get("fill_value") is not None:
            # In format 2, xarray takes even 0 for a marker. In format 3, small numbers are usual as mere defaults.
            is_doubtful = not array.unnamed if self._version == 2 else bool(fill < 0 or fill >= LEAST_MARKER)
            array.doubtful_fill = fill[()] if is_doubtful else None
        self.source.arrays[path] = array

    def _default_dimension(self, axis: int, size: int) -> str:
        """The name of an unnamed axis. Such axes are one dimension if they have the same position and length."""
        return f"dim_{axis}" if self._unnamed.setdefault(axis, size) == size else f"dim_{axis}_{size}"


@lru_cache(maxsize=128)  # store after store has the same coordinates
def _layout_in(content: bytes) -> ZarrLayout | None:
    return layout_of(nczarr.with_usual_codecs(json.loads(content)))


def _dimension_names(node: Document, attrs: dict[str, Any], shape: Shape) -> list[str | None]:
    """The name of each axis, or None where it has none. Takes them out of `attrs`."""
    names = node.get("dimension_names") or attrs.get(DIMENSIONS)
    attrs.pop(DIMENSIONS, None)
    if names is None:
        names = nczarr.dimension_names(node, attrs)
    if names and len(names) != len(shape):
        raise Damaged(f"it names {len(names)} dimensions for {len(shape)} axes")
    return list(names or [None] * len(shape))


def _is_nested(files: ByteStore, folder: str, rank: int) -> bool:
    """Whether an array's chunks lie in subfolders. Old writers do not say so, and all chunks would seem absent."""
    with suppress(CannotList):
        return next((entry.is_folder for entry in files.list(folder) if entry.name[0].isdigit()), False)
    return files.info(folder + "/0" * rank) is not None


def _has_chunks(files: ByteStore, folder: str) -> bool:
    with suppress(CannotList):
        names = (entry.name for entry in files.list(folder))
        return any(name.removeprefix("c").replace(".", "").isdigit() or name == "c" for name in names)
    return False
