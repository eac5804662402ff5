"""The members of a zip archive as a byte store. Each is read from its own range of the archive."""

import io
import struct
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import pairwise

from cubetally.config.urls import absolute
from cubetally.errors import BadFile
from cubetally.io.bytestores.base import ZARR_MARKERS, ByteFile, ByteStore, Entry, Info
from cubetally.io.bytestores.prefetching import LONGEST_REQUEST, Prefetch, Range
from cubetally.io.bytestores.unpacking import Window, check_expansion, unpacked
from cubetally.io.faults import Damaged

MARK = b"PK\x03\x04"
LOCAL_HEADER = struct.Struct("<4s22xHH")  # its mark, and the lengths of the name and of the extra field
METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)
MOST_UNPACKED = 16  # shards that the archive compresses, which are kept in scratch


class ZipStore(ByteStore):
    """An archive whose members have paths below its own, which is `root`. It leaves `file` open."""

    def __init__(self, file: ByteFile) -> None:
        self._file, self.root, self.is_remote = file, f"{absolute(file.name)}/", file.is_remote
        self._unpacked: dict[str, ByteFile] = {}
        try:
            archive = zipfile.ZipFile(file.stream())
        except zipfile.BadZipFile:
            raise BadFile(file.name, "a truncated or damaged zip archive; copy or download it again") from None
        starts = [*sorted(member.header_offset for member in archive.infolist()), archive.start_dir]
        self._ends = dict(pairwise(starts))
        # Of members with one name the last counts, since zarr-python appends what it rewrites.
        named = {each.filename.replace("\\", "/").removeprefix("./").lstrip("/"): each for each in archive.infolist()}
        self.members = {
            name: member for name, member in named.items() if name[-1:] not in "/" and not name.startswith("__MACOSX/")
        }

    def zarr_stores(self) -> list[str]:
        """The folders in the archive that are Zarr stores and lie in no other. Its top is ""."""
        marked = {folder for folder, _, name in (each.rpartition("/") for each in self.members) if name in ZARR_MARKERS}
        tops: list[str] = []
        for folder in sorted(marked, key=len):
            if not any(not top or folder.startswith(f"{top}/") for top in tops):
                tops.append(folder)
        return sorted(tops)

    def stream(self, path: str, buffer_bytes: int = LONGEST_REQUEST) -> io.BufferedIOBase:
        """The content of a member, whose checksum is checked at its end."""
        member = self._member(path)
        offset, size = self._span(member)
        stored = Window(path, self._file, *self._data(member, self._file.get_exactly(offset, LOCAL_HEADER.size)))
        return zipfile.ZipExtFile(io.BufferedReader(stored.stream(), min(size, buffer_bytes)), "r", member)

    def open(self, path: str) -> ByteFile:
        member = self._member(path)
        if member.compress_type == zipfile.ZIP_STORED:  # its checksum would take a pass over all of it
            header = self._file.get_exactly(member.header_offset, LOCAL_HEADER.size)
            return Window(self._file.name, self._file, *self._data(member, header))
        if (found := self._unpacked.get(path)) is None:
            found = unpacked(self._file, self.stream(path))
            self._unpacked = dict([*self._unpacked.items(), (path, found)][-MOST_UNPACKED:])  # threads need no lock
        return found

    def get(self, path: str) -> bytes:
        member = self._member(path)
        whole = self._file.get_exactly(*self._span(member))
        start, size = self._data(member, whole)
        content = whole[start - member.header_offset :][:size]
        if member.compress_type != zipfile.ZIP_STORED:
            return zipfile.ZipExtFile(io.BytesIO(content), "r", member).read(member.file_size + 1)
        if zlib.crc32(content) != member.CRC:
            raise Damaged("its checksum in the zip archive is wrong")
        return content

    def prefetch(self, paths: Iterable[str], size: int) -> Prefetch:
        members = filter(None, (self.members.get(self._name(path)) for path in paths))
        return self._file.prefetch(map(self._span, members))

    def info(self, path: str) -> Info | None:
        member = self.members.get(self._name(path))
        return Info(member.file_size, str(member.CRC)) if member else None

    def list(self, folder: str, prefix: str = "") -> Iterator[Entry]:
        entries = self._folders.get(self._name(folder), {})
        return (Entry(name, is_folder) for name, is_folder in entries.items() if name.startswith(prefix))

    def is_folder(self, path: str) -> bool:
        return self._name(path) in self._folders

    @cached_property
    def _folders(self) -> dict[str, dict[str, bool]]:
        """The names in each folder, and whether they are folders. An archive need not list its folders."""
        folders: dict[str, dict[str, bool]] = {}
        for member in self.members:
            path, is_known = member, False
            while path and not is_known:
                folder, _, name = path.rpartition("/")
                is_known = folder in folders
                folders.setdefault(folder, {})[name] = path != member
                path = folder
        return folders

    def _name(self, path: str) -> str:
        return "/".join(filter(None, f"{path}/".removeprefix(self.root).split("/")))

    def _member(self, path: str) -> zipfile.ZipInfo:
        if (member := self.members.get(self._name(path))) is None:
            raise FileNotFoundError(2, "No such file or directory", path)
        if member.flag_bits & 1:
            raise BadFile(self._file.name, "a zip archive with a password; unpack it first")
        if member.compress_type not in METHODS:
            method = zipfile.compressor_names.get(member.compress_type, member.compress_type)  # type: ignore[attr-defined]
            raise BadFile(self._file.name, f"a zip archive compressed by the method {method}; unpack it first")
        check_expansion(self._file.name, member.compress_size, member.file_size)
        return member

    def _span(self, member: zipfile.ZipInfo) -> Range:
        """A member's header and data. Only that header tells where the data starts."""
        return member.header_offset, self._ends[member.header_offset] - member.header_offset

    def _data(self, member: zipfile.ZipInfo, header: bytes) -> Range:
        mark, *lengths = LOCAL_HEADER.unpack_from(header)
        start = member.header_offset + LOCAL_HEADER.size + sum(lengths)
        if mark != MARK or start + member.compress_size > self._ends[member.header_offset]:
            raise Damaged("its entry in the zip archive is broken")
        return start, member.compress_size
