import shutil
import subprocess

import netCDF4
import numpy as np
import pytest

from cubetally.errors import UserError
from support.datasets import dataset_of, listed
from support.workspace import LATITUDE, LONGITUDE

R2 = 6371e3**2
GLOBE = 4 * np.pi * R2
BOUNDED_LAT, BOUNDED_LON = {**LATITUDE, "bounds": "lat_b"}, {**LONGITUDE, "bounds": "lon_b"}


def areas(name="v", **variables):
    return dataset_of(**variables).measures["area"](name).read().floats()


def rectangles(lat_edges, widths):
    return R2 * np.outer(np.abs(np.diff(np.sin(np.radians(lat_edges)))), np.radians(widths))


@pytest.mark.parametrize(
    "lat, edges",
    [([-90, 0, 90], [-90, -45, 45, 90]), ([80, 40, 30], [90, 60, 35, 25]), ([0, 10], [-5, 5, 15])],
)
@pytest.mark.parametrize(
    "lon, widths",
    [
        ([90, 270], [180, 180]),
        ([0, 10, 30], [10, 15, 20]),
        ([30, 10, 0], [20, 15, 10]),
        ([350, 0, 20], [10, 15, 20]),
        ([170, -180, -160], [10, 15, 20]),
        ([0, 20, 350], [15, 20, 10]),
        ([180, 270, 0, 90], [90] * 4),
        ([120, 240, 0], [120] * 3),
        ([0], [360]),
    ],
)
def test_edges_lie_midway_between_centres(lat, edges, lon, widths):
    found = areas(lat=("lat", lat, LATITUDE), lon=("lon", lon, LONGITUDE))
    np.testing.assert_allclose(found, rectangles(edges, widths), rtol=1e-13)


@pytest.mark.parametrize(
    "centre, bounds, width",
    [(0, [359, 1], 2), (0, [-1, 1], 2), (0, [1, -1], 2), (180, [1, 359], 358), (0, [0, 360], 360), (359, [359, 1], 2)],
)
def test_bounds_of_longitude(centre, bounds, width):
    found = areas(
        lat=("lat", [15.0, 60], BOUNDED_LAT),
        lat_b=("nv lat", [[-90.0, 30], [30, 91]]),
        lon=("lon", [centre], BOUNDED_LON),
        lon_b=("lon nv", [bounds]),
    )
    np.testing.assert_allclose(found, rectangles([-90, 30, 90], [width]), rtol=1e-13)


def test_unfilled_bounds_give_way_to_centres_and_zonal_means_are_bands():
    found = areas(lat=("lat", [-45.0, 45], BOUNDED_LAT), lat_b=("lat nv", np.zeros((2, 2))))
    np.testing.assert_allclose(found, [GLOBE / 2] * 2)


def test_a_grid_s_area_is_one_variable_that_reads_in_parts():
    grid = ("lon lat", np.ones((3, 2)))
    ds = dataset_of(lat=("lat", [0.0, 10], LATITUDE), lon=("lon", [0.0, 10, 30], LONGITUDE), u=grid, v=grid)
    area = ds.measures["area"]("u")
    assert area is ds.measures["area"]("v") and area.dims == ("lat", "lon")
    np.testing.assert_allclose(area.read((slice(1, 2), slice(1, 3))).data, rectangles([5, 15], [15, 20]))


def test_polygons_in_either_direction_padded_concave_and_in_radians():
    lats = [[0, 0, 90, np.nan], [90, 0, 0, 0], [0, 0, 45, 90], [np.nan] * 4, [0, 0, 0, 90]]
    lons = [[0, 90, 0, np.nan], [0, -135, 135, 135], [0, 90, 90, 0], [np.nan] * 4, [0, 60, 30, 0]]
    radians = {"units": "radian"}
    found = areas(
        clat=("cell", np.zeros(5), {**radians, "standard_name": "latitude", "bounds": "lat_b"}),
        clon=("cell", np.zeros(5), {**radians, "standard_name": "longitude", "bounds": "lon_b"}),
        lat_b=("cell nv", np.radians(lats), radians),
        lon_b=("cell nv", np.radians(lons)),
    )
    np.testing.assert_allclose(found / GLOBE, [1 / 8, 1 / 8, 1 / 8, np.nan, 1 / 24], rtol=1e-13)


def curvilinear(lat_corners, lon_corners):
    def cells(corners):
        return np.stack([corners[:-1, :-1], corners[:-1, 1:], corners[1:, 1:], corners[1:, :-1]], axis=-1)

    lats, lons = cells(lat_corners), cells(lon_corners)
    return {
        "lat": ("y x", lats.mean(axis=-1), BOUNDED_LAT),
        "lon": ("y x", lons.mean(axis=-1), BOUNDED_LON),
        "lat_b": ("y x nv", lats),
        "lon_b": ("y x nv", lons),
        "v": ("y x", np.ones(lats.shape[:2]), {"coordinates": "lat lon"}),
    }


def test_curvilinear_cells_tile_the_globe_and_small_ones_keep_their_digits():
    assert areas(**curvilinear(*np.mgrid[-90:91:10.0, -180:181:15.0])).sum() == pytest.approx(GLOBE, rel=1e-13)
    small = areas(**curvilinear(*np.meshgrid([50, 50.0001], [10, 10.0001], indexing="ij")))
    np.testing.assert_allclose(small, rectangles([50, 50.0001], [0.0001]), rtol=1e-7)


@pytest.mark.skipif(not shutil.which("cdo"), reason="CDO is not installed")
def test_curvilinear_areas_agree_with_cdo(workspace):
    y, x = np.mgrid[0:6.0, 0:7.0]
    variables = curvilinear(40 + 3 * y + 0.5 * x, 170 + 4 * x - 0.1 * y**2)
    target = workspace.folder / "areas.nc"
    subprocess.run(["cdo", "-s", "-b", "F64", "gridarea", workspace.netcdf("a.nc", **variables), target], check=True)
    with netCDF4.Dataset(target) as file:
        np.testing.assert_allclose(areas(**variables), file["cell_area"][:], rtol=1e-9)


def test_the_file_s_own_areas_come_first_and_in_square_metres():
    grid = {"lat": ("lat", [0.0, 10], LATITUDE), "lon": ("lon", [0.0], LONGITUDE)}
    ones = np.ones((2, 1))
    ds = dataset_of(
        t=("lat lon", ones, {"cell_measures": "volume: vol area: tarea"}),
        u=("lat lon", ones, {"cell_measures": "area: uarea"}),
        tarea=("lat lon", [[2], [-1]], {"units": "km2", "_FillValue": -1}),
        uarea=("lat lon", [[3.0], [4]], {"units": "m^2"}),
        **grid,
    )
    assert [listed(ds.measures["area"](name)) for name in "tu"] == [[[2e6], [None]], [[3], [4]]]
    unmentioned = areas(v=("lat lon", ones), a=("lat lon", 7 * ones, {"standard_name": "cell_area"}), **grid)
    assert unmentioned.tolist() == [[7], [7]]
    assert areas(v=("lat lon", ones), area=("lat lon", 7 * ones), **grid).tolist() == [[7], [7]]
    assert areas(v=("t lat lon", [ones]), area=("t lat lon", [ones]), **grid).shape == (2, 1)
    external = areas(v=("lat lon", ones, {"cell_measures": "area: areacella"}), **grid)
    np.testing.assert_allclose(external, rectangles([-5, 5, 15], [360]))


@pytest.mark.parametrize(
    "variables",
    [
        {"v": ("x", [1.0])},
        {"lat": ("y x", np.eye(2), LATITUDE), "lon": ("y x", np.eye(2), LONGITUDE)},
        {"lat": ("station", [0.0, 5], LATITUDE), "lon": ("station", [0.0, 5], LONGITUDE)},
        {"lat": ("station", [0.0, 5], LATITUDE)},
        {"lat": ("lat", [0.0, 5], LATITUDE), "v": ("lat x", np.eye(2))},
        {"lat": ("lat", [5.0], LATITUDE), "lon": ("lon", [0.0, 5], LONGITUDE)},
    ],
    ids=["no grid", "curvilinear", "stations", "stations without longitude", "unknown columns", "one row"],
)
def test_areas_are_never_guessed(variables):
    with pytest.raises(UserError, match=r"a\.nc.*weights: area.*attach"):
        areas(**variables)
