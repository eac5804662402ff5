"""`cubetally table`."""

import io
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from cubetally.cli.main import main
from support.workspace import LATITUDE

VALUES = np.arange(12.0).reshape(3, 4)


@pytest.fixture
def table(workspace, monkeypatch, capfd):
    """Runs the command, and gives its status, output and messages."""
    monkeypatch.chdir(workspace.folder)
    workspace.netcdf("a (1).nc", lat=("lat", [-60.0, 0, 60], LATITUDE), v=("lat x", VALUES, {"units": "km"}))
    return lambda *words: (main(["table", *words]), *capfd.readouterr())


def test_csv_and_the_config_that_gives_the_same(table, workspace):
    words = ["data/a (1).nc", "sum(v) / count(v)", "--by", "lat", "n=sum(v == 9000)", "--select", "lat=-10..90"]
    words += ["--select", "x=1,2..3", "--set", "units={v: m}"]
    status, out, err = table(*words)
    expected = pd.DataFrame({"lat": [0.0, 60], "sum(v) / count(v)": [6000.0, 10000], "n": [0, 1]})
    assert (status, err) == (0, "")
    pd.testing.assert_frame_equal(pd.read_csv(io.StringIO(out)), expected)
    workspace.tally(table(*words, "--print-config")[1])
    pd.testing.assert_frame_equal(workspace.table("table"), expected)


@pytest.mark.parametrize(
    ("name", "read"),
    [("t.csv", pd.read_csv), ("t.parquet", pd.read_parquet), ("t.nc", xr.load_dataset), ("t.zarr", xr.open_zarr)],
)
def test_the_suffix_gives_the_format(table, name, read):
    for _ in range(2):
        assert table("data", "m=max(v)", "--by", "lat", "-o", name) == (0, "", "")
    assert np.asarray(read(name)["m"]).tolist() == [3, 7, 11]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["mean(v)"], "name the files"),
        (["data/*.nc", "-o", "data/a (1).nc"], "one of the files to read"),
        (["data", "-o", "data/a (1).nc"], "one of the files to read"),
        (["--sheet", "files.csv", "-o", "data/a (1).nc"], "one of the files to read"),
        (["--sheet", "files.csv", "-o", "files.csv"], "one of the files to read"),
        (["data", "--set", "attach={c: {file: files.csv, match: file}}", "-o", "files.csv"], "one of the files"),
        (["data", "-o", "t.xlsx"], "Use one of .csv"),
        (["data", "-o", "mine.zarr"], "is not a table"),
        (["data", "--select", "lat"], "NAME=VALUE"),
        (["data", "--set", "units={"], "--set units"),
        (["data", "m=mean(v)", "m=max(v)"], "two columns"),
        (["data", "mean(v"], "mean(v"),
    ],
)
def test_mistakes(table, workspace, words, message):
    (workspace.folder / "mine.zarr").mkdir()
    (workspace.folder / "files.csv").write_text("file\ndata/a (1).nc\n")
    status, out, err = table(*words)
    assert (status, out) == (1, "")
    assert message in err


def test_warnings_go_to_standard_error(table):
    status, out, err = table("data", "m=mean(v / 0)")
    assert (status, out) == (0, 'm\n""\n')
    assert err.startswith("Warning: columns.m is empty")


def test_it_loads_neither_snakemake_nor_pandas(table, workspace):
    script = "import sys; from cubetally.cli.main import main; main(['table', 'data', 'max(v)']);"
    script += "print(*{'snakemake', 'pandas', 'xarray', 'numba'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["max(v)", "11.0"]
