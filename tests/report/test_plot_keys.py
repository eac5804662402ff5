"""Maps, scales, bands and the keys of `plot` that adjust them."""

from dataclasses import replace

import numpy as np
import pytest
from matplotlib.collections import LineCollection

from cubetally.config.loading import load_settings
from cubetally.errors import UserError
from cubetally.report.coastlines import coastlines
from support import grids
from support.figures import HIGHEST, LOWEST, colour_at, figure_in, figure_of, hatched, held, words
from support.tables import column, crossed, key, stamp

CAPES = {"Agulhas": (20.0, -34.83), "Comorin": (77.54, 8.08), "San Lucas": (-109.9, 22.88), "Reinga": (172.68, -34.42)}


def globe(west=0):
    return crossed(
        key("lat", np.arange(-75.0, 90, 30), axis="lat"), key("lon", np.arange(15.0, 360, 30) + west, axis="lon")
    )


def shores(axes):
    lines = [line for each in axes.collections if isinstance(each, LineCollection) for line in each.get_segments()]
    return np.concatenate([np.zeros((0, 2)), *lines])


def distance(points, place):
    return np.hypot(*(points - place).T).min()


def tick_labels(axis):
    low, high = axis.get_view_interval()
    return [tick.label1.get_text() for tick in axis.get_major_ticks() if low <= tick.get_loc() <= high]


def with_interval(name, middle, units="K"):
    ends = (column(f"{name}_{end}", np.add(middle, by), units=units) for end, by in (("low", -1.0), ("high", 2.0)))
    return [column(name, middle, units=units), *(replace(end, interval_of=name, level=0.68) for end in ends)]


@pytest.mark.parametrize("west", [0, -180])
def test_coastlines_and_ticks_follow_the_maps_longitudes(west):
    lat, lon = globe(west)
    axes = figure_of(lat, lon, column("t", held(lat) + 100)).axes[0]
    for east, north in CAPES.values():
        assert distance(shores(axes), ((east - west) % 360 + west, north)) < 1
    assert distance(shores(axes), (-140 % 360 + 2 * west, 35)) > 10  # open Pacific
    ticks = dict(zip(axes.get_xticks(), (label.get_text() for label in axes.get_xticklabels()), strict=True))
    assert (ticks[240 + 2 * west], ticks[60], ticks[180], ticks[0]) == ("120°W", "60°E", "180°", "0°")
    assert {"60°S", "0°", "60°N"} <= set(tick_labels(axes.yaxis))


@pytest.mark.parametrize("cape", CAPES)
@pytest.mark.parametrize(("reach", "error"), [(2, 0.1), (20, 0.3)])
def test_smaller_maps_have_finer_coastlines(cape, reach, error):
    east, north = CAPES[cape]
    lines = coastlines((east - reach, east + reach), (north - reach, north + reach))
    assert distance(np.concatenate(lines), CAPES[cape]) < error


def test_the_cuts_in_the_polygons_are_no_coasts():
    for line in coastlines((0, 360), (-90, 90)):
        assert line[:, 1].min() > -86
        assert not ((line[1:, 0] == 180) & (line[:-1, 0] == 180)).any()


def test_a_curvilinear_grid_has_coastlines_along_its_own_axes(workspace):
    from scipy.spatial.transform import Rotation

    (workspace.folder / "data").mkdir(exist_ok=True)
    grids.curvilinear(step=3).to_netcdf(workspace.folder / "data/a.nc")
    tables = {"t": {"by": ["x", "y"], "columns": {"v": "mean(v)"}}}
    workspace.tally(config := {"datasets": {"d": {"files": "data", "convert": False}}, "tables": tables})
    axes = figure_in(workspace, "t", config).axes[0]
    untilted = Rotation.from_euler("yz", [37, 11], degrees=True).inv()
    for east, north in CAPES.values():
        lat, lon = grids.angles(untilted.apply(grids.vectors(north, east)))
        assert distance(shores(axes), (lon % 360 / 3 - 0.5, (lat + 90) / 3 - 0.5)) < 0.3
    assert max(np.abs(np.diff(line[:, 0])).max() for line in axes.collections[0].get_segments()) < 60  # the seam


def test_a_period_is_named_no_finer_than_it_is():
    for period, month, name in (("yearly", 1, "2001"), ("yearly", 10, "2001-10"), ("monthly", 1, "2001-01")):
        time = key("time", [stamp(2001, month)], kind="time", period=period)
        assert f"m = mean(v), {name}" in words(figure_of(*crossed(time, key("k", [1, 2])), column("m", [1, 2])))


def test_only_the_earth_has_coastlines():
    lat, lon = globe()
    assert not len(shores(figure_of(lat, lon, column("t", held(lat)), coastlines=False).axes[0]))
    y, x = crossed(key("y", [0.0, 50]), key("x", [0.0, 50]))
    assert not len(shores(figure_of(y, x, column("t", held(y)), kind="map", x="x", y="y").axes[0]))


def test_limits_may_count_longitudes_the_other_way():
    lat, lon = globe()
    values = column("t", 1.0 * (held(lon) == 225))
    axes = figure_of(lat, lon, values, x_limits={"min": -180, "max": 180}, y_limits={"max": 30}).axes[0]
    assert (axes.get_xlim(), axes.get_ylim()) == ((-180, 180), (-90, 30))
    assert (colour_at(axes, -135, -45), colour_at(axes, 80, -35)) == (HIGHEST, LOWEST)


@pytest.mark.parametrize(
    ("expression", "ends", "plot", "expected"),
    [
        ("10 * slope(v, time)", (1, 3), {}, (-3, 3, "RdBu_r")),
        ("mean(v - w)", (-0.1, 3), {}, (-3, 3, "RdBu_r")),
        ("mean(v) - mean(w)", (-3, -1), {}, (-3, 3, "RdBu_r")),
        ("mean(v - w)", (1, 3), {}, (1, 3, "viridis")),
        ("mean(v - 273.15)", (-2, 30), {}, (-2, 30, "viridis")),
        ("corr(v, w)**2", (0, 1), {}, (0, 1, "viridis")),
        ("slope(v, w)", (1, 3), {"limits": {"min": 0}}, (0, 3, "viridis")),
        ("slope(v, w)", (1, 3), {"limits": {"min": -1, "max": 4}, "colormap": "BrBG"}, (-1, 4, "BrBG")),
        ("mean(v)", (1, 3), {"limits": {"min": 10}, "log": True}, (10, 15, "viridis")),
    ],
)
def test_signed_values_are_centred_on_zero(expression, ends, plot, expected):
    values = column("m", np.linspace(*ends, 24), expression)
    (image,) = (
        figure_of(*crossed(key("a", np.arange(12)), key("b", [0, 1])), values, kind="heatmap", **plot).axes[0].images
    )
    assert (*image.get_clim(), image.get_cmap().name) == expected
    assert expected[2] == "viridis" or image.norm(0) == 0.5


def test_hatching_covers_the_cells_that_have_a_value_and_meet_the_condition():
    lat, lon = globe()
    random = np.random.default_rng(0)
    p, trend = random.choice([0, 0.05, 0.06, np.nan], 72), random.choice([1, 2, 3, np.nan], 72)
    figure = figure_of(lat, lon, column("trend", trend), column("p", p), hatch={"column": "p", "max": 0.05}, log=True)
    (axes,) = (axes for axes in figure.axes if axes.images)
    found = [hatched(axes, *point) for point in zip(held(lon), held(lat), strict=True)]
    assert found == ((p <= 0.05) & ~np.isnan(trend)).tolist()
    assert "Hatched: p ≤ 0.05. Grey: no value." in words(figure)


def test_scattered_points_are_ringed_instead():
    north, east = np.random.default_rng(0).uniform(0, 60, (2, 40))
    keys = key("lat", north, axis="lat"), key("lon", east, axis="lon")
    figure = figure_of(*keys, column("t", east), column("n", north), hatch={"column": "n", "min": 30})
    assert figure.axes[0].collections[1].get_offsets()[:, 1].tolist() == north[north >= 30].tolist()
    assert "Ringed: n ≥ 30." in words(figure)


def test_an_interval_is_a_band_a_whisker_or_a_remark():
    (axes,) = (figure := figure_of(key("hour", [0, 1]), *with_interval("m", [5, 6]), columns=["m"])).axes
    outline = {tuple(point) for point in axes.collections[0].get_paths()[0].vertices.tolist()}
    assert outline == {(0, 4), (1, 5), (0, 7), (1, 8)} and " 68% interval" in words(figure)
    (axes,) = figure_of(key("station", ["a", "b"]), *with_interval("m", [5, 6])).axes
    assert [line[:, 0].tolist() for line in axes.collections[0].get_segments()] == [[4, 7], [5, 8]]
    assert "68% interval: 4 to 7" in words(figure_of(*with_interval("m", [5])))
    assert sum(bool(axes.images) for axes in figure_of(*globe(), *with_interval("m", np.ones(72))).axes) == 1


def test_columns_of_one_unit_share_a_panel_or_a_colour_scale():
    columns = *with_interval("a", [1, 2]), column("rain", [5, 6], units="mm"), *with_interval("b", [3, 4])
    figure = figure_of(key("hour", [0, 1]), *columns, together=True)
    assert [[line.get_ydata().tolist() for line in axes.lines] for axes in figure.axes] == [[[1, 2], [3, 4]], [[5, 6]]]
    assert [axes.get_ylabel() for axes in figure.axes] == ["K", "rain (mm)"]
    assert len({line.get_color() for line in figure.legends[0].get_lines()}) == 3
    maps = figure_of(*globe(), column("a", np.full(72, 1.0)), column("b", np.full(72, 4.0)), together=True)
    assert [axes.images[0].get_clim() for axes in maps.axes if axes.images] == [(1, 4), (1, 4)]


def test_titles_are_names_and_a_formula_is_whole_or_absent():
    long = column("bias", [1, 2], f"mean({' + '.join(['temperature'] * 12)})")
    named = replace(column("t", [1, 2], units="K"), long_name="Air temperature")
    hours = key("hour", [0, 1])
    assert [axes.get_title("left") for axes in figure_of(hours, long, named).axes] == ["bias", "Air temperature"]
    assert not any("mean(" in text for text in words(figure_of(hours, long)))
    assert [text.get_text() for text in figure_of(hours, named).texts[:2]] == ["Air temperature", "t = mean(v)"]


def test_a_logarithmic_x_says_what_it_drops():
    figure = figure_of(key("k", [0, 1, 10, 10_000]), column("m", [9, 1, 2, 3]), log_x=True)
    (axes,) = figure.axes
    assert axes.lines[0].get_xydata().tolist() == [[0, 1], [1, 2], [4, 3]]
    assert (axes.get_xticks().tolist(), tick_labels(axes.xaxis)) == (
        [0, 1, 2, 3, 4],
        ["1", "10", "100", "1000", "10000"],
    )
    assert "Not drawn: 1 row without a positive k." in words(figure)
    (axes,) = figure_of(key("size", [0.0, 1, 10], edges=[0.0, 1, 10, 1000]), column("n", [7, 3, 4]), log_x=True).axes
    assert [part.tolist() for part in axes.patches[0].get_data()[:2]] == [[3, 4], [0, 1, 3]]


def test_limits_and_labels_go_to_the_axes_as_they_are_drawn():
    years = key("time", [stamp(year) for year in range(2000, 2010)], kind="time", calendar="360_day")
    plot = {"x_label": "Across", "y_label": "Up", "x_limits": {"min": 2002, "max": 2004.5}}
    (axes,) = figure_of(years, column("m", np.arange(10.0)), limits={"min": -5, "max": 5}, **plot).axes
    assert (axes.get_xlabel(), axes.get_ylabel(), axes.get_ylim()) == ("Across", "Up", (-5, 5))
    assert (axes.get_xlim() - axes.lines[0].get_xdata()[0]).tolist() == [720, 1620]
    (axes,) = figure_of(key("site", ["a", "b"]), column("m", [1, 2]), **plot).axes
    assert (axes.get_xlabel(), axes.get_ylabel(), axes.get_xlim()) == ("Across", "Up", (2002, 2004.5))


def test_keys_that_the_figure_cannot_follow_are_named():
    figure = figure_of(
        key("site", ["a", "b"]), column("m", [1, 2]), y_limits={"min": 0}, hatch={"column": "m", "min": 1}
    )
    assert "These keys of plot do not apply to this figure: y_limits, hatch." in words(figure)


@pytest.mark.parametrize(
    ("plot", "said"),
    [
        ({"colormap": "virdis"}, r"plot\.colormap.*Did you mean 'viridis'"),
        ({"hatch": "mean"}, r"plot\.hatch.*\{column: p, max: 0.05\}"),
        ({"hatch": {"column": "man", "max": 1}}, r"plot\.hatch\.column.*Did you mean 'mean'"),
        ({"hatch": {"column": "mean"}}, "give `min`, `max` or both"),
        ({"hatch": {"column": "mean", "max": 1}, "kind": "line"}, "needs a map"),
        ({"limits": [0, 1]}, r"plot\.limits.*\{min: 0, max: 1\}"),
        ({"y_limits": {"min": 1, "max": 1}}, "less than `max`"),
        ({"x_limits": {"min": float("nan")}}, "finite"),
        ({"limits": {"min": 0}, "log": True}, "above zero"),
        ({"x_limits": {"min": -1}, "log_x": True}, "above zero"),
        ({"kind": "map", "log_x": True}, "does not apply"),
    ],
)
def test_mistakes_are_found_in_the_config(plot, said):
    with pytest.raises(UserError, match=said):
        load_settings({"datasets": {"d": {"files": "*.nc"}}, "tables": {"t": {"plot": plot}}})
