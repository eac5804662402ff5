"""`cubetally.table` and `grid` on files and on xarray objects, against NumPy and the workflow."""

import inspect
import sys
import warnings
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import cubetally
from cubetally.config import models
from cubetally.engine import slabs
from cubetally.engine.budget import Budget
from cubetally.system import progress
from support.workspace import LATITUDE, LONGITUDE, days_since, one_table

VALUES = np.random.default_rng(0).normal(size=(59, 3, 4))
MONTHLY = {"by": ["time.month"], "weights": "area", "columns": {"m": "mean(v)", "q": "quantile(v, 0.9)"}}
MEAN = {"columns": {"m": "mean(v)"}}


@pytest.fixture(autouse=True)
def in_the_workspace(workspace, monkeypatch):
    monkeypatch.chdir(workspace.folder)
    with warnings.catch_warnings():
        warnings.simplefilter("error", cubetally.DataWarning)
        yield


def write_archive(workspace, cuts=(0, 20, 59), **time):
    for first, end in pairwise(cuts):
        workspace.netcdf(
            f"{first:02}.nc",
            time=("time", np.arange(first, end, dtype=float), days_since(**time)),
            lat=("lat", [-60.0, 0, 60], LATITUDE),
            lon=("lon", [0.0, 90, 180, 270], LONGITUDE),
            v=("time lat lon", VALUES[first:end]),
        )


@pytest.mark.parametrize("calendar", ["standard", "noleap"])
def test_files_and_xarray_objects_give_the_workflows_table(workspace, calendar):
    write_archive(workspace, calendar=calendar)
    before = set(workspace.folder.rglob("*"))
    with xr.open_mfdataset("data/*.nc") as lazy:
        sources = ["data/*.nc", workspace.folder / "data", lazy, lazy.compute(), lazy.v, lazy.transpose().chunk(lon=3)]
        frames = [cubetally.table(source, **MONTHLY) for source in sources]
    assert set(workspace.folder.rglob("*")) == before
    weights = np.array([1, 2, 1])[:, None] / 16  # the bands end at 30° and at the poles
    np.testing.assert_allclose(frames[0].m, [(part.mean(0) * weights).sum() for part in (VALUES[:31], VALUES[31:])])
    for frame in frames:
        pd.testing.assert_frame_equal(frame, workspace.ask(MONTHLY), rtol=1e-12)


def test_grid_is_the_tables_netcdf_file(workspace):
    write_archive(workspace)
    keys = {"by": ["time", "lat"], "columns": {"m": "mean(v)", "n": "count(v)"}}
    grid = cubetally.grid("data", **keys)
    np.testing.assert_allclose(grid.m, VALUES.mean(2))
    workspace.tally(one_table({**keys, "formats": ["netcdf"]}))
    xr.testing.assert_equal(grid, xr.load_dataset("results/tables/t.nc"))
    xr.testing.assert_equal(grid, cubetally.open_grid("results", "t"))


def test_open_files_needs_no_run(workspace):
    write_archive(workspace)
    with cubetally.open_files("data/*.nc", select={"lat": slice(0, 90)}, rename={"v": "w"}) as ds:
        np.testing.assert_array_equal(ds.w, VALUES[:, 1:])
    with pytest.raises(cubetally.UserError, match="`by` is for tables"):
        cubetally.open_files("data", by="lat")


def test_an_xarray_object_is_not_changed_or_decoded_twice(workspace):
    packing = {"scale_factor": 0.5, "add_offset": 300.0, "valid_range": np.int16([0, 4]), "_FillValue": np.int16(-1)}
    path = workspace.netcdf("a.nc", v=("x", np.int16([0, 4, 5, -1]), packing))
    for options in ({}, {"mask_and_scale": False}):
        ds = xr.load_dataset(path, **options)
        untouched = ds.copy(deep=True)
        assert cubetally.table(ds, **MEAN).m.tolist() == [301]
        xr.testing.assert_identical(ds, untouched)


def test_text_durations_and_auxiliary_coordinates_of_an_xarray_object():
    step = xr.Variable("step", np.array([0, 6], "m8[h]").astype("m8[ns]"), encoding={"units": "hours"})
    array = xr.DataArray([[1, 2], [4, 8]], {"site": ["b", "a"], "step": step, "z": ("site", [5, 7])}, ("site", "step"))
    frame = cubetally.table(array, by="site", select={"step": 6}, columns={"s": "sum(data * z)"})
    assert frame.to_dict("list") == {"site": ["a", "b"], "s": [56, 10]}
    assert cubetally.table(array).variable.tolist() == ["data"]


def test_a_data_array_as_an_attachment(workspace):
    write_archive(workspace)
    normal = cubetally.grid("data", by=["lat", "lon"], **MEAN).m.sortby("lat", ascending=False)
    frame = cubetally.table("data", attach={"normal": normal}, columns={"a": "max(v - normal)"})
    np.testing.assert_allclose(frame.a, (VALUES - VALUES.mean(0)).max())


def test_processes_and_spilling_change_no_value(workspace, monkeypatch):
    write_archive(workspace, cuts=range(0, 60, 10))
    keys = {"by": ["lat", "lon"], "columns": {"s": "std(v)"}}
    expected = cubetally.table("data", cores=1, **keys)
    np.testing.assert_allclose(expected.s, VALUES[:50].std(0).ravel())
    monkeypatch.setattr(slabs, "SLABS_PER_PROCESS", 1)
    pd.testing.assert_frame_equal(cubetally.table("data", cores=2, **keys), expected, check_exact=True)
    monkeypatch.setattr(Budget, "of", lambda _: Budget(2**20, 300))
    pd.testing.assert_frame_equal(cubetally.table("data", cores=1, **keys), expected, rtol=1e-12)


def test_bad_files_stop_the_call_or_are_skipped_with_a_warning(workspace):
    workspace.netcdf("a.nc", v=("x", [1.0, 3]))
    (workspace.folder / "data/b.nc").write_bytes(b"CDF\x01 torn")
    workspace.zarr("c.zarr", v=("x", np.arange(1000.0))).joinpath("v/0").write_bytes(b"torn")
    with pytest.raises(cubetally.UserError, match=r"b\.nc"):
        cubetally.table("data", **MEAN)
    with pytest.warns(cubetally.DataWarning, match=r"skipped 2 of 3 files:\s+data/b\.nc.*\s+data/c\.zarr") as caught:
        assert cubetally.table("data", on_bad_file="skip", **MEAN).m.tolist() == [2]
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"columns": {"m": "mean(vv)"}}, r"^columns\.m: unknown variable 'vv'"),
        ({"wieghts": "area"}, "Did you mean 'weights'"),
        ({"cores": 0}, "^cores: "),
        ({"select": {"lat": 7}}, r"^select\.lat: 7 matches nothing"),
        ({"attach": {"a": xr.Dataset()}}, "as a DataArray"),
    ],
)
def test_a_mistake_is_named_as_the_call_has_it(workspace, keywords, message):
    write_archive(workspace)
    with pytest.raises(cubetally.UserError, match=message):
        cubetally.table("data", **keywords)


def test_files_that_do_not_pair_up_are_named_as_the_call_has_them(workspace):
    for day, names in enumerate(("vw", "v")):
        workspace.netcdf(f"{day}.nc", time=("time", [day], days_since()), **dict.fromkeys(names, ("time", [1.0])))
    with pytest.raises(cubetally.UserError, match=r"^columns\.p: sum\(v\) and"):
        cubetally.table(workspace.folder / "data", columns={"p": "sum(v) / sum(w)"})


def test_the_signature_and_docstring_have_every_key():
    only_for_the_workflow = {"files", "after", "from", "convert", "zarr", "fingerprint", "rollups", "formats", "plot"}
    keys = {*models.DatasetSection.config_keys(), *models.TableSection.config_keys()} - only_for_the_workflow
    for function in (cubetally.table, cubetally.grid):
        assert keys <= inspect.signature(function).parameters.keys()
    assert [key for key in keys if f"  {key}: " not in cubetally.table.__doc__] == []


@pytest.mark.parametrize("in_jupyter", [False, True])
def test_long_work_shows_progress_in_jupyter_but_not_in_a_log(workspace, monkeypatch, capsys, in_jupyter):
    write_archive(workspace)
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    if in_jupyter:
        monkeypatch.setitem(sys.modules, "ipykernel", sys)
    cubetally.table("data", **MEAN)
    assert ("Reducing: 50%" in capsys.readouterr().err) == in_jupyter


def test_run_takes_a_dict_and_raises_and_warns_as_python_does(workspace):
    workspace.netcdf("a.nc", v=("x", [np.nan, np.nan]))
    with pytest.warns(cubetally.DataWarning, match="every selected value of 'v' is missing"):
        cubetally.run({"datasets": {"d": {"files": workspace.folder / "data"}}}, "tables", cores=1)
    assert cubetally.open_table("results", "d_summary").missing.tolist() == [2]
    with pytest.raises(cubetally.UserError, match=r"^there is no config .*absent\.yaml"):
        cubetally.run("absent.yaml")


@pytest.mark.filterwarnings("error::cubetally.DataWarning")
@pytest.mark.parametrize("scale", [0.5, np.float32(0.01)])
def test_markers_that_xarray_has_unpacked_count_as_in_the_file(workspace, scale):
    packing = {"scale_factor": scale, "add_offset": type(scale)(300)}
    unwritten = xr.load_dataset(workspace.netcdf("a.nc", v=("x", np.int16([0, 4, -32767]), packing)))
    assert cubetally.table(unwritten, **MEAN).m[0] == pytest.approx(300 + 2 * scale)
    marked = xr.load_dataset(workspace.netcdf("b.nc", v=("x", np.int16([0, 4, -9999]), packing)))
    with pytest.warns(cubetally.DataWarning, match="'v' holds -9999, which looks like a marker"):
        cubetally.table(marked, **MEAN)
    assert cubetally.table(marked, missing_values={"v": [-9999]}, **MEAN).m[0] == pytest.approx(300 + 2 * scale)


def test_missing_bounds_in_another_calendar(workspace):
    time = ("time", [15.0, 45, 75], days_since(calendar="noleap", bounds="ends"))
    ends = ("time n", [[np.nan, 31], [31, 59], [59, 90]])
    ds = cubetally.open_files(workspace.netcdf("a.nc", time=time, ends=ends, v=("time", [5.0, 0, 59])))
    assert cubetally.table(ds, weights="time", **MEAN).m[0] == pytest.approx(31)
