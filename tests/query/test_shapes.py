import json

import numpy as np
import pytest

from cubetally.config.specs import Shapes
from cubetally.errors import UserError
from cubetally.query.places.regions import load_shapes


def box(west, south, east, north):
    return [[west, south], [east, south], [east, north], [west, north], [west, south]]


def feature(name, *coordinates, kind="Polygon"):
    return {"type": "Feature", "properties": {"NAME": name}, "geometry": {"type": kind, "coordinates": coordinates}}


def collection(*features):
    return json.dumps({"type": "FeatureCollection", "features": features})


@pytest.fixture
def regions_of(tmp_path):
    def load(text, name="NAME"):
        (tmp_path / "r.geojson").write_text(text, encoding="utf-8-sig")
        return load_shapes(Shapes(str(tmp_path / "r.geojson"), name))

    return load


def names_at(regions, *points, dtype="f8"):
    lon, lat = np.array(points, dtype).astype("f8").T
    codes, members = regions.holds(lat, lon)
    return ["".join(np.array(regions.names)[members[code]]) for code in codes]


def test_overlaps_holes_outlines_and_missing_centres(regions_of):
    regions = regions_of(collection(feature("b", box(0, 0, 10, 10), box(2, 2, 4, 4)), feature("a", box(5, 5, 20, 20))))
    points = [(1, 1), (3, 3), (2, 3), (7, 7), (20, 20), (21, 20), (np.nan, 1), (1, np.nan)]
    assert names_at(regions, *points) == ["b", "", "b", "ab", "a", "", "", ""]


def test_either_convention_of_longitude(regions_of):
    regions = regions_of(collection(feature("g", box(-10, -5, 10, 5)), feature("p", box(170, -5, 190, 5))))
    assert names_at(regions, (350, 0), (-10, 0), (-175, 0), (180, 0), (-180, 0), (90, 0)) == [*"ggppp", ""]


def test_float32_centres_on_an_outline(regions_of):
    regions = regions_of(collection(feature("a", box(-0.3, 0.1, -0.1, 0.3))))
    assert names_at(regions, (359.7, 0.1), (359.9, 0.3), (-0.3, 0.3), (0, 0.3), dtype="f4") == ["a", "a", "a", ""]


def test_parts_of_one_name_are_one_region(regions_of):
    parts = feature(7, [box(0, 0, 2, 2)], [[[*corner, 9] for corner in box(1, 1, 3, 3)]], kind="MultiPolygon")
    nothing = {"type": "Feature", "properties": None, "geometry": None}
    regions = regions_of(collection(parts, feature(7, box(2, 2, 6, 6)), feature("town", 1, 1, kind="Point"), nothing))
    assert regions.names == ["7"]
    assert names_at(regions, (1.5, 1.5), (2.5, 2.5), (5, 5), (0, 5)) == ["7", "7", "7", ""]


def test_a_grid_against_a_triangle(regions_of):
    regions = regions_of(json.dumps(feature("t", [[0, 0], [40, 0], [0, 40], [0, 0]])))
    lat, lon = np.arange(50.0, -10, -5)[:, None], np.arange(-20.0, 60, 5)[None, :]
    codes, members = regions.holds(lat, lon)
    np.testing.assert_array_equal(members[codes, 0], (lat >= 0) & (lon >= 0) & (lat + lon <= 40))
    assert regions.holds(lat[:0], lon)[0].shape == (0, 16)
    codes, members = regions.holds(np.array(1.0), np.array(1.0))
    assert members[codes].tolist() == [True]


@pytest.mark.parametrize(
    "text, said",
    [
        ("PK", "not JSON"),
        ("[]", "FeatureCollection"),
        (collection(), "has none"),
        (collection(3), "feature 1"),
        (collection(feature("a", [[0, 0], [1, "x"], [2, 2]])), "feature 1"),
        (collection(feature("a", box(4e5, 5e6, 5e5, 6e6))), "degrees"),
        (collection(feature(None, box(0, 0, 1, 1))), "empty"),
        (collection(feature("a", box(0, 0, 1, 1))).replace("NAME", "name"), "Did you mean 'name'"),
    ],
)
def test_bad_shapes_are_explained(regions_of, text, said):
    with pytest.raises(UserError, match=rf"r\.geojson.*{said}"):
        regions_of(text)


def test_an_absent_file(tmp_path):
    with pytest.raises(UserError, match=r"gone\.geojson.*No such file"):
        load_shapes(Shapes(str(tmp_path / "gone.geojson"), "NAME"))
