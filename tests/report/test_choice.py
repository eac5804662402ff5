"""Which figure a table gets."""

import numpy as np
import pytest

from cubetally.errors import UserError
from cubetally.report.choice import choose
from cubetally.report.measures import banded
from support.tables import column, crossed, key, table

KEYS = {
    each.name: each
    for each in (
        key("lat", np.arange(-80.0, 90, 10), axis="lat"),
        key("lon", np.arange(0.0, 360, 30), axis="lon"),
        key("azimuth", [0, 120, 240]),
        key("elevation", [20, 50]),
        key("year", [2001, 2002, 2003], "time.year"),
        key("month", np.arange(1, 13), "time.month"),
        key("level", np.arange(50, 1001, 50), units="hPa"),
        key("y", np.arange(20)),
        key("x", np.arange(12)),
        key("speed", [0.0, 5], edges=[0.0, 5, 10]),
        key("height", [0.0, 1], edges=[0.0, 1, 2]),
        key("band", ["gsm", "tv"]),
        key("model", [f"m{n}" for n in range(11)]),
        key("site", ["only"]),
        key("variable", ["pr", "tas"]),
    )
}


def chosen(by, **plot):
    keys = crossed(*(KEYS[name] for name in by.split()))
    chart = choose(table(*keys, column("m", np.ones(len(keys[0].codes) if keys else 1))), plot)
    return chart.kind, chart.x and chart.x.name, chart.y and chart.y.name, [facet.name for facet in chart.facets]


@pytest.mark.parametrize(
    ("by", "expected"),
    [
        ("", ("summary", None, None, [])),
        ("variable", ("summary", None, None, ["variable"])),
        ("site year", ("line", "year", None, [])),
        ("year month", ("line", "year+month", None, [])),
        ("band year month", ("line", "year+month", "band", [])),
        ("level variable", ("line", "level", None, ["variable"])),
        ("lat lon", ("map", "lon", "lat", [])),
        ("month lon lat", ("map", "lon", "lat", ["month"])),
        ("band elevation azimuth", ("sky", "azimuth", "elevation", ["band"])),
        ("level lat", ("heatmap", "lat", "level", [])),
        ("y x", ("heatmap", "x", "y", [])),
        ("model year", ("heatmap", "year", "model", [])),
        ("speed height", ("heatmap", "speed", "height", [])),
        ("band speed", ("histogram", "speed", "band", [])),
        ("band model", ("bars", "model", "band", [])),
    ],
)
def test_the_keys_choose(by, expected):
    assert chosen(by) == expected


@pytest.mark.parametrize(
    ("by", "plot", "expected"),
    [
        ("year month", {"x": "time.month"}, ("line", "month", "year", [])),
        ("year month", {"kind": "heatmap", "y": "year"}, ("heatmap", "month", "year", [])),
        ("band year", {"facet": ["band"]}, ("line", "year", None, ["band"])),
        ("y x", {"kind": "map", "x": "x", "y": "y"}, ("map", "x", "y", [])),
        ("level year month", {"y": "time"}, ("heatmap", "level", "year+month", [])),
        ("year", {"kind": "bars"}, ("bars", "year", None, [])),
    ],
)
def test_plot_overrides(by, plot, expected):
    assert chosen(by, **plot) == expected


@pytest.mark.parametrize(
    ("plot", "message"),
    [
        ({"x": "lon"}, r"plot\.x: unknown key 'lon'.* Known: band, year"),
        ({"x": "year", "facet": ["time"]}, "the same key"),
        ({"kind": "map"}, "needs numeric keys for lon and lat"),
        ({"kind": "heatmap", "facet": ["band"]}, "needs two keys"),
        ({"kind": "histogram", "x": "band"}, "Use 'bars'"),
        ({"facet": ["band", "year"]}, "no key for the x axis"),
    ],
)
def test_an_override_that_cannot_work(plot, message):
    with pytest.raises(UserError, match=message):
        chosen("band year", **plot)


def test_quantiles_of_one_quantity_pair_up_from_the_outside():
    expressions = {
        "p84": "quantile(v, 0.84)",
        "low": "min(v)",
        "mean": "mean(v)",
        "p16": "quantile(v, 0.16)",
        "mid": "median(v)",
        "high": "max(v)",
        "other": "max(w)",
        "doubled": "2 * min(v)",
    }
    measures = banded([column(name, [1], text) for name, text in expressions.items()])
    assert [[each.name for each in measure.columns] for measure in measures] == [
        ["mid", "low", "high", "p16", "p84"],
        ["mean"],
        ["other"],
        ["doubled"],
    ]
