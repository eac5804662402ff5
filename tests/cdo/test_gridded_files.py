"""CDO finds the time axis and the grid of a table's netCDF file."""

import shutil
import subprocess

import numpy as np
import pytest
import xarray as xr

from support.workspace import LATITUDE, LONGITUDE, days_since, one_table

pytestmark = pytest.mark.skipif(not shutil.which("cdo"), reason="cdo is not installed")
MONTHS = 15
POLE = {"grid_mapping_name": "rotated_latitude_longitude", "grid_north_pole_latitude": 90.0}
POLE |= {"grid_north_pole_longitude": -170.0}  # so that the true longitude is the rotated one plus 10


def cdo(*words):
    done = subprocess.run(["cdo", "-s", *map(str, words)], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


def write_source(workspace, rotated):
    """Monthly fields that are linear in the true latitude and longitude, so that bilinear remapping is exact."""
    y, x = np.arange(40.0, 50, 2), np.arange(0.0, 12, 2)
    lon, lat = np.meshgrid(x + 10 * rotated, y)
    tas = np.arange(MONTHS)[:, None, None] + lat + lon / 10
    time = ("time", np.arange(MONTHS) * 30 + 15.0, days_since(calendar="360_day"))
    if rotated:
        corners = {"lat_vertices": ("rlat rlon nv", lat[..., None] + [-1, -1, 1, 1])}
        corners["lon_vertices"] = ("rlat rlon nv", lon[..., None] + [-1, 1, 1, -1])
        workspace.netcdf(
            "a.nc",
            time=time,
            rlat=("rlat", y, {"standard_name": "grid_latitude", "units": "degrees", "axis": "Y"}),
            rlon=("rlon", x, {"standard_name": "grid_longitude", "units": "degrees", "axis": "X"}),
            lat=("rlat rlon", lat, LATITUDE | {"bounds": "lat_vertices"}),
            lon=("rlat rlon", lon, LONGITUDE | {"bounds": "lon_vertices"}),
            rotated_pole=("", np.int32(0), POLE),
            tas=("time rlat rlon", tas, {"coordinates": "lat lon", "grid_mapping": "rotated_pole"}),
            **corners,
        )
    else:
        workspace.netcdf(
            "a.nc",
            time=time,
            lat=("lat", y[::-1], LATITUDE | {"bounds": "lat_bnds"}),
            lat_bnds=("lat nv", y[::-1, None] + [0.5, -1.5]),
            lon=("lon", x, LONGITUDE),
            tas=("time lat lon", tas[:, ::-1]),
        )
    return tas


@pytest.mark.parametrize("rotated", [False, True])
@pytest.mark.parametrize("times", [["time.monthly"], ["time.year", "time.month"], ["time.year"]], ids="+".join)
def test_cdo_takes_the_time_and_the_grid(workspace, times, rotated):
    tas = write_source(workspace, rotated)
    by = [*times, *(["rlat", "rlon"] if rotated else ["lat", "lon"])]
    workspace.tally(one_table({"by": by, "columns": {"m": "mean(tas)"}, "formats": ["netcdf"]}, convert=False))
    path, scratch = workspace.results / "tables" / "t.nc", workspace.folder / "out.nc"
    dates = [f"{2001 + at // 12}-{at % 12 + 1:02}-01" for at in range(MONTHS)]
    if times == ["time.year"]:
        dates, tas = ["2001-01-01", "2002-01-01"], np.array([tas[:12].mean(0), tas[12:].mean(0)])
    name = "m_series" if len(times) == 2 else "m"
    described = cdo("sinfon", path)
    assert f"{len(dates)} steps" in described and ("curvilinear" if rotated else "lonlat") in described
    assert cdo("showdate", path).split() == dates
    assert xr.load_dataset(path).m.dims[:-2] == tuple(key.split(".")[1].replace("monthly", "time") for key in times)

    cdo("timmean", path, scratch)
    np.testing.assert_allclose(xr.load_dataset(scratch)[name].squeeze(), tas.mean(0))
    lon = 3 + 10 * rotated
    cdo(f"remapbil,lon={lon}_lat=43", path, scratch)
    np.testing.assert_allclose(xr.load_dataset(scratch)[name].squeeze(), tas[:, 1:3, 1:3].mean((1, 2)), rtol=1e-6)


def test_the_grid_is_carried_through_tables(workspace):
    write_source(workspace, rotated=True)
    config = one_table({"by": ["time", "rlon", "rlat"], "columns": {"m": "mean(tas)"}, "formats": []})
    over = {"from": "t", "columns": {"m": "mean(m)"}, "formats": ["zarr"], "select": {"rlat": {"min": 44}}}
    config["tables"] |= {"map": over | {"by": ["rlat", "rlon"]}, "line": over | {"by": ["rlat"]}}
    workspace.tally(config)
    source = xr.load_dataset(workspace.folder / "data" / "a.nc").sel(rlat=slice(44, None))
    grid, line = (xr.open_zarr(workspace.results / "tables" / f"{name}.zarr") for name in ("map", "line"))
    np.testing.assert_array_equal(grid.m.lon, source.lon)
    np.testing.assert_array_equal(grid[grid.lat.bounds], source.lat_vertices)
    assert grid[grid.m.grid_mapping].attrs == POLE and grid.rlat.standard_name == "grid_latitude"
    assert set(line.variables) == {"rlat", "m"}


def test_bounds_follow_their_levels(workspace):
    write_source(workspace, rotated=False)
    workspace.tally(one_table({"by": ["lat"], "columns": {"m": "mean(tas)"}, "formats": ["netcdf"]}))
    grid = xr.load_dataset(workspace.results / "tables" / "t.nc")
    np.testing.assert_array_equal(grid[grid.lat.bounds], grid.lat.values[:, None] + [-1.5, 0.5])


def test_files_on_different_grids_lend_no_coordinates(workspace):
    for name, shift in (("a.nc", 0.0), ("b.nc", 5.0)):
        lat = ("y x", np.arange(6.0).reshape(2, 3) + shift, LATITUDE)
        workspace.netcdf(name, lat=lat, v=("y x", np.ones((2, 3)), {"coordinates": "lat"}))
    workspace.tally(one_table({"by": ["file", "y", "x"], "columns": {"m": "mean(v)"}, "formats": ["netcdf"]}))
    assert "lat" not in xr.load_dataset(workspace.results / "tables" / "t.nc").variables
