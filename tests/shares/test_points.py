"""Values at points, from the nearest cell or from those around."""

import numpy as np
import pytest

import cubetally
from cubetally.errors import UserError
from support.grids import curvilinear, regular, smooth, triangular, vectors
from support.workspace import one_table

RANDOM = np.random.default_rng(0)
LAT = np.append(RANDOM.uniform(-90, 90, 150), [90, -90, 1, 2, 3])
LON = np.append(RANDOM.uniform(-180, 360, 150), [7, 8, 179.99, -0.01, 0.01])
SOURCES = {"0": lambda: regular(10), "-180": lambda: regular(4, -180), "bent": curvilinear, "mesh": triangular}


@pytest.fixture
def at(tmp_path):
    def values(source, lat, lon, method, columns=None):
        rows = (f"{number:03},{y},{x}\n" for number, (y, x) in enumerate(zip(lat, lon, strict=True)))
        (tmp_path / "s.csv").write_text("id,latitude,longitude\n" + "".join(rows))
        grouping = {"points": tmp_path / "s.csv", "name": "id", "method": method}
        return cubetally.table(
            source, by="station", groupings={"station": grouping}, columns=columns or {"m": "mean(v)"}
        )

    return values


@pytest.mark.parametrize("kind", SOURCES)
def test_the_nearest_on_the_sphere(at, kind):
    ds = SOURCES[kind]()
    lat, lon = (ds[name].broadcast_like(ds.v).values.ravel() for name in ("lat", "lon"))
    closeness = vectors(LAT, LON) @ vectors(lat, lon).T
    found = at(ds, LAT, LON, "nearest", {"y": "mean(lat + 0 * v)", "x": "mean(lon + 0 * v)"})
    np.testing.assert_allclose(
        (vectors(found.y, found.x) * vectors(LAT, LON)).sum(axis=1), closeness.max(axis=1), 1e-13
    )


@pytest.mark.parametrize("west", [0, -180])
def test_bilinear_equals_scipy(at, west):
    from scipy.interpolate import interpn

    ds = regular(10, west, lambda lat, lon: np.random.default_rng(1).random((len(lat), len(lon))))
    ring = np.append(ds.lon, ds.lon[0] + 360), np.column_stack([ds.v, ds.v[:, 0]])
    places = np.column_stack([np.clip(LAT, -85, 85), (LON - ring[0][0]) % 360 + ring[0][0]])
    np.testing.assert_allclose(at(ds, LAT, LON, "bilinear").m, interpn((ds.lat, ring[0]), ring[1], places))


@pytest.mark.parametrize("source", [curvilinear, triangular])
def test_a_mesh_is_interpolated(at, source):
    np.testing.assert_allclose(at(source(), LAT, LON, "bilinear").m, smooth(LAT, LON), atol=0.07)
    inner = (np.abs(LAT) < 40) & (np.abs(LON) < 160)
    found = at(source(field=lambda lat, lon: 2 * lat - lon), LAT[inner], LON[inner], "bilinear")
    np.testing.assert_allclose(found.m, 2 * LAT[inner] - LON[inner], atol=1e-6)


def test_missing_cells_drop_out(at):
    ds = regular(10, field=lambda lat, lon: np.where((lat == 15) & (lon == 15), np.nan, lat + lon))
    found = at(ds, [7, 5], [10, 5], "bilinear", {"m": "mean(v)", "n": "count(v)"})
    assert found.m.tolist() == pytest.approx([(0.4 * 10 + 0.4 * 20 + 0.1 * 20) / 0.9, 10]) and found.n.tolist() == [
        3,
        1,
    ]


@pytest.mark.parametrize("method", ["nearest", "bilinear"])
@pytest.mark.parametrize("kind", ["axes", "corners", "centres", "mesh"])
def test_a_point_outside_gets_a_warning_and_no_row(at, method, kind):
    ds = (
        regular(10, -180)
        if kind == "axes"
        else triangular(3000)
        if kind == "mesh"
        else curvilinear(10, tilt=0).roll(x=18, roll_coords=True)
    )
    ds = ds.drop_vars(["lats", "lons"]) if kind == "centres" else ds
    inside = (abs(ds.lat) < 20) & (abs(ds.lon) < 21)
    ds = ds.isel({dim: inside.any(set(inside.dims) - {dim}) for dim in inside.dims})
    with pytest.warns(cubetally.DataWarning, match="no rows for 001.*002.*003.*outside"):
        found = at(ds, [17, 26, 0, 0], [343, 0, 27, 180], method)
    assert found.station.tolist() == ["000"] and found.m[0] == pytest.approx(smooth(15, -15), abs=0.3)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("id,lat,lon\na,95,0", "line 2.*swapped"),
        ("id,lat,lon\na,1,2\na,1,3", "line 3.*elsewhere"),
        ("id,lat,lon\na,,2", "line 2.*needs"),
        ("id,lat,lon\na,1 N,2", "line 2.*'1 N'"),
        ("id,y,x\na,1,2", "needs 'lat'"),
    ],
)
def test_bad_points_are_named(tmp_path, text, said):
    (tmp_path / "s.csv").write_text(text)
    with pytest.raises(UserError, match=said):
        cubetally.table(regular(30), by="s", groupings={"s": {"points": tmp_path / "s.csv", "name": "id"}})


def test_a_table_of_stations_can_be_attached(workspace):
    (workspace.folder / "data").mkdir()
    regular(10).to_netcdf(workspace.folder / "data" / "a.nc")
    (workspace.folder / "s.csv").write_text("id;lat;lon\na;1;2\nb;41;-8\n")
    groupings = {"groupings": {"s": {"points": "s.csv", "name": "id"}}}
    config = one_table(
        {"by": ["s"], "columns": {"m": "mean(v)"}}, groupings, attach={"m": {"table": "t"}}, rollups=["lat", "lon"]
    )
    config["tables"]["twice"] = {"by": ["s"], "columns": {"m": "mean(v + m)"}}
    workspace.tally(config)
    np.testing.assert_allclose(workspace.table("twice").m, [2 * smooth(5, 5), 2 * smooth(45, 355)])
    config["groupings"]["s"]["method"] = "bilinear"
    (workspace.folder / "s.csv").write_text("id;lat;lon\na;1;2\nb;2;3\n")
    assert "no one match" in workspace.refusal(config)


def test_scattered_sites_reach_only_so_far(at):
    sites = triangular(6).drop_vars(["lats", "lons"])
    with pytest.warns(cubetally.DataWarning, match="no rows for 001"):
        found = at(sites, [float(sites.lat[0]) + 1, 90], [float(sites.lon[0]), 0], "nearest")
    assert found.m.tolist() == [sites.v[0]]


@pytest.mark.parametrize("method", ["nearest", "bilinear"])
def test_coordinates_that_are_repeated_at_every_time(at, method):
    ds = curvilinear(10).drop_vars(["lats", "lons"])
    repeated = ds.reset_coords().expand_dims(t=3).set_coords(["lat", "lon"])
    once, thrice = (at(source, LAT[:9], LON[:9], method, {"s": "sum(v)"}) for source in (ds, repeated))
    np.testing.assert_allclose(thrice.s, 3 * once.s)
    moving = repeated.rename(t="time").assign_coords(
        lon=lambda own: own.lon.copy(data=own.lon + np.arange(3)[:, None, None])
    )
    with pytest.raises(UserError, match="stays in place"):
        at(moving, [0], [0], method)
