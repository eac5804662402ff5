"""Which axes and coordinates a variable is bound to, where its file leaves room for a guess."""

import h5py
import numpy as np
import pytest
import zarr

import cubetally
from cubetally import DataWarning, UserError
from support.datasets import characters
from support.workspace import LATITUDE, LONGITUDE, days_since, one_table

pytestmark = pytest.mark.filterwarnings("error::cubetally.DataWarning")
MEAN = {"m": "mean(v)"}
TROPICS = {"lat": {"min": -23.5, "max": 23.5}}


def means(path, **keywords):
    return cubetally.table(path, columns=MEAN, **keywords).m.tolist()


@pytest.fixture(params=["zarr 2", "zarr 3", "hdf5"])
def unnamed(request, workspace):
    """Time and azimuth are both 4 long, and `v` counts along azimuth, plus 10 at the second frequency."""
    arrays = {"time": np.arange(4), "frequency": np.array([6.0, 10]), "azimuth": np.arange(4) * 90}
    arrays["v"] = np.zeros((4, 2, 4)) + np.arange(4) + np.array([[0], [10]])
    (folder := workspace.folder / "data").mkdir()
    if request.param == "hdf5":
        with h5py.File(folder / "a.nc", "w") as file:
            file.update(arrays)
    else:
        group = zarr.open_group(folder / "a.zarr", mode="w", zarr_format=int(request.param[-1]))
        for name, values in arrays.items():
            group.create_array(name, data=values)
    return folder


def test_unnamed_axes_are_bound_by_length_only_where_that_is_certain(unnamed):
    assert means(unnamed, by="frequency") == [1.5, 11.5]
    assert len(cubetally.table(unnamed)) == 4
    for keywords in ({"by": "azimuth"}, {"select": {"azimuth": 90}}, {"where": "azimuth > 0"}):
        with pytest.raises(UserError, match=r"a\.(nc|zarr): the axes of 'azimuth'.*`dims`"):
            means(unnamed, **keywords)


def test_an_unnamed_array_that_fits_no_axis_is_not_crossed_with_the_data(workspace):
    group = zarr.open_group(path := workspace.folder / "a.zarr", mode="w")
    group.create_array("v", data=np.ones((3, 2)))
    group.create_array("edges", data=np.arange(4))
    assert cubetally.table(path)["mean"].tolist() == [1.5, 1]
    with pytest.raises(UserError, match="'edges' have no names, and by their lengths it fits none"):
        means(path, by="edges")


def test_dims_name_the_axes_also_of_a_converted_store(unnamed, workspace):
    table = {"by": ["azimuth"], "select": {"frequency": 10}, "columns": MEAN}
    dims = ["time", "frequency", "azimuth"]
    assert workspace.ask(table, dims=dims).m.tolist() == [10, 11, 12, 13]
    assert cubetally.open_dataset(workspace.results, "d").v.dims == tuple(dims)
    assert "order" in workspace.refusal(one_table(table, dims=["frequency", "time", "azimuth"]))


@pytest.mark.parametrize("names", ["Ydim Xdim", "lat lon"])
def test_listed_coordinates_beat_placeholder_axes(workspace, names):
    lats = np.array([[[-20.0, -20], [20, 20]], [[60, 70], [70, 60]]])
    y, x = names.split()
    dims = f"nf {names}"
    path = workspace.netcdf(
        "a.nc",
        **{y: (y, [-20.0, 20], LATITUDE), x: (x, [330.0, 20], LONGITUDE)},
        lats=(dims, lats, LATITUDE),
        lons=(dims, lats + 100, LONGITUDE),
        v=(dims, np.where(abs(lats) < 30, 300.0, 250), {"coordinates": "lons lats"}),
    )
    assert means(path, select=TROPICS) == [300]
    assert means(path, select=TROPICS, lat=y) == [275]
    with pytest.raises(UserError, match=r"lat: unknown variable 'latz'"):
        means(path, lat="latz")


def test_nominal_axes_without_the_true_positions(workspace):
    path = workspace.netcdf(
        "a.nc", yh=("yh", [0.0, 80], LATITUDE), v=("yh", [1.0, 2], {"coordinates": "geolon geolat"})
    )
    with pytest.warns(DataWarning, match="`lat: yh`"):
        means(path, select=TROPICS)
    assert means(path, select=TROPICS, lat="yh") == [1] and means(path) == [1.5]


def test_radians_without_units(workspace):
    lat, lon = np.radians([[-80.0, 0, 10, 80], [10, 100, 200, 350]])
    path = workspace.netcdf("a.nc", latCell=("n", lat), lonCell=("n", lon), v=("n", [0.0, 28, 28, 0]))
    assert means(path) == [14]
    with pytest.raises(UserError, match=r"'latCell' has no units.*attributes"):
        means(path, select=TROPICS)
    assert means(path, select=TROPICS, attributes={"latCell": {"units": "radians"}}) == [28]
    assert means(workspace.netcdf("b.nc", lat=("lat", [0.25, 0.75]), v=("lat", [1.0, 2])), by="lat") == [1, 2]


def test_latitudes_beyond_the_poles(workspace):
    path = workspace.netcdf("a.nc", lat=("n", [-200.0, -40, 10], LATITUDE), v=("n", [9.0, 1, 2]))
    with pytest.warns(DataWarning, match="beyond the poles.*missing_values"):
        means(path, select={"lat": {"max": 0}})
    assert means(path, select={"lat": {"max": 0}}, missing_values={"lat": -200}) == [1]


def test_the_nodes_of_a_mesh_are_not_crossed_with_its_faces(workspace):
    path = workspace.netcdf(
        "a.nc",
        mesh=("", 0, {"topology_dimension": 2, "node_coordinates": "node_y"}),
        node_y=("node", [0.0, 10, 50], LATITUDE),
        time=("time", [0.0], days_since()),
        v=("time face", [[1.0, 3]], {"mesh": "mesh", "location": "face"}),
        height=("time node", [[1.0, 2, 3]]),
        series=("time", [5.0]),
    )
    for keywords in ({"by": "lat"}, {"where": "lat < 20"}):
        with pytest.raises(UserError, match="'node_y' lies along 'node' but 'v' along 'face'"):
            means(path, **keywords)
    with pytest.warns(DataWarning, match="selection is not applied"):
        cubetally.table(path, select=TROPICS, columns={**MEAN, "h": "mean(height)"})
    assert cubetally.table(path, by="lat", columns={"a": "mean(height - series)"}).a.tolist() == [-4, -3, -2]


def test_names_stored_letters_first(workspace):
    names = characters(["oslo", "rome", "lima"], 4).T
    path = workspace.netcdf("a.nc", town=("nchar station", names), v=("station", [1.0, 2, 3]))
    assert means(path, by="town") == [3, 1, 2]
    path = workspace.netcdf("b.nc", town=("four station", names), v=("station", [1.0, 2, 3]))
    with pytest.warns(DataWarning, match="letters of 'town'"):
        assert means(path, by="town") == [3, 1, 2]
    assert means(path, by="town", rename={"four": "strlen"}) == [3, 1, 2]


def test_a_forecast_is_named_when_its_start_serves_as_the_time(workspace):
    hours = {"units": "hours since 2001-01-01"}
    truth = workspace.netcdf("truth.nc", time=("time", [0.0, 12], hours), t=("time", [1.0, 5]))

    def forecast(name, valid):
        return workspace.netcdf(
            name,
            time=("", 0.0, {**hours, "standard_name": "forecast_reference_time"}),
            valid_time=("step", valid, {**hours, "standard_name": "time"}),
            v=("step", [1.0, 5][: len(valid)], {"coordinates": "time valid_time"}),
        )

    path = forecast("a.nc", [0.0, 12])
    errors = {"by": "step", "columns": {"e": "mean(v - t)"}, "attach": {"t": {"file": truth}}}
    with pytest.warns(DataWarning, match="`time: valid_time`"):
        cubetally.table(path, **errors)
    assert cubetally.table(path, time="valid_time", **errors).e.tolist() == [0, 0]
    assert means(path) == means(path, by="time.hour", time="time") == [3]
    assert means(forecast("analysis.nc", [0.0]), by="time.hour") == [1]


@pytest.mark.parametrize(
    ("other", "differs"), [([2.5, 7.5, 12.5], True), ([0.0, 5, 10], True), ([10.0, 20, 30], False)]
)
def test_a_map_of_files_on_different_grids(workspace, other, differs):
    for name, lat in (("a", [0.0, 10, 20]), ("b", other)):
        workspace.netcdf(f"{name}.nc", lat=("lat", lat, LATITUDE), v=("lat", np.ones(3)))
    files = {"source": workspace.folder / "data", "labels": "{model}.nc", "columns": MEAN}
    assert len(cubetally.table(by=["model", "lat"], **files)) == 6
    if differs:
        with pytest.warns(DataWarning, match=r"a\.nc: its 'lat' is of another grid than that of .*b\.nc"):
            cubetally.table(by="lat", **files)
    else:
        assert cubetally.table(by="lat", **files).lat.tolist() == [0, 10, 20, 30]
