"""Each bad file is named with its cause, and no shortage of the machine's is blamed on a file."""

import errno
import gzip
import io
import json
import os
import tarfile
import zipfile
from unittest.mock import patch

import h5py
import numcodecs
import numpy as np
import pytest
import zarr

from cubetally.errors import BadFile
from cubetally.io import compressors
from cubetally.io.formats import is_data_file
from cubetally.io.opening import is_zarr_store, open_source
from support.stored import converted, write_netcdf

NOISE = np.random.default_rng(0).integers(100, size=(8, 200, 200), dtype="i4")


def cause(path):
    with pytest.raises(BadFile) as caught, open_source(path) as source:
        for array in source.arrays.values():
            array.read()
    assert caught.value.path == str(path)
    return caught.value.cause


def zipped():
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("inner.nc", b"CDF\x01")
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("content", "word"),
    [
        (b"", "empty"),
        (b"CD", "truncated"),
        (b"\n<!DOCTYPE html><html>", "HTML"),
        (b"\xef\xbb\xbf<?xml version='1.0'?>\n<HTML>", "HTML"),
        (b"<?xml version='1.0'?><Error>", "XML"),
        (b'{"error": 401}', "JSON"),
        (zipped(), "truncated"),
        (gzip.compress(zipped(), mtime=0), "an archive within an archive"),
        (b"GRIB\0\0\0\x02" + bytes(100), "GRIB"),
        (b"\x01\r\r\n123\r\r\nHTXA50 ECMF\r\r\nGRIB\0\1\0\x01", "truncated"),
        (b"\x0e\x03\x13\x01", "HDF4"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        (bytes(5000), "zero bytes"),
        (b"Access denied", "Access denied"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_files_that_are_something_else(tmp_path, content, word):
    (tmp_path / "a.nc").write_bytes(content)
    assert word in cause(tmp_path / "a.nc")


def test_a_tar_archive_is_not_taken_for_its_first_member(tmp_path):
    with tarfile.open(tmp_path / "b.nc", "w", format=tarfile.USTAR_FORMAT) as archive:
        archive.add(write_netcdf(tmp_path / "a.nc", np.arange(3)), "a.nc")
    assert "tar archive" in cause(tmp_path / "b.nc")


def test_paths_that_lead_to_no_data(tmp_path):
    (tmp_path / "link.nc").symlink_to("elsewhere.nc")
    os.mkfifo(tmp_path / "pipe")
    assert cause(tmp_path / "link.nc") == "a dangling link to elsewhere.nc"
    assert "does not exist" in cause(tmp_path / "none.nc")
    assert "not a regular file" in cause(tmp_path / "pipe")
    assert "no Zarr store" in cause(tmp_path)


def test_what_a_search_of_a_folder_takes(tmp_path):
    store = converted(write_netcdf(tmp_path / "wrfout_d01", np.arange(3)))
    (tmp_path / "empty.NC").touch()
    (tmp_path / "notes.txt").write_text("CDF files")
    os.mkfifo(tmp_path / "pipe")
    assert sorted(path.name for path in tmp_path.iterdir() if is_data_file(path)) == ["empty.NC", "wrfout_d01"]
    assert [path for path in tmp_path.iterdir() if is_zarr_store(path)] == [store]


@pytest.mark.parametrize("format", ["NETCDF3_CLASSIC", "NETCDF3_64BIT_DATA", "NETCDF4"])
def test_a_file_cut_anywhere_is_truncated(tmp_path, format):
    content = write_netcdf(path := tmp_path / "a.nc", NOISE[0, 0], format).read_bytes()
    for size in [*range(1, 130), len(content) // 2, len(content) - 1]:
        path.write_bytes(content[:size])
        assert "truncated" in cause(path), size


def test_no_damage_to_a_classic_header_escapes_as_another_error(tmp_path):
    content = write_netcdf(path := tmp_path / "a.nc", NOISE[0, :3, :3], "NETCDF3_CLASSIC", {"a": 1.5}).read_bytes()
    refused = 0
    for at in range(len(content)):
        path.write_bytes(content[:at] + bytes([content[at] ^ 0x41]) + content[at + 1 :])
        try:
            converted(path)
        except BadFile:
            refused += 1
    assert refused > 50


@pytest.mark.parametrize("rows", [1, 8], ids=["through the library", "direct"])
def test_a_torn_hdf5_chunk(tmp_path, rows):
    path = write_netcdf(tmp_path / "a.nc", NOISE[:rows], zlib=True, chunksizes=(1, 200, 200))
    with h5py.File(path) as file:
        offset = file["v"].id.get_chunk_info(rows - 1).byte_offset
    with path.open("r+b") as file:
        file.seek(offset + 500)
        file.write(bytes(50))
    assert "v is damaged" in cause(path)
    with pytest.raises(BadFile):
        converted(path, threads=2)
    assert list(tmp_path.iterdir()) == [path]


def zarr_store(path, **options):
    group = zarr.open_group(path, zarr_format=3 if "shards" in options else 2)
    group.create_array("v", data=NOISE[0, :2], chunks=(1, 200), **options)
    return path


@pytest.mark.parametrize("keep", [0, 10, -1])
@pytest.mark.parametrize(
    "codec", [None, numcodecs.Blosc(), numcodecs.Zstd(), numcodecs.Zlib(), numcodecs.GZip(), numcodecs.BZ2()], ids=str
)
def test_a_torn_zarr_chunk(tmp_path, codec, keep):
    chunk = zarr_store(tmp_path, compressors=codec) / "v/1.0"
    chunk.write_bytes(chunk.read_bytes()[:keep])
    assert "of v is damaged" in cause(tmp_path)


@pytest.mark.parametrize("keep", [0, 100, -1])
def test_a_torn_shard(tmp_path, keep):
    shard = zarr_store(tmp_path, shards=(2, 200)) / "v/c/0/0"
    shard.write_bytes(shard.read_bytes()[:keep])
    assert "truncated" in cause(tmp_path)


@pytest.mark.parametrize("codec", [None, numcodecs.BZ2()], ids=str)
def test_a_chunk_that_is_a_dangling_link_is_not_absent(tmp_path, codec):
    (chunk := zarr_store(tmp_path, compressors=codec) / "v/1.0").unlink()
    chunk.symlink_to("not-fetched")
    assert "dangling" in cause(tmp_path)


def test_a_chunk_that_a_converted_store_has_lost_is_not_absent(tmp_path):
    store = converted(write_netcdf(tmp_path / "a.nc", np.arange(3)))
    (store / "v/c.0").unlink()
    assert "missing" in cause(store)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"shape": "wide"}, "metadata of v"),
        ({"chunks": [1]}, "metadata of v"),
        ({"dtype": "?!"}, "metadata of v"),
        ({"chunks": [2**20, 2**20]}, "the limit is"),
        ({"chunks": [2, 200]}, "chunk [0, 0] of v"),
        (None, ".zarray is damaged"),
    ],
)
def test_broken_metadata(tmp_path, change, words):
    document = zarr_store(tmp_path) / "v/.zarray"
    document.write_text(json.dumps(json.loads(document.read_text()) | change) if change else "{")
    assert words in cause(tmp_path)


def test_an_unreadable_file(tmp_path):
    path = write_netcdf(tmp_path / "a.nc", np.arange(3))
    with patch("builtins.open", side_effect=PermissionError(errno.EACCES, "Permission denied")):  # root reads anything
        found = cause(path)
    assert found == "unreadable: Permission denied"


@pytest.mark.parametrize(
    ("error", "raised"),
    [
        (MemoryError(), MemoryError),
        (OSError(errno.ENOMEM, "Cannot allocate memory"), MemoryError),
        (OSError(errno.EMFILE, "Too many open files"), OSError),
    ],
)
def test_shortages_are_not_the_files_fault(tmp_path, error, raised):
    array = open_source(zarr_store(tmp_path, compressors=numcodecs.Blosc())).arrays["v"]
    with patch.object(compressors, "blosc_decode", side_effect=error), pytest.raises(raised):
        array.read()


def test_a_full_disk_is_not_the_files_fault(tmp_path):
    path = write_netcdf(tmp_path / "a.nc", np.arange(3))
    with patch("os.write", side_effect=OSError(errno.ENOSPC, "No space")), pytest.raises(OSError, match="No space"):
        converted(path)
    assert list(tmp_path.iterdir()) == [path]
