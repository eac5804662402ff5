"""Regions by the fraction of each cell inside, and the files that hold them."""

import numpy as np
import pytest
import shapely

import cubetally
from cubetally.errors import UserError
from support.grids import box, box_area, curvilinear, regular, smooth, triangular, write_regions
from support.workspace import one_table

AREA = {"weights": "area", "columns": {"a": "sum(v * 0 + 1)"}}


def by_region(source, grouping, by=(), **keys):
    return cubetally.table(source, by=["region", *by], groupings={"region": grouping}, **keys)


def star(lon, lat, radius, seed):
    turn = np.linspace(0, 2 * np.pi, 40, endpoint=False)
    reach = radius * np.random.default_rng(seed).uniform(0.5, 1, 40)
    return np.column_stack([lon + reach * np.cos(turn), lat + reach * np.sin(turn)])


@pytest.mark.parametrize("lat", [0, -55, 75])
def test_equals_exactextract(tmp_path, lat):
    """exactextract measures on a plane. With sin(lat) as its y, that has the areas of the sphere."""
    exactextract = pytest.importorskip("exactextract")
    import xarray as xr
    from exactextract.raster import NumPyRasterSource

    outline = shapely.Polygon(star(10, lat, 12, 1), [star(11, lat, 3, 2)])
    grouping = write_regions(tmp_path / "r.json", r=shapely.geometry.mapping(outline)["coordinates"])
    edges = np.degrees(np.arcsin(np.linspace(1, -1, 201)))
    ds = regular(1, -180).isel(lat=np.zeros(200, int))
    ds = ds.assign_coords(lat=("lat", (edges[1:] + edges[:-1]) / 2, ds.lat.attrs | {"bounds": "ends"}))
    ds["ends"] = (("lat", "nv"), np.column_stack([edges[:-1], edges[1:]]))
    found = by_region(ds, grouping, ["lat", "lon"], columns={"share": "sum(v * 0 + 1)"})
    found = xr.DataArray.from_series(found.set_index(["lat", "lon"]).share).reindex_like(ds, fill_value=0).fillna(0)

    flat = shapely.transform(outline.segmentize(0.005), lambda x, y: (x, np.sin(np.radians(y))), interleaved=False)
    feature = {"type": "Feature", "properties": {}, "geometry": shapely.geometry.mapping(flat)}
    raster = NumPyRasterSource(ds.v.values, -180, -1, 180, 1)
    (answer,) = exactextract.exact_extract(raster, feature, ["cell_id", "coverage"])
    expected = np.zeros(ds.v.shape)
    expected.flat[answer["properties"]["cell_id"]] = answer["properties"]["coverage"]
    assert ((expected > 0) & (expected < 1)).sum() > 50
    np.testing.assert_allclose(found, expected, atol=2e-5)


@pytest.mark.parametrize(
    "source",
    [lambda: regular(4), lambda: regular(5, -182.5), curvilinear, triangular],
    ids=["0", "-180", "bent", "mesh"],
)
def test_every_region_has_its_own_area(tmp_path, source):
    boxes = {
        "arctic": (80.5, 90, -180, 180),
        "date line": (-3.25, 22.5, 171, 193),
        "greenwich": (40, 51, -9.5, 7),
        "islet": (10.1, 10.3, 20.6, 20.9),
        "south wedge": (-90, -70, 300, 340),
        "world": (-90, 90, 0, 360),
    }
    rings = {name: [box(*ends)] for name, ends in boxes.items()} | {
        "yard": [box(0, 30, 0, 30)[::-1], box(7, 19, 5, 21)]
    }
    table = by_region(source(), write_regions(tmp_path / "r.json", **rings), **AREA)
    expected = [*(box_area(*ends) for ends in boxes.values()), box_area(0, 30, 0, 30) - box_area(7, 19, 5, 21)]
    np.testing.assert_allclose(table.a, expected, rtol=5e-5)


def write_vector(path, crs, layer=None, **polygons):
    pyogrio = pytest.importorskip("pyogrio")
    geometries, names = shapely.to_wkb(list(polygons.values())), np.array(list(polygons), object)
    pyogrio.raw.write(path, geometries, [names], ["N"], crs=crs, geometry_type="Polygon", layer=layer)
    return {"shapes": str(path), "name": "N", "cells": "fraction"}


@pytest.mark.parametrize("suffix", ["shp", "gpkg", "geojson"])
@pytest.mark.parametrize(
    ("crs", "x", "y"),
    [("EPSG:3035", 4e6, 3e6), ("EPSG:6931", 1e5, -2e5), ("EPSG:6932", 6e5, 6e5), ("EPSG:6931", 0, 3e6)],
    ids=["europe", "round a pole", "corner at a pole", "date line"],
)
def test_a_square_on_an_equal_area_map(tmp_path, suffix, crs, x, y):
    square = shapely.box(x - 6e5, y - 6e5, x + 6e5, y + 6e5) - shapely.box(x - 3e5, y - 3e5, x + 3e5, y + 3e5)
    grouping, ds = write_vector(tmp_path / f"r.{suffix}", crs, Rhône=square), regular(1)
    table = by_region(ds, grouping, **AREA)
    assert table.region.tolist() == ["Rhône"] and table.a[0] == pytest.approx(square.area, 0.01)  # on an ellipsoid

    transformer = pytest.importorskip("pyproj").Transformer.from_crs("EPSG:4326", crs, always_xy=True)
    inside = shapely.contains_xy(square, *transformer.transform(*np.meshgrid(ds.lon, ds.lat)))
    table = by_region(ds, grouping | {"cells": "centre"}, columns={"n": "count(v)", "m": "mean(v)"})
    assert table.n[0] == inside.sum() and table.m[0] == pytest.approx(ds.v.values[inside].mean())


def test_features_of_one_name_count_a_place_once(tmp_path):
    path = tmp_path / "r.json"
    grouping = write_regions(path, a=[box(0, 10, 0, 10)], b=[box(0, 10, 5, 15)])
    path.write_text(path.read_text().replace('"b"', '"a"'))
    assert by_region(regular(4), grouping, **AREA).a[0] == pytest.approx(box_area(0, 10, 0, 15))


def test_a_side_file_is_part_of_a_shapefile(workspace):
    (workspace.folder / "data").mkdir()
    regular(10).to_netcdf(workspace.folder / "data" / "a.nc")
    square = shapely.box(1, 1, 9, 9)
    grouping = write_vector(workspace.folder / "r.shp", "EPSG:4326", old=square)
    config = one_table({"by": ["region"], "columns": {"m": "mean(v)"}}, {"groupings": {"region": grouping}})
    workspace.tally(config)
    write_vector(workspace.folder / "other.shp", "EPSG:4326", new=square)
    (workspace.folder / "other.dbf").replace(workspace.folder / "r.dbf")
    (workspace.folder / "r.prj").unlink()
    workspace.tally(config)
    assert workspace.table().values.tolist() == [["new", pytest.approx(smooth(5, 5))]]
    assert "does not say what its projection is" in workspace.warnings()[0]


def test_unusable_files_are_explained(tmp_path):
    def refused(grouping, said):
        with pytest.raises(UserError, match=said):
            by_region(regular(30), grouping)

    metres = write_vector(tmp_path / "r.shp", "EPSG:3035", a=shapely.box(4e6, 3e6, 5e6, 4e6))
    refused(metres | {"name": "n"}, r"r\.shp.*'N'")
    (tmp_path / "r.prj").unlink()
    refused(metres, r"not degrees.*\.prj")
    (tmp_path / "r.dbf").unlink()
    refused(metres, r"\.dbf")
    (tmp_path / "r.shp").write_text("nothing")
    refused(metres, r"r\.shp: cannot read")
    for layer in ("one", "two"):
        layers = write_vector(tmp_path / "r.gpkg", "EPSG:4326", layer, a=shapely.box(0, 0, 1, 1))
    refused(layers, "layers one.* two")


def test_corners_that_a_curvilinear_grid_lacks_are_a_doubt(tmp_path):
    ds, columns = curvilinear(3).isel(y=slice(15, 45), x=slice(0, 30)), {"m": "mean(v)", "cells": "sum(v * 0 + 1)"}
    grouping = write_regions(tmp_path / "r.json", r=[box(-40, -20, 30, 65)])
    with pytest.warns(cubetally.DataWarning, match="half way between their centres"):
        estimated = by_region(ds.drop_vars(["lats", "lons"]), grouping, columns=columns)
    np.testing.assert_allclose(estimated[[*columns]], by_region(ds, grouping, columns=columns)[[*columns]], rtol=1e-3)
    with pytest.raises(UserError, match="where each cell ends"):
        by_region(triangular(20).drop_vars(["lats", "lons"]), grouping)
