"""Conservative regridding, against CDO and against sums by hand."""

import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import cubetally
from cubetally.errors import UserError
from support.grids import RADIUS, box_area, box_shares, cell_areas, curvilinear, regular, smooth, triangular
from support.workspace import LATITUDE, LONGITUDE, one_table

SOURCES = {"regular": lambda: regular(4, -180), "curvilinear": curvilinear, "triangular": triangular}
MEAN = {"m": "mean(v)"}


def regrid(source, grid, columns=MEAN, **keys):
    return cubetally.table(source, by=["to"], groupings={"to": {"grid": grid}}, columns=columns, **keys)


def rough(ds):
    """With noise and gaps, which a smooth field would be too kind to lack."""
    random = np.random.default_rng(0)
    return ds.assign(v=(ds.v + random.normal(size=ds.v.shape)).where(random.random(ds.v.shape) > 0.1))


@pytest.mark.skipif(not shutil.which("cdo"), reason="cdo is not installed, so nothing is compared with it")
@pytest.mark.parametrize("step", [15, 3])
@pytest.mark.parametrize("kind", SOURCES)
def test_equals_remapcon(tmp_path, kind, step):
    rough(SOURCES[kind]()).to_netcdf(tmp_path / "in.nc", encoding={"v": {"_FillValue": -999.0}})
    regular(step).sortby("lat").to_netcdf(tmp_path / "target.nc")
    subprocess.run(
        ["cdo", "-s", "remapcon,target.nc", "in.nc", "out.nc"], cwd=tmp_path, check=True, capture_output=True
    )
    expected = xr.load_dataset(tmp_path / "out.nc").v.values.ravel()
    found = regrid(tmp_path / "in.nc", step).m.to_numpy()
    assert (np.isnan(found) != np.isnan(expected)).mean() < 1e-3  # where only a sliver has a value
    differences = np.abs(found - expected)
    assert np.nanmedian(differences) < 2e-5 and np.nanquantile(differences, 0.99) < 1e-3


@pytest.mark.parametrize("step", [30, 7, 2.5])
@pytest.mark.parametrize("kind", SOURCES)
def test_conserves_the_area_integral(kind, step):
    ds = rough(SOURCES[kind]())
    table = regrid(ds, step, {"total": "sum(v)", "covered": "sum(lat * 0 + 1)"})
    assert table.total.sum() == pytest.approx(cubetally.table(ds, weights="area", columns={"s": "sum(v)"}).s[0], 1e-9)
    assert table.covered.sum() == pytest.approx(4 * np.pi * RADIUS**2, 1e-9)
    if step != 7:
        whole = box_area(table.lat - step / 2, table.lat + step / 2, 0, step)
        np.testing.assert_allclose(table.covered, whole, rtol=1e-3)


def test_a_step_that_does_not_divide_the_globe_ends_at_its_edges():
    table = regrid(regular(10), 100)
    assert table.lat.unique().tolist() == [-40, 50] and table.lon.unique().tolist() == [50, 150, 250, 330]


def test_the_area_comes_once_and_other_weights_multiply_it():
    ds = regular(9, -180)
    ds = ds.assign(tarea=(ds.v.dims, cell_areas(ds) / 1e6, {"units": "km2"}), land=ds.v - 5)
    areas = box_shares(ds, 0, 90, 180, 270) * cell_areas(ds)
    for weights, factor in ((None, 1), ("area", 1), ("tarea", 1), ("land", ds.land), (["land", "area"], ds.land)):
        found = regrid(ds, 90, weights=weights).set_index(["lat", "lon"]).m[45, 225]
        assert found == pytest.approx(np.average(ds.v, weights=areas * factor), 1e-12)


def test_rounded_axes_leave_no_slivers():
    lat, lon = (np.float32(start + 0.1 * np.arange(30)) for start in (40.05, 350.05))
    ds = xr.Dataset(
        {"v": (("lat", "lon"), np.ones((30, 30)))}, {"lat": ("lat", lat, LATITUDE), "lon": ("lon", lon, LONGITUDE)}
    )
    assert regrid(ds, 0.5, {"n": "count(v)"}).n.tolist() == [25] * 36


def test_a_regional_source_may_go_to_a_very_fine_grid():
    table = regrid(regular(1).isel(lat=[40, 41], lon=[0, 1]), 0.01)
    assert len(table) == 200 * 200 and table.m[0] == pytest.approx(smooth(48.5, 0.5))


def test_a_rotated_grid_needs_no_corners():
    pyproj = pytest.importorskip("pyproj")
    pole = {
        "grid_mapping_name": "rotated_latitude_longitude",
        "grid_north_pole_latitude": 39.25,
        "grid_north_pole_longitude": -162.0,
    }
    rlat, rlon = np.arange(-10.0, 10), np.arange(-12.0, 12)
    crs = pyproj.CRS.from_cf(pole)
    lon, lat = pyproj.Transformer.from_crs(crs, crs.source_crs, always_xy=True).transform(*np.meshgrid(rlon, rlat))
    dims = ("rlat", "rlon")
    ds = xr.Dataset(
        {"v": (dims, smooth(lat, lon), {"grid_mapping": "pole"}), "pole": ((), 0, pole)},
        {
            "rlat": ("rlat", rlat, {"standard_name": "grid_latitude", "units": "degrees"}),
            "rlon": ("rlon", rlon, {"standard_name": "grid_longitude", "units": "degrees"}),
            "lat": (dims, lat, LATITUDE),
            "lon": (dims, lon, LONGITUDE),
        },
    )
    table = regrid(ds, 3, MEAN | {"covered": "sum(v * 0 + 1)"})
    assert table.covered.sum() == pytest.approx(box_area(-10.5, 9.5, 0, 24), 1e-9)
    inner = table[np.isclose(table.covered, box_area(table.lat - 1.5, table.lat + 1.5, 0, 3), rtol=1e-3)]
    assert len(inner) > 40
    np.testing.assert_allclose(inner.m, smooth(inner.lat, inner.lon), atol=5e-3)


def test_the_grid_of_a_file_keeps_its_coordinates(tmp_path):
    target, ds = regular(30, -180).isel(lat=[1, 2], lon=[5, 6]), regular(9)
    target.to_netcdf(tmp_path / "target.nc")
    table = regrid(ds, tmp_path / "target.nc")
    assert regrid(ds, target.v).equals(table)
    assert table[["lat", "lon"]].values.tolist() == [[15, -15], [15, 15], [45, -15], [45, 15]]
    shares = [box_shares(ds, south, south + 30, west, west + 30) for south in (0, 30) for west in (-30, 0)]
    np.testing.assert_allclose(table.m, [np.average(ds.v, weights=each * cell_areas(ds)) for each in shares])


def test_what_cannot_be_regridded_is_refused(tmp_path):
    curvilinear(30).to_netcdf(tmp_path / "bent.nc")
    for grid, said in (
        (tmp_path / "bent.nc", "not the axes of a grid"),
        (tmp_path / "gone.nc", "gone.nc"),
        (0, "must lie between"),
        (True, "a step in degrees or a file"),
    ):
        with pytest.raises(UserError, match=rf"groupings\.to\.grid.*{said}"):
            regrid(regular(30), grid)
    with pytest.raises(UserError, match="where each cell ends"):
        regrid(triangular(20).drop_vars(["lats", "lons"]), 10)
    with pytest.raises(UserError, match="shares are weights too"):
        regrid(regular(30), 90, {"s": "std(v, ddof=1)"})
    with pytest.raises(UserError, match="both give cells shares"):
        cubetally.table(regular(30), by=["a", "b"], groupings={"a": {"grid": 10}, "b": {"grid": 20}})


def test_a_regridded_table_is_a_grid_for_others(workspace):
    (workspace.folder / "data").mkdir()
    ds, coarse = regular(6), regular(30, -180)
    ds.to_netcdf(workspace.folder / "data" / "a.nc")
    coarse.to_netcdf(workspace.folder / "coarse.nc")
    config = one_table({"from": "d", "by": ["to"], "columns": MEAN, "formats": ["parquet", "netcdf"]})
    config["groupings"] = {"to": {"grid": 30}, "further": {"grid": 45}}
    config["datasets"]["coarse"] = {"files": "coarse.nc", "attach": {"m": {"table": "t"}}}
    config["tables"] |= {
        "same": {
            "from": "t",
            "by": ["to"],
            "select": {"lat": {"min": 0}},
            "columns": {"m": "mean(m)"},
            "formats": ["netcdf"],
        },
        "whole": {"from": "t", "weights": "area", "columns": {"s": "sum(m)"}},
        "again": {"from": "t", "by": ["further"], "columns": {"s": "sum(m)"}},
        "north": {"from": "same", "by": ["further"], "columns": {"s": "sum(m)"}},
        "attached": {"from": "coarse", "by": ["lat", "lon"], "columns": {"m": "mean(m)"}},
    }
    workspace.tally(config)
    integrand = ds.v * cell_areas(ds)
    for name, part in (("whole", integrand), ("again", integrand), ("north", integrand[:15])):
        assert workspace.table(name).s.sum() == pytest.approx(float(part.sum()), 1e-12)
    attached = workspace.table("attached").eval("lon = lon % 360").sort_values(["lat", "lon"])
    np.testing.assert_array_equal(attached.m, workspace.table().m)
    for name, south in (("t", -90), ("same", 0)):
        written = xr.load_dataset(workspace.results / "tables" / f"{name}.nc")
        assert written.m.dims == ("lat", "lon") and written.lat.units == "degrees_north"
        assert written[written.lat.bounds].values.tolist() == [[low, low + 30] for low in range(south, 90, 30)]
        assert written[written.lon.bounds].values.tolist() == [[low, low + 30] for low in range(0, 360, 30)]


def test_a_table_on_the_files_grid_can_be_regridded_unless_it_has_several(workspace):
    (workspace.folder / "data").mkdir()
    ds = regular(10)
    ds.to_netcdf(workspace.folder / "data" / "a.nc")
    native = {"by": ["file", "lat", "lon"], "where": "abs(lat) > 30", "columns": MEAN}
    config = one_table(native, {"groupings": {"to": {"grid": 15}}})
    config["tables"]["over"] = {"from": "t", "by": ["to"], "columns": {"m": "mean(m)"}}
    workspace.tally(config)
    pd.testing.assert_frame_equal(workspace.table("over"), regrid(ds, 15, where="abs(lat) > 30"))
    regular(18).to_netcdf(workspace.folder / "data" / "b.nc")
    assert "several grids" in workspace.refusal(config)


def test_a_curvilinear_grid_without_corners_or_areas_is_a_doubt():
    ds, columns = curvilinear(3).isel(y=slice(15, 45), x=slice(0, 30)), MEAN | {"s": "sum(v)"}
    with pytest.warns(cubetally.DataWarning, match="half way between their centres"):
        estimated = regrid(ds.drop_vars(["lats", "lons"]), 90, columns)
    np.testing.assert_allclose(estimated, regrid(ds, 90, columns), rtol=5e-3)
