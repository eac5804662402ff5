"""What makes a series, what a change costs, and what is refused."""

import os
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import cubetally
from cubetally.engine.cubes import planning
from cubetally.errors import UserError
from cubetally.io import compressors
from support.workspace import LATITUDE, LONGITUDE, days_since, one_table

NAN = np.nan


def days(workspace, name, first, values, variable="v", **more):
    time = ("time", first + np.arange(len(values), dtype=float), days_since())
    return workspace.netcdf(name, time=time, **{variable: ("time", np.asarray(values, float))}, **more)


def each(workspace, expression, by="time", **keywords):
    found = cubetally.table(workspace.folder / "data", by=by, columns={"x": f"max({expression})"}, **keywords)
    return found["x"].to_numpy(float, na_value=NAN)


@pytest.mark.parametrize("calendar", ["standard", "noleap", "360_day", "julian", "all_leap"])
@pytest.mark.parametrize(("frequency", "duration"), [("6h", "12h"), ("D", "2d"), ("ME", "2mo"), ("YS", "2y")])
def test_steps_in_every_calendar(workspace, calendar, frequency, duration):
    time = xr.date_range("2000-02-27", periods=9, freq=frequency, calendar=calendar, use_cftime=True)
    ds = xr.Dataset({"v": ("time", np.arange(9.0) ** 2)}, {"time": time})
    (workspace.folder / "data").mkdir()
    for name, steps in {"b": [0, 1, 2], "a": [3, 4, 6, 7, 8]}.items():
        ds.isel(time=steps).to_netcdf(workspace.folder / f"data/{name}.nc")
    assert_allclose(each(workspace, f"diff(v, '{duration}')", min_coverage=0), [NAN, NAN, 4, 8, 12, 20, NAN, 28])


def test_labels_and_scalar_coordinates_keep_series_apart(workspace):
    for model in "ab":
        for member in (1, 2):
            for day in (0, 1):
                attributes = {"coordinates": "member"}
                value = ("time", [day * member * (10.0 if model == "b" else 1)], attributes)
                time = ("time", [float(day)], days_since())
                workspace.netcdf(f"{model}_{member}{day}.nc", time=time, member=("", member), v=value)
    assert_allclose(each(workspace, "diff(v)", ["model", "member"], labels="{model}_*.nc"), [1, 2, 10, 20])


def test_files_of_one_step_that_are_dated_by_their_names(workspace):
    for day in (1, 2, 3, 5):
        workspace.netcdf(f"2001010{day}.nc", v=("x", [day**2, 0]))
    assert_allclose(each(workspace, "diff(v)", labels="{time:%Y%m%d}.nc", min_coverage=0), [NAN, 3, 5, NAN])


def test_tiles_and_changing_stations_are_matched_by_their_coordinates(workspace):
    for name, day, stations in (("a", 0, [11, 12]), ("b", 0, [13]), ("c", 1, [14, 13, 11])):
        values = ("time station", [np.array(stations) * (1.0 + day)])
        workspace.netcdf(
            f"{name}.nc", time=("time", [1.0 * day], days_since()), station=("station", stations), v=values
        )
    assert_allclose(each(workspace, "diff(v)", "station"), [11, NAN, 13, NAN])
    spells = cubetally.table(workspace.folder / "data", by="station", columns={"n": "longest_spell(v > 0)"})
    assert spells["n"].tolist() == [2, 1, 2, 1]


def test_joined_files_and_attachments_reach_into_the_halo(workspace):
    for first in (0, 2):
        days(workspace, f"u{first}.nc", first, [3 * first, 3 * first + 3], "u")
        days(workspace, f"v{first}.nc", first, [4 * first, 4 * first + 4])
    offset = xr.DataArray([0.0, 1, 3, 6], {"time": pd.date_range("2001", periods=4)})
    define = {"wind": "sqrt(u**2 + v**2)", "gust": "wind + offset"}
    assert_allclose(each(workspace, "diff(gust)", define=define, attach={"offset": offset}), [NAN, 6, 7, 8])
    with pytest.raises(UserError, match="no match"):
        each(workspace, "diff(gust)", define=define, attach={"offset": offset[:3]})


def test_a_defined_variable_stands_wherever_a_variable_does(workspace):
    days(workspace, "u.nc", 0, [1, 2, 4, 8], "u")
    days(workspace, "v.nc", 0, [1, 1, 1, 2])
    define = {"total": "u + v", "big": "total > 4", "rise": "diff(total)"}

    def ask(**table):
        return cubetally.table(workspace.folder / "data", define=define, **table).to_dict("list")

    assert ask(by="big", columns={"s": "sum(u)"}) == {"big": [0, 1], "s": [3, 12]}
    assert ask(select={"rise": {"min": 2}}, columns={"s": "sum(u)"}) == {"s": [12]}
    assert ask(weights="rise", columns={"s": "sum(u)"}) == {"s": [2 + 8 + 40]}
    assert ask(variables=["rise", "u"], statistics="sum") == {"variable": ["rise", "u"], "sum": [8, 15]}
    bins = {"size": {"of": "total", "edges": [0, 4, 20]}}
    assert ask(by="size", groupings=bins, columns={"n": "longest_spell(v > 0)"})["n"] == [2, 2]


@pytest.mark.parametrize(
    ("define", "message"),
    [
        ({"x": "y", "y": "x + v"}, "defined by itself"),
        ({"x": "v", "v": "1"}, "'v' has a meaning in"),
        ({"x": "mean(v)"}, r"define.x: mean\(\) cannot stand"),
        ({"x": "w"}, "unknown variable 'w'"),
        ({"x": "x0", **{f"x{n}": f"x{n + 1} + x{n + 1}" for n in range(60)}}, "too long"),
        ({"x": "lag(v, '36h')"}, "not a whole number of the series' steps"),
        ({"x": "lag(v, 1, along=level)"}, "no 'level' to follow"),
    ],
)
def test_mistakes(workspace, define, message):
    days(workspace, "a.nc", 0, [1, 2, 3])
    with pytest.raises(UserError, match=message):
        each(workspace, "x", define=define)


def test_overlapping_files_give_the_steps_that_overlap_chooses(workspace):
    days(workspace, "a.nc", 0, [1, 1, 1])
    days(workspace, "b.nc", 1, [10, 10, 10])
    assert_allclose(each(workspace, "rolling_sum(v, 2)", overlap="first"), [NAN, 2, 2, 11])
    assert_allclose(each(workspace, "rolling_sum(v, 2)", overlap="last"), [NAN, 11, 20, 20])
    spell = {"columns": {"n": "longest_spell(v > 0)"}}
    assert cubetally.table(workspace.folder / "data", overlap="last", **spell)["n"].tolist() == [4]
    with pytest.raises(UserError, match="hold the same steps of one series"):
        cubetally.table(workspace.folder / "data", overlap="keep", **spell)


def test_files_that_store_their_levels_in_different_orders_are_followed_one_way(workspace):
    def write(day, levels):
        time = ("time", [1.0 * day], days_since())
        workspace.netcdf(f"{day}.nc", time=time, level=("level", levels), v=("time level", [np.array(levels) / 10]))

    write(0, [850, 500])
    write(1, [850, 500])
    assert_allclose(each(workspace, "diff(v, along=level)"), [-35, -35])
    write(2, [500, 850])
    assert_allclose(each(workspace, "diff(v, along=level)"), [35, 35, 35])


def test_attachments_alone_are_not_followed(workspace):
    days(workspace, "a.nc", 0, [1, 2])
    offset = xr.DataArray([0.0, 1], {"time": pd.date_range("2001", periods=2)})
    with pytest.raises(UserError, match="reads only attachments"):
        each(workspace, "lag(offset, 1)", by=None, attach={"offset": offset})


def test_irregular_times_are_taken_as_they_come_with_a_warning(workspace):
    workspace.netcdf("a.nc", time=("time", [0, 1.3, 1.7, 5.9], days_since()), v=("time", [1.0, 2, 4, 8]))
    with pytest.warns(cubetally.DataWarning, match="irregular"):
        assert_allclose(each(workspace, "diff(v)"), [NAN, 1, 2, 4])
    with pytest.raises(UserError, match="needs times at regular steps"):
        each(workspace, "diff(v, '1d')")


def test_along_another_dimension_within_files_and_across_them(workspace):
    for day in (0, 1):
        time, step = ("time", [1.0 * day], days_since()), ("step", [3, 6, 12])
        workspace.netcdf(f"{day}.nc", time=time, step=step, v=("time step", [np.array([1.0, 3, 7]) * (1 + day)]))
    assert_allclose(each(workspace, "diff(v, along=step)", ["time", "step"]), [NAN, 2, 4, NAN, 4, 8])
    assert_allclose(each(workspace, "diff(diff(v, along=step))", "step"), [NAN, 2, 4])
    assert_allclose(each(workspace, "diff(diff(v), along=step)", "step"), [NAN, 2, 4])
    for path in (workspace.folder / "data").iterdir():
        path.unlink()
    for run in (1, 2):
        for step in (3, 6, 12):
            workspace.netcdf(f"{run}_{step}.nc", v=("x", [1.0 * run * step]))
    found = each(workspace, "diff(v, along=step)", ["run", "step"], labels="{run:int}_{step:int}.nc")
    assert_allclose(found, [NAN, 3, 6, NAN, 6, 12])


@pytest.mark.parametrize("formats", [["parquet"], []], ids=["rows", "cube"])
def test_over_a_table_each_combination_of_the_other_keys_is_a_series(workspace, monkeypatch, formats):
    for name, small in {"PARTIAL_BYTES": 0, "FEWEST_ROWS": 1, "REGION_ROWS": 18, "MOST_REGION_ROWS": 18}.items():
        monkeypatch.setattr(planning, name, small)
    v = np.random.default_rng(0).normal(size=(20, 2, 3))
    axes = {"lat": ("lat", [0.0, 9], LATITUDE), "lon": ("lon", [0.0, 9, 18], LONGITUDE)}
    workspace.netcdf("a.nc", time=("time", np.arange(20) / 2, days_since()), v=("time lat lon", v), **axes)
    config = one_table(
        {"by": ["time.daily", "lat", "lon"], "columns": {"high": "max(v)"}, "formats": formats}, convert=False
    )
    columns = {"jump": "max(rolling_mean(diff(high), '2d'))", "n": "spell_steps(high > 0, 1)"}
    config["tables"]["over"] = {"from": "t", "by": ["lat", "lon"], "columns": columns}
    config["tables"]["all"] = {"from": "t", "columns": {"n": "spells(high > -99, 10)"}}
    workspace.tally(config)
    high = v.reshape(10, 2, 6).max(1)
    assert_allclose(workspace.table("over")["jump"], ((high[2:] - high[:-2]) / 2).max(0))
    assert_allclose(workspace.table("over")["n"], (high > 0).sum(0))
    assert workspace.table("all")["n"].tolist() == [6]


def test_a_new_or_changed_file_costs_itself_and_its_neighbours(workspace):
    for number in range(1, 6):
        days(workspace, f"{number}.nc", 2 * number, [1, 1])
    config = one_table({"columns": {"s": "sum(rolling_sum(v, 2))", "run": "longest_spell(v > 0)"}})

    def reduced():
        jobs = workspace.tally(config).schedule.jobs.values()
        return sum(len(job.items) for job in jobs if job.stage == "reduce"), *workspace.table().iloc[0]

    assert reduced() == (5, 18, 10)
    os.utime(days(workspace, "3.nc", 6, [1, 0]), (1, 1))
    assert reduced() == (2, 16, 5)
    days(workspace, "0.nc", 0, [1, 1])
    assert reduced() == (2, 20, 7)


def test_a_damaged_neighbour_that_is_skipped_leaves_a_gap(workspace):
    for number in range(3):
        values, time = np.random.default_rng(number).random((2, 5000)), 2.0 * number + np.arange(2)
        variables = {"time": ("time", time, days_since()), "v": ("time x", values)}
        path = workspace.netcdf(f"{number}.nc", storage={"v": {"zlib": True}}, **variables)
        if number == 0:
            content = path.read_bytes()
            path.write_bytes(content[:-9000] + bytes(4000) + content[-5000:])
    table = {"select": {"time.day": {"min": 3}}, "columns": {"n": "count(diff(v))"}}
    with pytest.warns(cubetally.DataWarning, match="0.nc"):
        assert cubetally.table(workspace.folder / "data", on_bad_file="skip", **table)["n"].tolist() == [15000]
    assert "0.nc" in workspace.refusal(one_table(table, convert=False))


def test_doubts_about_values_pass_through_functions(workspace):
    days(workspace, "a.nc", 0, [1, 2, -9999, 3, 2, -9999, 1])
    with pytest.warns(cubetally.DataWarning, match="-9999"):
        each(workspace, "lag(v * 2, 1)")


def test_spells_in_the_cells_of_another_grid(workspace):
    v = np.random.default_rng(1).random((30, 2, 4)) < 0.7
    axes = {"lat": ("lat", [-45.0, 45], LATITUDE), "lon": ("lon", [45.0, 135, 225, 315], LONGITUDE)}
    for first in (0, 15):
        time = ("time", first + np.arange(15.0), days_since())
        workspace.netcdf(f"{first}.nc", time=time, v=("time lat lon", v[first : first + 15].astype("i1")), **axes)
    columns = {"n": "spell_steps(v, 2)"}
    found = cubetally.table(workspace.folder / "data", by="half", groupings={"half": {"grid": 180}}, columns=columns)
    padded = np.pad(v, ((1, 1), (0, 0), (0, 0)))
    assert found["n"].tolist() == (v & (padded[2:] | padded[:-2])).reshape(60, 2, 2).sum((0, 2)).tolist()


def test_no_chunk_is_inflated_twice(workspace):
    for year in range(3):
        values = ("time x", np.random.default_rng(year).random((40, 8000), "f4"))
        time = ("time", 40.0 * year + np.arange(40), days_since())
        workspace.netcdf(f"{year}.nc", storage={"v": {"zlib": True, "chunksizes": (40, 2000)}}, time=time, v=values)
    columns = {"a": "max(v)", "b": "max(rolling_sum(v, 5, center=true))"}
    with patch.object(compressors, "inflate", wraps=compressors.inflate) as inflate:
        cubetally.table(workspace.folder / "data", columns=columns, cores=1)
    assert inflate.call_count == 3 * 4
