"""Tells what a file is from its name or its first bytes, without reading it as data."""

import os
import re
from contextlib import suppress
from typing import TYPE_CHECKING

from cubetally.errors import BadFile
from cubetally.io.bytestores.base import ByteFile, StrPath
from cubetally.io.bytestores.registry import store_of
from cubetally.io.faults import blaming, truncated

if TYPE_CHECKING:
    from cubetally.io.bytestores.zipped import ZipStore

NETCDF_SUFFIXES = (".nc", ".nc3", ".nc4", ".cdf", ".netcdf")
GRIB_SUFFIXES = (".grib", ".grib1", ".grib2", ".grb", ".grb1", ".grb2")
PACKED_SUFFIXES = (".gz", ".bz2", ".xz", ".zip")
DATA_SUFFIXES = (
    *(plain + packed for plain in (*NETCDF_SUFFIXES, *GRIB_SUFFIXES) for packed in ("", *PACKED_SUFFIXES)),
    ".zarr.zip",
)
HDF5 = b"\x89HDF\r\n\x1a\n"
NETCDF3 = (b"CDF\x01", b"CDF\x02", b"CDF\x05")
ZIP = (b"PK\x03\x04", b"PK\x05\x06")
GRIB = re.compile(rb"(?s).{0,80}GRIB...[\x01\x02]")  # a bulletin's header may come first
COMPRESSED = re.compile(rb"\x1f\x8b|BZh\d|\xfd7zXZ")
HEAD = 512
LARGEST_USER_BLOCK = 2**20
MOST_SNIFFED = 20  # members of a zip archive whose names do not say what they are

# How files begin that are mistaken for netCDF, and what to tell their user.
OTHER_FORMATS = {
    b"|".join([*ZIP, COMPRESSED.pattern]): "an archive within an archive; unpack it first",
    rb"\x28\xb5\x2f\xfd": "zstd-compressed; unpack it first",
    rb".{257}ustar": "a tar archive; unpack it first",
    rb"\x0e\x03\x13\x01": "an HDF4 file; convert it first, as with `h4tonccf_nc4`",
    rb"version https://git-lfs": "a Git LFS pointer; fetch the data with `git lfs pull`",
    rb"/annex/objects/": "a git-annex pointer; fetch the data with `git annex get`",
    rb"(?i)(\xef\xbb\xbf)?\s*(<.*)?<(!doctype html|html|head|body)": (
        "an HTML page, such as a server's login or error page; download the file again"
    ),
    rb"(\xef\xbb\xbf)?\s*(<\?xml|\{\s*\")": "XML or JSON text, such as a server's error message; download it again",
    rb"netcdf .*\{": "CDL text; turn it into netCDF with `ncgen`",
    rb"\x00+\Z": "zero bytes where its header should be, as after an interrupted download",
}


def is_data_file(path: StrPath) -> bool:
    """Whether a file holds data, by its suffix or first bytes. The suffix suffices, so that damaged files get named."""
    path = os.fspath(path)
    if path.lower().endswith(DATA_SUFFIXES):
        return True
    with suppress(OSError, BadFile), store_of(path).open_file(path) as file, blaming(path):
        head = file.get_range(0, HEAD)
        if head.startswith(ZIP):
            return any(zip_contents(zip_of(file)))
        return begins_as_data(packed_head(file) if COMPRESSED.match(head) else head)
    return False


def is_zipped_zarr(path: str) -> bool:
    """Whether a file is a zip archive of a Zarr store. It is looked into only if its name leaves that open."""
    name = path.lower()
    if name.endswith((".zarr", ".zarr.zip")):
        return True
    if name.endswith(".zip") and not name.endswith(DATA_SUFFIXES):
        with suppress(OSError, BadFile), store_of(path).open_file(path) as file, blaming(path):
            return bool(zip_contents(zip_of(file))[0])
    return False


def unpacked_names(path: str) -> list[str]:
    """The names of the data that a zip archive holds."""
    with suppress(OSError, BadFile), store_of(path).open_file(path) as file, blaming(path):
        return [os.path.basename(name) for names in zip_contents(zip_of(file)) for name in names]
    return []


def zip_contents(archive: "ZipStore") -> tuple[list[str], list[str]]:
    """The Zarr stores in a zip archive; and, if it has none, its other data files."""
    if stores := archive.zarr_stores():
        return stores, []
    shown = [name for name in archive.members if not os.path.basename(name).startswith(".")]
    named = [name for name in shown if name.lower().endswith((*DATA_SUFFIXES, ".h5", ".hdf5"))]
    others = sorted(set(shown) - set(named))[:MOST_SNIFFED]
    return [], named + [name for name in others if begins_as_data(archive.stream(name, HEAD).read(HEAD))]


def zip_of(file: ByteFile) -> "ZipStore":
    """The members of a zip archive. Their library is imported only now."""
    from cubetally.io.bytestores.zipped import ZipStore

    return ZipStore(file)


def packed_head(file: ByteFile) -> bytes:
    """The first bytes of what a compressed file holds."""
    from cubetally.io.bytestores.unpacking import decompressing

    return decompressing(file, HEAD).read(HEAD)


def begins_as_data(head: bytes) -> bool:
    """Whether these are the first bytes of netCDF, HDF5 or GRIB."""
    return head.startswith((HDF5, *NETCDF3)) or bool(GRIB.match(head))


def format_of(path: str, file: ByteFile, head: bytes) -> str:
    """The file's format: "netcdf3", "netcdf4" or "grib". Anything else raises BadFile, which says what it is."""
    if not head:
        raise BadFile(path, "the file is empty")
    if head.startswith(NETCDF3):
        return "netcdf3"
    if head.startswith(HDF5):
        _check_length(path, head, file.size)
        return "netcdf4"
    if GRIB.match(head):
        return "grib"
    if HDF5.startswith(head) or b"CDF".startswith(head) or b"GRIB".startswith(head):
        raise BadFile(path, "truncated inside its header")
    # HDF5 may follow a user block. So does a tar archive's first member, which is no reason to read it.
    start = HEAD
    while start < min(file.size, LARGEST_USER_BLOCK + 1) and head[257:262] != b"ustar":
        if file.get_range(start, len(HDF5)) == HDF5:
            return "netcdf4"
        start *= 2
    raise other_format(path, head) or BadFile(path, f"neither netCDF, Zarr nor GRIB: it begins {head[:24]!r}")


def other_format(path: str, head: bytes) -> BadFile | None:
    """The error for a file that begins as something does which is known not to be data."""
    cause = next((cause for pattern, cause in OTHER_FORMATS.items() if re.match(pattern, head, re.DOTALL)), None)
    return BadFile(path, f"not netCDF but {cause}") if cause else None


def _check_length(path: str, superblock: bytes, size: int) -> None:
    """Raise BadFile if an HDF5 file is shorter than its superblock records."""
    if len(superblock) < 64:
        raise BadFile(path, "truncated inside its header")
    version = superblock[8]
    width, addresses = (superblock[13], 24 + 4 * version) if version < 2 else (superblock[9], 12)
    end = int.from_bytes(superblock[addresses + 2 * width : addresses + 3 * width], "little")
    if version <= 3 and width in (4, 8) and size < end:
        raise truncated(path, size, end)
