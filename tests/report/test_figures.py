"""What the figures show, read back from their artists and their pixels."""

from dataclasses import replace

import numpy as np
import pytest

from cubetally.report.figures import draw
from support.figures import HIGHEST, LOWEST, colour_at, figure_of, held, words
from support.tables import column, crossed, key, stamp, table


def looks_missing(colour):
    return min(colour[:3]) > 180


def test_a_line_for_each_series_with_units_on_the_axes():
    keys = crossed(key("site", ["_a", "$b$"], levels=["_a", "$b$"]), key("height", [2, 10, 50], units="m"))
    figure = figure_of(*keys, column("wind", [1, 2, 3, 4, None, 6], "mean(u)", "m s-1"))
    (axes,) = figure.axes
    np.testing.assert_array_equal([line.get_ydata() for line in axes.lines], [[1, 2, 3], [4, np.nan, 6]])
    assert axes.lines[0].get_xdata().tolist() == [2, 10, 50]
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("height (m)", "wind (m s-1)")
    assert [text.get_text().strip() for text in figure.legends[0].texts] == ["_a", "$b$"]
    assert "wind = mean(u)" in words(figure)


def test_absent_years_break_a_line_but_uneven_levels_do_not():
    places, values = [1, 2, 3, 4, 9], column("m", [1, 2, 3, 4, 5])
    years = figure_of(key("year", places, "time.year"), values).axes[0].lines[0]
    levels = figure_of(key("level", places, units="hPa"), values).axes[0].lines[0]
    np.testing.assert_array_equal(years.get_ydata(), [1, 2, 3, 4, np.nan, 5])
    np.testing.assert_array_equal(levels.get_ydata(), [1, 2, 3, 4, 5])


def test_quantiles_make_a_band():
    columns = [column(f"p{q}", [q, q + 1], f"quantile(tas, {q / 100})", "K") for q in (10, 50, 90)]
    (axes,) = figure_of(key("hour", [0, 1]), *columns).axes
    outline = {tuple(point) for point in axes.collections[0].get_paths()[0].vertices.tolist()}
    assert outline == {(0, 10), (1, 11), (0, 90), (1, 91)}
    assert (axes.lines[0].get_ydata().tolist(), axes.get_ylabel()) == ([50, 51], "tas (K)")


def test_a_long_line_keeps_its_spikes():
    values = np.zeros(1_000_000)
    values[[123_457, 700_001]] = 7, -3
    (line,) = figure_of(key("sample", np.arange(len(values))), column("m", values)).axes[0].lines
    assert len(line.get_ydata()) < 10_000
    assert (line.get_ydata().min(), line.get_ydata().max()) == (-3, 7)


def test_time_follows_its_calendar():
    days = [stamp(2001, 2, 29), stamp(2001, 2, 30), stamp(2001, 3, 1)]
    (axes,) = figure_of(key("time", days, kind="time", calendar="360_day"), column("m", [1, 2, 3])).axes
    assert np.diff(axes.lines[0].get_xdata()).tolist() == [1, 1]
    assert [label.get_text() for label in axes.get_xticklabels()] == ["29 Feb\n2001", "30 Feb", "1 Mar"]


def test_hertz_gain_a_prefix():
    (axes,) = figure_of(key("frequency", [6e8, 8e8, 1e9], units="Hz"), column("m", [1, 2, 3])).axes
    assert axes.get_xlabel() == "frequency (MHz)"
    assert axes.xaxis.get_major_formatter()(9.5e8) == "950"


def test_a_map_puts_each_value_in_its_place():
    keys = crossed(key("lat", [-10.0, 10], axis="lat"), key("lon", [100.0, 120, 140], axis="lon"))
    figure = figure_of(*keys, column("t", [1, 2, 2, None, 2, 3], units="K"))
    axes = figure.axes[0]
    assert (colour_at(axes, 100, -10), colour_at(axes, 140, 10)) == (LOWEST, HIGHEST)
    assert looks_missing(colour_at(axes, 100, 10))
    assert {"t (K)", "10°S", "120°E", "Hatched: no value."} <= set(words(figure))


def test_a_region_across_the_seam_is_in_one_piece():
    lat, lon = crossed(key("lat", [0.0, 10], axis="lat"), key("lon", [0.0, 10, 340, 350], axis="lon"))
    axes = figure_of(lat, lon, column("t", held(lon))).axes[0]
    assert axes.get_xlim() == (-25, 15)
    assert colour_at(axes, -10, 0) == HIGHEST


def test_a_million_cells_are_averaged_to_fit():
    lat, lon = crossed(key("lat", np.linspace(-90, 90, 721), axis="lat"), key("lon", np.arange(1440) / 4, axis="lon"))
    figure = figure_of(lat, lon, column("t", 1.0 * ((held(lat) > 0) & (held(lon) < 180))))
    axes = figure.axes[0]
    assert [colour_at(axes, *point) for point in ((90, 45), (270, 45), (90, -45))] == [HIGHEST, LOWEST, LOWEST]
    assert any("averaged" in text for text in words(figure))


def test_the_sky_has_north_up_east_right_and_the_zenith_inside():
    azimuth, elevation = crossed(key("azimuth", [0, 90, 180, 270]), key("elevation", [15, 45, 75]))
    figure = figure_of(azimuth, elevation, column("p", 1.0 * ((held(azimuth) == 90) & (held(elevation) == 15))))
    axes = figure.axes[0]
    up, across = np.nonzero(np.isclose(np.asarray(figure.canvas.buffer_rgba())[::-1], HIGHEST, atol=2).all(axis=2))
    inside = across < axes.bbox.x1
    centre = axes.transAxes.inverted().transform((across[inside].mean(), up[inside].mean()))
    assert centre == pytest.approx((0.88, 0.5), abs=0.02)


def test_pressure_grows_downward():
    level, lat = crossed(key("level", np.arange(100, 1001, 100), units="hPa"), key("lat", [0.0, 10], axis="lat"))
    assert figure_of(level, lat, column("u", held(level))).axes[0].yaxis_inverted()


def test_panels_share_their_colours_and_say_what_is_left_out():
    run, lat, lon = crossed(key("run", np.arange(14)), key("lat", [0, 1], axis="lat"), key("lon", [0, 1], axis="lon"))
    figure = figure_of(run, lat, lon, column("m", held(run)))
    panels = [axes for axes in figure.axes if axes.images]
    assert [axes.get_title("left") for axes in panels] == [f"run {n}" for n in range(12)]
    assert {axes.images[0].get_clim() for axes in panels} == {(0, 11)}
    assert "Showing the first 12 of 14 values of run." in words(figure)


def heat_map(values):
    figure = figure_of(*crossed(key("a", np.arange(30)), key("b", np.arange(20))), column("m", values))
    return figure.axes[0].images[0], words(figure)


def test_both_signs_get_colours_centred_on_zero():
    image, _ = heat_map(np.linspace(-2, 3, 600))
    assert (image.get_clim(), image.get_cmap().name) == ((-3, 3), "RdBu_r")


def test_one_outlier_does_not_take_all_the_colours():
    image, said = heat_map(np.append(np.linspace(0, 1, 599), 1e6))
    assert image.get_clim() == pytest.approx((0, 1), abs=0.01)
    assert "The colours of m end short of its extremes." in said


def test_a_histogram_keeps_its_edges_and_its_empty_bins():
    (axes,) = figure_of(key("speed", [0.0, 5], edges=[0.0, 1, 5, 20]), column("n", [3, 4], "count(v)")).axes
    heights, edges, _ = axes.patches[0].get_data()
    np.testing.assert_array_equal(heights, [3, np.nan, 4])
    assert edges.tolist() == [0, 1, 5, 20]


def test_bars_name_their_files_and_their_gaps():
    figure = figure_of(key("file", ["data/a1.nc", "data/a2.nc", "data/a3.nc"]), column("m", [2.5, None, -1]))
    (axes,) = figure.axes
    np.testing.assert_array_equal([bar.get_width() for bar in axes.patches], [2.5, np.nan, -1])
    assert [label.get_text() for label in axes.get_yticklabels()] == ["a1.nc", "a2.nc", "a3.nc"]
    assert {"file in data/", "missing"} <= set(words(figure))


def legend_of(names):
    keys = crossed(key("file", names), key("year", [2001, 2002], "time.year"))
    figure = figure_of(*keys, column("m", np.ones(2 * len(names))))
    return [text.get_text().strip() for text in figure.legends[0].texts]


def test_long_names_keep_what_tells_them_apart():
    names = [f"tas_Amon_{model}_historical_r1i1p1f1_gn_185001-201412.nc" for model in ("CESM2", "MIROC6")]
    assert legend_of(names) == ["…CESM2…", "…MIROC6…"]
    assert len(set(legend_of([f"{'x' * 50}{n}{'x' * 50}" for n in range(3)]))) == 3


def test_a_stretched_grid_has_no_holes():
    lat, lon = crossed(key("lat", [66.0, 68, 70, 72, 74, 76.6, 80.2, 85], axis="lat"), key("lon", [0, 9], axis="lon"))
    assert "Hatched: no value." not in words(figure_of(lat, lon, column("t", held(lat))))


def test_constant_variables_make_room_in_a_long_summary():
    names = [f"qc{n}" for n in range(50)] + ["tas"]
    columns = [column(name, [0] * 50 + [n], f"{name}(variable)") for n, name in enumerate(("min", "mean", "max"))]
    figure = figure_of(key("variable", names), *columns)
    said = words(figure)
    assert all(figure.bbox.contains(*text.get_window_extent().p0) for text in figure.axes[0].texts)
    assert [text for text in said if text in names] == ["tas"]
    assert any("50 variables with no spread" in text for text in said)


def test_each_variable_has_its_own_units_and_scale():
    month, variable = crossed(key("month", [1, 2], "time.month"), key("variable", ["pr", "tas"]))
    variable = replace(variable, level_units=("mm", "K"))
    rain, heat = figure_of(month, variable, column("mean", [1, 280, 2, 290], "mean(variable)")).axes
    assert (rain.get_ylabel(), heat.get_ylabel()) == ("mean (mm)", "mean (K)")
    assert rain.get_ylim()[1] < 3 < 270 < heat.get_ylim()[0]


def test_one_row_shows_its_numbers():
    said = words(figure_of(column("n", [2**53 + 1], dtype="i8"), column("m", [None], units="K")))
    assert {"9,007,199,254,740,993", "m (K)", "missing"} <= set(said)


def test_a_log_scale_says_what_it_drops():
    figure = figure_of(key("k", [1, 2, 3]), column("m", [0, 10, 1000]), log=True, title="Costs in $ and $")
    assert figure.axes[0].get_yscale() == "log"
    assert {"Costs in $ and $", "Zero and negative values are drawn as missing, on the log scale."} <= set(
        words(figure)
    )


def test_files_are_reproducible_and_go_when_turned_off(tmp_path):
    source = table(key("k", ["a", "天"]), column("m", [1, 2]))
    first, second = ([path.read_bytes() for path in draw(source, {}, tmp_path)] for _ in range(2))
    assert [content[:4] for content in first] == [b"\x89PNG", b"%PDF"]
    assert first == second
    assert draw(source, None, tmp_path) == list(tmp_path.iterdir()) == []
