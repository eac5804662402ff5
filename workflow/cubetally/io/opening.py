"""Recognises the format of an input by its content, and opens it with the reader for that format."""

import os
import re

from cubetally.errors import BadFile
from cubetally.io.bytestores.base import ZARR_MARKERS, ByteFile
from cubetally.io.bytestores.registry import store_of
from cubetally.io.faults import blaming, truncated
from cubetally.io.netcdf3 import open_netcdf3
from cubetally.io.netcdf4 import open_netcdf4
from cubetally.io.source import Source, StrPath
from cubetally.io.xarray_source import is_lent, open_lent
from cubetally.io.zarr_store import open_zarr, zarr_markers

DATA_SUFFIXES = (".nc", ".nc3", ".nc4", ".cdf", ".netcdf")
HDF5 = b"\x89HDF\r\n\x1a\n"
NETCDF3 = (b"CDF\x01", b"CDF\x02", b"CDF\x05")
HEAD = 512
LARGEST_USER_BLOCK = 2**20


READERS = {"netcdf3": open_netcdf3, "netcdf4": open_netcdf4}  # of the formats that are one file

# How files begin that are mistaken for netCDF, and what to tell their user.
OTHER_FORMATS = {
    rb"PK(\x03\x04|\x05\x06)": "a zip archive; unpack it first",
    rb"\x1f\x8b": "gzip-compressed; unpack it first",
    rb"BZh\d": "bzip2-compressed; unpack it first",
    rb"\xfd7zXZ": "xz-compressed; unpack it first",
    rb"\x28\xb5\x2f\xfd": "zstd-compressed; unpack it first",
    rb".{257}ustar": "a tar archive; unpack it first",
    rb".{0,80}GRIB...[\x01\x02]": "a GRIB file; convert it first, as with `cdo -f nc4 copy`",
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


def open_source(path: StrPath) -> Source:
    """Read the headers of a netCDF file or Zarr store. Raises BadFile, with the cause, for anything else."""
    path = os.fspath(path)
    if is_lent(path):
        return open_lent(path)
    with blaming(path):
        try:
            file = store_of(path).open(path)
        except IsADirectoryError:
            return open_zarr(path)
        try:
            return READERS[_netcdf_format(path, file)](path, file)
        except BaseException:
            file.close()
            raise


def open_by_library(path: StrPath) -> Source:
    """A netCDF file whose values netCDF4-python and h5py read, for checking what `open_source` reads."""
    path = os.fspath(path)
    with blaming(path):
        file = store_of(path).open(path)
        try:
            return open_netcdf4(path, file, direct=False)
        except BaseException:
            file.close()
            raise


def is_zarr_store(path: StrPath) -> bool:
    """Whether a folder has Zarr metadata at its top."""
    path = os.fspath(path)
    if (store := store_of(path)).is_remote:
        return bool(zarr_markers(store, path))
    return any(os.path.lexists(os.path.join(path, marker)) for marker in ZARR_MARKERS)


def is_data_file(path: StrPath) -> bool:
    """Whether a file is netCDF by its suffix or first bytes. The suffix suffices, so that damaged files get named."""
    if os.fspath(path).lower().endswith(DATA_SUFFIXES):
        return True
    try:
        with store_of(os.fspath(path)).open_file(os.fspath(path)) as file:
            return file.get_range(0, len(HDF5)).startswith((HDF5, *NETCDF3))
    except (OSError, BadFile):
        return False


def _netcdf_format(path: str, file: ByteFile) -> str:
    """The file's format, "netcdf3" or "netcdf4". Anything else raises BadFile, which says what the file is instead."""
    size, head = file.size, file.get_range(0, HEAD)
    if not head:
        raise BadFile(path, "the file is empty")
    if head.startswith(NETCDF3):
        return "netcdf3"
    if head.startswith(HDF5):
        _check_length(path, head, size)
        return "netcdf4"
    if HDF5.startswith(head) or b"CDF".startswith(head):
        raise BadFile(path, "truncated inside its header")
    cause = next((cause for pattern, cause in OTHER_FORMATS.items() if re.match(pattern, head, re.DOTALL)), None)
    # HDF5 may follow a user block. So does a tar archive's first member, which is no reason to read it.
    start = HEAD
    while start < min(size, LARGEST_USER_BLOCK + 1) and head[257:262] != b"ustar":
        if file.get_range(start, len(HDF5)) == HDF5:
            return "netcdf4"
        start *= 2
    raise BadFile(path, f"not netCDF but {cause}" if cause else f"neither netCDF nor Zarr: it begins {head[:24]!r}")


def _check_length(path: str, superblock: bytes, size: int) -> None:
    """Raise BadFile if an HDF5 file is shorter than its superblock records."""
    if len(superblock) < 64:
        raise BadFile(path, "truncated inside its header")
    version = superblock[8]
    width, addresses = (superblock[13], 24 + 4 * version) if version < 2 else (superblock[9], 12)
    end = int.from_bytes(superblock[addresses + 2 * width : addresses + 3 * width], "little")
    if version <= 3 and width in (4, 8) and size < end:
        raise truncated(path, size, end)
