"""Zipped Zarr, compressed netCDF, and HDF5's filters."""

import bz2
import gzip
import lzma
import os
import shutil
import subprocess
import sys
import tempfile
import zipfile

import h5py
import hdf5plugin
import numpy as np
import pytest
import zarr

import cubetally
from cubetally import limits
from cubetally.config.specs import StoreOptions
from cubetally.errors import BadFile, UserError
from cubetally.io.fingerprints import fingerprint
from cubetally.io.opening import open_source
from cubetally.io.zarr.conversion import convert
from cubetally.io.zarr.verification import verify_store

DATA = np.random.default_rng(0).integers(0, 50, (40, 100, 80)).astype("f4")
CUBE = {"t": ("t", np.arange(40, dtype="i4")), "v": ("t y x", DATA)}
MEAN = {"columns": {"m": "mean(v)"}}
COMPRESS = {".gz": lambda content: gzip.compress(content, 1), ".bz2": bz2.compress, ".xz": lzma.compress}


def zipped(path, method=zipfile.ZIP_DEFLATED, top="", keep=False):
    """Packs a file, or the content of a folder below `top`, as PATH.zip."""
    with zipfile.ZipFile(f"{path}.zip", "w", method, compresslevel=1) as archive:
        for file in path.rglob("*") if path.is_dir() else [path]:
            archive.write(file, top + str(file.relative_to(path if path.is_dir() else path.parent)))
        archive.writestr("__MACOSX/._a.nc", b"CDF\x01")
    if not keep:
        (shutil.rmtree if path.is_dir() else os.unlink)(path)
    return path.with_name(f"{path.name}.zip")


def packed(path, suffix, keep=False):
    if suffix == ".zip":
        return zipped(path, top="download/", keep=keep)
    (target := path.with_name(path.name + suffix)).write_bytes(COMPRESS[suffix](path.read_bytes()))
    if not keep:
        path.unlink()
    return target


def read(path, name="v"):
    with open_source(path) as source:
        return source.arrays[name].read()


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    (folder := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


@pytest.mark.parametrize("top", ["", "a.zarr/", "deep/er/"])
@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
@pytest.mark.parametrize("version", [2, 3])
def test_zipped_zarr(workspace, version, method, top):
    store = workspace.zarr("a.zarr", {"t": 8}, version, **CUBE)
    if version == 3:
        odd = [zarr.codecs.ZstdCodec(), zarr.codecs.GzipCodec()]  # left to zarr-python
        for name, codecs in (("shards", "auto"), ("odd", odd)):
            zarr.open_group(store).create_array(
                name, data=DATA[0], chunks=(25, 80), shards=(50, 80), compressors=codecs
            )
    path = zipped(store, method, top)
    np.testing.assert_array_equal(read(path), DATA)
    for name in ("shards", "odd") if version == 3 else ():
        np.testing.assert_array_equal(read(path, name), DATA[0])


@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_a_rewritten_chunk_and_an_absent_one(tmp_path):
    with zarr.storage.ZipStore(tmp_path / "counts.zarr.zip", mode="w") as store:
        array = zarr.create_array(store, shape=4, chunks=(2,), dtype="i4", fill_value=7)
        array[:2] = 1
        array[:2] = 2
    assert read(tmp_path / "counts.zarr.zip", "counts").tolist() == [2, 2, 7, 7]


@pytest.mark.parametrize(
    ("suffix", "file_format"),
    [(".gz", "NETCDF4"), (".gz", "NETCDF3_CLASSIC"), (".zip", "NETCDF4"), (".zip", "NETCDF3_CLASSIC")],
)
def test_compressed_netcdf_converts_and_leaves_nothing(workspace, tmp_path, scratch, suffix, file_format):
    path = packed(workspace.netcdf("a.nc", file_format, **CUBE), suffix)
    descriptors = len(os.listdir("/dev/fd"))
    with open_source(path) as source:
        np.testing.assert_array_equal(source.arrays["v"].read(), DATA)
        assert not os.listdir(scratch)  # so a killed process leaves nothing either
    del source
    assert len(os.listdir("/dev/fd")) == descriptors
    convert(path, tmp_path / "a.zarr", StoreOptions(), "", 2, 500)
    assert verify_store(tmp_path / "a.zarr", path) == []


@pytest.mark.parametrize("suffix", [".gz", ".bz2", ".xz", ".zip"])
def test_damaged_and_swelling_archives(workspace, monkeypatch, suffix):
    path = packed(workspace.netcdf("a.nc", "NETCDF3_CLASSIC", v=("x", np.zeros(10_000))), suffix)
    assert read(path).shape == (10_000,)
    with monkeypatch.context() as patch, pytest.raises(BadFile, match="the limit is 20 times its size"):
        patch.setattr(limits, "ALWAYS_UNPACKED_BYTES", 0)
        patch.setattr(limits, "EXPANSION", 20)
        read(path)
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(BadFile, match="damaged"):
        read(path)


def test_a_flipped_bit_in_a_zipped_chunk(workspace):
    path = zipped(workspace.zarr("a.zarr", **CUBE), zipfile.ZIP_STORED)
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    with pytest.raises(BadFile, match="checksum"):
        read(path)


def test_an_unusable_scratch_is_not_blamed_on_the_file(workspace, scratch):
    path = packed(workspace.netcdf("a.nc", v=("x", [1.0])), ".gz")
    scratch.rmdir()
    with pytest.raises(UserError, match="Set `scratch`") as caught:
        read(path)
    assert not isinstance(caught.value, BadFile)


def test_a_zip_of_several_files_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for name in ("instant.nc", "accum.nc", "README"):
            archive.writestr(name, b"")
    with pytest.raises(BadFile, match=r"2 data files \(accum.nc, instant.nc\)"):
        read(tmp_path / "a.zip")


def test_a_search_finds_archives_and_takes_each_once(workspace):
    def file(name, value):
        return workspace.netcdf(name, v=("x", [float(value)]))

    packed(file("a.nc", 1), ".bz2")
    packed(file("b", 2), ".gz")
    zipped(workspace.zarr("c.zarr", v=("x", [3.0]))).rename(workspace.folder / "data/c.zip")
    packed(file("d.nc", 4), ".gz", keep=True)
    packed(file("e.nc", 5), ".zip", keep=True).rename(workspace.folder / "data/download.zip")
    (notes := workspace.folder / "data/notes.txt").write_text("no data")
    packed(notes, ".gz", keep=True)
    packed(notes, ".zip")
    found = cubetally.table(notes.parent, by="file", **MEAN)
    assert found.m.tolist() == [1, 2, 3, 4, 5]
    assert [fingerprint(path).is_store for path in found.file] == [False, False, True, False, False]  # not converted


FILTERS = {
    "lzf": {"compression": "lzf", "shuffle": True},
    "szip": {"compression": "szip"},
    **{name: getattr(hdf5plugin, name)() for name in ("Blosc", "Blosc2", "Bitshuffle", "BZip2", "LZ4", "Zstd")},
}
CHECK = """
import sys, numpy as np
from cubetally.io.opening import open_by_library, open_source
for opener in (open_source, open_by_library):
    with opener(sys.argv[1]) as source:
        print(*(f"{name}={array.read().sum(dtype=float):.0f}" for name, array in sorted(source.arrays.items())))
"""


def test_filters_in_a_process_that_has_loaded_none(tmp_path):
    expected = {}
    hdf5plugin.register(force=True)  # an earlier test may have left h5py with the plugins that netCDF4 brings
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for name, options in FILTERS.items():
            for size, values in (("large", DATA), ("small", DATA[:3])):
                file.create_dataset(f"{name}_{size}", data=values, chunks=(2, 100, 80), **options)
                expected[f"{name}_{size}"] = f"{values.sum(dtype=float):.0f}"
    done = subprocess.run([sys.executable, "-c", CHECK, tmp_path / "a.h5"], capture_output=True, text=True)
    assert done.stdout.splitlines() == [" ".join(map("=".join, sorted(expected.items())))] * 2, done.stderr


@pytest.mark.parametrize("steps", [2, 40])
def test_a_missing_filter_is_named_and_never_skipped(workspace, steps):
    workspace.netcdf("good.nc", v=("x", [1.0]))
    with h5py.File(path := workspace.folder / "data/a.h5", "w") as file:
        odd = file.create_dataset(
            "v", DATA[:steps].shape, "f4", chunks=True, compression=399, allow_unknown_filter=True
        )
        odd.id.write_direct_chunk((0, 0, 0), b"sound bytes")
        file["w"] = [5.0]
    with pytest.raises(UserError, match=r"a\.h5: 'v' needs the HDF5 filter 399.*HDF5_PLUGIN_PATH"):
        cubetally.table(path.parent, on_bad_file="skip", **MEAN)
    assert cubetally.table(path, columns={"m": "mean(w)"}).m.item() == 5


def test_damage_under_a_filter_is_damage(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("v", (1000,), "f4", chunks=(1000,), compression="lzf").id.write_direct_chunk(
            (0,), b"\xff" * 9
        )
    with pytest.raises(BadFile, match="damaged"):
        read(tmp_path / "a.h5")


def test_a_bad_member_is_named_with_its_archive(tmp_path):
    with zipfile.ZipFile(tmp_path / "download.nc", "w") as archive:
        archive.writestr("inner.nc", b"CDF")
    with pytest.raises(BadFile, match=r"download\.nc: inner\.nc, in this zip archive: truncated"):
        open_source(tmp_path / "download.nc")
