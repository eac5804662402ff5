"""Opens an input with the reader for its format, which its content decides, from within its archive if it has one."""

import os

from cubetally.errors import BadFile, counted, listing
from cubetally.io.bytestores.base import ZARR_MARKERS, ByteFile, StrPath
from cubetally.io.bytestores.registry import store_of
from cubetally.io.faults import blaming
from cubetally.io.formats import COMPRESSED, HEAD, ZIP, format_of, other_format, packed_head, zip_contents, zip_of
from cubetally.io.netcdf.netcdf3 import open_netcdf3
from cubetally.io.netcdf.netcdf4 import open_netcdf4
from cubetally.io.netcdf.netcdf4_small import open_small_netcdf4
from cubetally.io.source import Source
from cubetally.io.xarray_source import is_lent, open_lent
from cubetally.io.zarr.zarr_store import open_zarr, zarr_markers

NAMES_SHOWN = 5


def open_source(path: StrPath) -> Source:
    """Read the headers of a netCDF or GRIB file or a Zarr store. Raises BadFile, with the cause, for anything else."""
    path = os.fspath(path)
    return open_lent(path) if is_lent(path) else _open(path, direct=True)


def open_by_library(path: StrPath) -> Source:
    """A file whose values its format's libraries read, for checking what `open_source` reads."""
    return _open(os.fspath(path), direct=False)


def _open(path: str, direct: bool) -> Source:
    with blaming(path):
        try:
            file = store_of(path).open(path)
        except IsADirectoryError:
            return open_zarr(path)
        try:
            head = file.get_range(0, HEAD)
            if head.startswith(ZIP):
                return _closing_too(_open_zip(path, file, direct), file)
            if COMPRESSED.match(head):
                with file:
                    copy = _decompressed(path, file)
                return _open_file(path, copy, copy.get_range(0, HEAD), direct)
            return _open_file(path, file, head, direct)
        except BaseException:
            file.close()
            raise


def _open_file(path: str, file: ByteFile, head: bytes, direct: bool) -> Source:
    found = format_of(path, file, head)
    if found == "grib":
        from cubetally.io.grib.variables import open_grib

        return open_grib(path, file, direct)
    if not direct:
        return open_netcdf4(path, file, direct=False)
    if found == "netcdf3":
        return open_netcdf3(path, file)
    return open_small_netcdf4(path, file) or open_netcdf4(path, file)


def _decompressed(path: str, file: ByteFile) -> ByteFile:
    from cubetally.io.bytestores.unpacking import decompressing, unpacked

    if error := other_format(path, packed_head(file)):
        raise error
    return unpacked(file, decompressing(file))


def _open_zip(path: str, file: ByteFile, direct: bool) -> Source:
    """The one Zarr store or data file in a zip archive."""
    archive = zip_of(file)
    stores, files = zip_contents(archive)
    if len(names := stores or files) > 1:
        held = counted(len(names), "Zarr store" if stores else "data file")
        raise BadFile(path, f"a zip archive of {held} ({listing(sorted(names), NAMES_SHOWN)}); unpack it first")
    if not names:
        raise BadFile(path, f"a zip archive with no data, but {listing(archive.members, NAMES_SHOWN) or 'empty'}")
    if stores:
        return open_zarr(path, archive, (archive.root + stores[0]).rstrip("/"))
    member = archive.open(archive.root + files[0])
    try:
        return _open_file(path, member, member.get_range(0, HEAD), direct)
    except BadFile as error:
        raise BadFile(path, f"{files[0]}, in this zip archive: {error.cause}") from None


def _closing_too(source: Source, archive: ByteFile) -> Source:
    """The source, which takes over the archive that it lies in."""
    inner = source.release

    def release() -> None:
        with archive:
            if inner:
                inner()

    source.release = release
    return source


def is_zarr_store(path: StrPath) -> bool:
    """Whether a folder has Zarr metadata at its top."""
    path = os.fspath(path)
    if (store := store_of(path)).is_remote:
        return bool(zarr_markers(store, path))
    return any(os.path.lexists(os.path.join(path, marker)) for marker in ZARR_MARKERS)
