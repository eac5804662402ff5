"""Archives, filters and GRIB on a server."""

import gzip
import shutil

import h5py
import numpy as np
import pytest

import cubetally
from support.grib import GRID, message, write

DATA = np.random.default_rng(0).integers(0, 60_000, (60, 150, 200)).astype("f4")
STEPS = np.arange(60.0)


def write_cube(workspace, kind):
    if kind == "grib":
        grid = GRID | {"Ni": 200, "Nj": 150}
        return write(workspace, "a.grib", *(message(DATA[at], grid=grid, step=at) for at in range(60)))
    if kind == "lzf":
        with h5py.File(path := write(workspace, "a.h5"), "w") as file:
            file.create_dataset("step", data=STEPS).make_scale()
            file.create_dataset("t", data=DATA, chunks=(1, 150, 200), compression="lzf", shuffle=True)
            file["t"].dims[0].attach_scale(file["step"])
            for axis, name in enumerate("yx", 1):
                file.create_dataset(name, data=np.arange(DATA.shape[axis])).make_scale()
                file["t"].dims[axis].attach_scale(file[name])
        return path
    store = workspace.zarr("a.zarr", {"step": 1}, step=("step", STEPS), t=("step y x", DATA))
    return store.with_name(shutil.make_archive(store, "zip", store).rpartition("/")[2])


@pytest.mark.parametrize("kind", ["grib", "zip", "lzf"])
def test_a_selection_fetches_little(workspace, server, kind):
    path = write_cube(workspace, kind)
    url = f"{server.url}/data/{path.name}"
    found = cubetally.table(url, select={"step": [40]}, columns={"m": "mean(t)"})
    assert found.m.item() == pytest.approx(DATA[40].mean(dtype="f8"))
    assert server.sent < path.stat().st_size / 3
    np.testing.assert_array_equal(cubetally.open_files(url).t[:, 3, 5:9], DATA[:, 3, 5:9])


def test_a_search_finds_compressed_files(workspace, server):
    server.index = True
    write(workspace, "in/a.nc.gz", gzip.compress(workspace.netcdf("a.nc", t=("x", [1.0])).read_bytes()))
    write(workspace, "in/b", message(2))
    write(workspace, "in/notes.gz", gzip.compress(b"no data"))
    assert cubetally.table(f"{server.url}/data/in/", by="file", columns={"m": "mean(t)"}).m.tolist() == [1, 2]
