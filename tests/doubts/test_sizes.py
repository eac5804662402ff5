"""The areas of cells whose corners are corrupt, absent, or given as nodes."""

import numpy as np
import pytest

import cubetally
from cubetally import DataWarning
from cubetally.cf.areas import Areas
from cubetally.cf.geometry import EARTH_RADIUS, polygon_areas
from cubetally.cf.groups import GroupView
from cubetally.cf.roles import Roles
from cubetally.config.specs import Reading
from support.datasets import dataset_of, source_of
from support.workspace import LATITUDE, LONGITUDE

pytestmark = pytest.mark.filterwarnings("error::cubetally.DataWarning")


def mean(path):
    return cubetally.table(path, weights="area", columns={"m": "mean(v)"}).m[0]


def curvilinear(workspace, damage, gap=False):
    lon, lat = np.meshgrid(np.arange(20.0, 30), np.arange(-2.0, 3))
    corners, values = lon[..., None] + [-0.5, 0.5, 0.5, -0.5], lon.copy()
    corners[2, 3, damage] = 150
    values[2, 3] = np.nan if gap else 23
    return workspace.netcdf(
        "a.nc",
        lat=("y x", lat, {**LATITUDE, "bounds": "lat_v"}),
        lon=("y x", lon, {**LONGITUDE, "bounds": "lon_v"}),
        lat_v=("y x n", lat[..., None] + [-0.5, -0.5, 0.5, 0.5]),
        lon_v=("y x n", corners),
        v=("y x", values, {"coordinates": "lat lon"}),
    )


@pytest.mark.parametrize("damage", [[0], [1, 2], [0, 1, 2], [0, 1, 2, 3]])
def test_a_cell_with_corrupt_corners_has_the_area_of_its_neighbours(workspace, damage):
    with pytest.warns(DataWarning, match=r"'lon_v' put the corners of 1 cell far from the centre, first at y 2, x 3"):
        assert mean(curvilinear(workspace, damage)) == pytest.approx(24.5, rel=1e-6)


def test_corrupt_corners_on_land_give_no_warning(workspace):
    assert mean(curvilinear(workspace, [0], gap=True)) == pytest.approx((24.5 * 50 - 23) / 49, rel=1e-5)


def test_a_rerun_repeats_what_was_found_in_the_values(workspace):
    curvilinear(workspace, [0])
    for columns in ({"m": "mean(v)"}, {"again": "mean(v)"}):
        workspace.ask({"weights": "area", "columns": columns})
        (warning,) = workspace.warnings()
        assert warning.startswith("data/a.nc: 'lat_v'")


def test_bounds_that_miss_their_values_and_gaps_in_an_axis(workspace):
    lon, v = np.array([0.0, 10, 20, 30]), ("lat lon", [[8.0, 0, 0, 0]] * 2)
    bounds = np.c_[lon - 5, lon + 5]
    bounds[0, 0] = -100
    grid = {"lat": ("lat", [0.0, 10], LATITUDE), "lon": ("lon", lon, LONGITUDE)}
    with pytest.warns(DataWarning, match="'lon_bnds' does not fit 1 value of 'lon'"):
        assert mean(workspace.netcdf("a.nc", **grid, lon_bnds=("lon n", bounds), v=v)) == pytest.approx(2)
    grid["lon"] = ("lon", [0.0, 10, 100, 110], LONGITUDE)
    with pytest.warns(DataWarning, match="'lon' has a gap"):
        assert mean(workspace.netcdf("b.nc", **grid, v=v)) == pytest.approx(2)


def test_an_area_that_is_one_by_name_only(workspace):
    with pytest.warns(DataWarning, match="though its units are '%'"):
        assert mean(workspace.netcdf("a.nc", area=("x", [25.0, 75], {"units": "%"}), v=("x", [4.0, 0]))) == 1


def test_a_rotated_grid_gets_its_areas_and_corners_from_its_axes():
    rlat, rlon = np.array([0.0, 1, 2]), np.array([-1.0, 0])
    pole = {"grid_north_pole_latitude": 39.25, "grid_north_pole_longitude": -162.0}
    variables = {
        "rlat": ("rlat", rlat, {"standard_name": "grid_latitude", "units": "degrees"}),
        "rlon": ("rlon", rlon, {"standard_name": "grid_longitude", "units": "degrees"}),
        "lat": ("rlat rlon", np.zeros((3, 2)), LATITUDE),
        "lon": ("rlat rlon", np.zeros((3, 2)), LONGITUDE),
        "pole": ("", 0, {"grid_mapping_name": "rotated_latitude_longitude", **pole}),
        "v": ("rlat rlon", np.ones((3, 2)), {"coordinates": "lat lon", "grid_mapping": "pole"}),
    }
    ds, view = dataset_of(**variables), GroupView(source_of(variables), Reading())
    bands = EARTH_RADIUS**2 * np.radians(1) * np.diff(np.sin(np.radians([-0.5, 0.5, 1.5, 2.5])))
    np.testing.assert_allclose(ds.measures["area"]("v").read().data, np.c_[bands, bands])
    lats, lons = Areas(ds, view, Roles(view, Reading())).corners(ds.variables["lat"], ds.variables["lon"])
    np.testing.assert_allclose(polygon_areas(lats, lons), np.c_[bands, bands], rtol=1e-4)
    np.testing.assert_allclose([lats[0, 1].mean(), lons[0, 1].mean()], [50.75, 18], atol=0.01)  # EURO-CORDEX's origin


def test_the_faces_of_a_cubed_sphere_get_their_areas_from_its_nodes():
    def faces(steps):
        a, b = np.meshgrid(steps, steps)
        points = np.array([np.roll([sign + 0 * a, a, b], turn, 0) for sign in (1, -1) for turn in range(3)])
        x, y, z = np.moveaxis(points, 1, 0)
        return np.degrees(np.arctan2(z, np.hypot(x, y))), np.degrees(np.arctan2(y, x))

    (lats, lons), (node_lats, node_lons) = faces([-0.5, 0.5]), faces([-1.0, 0, 1])
    ds = dataset_of(
        lats=("nf Y X", lats, LATITUDE),
        lons=("nf Y X", lons, LONGITUDE),
        corner_lats=("nf YC XC", node_lats, LATITUDE),
        corner_lons=("nf YC XC", node_lons, LONGITUDE),
        v=("nf Y X", lats, {"coordinates": "lons lats"}),
    )
    np.testing.assert_allclose(ds.measures["area"]("v").read().data, 4 * np.pi * EARTH_RADIUS**2 / 24)


@pytest.mark.parametrize("rows", [2, 4])
def test_bounds_that_hold_none_of_their_values(workspace, rows):
    lat = 20.0 * np.arange(rows)
    grid = {"lat": ("lat", lat, LATITUDE), "v": ("lat", lat)}
    with pytest.warns(DataWarning, match=f"'lat_bnds' does not fit {rows} values of 'lat'"):
        found = mean(workspace.netcdf("a.nc", **grid, lat_bnds=("lat n", lat[:, None] + [5, 25])))
    assert found == pytest.approx(np.average(lat, weights=np.cos(np.radians(lat))))
    at_an_end = mean(workspace.netcdf("b.nc", **grid, lat_bnds=("lat n", lat[:, None] + [0, 20])))
    assert at_an_end == pytest.approx(np.average(lat, weights=np.cos(np.radians(lat + 10))))
