import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cubetally.dataset.indexing import ABSENT, REPEATED, RowIndex
from support.pooling import lats, lons, times

PRODUCT = {"columns": {"p": "sum(v * w)"}}
MEAN = {"columns": {"m": "mean(v)"}}
ANOMALY = {"columns": {"a": "sum((v - w) ** 2)"}}
BASE = {"w": {"table": "base", "column": "m"}}
VALUES = np.arange(16.0).reshape(4, 2, 2) ** 2


@pytest.fixture
def years(archive):
    """January and February of two years."""
    for k, year in enumerate((2001, 2002)):
        grid = {"lat": lats(0.1, 0.2, dtype="f4"), "lon": lons(0, 10)}
        variable = ("time lat lon", VALUES[2 * k : 2 * k + 2])
        archive.write(f"r{k + 1}.nc", time=times(0, 31, origin=f"{year}-01-01"), **grid, v=variable)
    return archive


def from_csv(archive, text, match):
    (archive.folder / "w.csv").write_text(text)
    return {"attach": {"w": {"file": "w.csv", "match": match}}, "labels": "{run}.nc"}


@pytest.mark.parametrize(
    ("text", "match", "expected"),
    [
        ("lat,w\n0.2,1\n0.1,0\n0.3,5\n0.2,1\n", "lat", VALUES[:, 1].sum()),
        ("\ufeffLat;W\r\n0,2;0,5\r\n0,1;\r\n", "lat", VALUES[:, 1].sum() / 2),
        ("run,w\nr2,1\nr1,0\n", "run", VALUES[2:].sum()),
        ("month,lon,w\n1,0,0\n1,370,0\n2,0,1\n2,370,0\n", ["time.month", "lon"], VALUES[1::2, :, 0].sum()),
        ("time,w\n2001-01-01,1\n2001-02,0\n2002-01-01T00:00,0\n2002-02-01,0\n", "time", VALUES[0].sum()),
    ],
)
def test_a_column_of_a_csv_file(years, text, match, expected):
    assert years.ask(PRODUCT, **from_csv(years, text, match)) == {"p": [expected]}


def test_a_column_of_text_is_a_key(years):
    options = from_csv(years, "lon,w\n0,west\n10,east\n", "lon")
    expected = {"w": ["east", "west"], "m": [VALUES[..., 1].mean(), VALUES[..., 0].mean()]}
    assert years.ask({"by": ["w"], **MEAN}, **options) == expected


@pytest.mark.parametrize(
    ("text", "match", "words"),
    [
        ("lon,w\n0,1\n10,2\n0,3\n", "lon", "lines 2 and 4"),
        ("lon,w\n0,1\n10,2 km\n", "lon", "line 3"),
        ("lon,w\n0,1\n", "lon", "no match"),
        ("lon,ww\n0,1\n", "lon", "Did you mean 'ww'"),
        ("lonn,w\n0,1\n", "lonn", "Did you mean 'lon'"),
    ],
)
def test_mistakes_in_a_csv_file(years, text, match, words):
    assert words in years.refusal(PRODUCT, **from_csv(years, text, match))


@pytest.mark.parametrize(
    ("by", "axes"),
    [
        ([], (0, 1, 2, 3)),
        (["lon", "time.month", "lat"], (0,)),
        (["file"], (1, 2, 3)),
        (["time.season", "lat"], (0, 1, 3)),
        (["time"], (2, 3)),
        (["bins"], (0, 1, 2)),
        (["sets"], (1, 2, 3)),
        (["regions"], (0, 1, 2)),
    ],
)
def test_anomalies_against_a_table(years, by, axes):
    rings = {name: [[x - 1, -1], [x + 1, -1], [x + 1, 1], [x - 1, 1], [x - 1, -1]] for name, x in (("b", 0), ("a", 10))}
    features = [
        {"type": "Feature", "properties": {"id": name}, "geometry": {"type": "Polygon", "coordinates": [ring]}}
        for name, ring in rings.items()
    ]
    (years.folder / "r.json").write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    groupings = {
        "bins": {"of": "lon", "edges": [-20, -5, 5, 15]},
        "sets": {"subsets": {"late": {"time": 2002}, "early": {"time": 2001}}},
        "regions": {"shapes": "r.json", "name": "id"},
    }
    values = VALUES.reshape(2, 2, 2, 2)
    found = years.ask(ANOMALY, {"base": {"by": by, **MEAN}}, groupings, attach=BASE)
    assert found["a"] == pytest.approx([((values - values.mean(axes, keepdims=True)) ** 2).sum()])


def test_a_table_over_a_table_is_matched_on_the_same_parts_of_time(years):
    tables = {
        "monthly": {"by": ["time.year", "time.month"], "columns": {"top": "max(v)"}},
        "base": {"from": "monthly", "by": ["month"], "columns": {"m": "mean(top)"}},
    }
    normal = VALUES.reshape(2, 2, 4).max(2).mean(0)
    assert years.ask(PRODUCT, tables, attach=BASE) == {"p": [(VALUES.reshape(2, 2, 4) * normal[:, None]).sum()]}


def test_a_table_of_one_variable(years):
    attach = {"w": {"table": "base", "column": "mean"}}
    assert years.ask(ANOMALY, {"base": {"variables": ["v"]}}, attach=attach)["a"] == pytest.approx([16 * VALUES.var()])


def test_a_month_that_the_base_period_lacks(years):
    tables = {"base": {"select": {"time": "2001-01"}, "by": ["time.month"], **MEAN}}
    assert "table 'base' has no match" in years.refusal(ANOMALY, tables, attach=BASE)


def test_overlapping_subsets_give_no_one_match(years):
    groupings = {"g": {"subsets": {"all": {"lon": [0, 10]}, "west": {"lon": 0}}}}
    assert "overlap" in years.refusal(ANOMALY, {"base": {"by": ["g"], **MEAN}}, groupings, attach=BASE)


ROW = st.tuples(*[st.integers(0, 2)] * 4)


@given(st.lists(ROW), st.lists(st.tuples(*[st.integers(-1, 2)] * 4), min_size=1), st.sampled_from([3, 100, 10**7]))
def test_rows_are_found_as_in_a_list(rows, wanted, count):
    index = RowIndex(list(np.array(rows, np.intp).reshape(-1, 4).T), [count] * 4)
    wanted = [*wanted, *rows]
    expected = [{0: ABSENT, 1: rows.index(row) if row in rows else 0}.get(rows.count(row), REPEATED) for row in wanted]
    assert index.find(list(np.array(wanted).T)).tolist() == expected
