"""HDF5 files that netCDF-C would not write, and NCZarr stores, against the values that were written."""

import ctypes
import json
import tempfile
from pathlib import Path
from unittest.mock import patch

import h5py
import numpy as np
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st

import cubetally
from cubetally.errors import BadFile
from cubetally.io.netcdf import hdf5, netcdf3
from cubetally.io.opening import open_source
from cubetally.io.zarr.verification import verify_store
from support.stored import assert_reads, converted, pick, random_box, random_values, write_netcdf

VALUES = np.arange(1, 13, dtype="f4").reshape(3, 4)


def unfiltered_edges(chunks):
    properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    properties.set_chunk(chunks)
    assert ctypes.PyDLL(h5py.h5p.__file__).H5Pset_chunk_opts(ctypes.c_int64(properties.id), 2) == 0
    return properties


def write_random_hdf5(path, random):
    """Returns the values of its one dataset, `v`."""
    shape = tuple(random.integers(1, 9, random.integers(1, 4)).tolist())
    dtype = np.dtype(pick(random, "<>") + pick(random, ["u1", "i2", "i4", "f4", "f8"]))
    options, layout = {"fillvalue": 7}, pick(random, ["contiguous", "compact", *["chunked"] * 6])
    if layout == "chunked":
        options |= {
            "chunks": tuple(int(random.integers(1, size + 1)) for size in shape),
            "maxshape": tuple(pick(random, [size, size, size + 5, None]) for size in shape),
            "compression": pick(random, [None, "gzip"]),
            "shuffle": random.random() < 0.5,
            "fletcher32": random.random() < 0.1,
        }
        if random.random() < 0.2:
            options["dcpl"] = unfiltered_edges(options["chunks"])
    if "dcpl" not in options:
        options["dcpl"] = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
        if layout == "compact":
            options["dcpl"].set_layout(h5py.h5d.COMPACT)
        elif random.random() < 0.2:
            options["dcpl"].set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
    values = np.full(shape, 7, dtype)
    box = random_box(random, shape) if random.random() < 0.3 else ...
    values[box] = random_values(random, values[box].shape, dtype)
    settings = {"libver": pick(random, ["earliest", ("v110", "v110")]), "userblock_size": pick(random, [0, 0, 0, 512])}
    with h5py.File(path, "w", track_order=random.random() < 0.5, **settings) as file:
        file.create_dataset("v", shape, dtype, **options)[box] = values[box]
    return values


@given(st.integers(0, 2**32))
def test_random_layouts(seed):
    random = np.random.default_rng(seed)
    with tempfile.TemporaryDirectory() as folder, patch("cubetally.io.netcdf.netcdf4.DIRECT_BYTES", 0):
        values = write_random_hdf5(path := Path(folder, "a.h5"), random)
        with open_source(path) as source:
            assert_reads(source.arrays["v"], values, random)
        assert verify_store(converted(path), path) == []


def write_rotated(path):
    with h5py.File(path, "w", libver=("v110", "v110")) as file:
        file.create_dataset("v", data=VALUES, chunks=(1, 2), maxshape=(3, None))
    return path


def test_verify_finds_what_the_direct_readers_got_wrong(tmp_path):
    with patch.object(hdf5, "_has_known_layout", return_value=True):
        store = converted(path := write_rotated(tmp_path / "a.h5"))
        assert "the values of v" in verify_store(store, path)[0]
    path = write_netcdf(tmp_path / "b.nc", VALUES, "NETCDF3_CLASSIC")
    with patch.dict(netcdf3.TYPES, {5: np.dtype("<f4")}):
        assert "the values of v" in verify_store(converted(path, name="b.zarr"), path)[0]


def write_linked(folder, kind, values=VALUES):
    """Writes `a.h5`, unless it exists, and returns the other file, which holds its values."""
    part = folder / "part.bin"
    if kind == "storage":
        values.tofile(part)
    else:
        with h5py.File(part, "w") as file:
            file["padding"], file["inner"] = np.zeros(50), values
    if not (folder / "a.h5").exists():
        with h5py.File(folder / "a.h5", "w") as file:
            if kind == "storage":
                file.create_dataset("v", values.shape, "f4", external=[(part.name, 0, values.nbytes)])
            elif kind == "link":
                file["inner"], file["v"] = -values, h5py.ExternalLink(part.name, "inner")
            else:
                layout = h5py.VirtualLayout(values.shape, "f4")
                layout[:] = h5py.VirtualSource(part.name, "inner", values.shape)
                file.create_virtual_dataset("v", layout, fillvalue=np.nan)
    return part


@pytest.mark.parametrize("kind", ["storage", "link", "virtual"])
def test_values_in_another_file(tmp_path, kind):
    part = write_linked(tmp_path, kind)
    with open_source(tmp_path / "a.h5") as source:
        assert source.linked == (str(part),)
        assert_reads(source.arrays["v"], VALUES, np.random.default_rng(0))
    part.write_bytes(part.read_bytes()[:20])
    with pytest.raises(BadFile, match=r"part.bin, which (is truncated|cannot be read)"):
        open_source(tmp_path / "a.h5")
    part.unlink()
    with pytest.raises(BadFile, match=r"part.bin, which does not exist"):
        open_source(tmp_path / "a.h5")


def test_nczarr_shuffle_and_typed_attributes(tmp_path):
    import numcodecs

    group = zarr.open_group(tmp_path / "a.zarr", mode="w", zarr_format=2)
    attrs = {"scale_factor": 0.01, "valid_range": [0, 100], "_ARRAY_DIMENSIONS": ["x"]}
    attrs["_nczarr_attr"] = {"types": {"scale_factor": "<f8", "valid_range": "<f4", "_nczarr_attr": "|J0"}}
    codecs = {"filters": [numcodecs.Shuffle(2)], "compressors": numcodecs.Zlib(1)}
    group.create_array("v", data=np.int16([1000, 3000, 20000]), attributes=attrs, **codecs)
    node = json.loads((path := tmp_path / "a.zarr/v/.zarray").read_text())
    node |= {"filters": [{"id": "shuffle", "elementsize": "0"}], "compressor": {"id": "zlib", "level": "1"}}
    node["fill_value"] = -32767
    path.write_text(json.dumps(node))
    assert cubetally.table(tmp_path / "a.zarr", columns={"m": "mean(v)"}).m[0] == 20


def test_a_table_follows_the_linked_files(workspace):
    (folder := workspace.folder / "data").mkdir()
    for factor in (1, 2):
        write_linked(folder, "virtual", VALUES * factor)
        assert workspace.ask({"columns": {"m": "mean(v)"}}, files="data/a.h5").m[0] == 6.5 * factor


def test_only_the_stores_that_release_1_misread_are_made_again(workspace):
    (folder := workspace.folder / "data").mkdir()
    write_rotated(folder / "rotated.h5")
    with h5py.File(folder / "sound.h5", "w") as file:
        file.create_dataset("v", data=VALUES, chunks=(1, 2), maxshape=(3, None))
    table = {"by": "file", "columns": {"m": "mean(v)"}}
    with patch.object(hdf5, "_has_known_layout", return_value=True):
        assert workspace.ask(table).m[0] != 6.5
    (manifest,) = workspace.results.glob("zarr/d/sound*/.cubetally.json")
    written = manifest.stat().st_mtime_ns
    with patch("cubetally.pipeline.versions.HEADERS", 0):
        assert workspace.ask(table).m.tolist() == [6.5, 6.5]
    assert manifest.stat().st_mtime_ns == written
