"""What release 1 (commit 59663e0) stored still opens, verifies, and is not converted again.

project.tar.xz holds a config, two small inputs, and the `results` that release 1 made of them with the target `tables`.
Its logs were dropped, and the machine's name and the working directory replaced. Never make it anew with later code.
"""

import json
import os
import tarfile
from pathlib import Path

import netCDF4
import numpy as np
import pandas as pd
import pytest

import cubetally
from cubetally.cli.main import main
from cubetally.system.checksummed import DamagedFile
from cubetally.tables.stored import load_table

STEPS = np.arange(48).reshape(8, 3, 2)  # `tas` is 270 more. `hits` is the same, but missing at the first latitude
TAS = 270.0 + STEPS
TABLES = ("public", "map", "series", "binned", "each")


@pytest.fixture
def old(workspace):
    with tarfile.open(Path(__file__).with_name("project.tar.xz")) as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)  # from Python 3.11.4 on
        archive.extractall(workspace.folder)
    return workspace


@pytest.fixture
def untouched(old, monkeypatch):
    """Unpacking gives the inputs a new change time, which nothing can set back. So `stat` reports the times of then."""
    times = json.loads((old.folder / "times.json").read_text())
    by_inode = {(old.folder / name).stat()[1:3]: then for name, then in times.items()}
    real_stat = os.stat

    def stat(*arguments, **options):
        status = real_stat(*arguments, **options)
        if status[1:3] not in by_inode:
            return status
        _, (numbered, named) = status.__reduce__()
        return os.stat_result(numbered, named | by_inode[status[1:3]])

    monkeypatch.setattr(os, "stat", stat)
    return old


def stored(old, name):
    return old.results / ".cubetally/results" / f"{name}.table"


def store_files(old):
    return {path: (path.stat().st_ino, path.stat().st_mtime_ns) for path in old.results.glob("zarr/**/[!.]*")}


def test_its_tables_open_with_the_right_values(old):
    public, grid, series, binned, each = (cubetally.open_table(old.results, name) for name in TABLES)
    by_month = TAS.reshape(2, 2, 2, 3, 2).mean(axis=(0, 2, 4))
    assert public.m.tolist() == by_month.ravel().tolist()
    assert grid.lat.tolist() == [-30.1, -30.1, 0, 0, 30.1, 30.1]  # float32 in the files
    assert grid.m.tolist() == TAS.mean(axis=0).ravel().tolist()
    assert grid.most.fillna(-1).tolist() == [-1, -1, 44, 45, 46, 47]
    assert [time[:10] for time in series.time[2:5]] == ["2001-02-11", "2001-02-30", "2002-01-01"]
    np.testing.assert_allclose(series.m, TAS.mean(axis=(1, 2)))  # the latitudes are symmetric
    assert binned.to_dict("list") == {"warmth": [270, 280], "n": [10, 21]}
    assert dict(zip(each.variable, each["max"], strict=True)) == {"tas": 317, "hits": 47}


def test_its_cached_tables_keep_what_their_keys_mean(old):
    grid, series, binned, each = (load_table(stored(old, name)) for name in TABLES[1:])
    assert [(key.meta.axis, key.meta.is_float32) for key in grid.keys] == [("lat", True), ("lon", True)]
    assert grid.columns[0].units == "K"
    assert grid.area[0] == grid.area[-1] < grid.area[2]
    assert (series.keys[0].meta.kind, series.keys[0].meta.calendar) == ("time", "360_day")
    assert binned.keys[0].edges.tolist() == [270, 280, 300]
    assert dict(zip(each.keys[0].levels, each.keys[0].level_units, strict=True)) == {"tas": "K", "hits": "1"}


@pytest.mark.parametrize("kept", [32, 100, -20])
def test_a_cut_table_is_noticed(old, kept):
    path = stored(old, "map")
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(DamagedFile):
        load_table(path)


def test_its_stores_open_without_their_sources(old):
    for path in old.folder.glob("data/*"):
        path.unlink()
    with cubetally.open_dataset(old.results, "d") as dataset:
        np.testing.assert_array_equal(dataset.tas, TAS)
    samples = cubetally.Samples(old.results, "d", ["tas"], "time", None, 2)
    np.testing.assert_array_equal(samples[0]["tas"], TAS[:2])


def test_it_verifies(old, capsys):
    assert main(["verify", str(old.results), "--cores", "1"]) == 0
    assert "2 stores, 1 table: all is well" in capsys.readouterr().out


def test_a_rerun_gives_the_same_tables_and_converts_nothing(untouched):
    tables = {name: cubetally.open_table(untouched.results, name) for name in TABLES}
    stores = store_files(untouched)
    untouched.tally((untouched.folder / "config.yaml").read_text())
    assert stores and store_files(untouched) == stores
    for name, table in tables.items():
        assert stored(untouched, name).read_bytes()[:17] != b"cubetally table 1"
        pd.testing.assert_frame_equal(cubetally.open_table(untouched.results, name), table, rtol=1e-12)


def test_a_rerun_converts_an_input_that_has_changed(old):
    with netCDF4.Dataset(old.folder / "data/2002.nc", "a") as file:
        file["tas"][0, 0, 0] = 400
    old.tally((old.folder / "config.yaml").read_text())
    assert cubetally.open_table(old.results, "each")["max"].max() == 400
