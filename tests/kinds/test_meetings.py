"""Particular meetings of two features, which the random tables of `test_mixed_features` do not reach."""

import gc

import h5py
import numpy as np
import pytest

import cubetally
from cubetally.cli.main import main
from cubetally.engine.cubes import gaps
from cubetally.pipeline.cache.links import attachment_digest, is_current
from cubetally.query.attachments import from_file
from support.regions import in_regions
from support.workspace import LATITUDE, LONGITUDE, days_since


def write_days(workspace, name, first, count, **attrs):
    days = np.arange(first, first + count, dtype="f8")
    workspace.netcdf(name, time=("time", days, days_since()), v=("time", days, attrs))


def warned(workspace, text, table, **dataset):
    workspace.ask({"min_coverage": 0} | table, **dataset)
    return any(text in warning for warning in workspace.warnings())


def test_coverage_unites_overlapping_files_of_different_schemas(workspace):
    for at, (first, count) in enumerate([(0, 12), (10, 12), (20, 11)]):
        write_days(workspace, f"{at}.nc", first, count, **({"units": "1"} if at == 1 else {}))
    assert workspace.ask({"by": "time.monthly", "columns": {"c": "coverage(v)"}}, overlap="first").c.tolist() == [1]


def test_a_where_that_hides_gaps_from_coverage_is_named(workspace):
    write_days(workspace, "a.nc", 0, 9)
    table = {"min_coverage": 0.5, "columns": {"m": "mean(v)"}}
    assert warned(workspace, "does not see those gaps", table | {"where": "v > 1"})
    assert not warned(workspace, "does not see those gaps", table | {"where": "time.day > 1"})


@pytest.mark.parametrize(
    ("firsts", "column", "by", "is_cut"),
    [
        ([0, 4], "max(diff(v))", [], True),
        ([0, 4], "max(diff(v))", ["part"], True),
        ([0, 4], "longest_spell(v > 0)", [], True),
        ([0, 4], "longest_spell(v > 0)", ["part"], False),
        ([0, 0], "max(diff(v))", [], False),  # members
        ([0, 9], "max(diff(v))", [], False),  # campaigns
        ([0, 2, 4, 6], "max(diff(v))", [], False),  # forecasts
    ],
)
def test_a_label_that_cuts_a_series_is_named(workspace, firsts, column, by, is_cut):
    for at, first in enumerate(firsts):
        write_days(workspace, f"{at}.nc", first, 4)
    assert warned(workspace, "has another 'part'", {"by": by, "columns": {"c": column}}, labels="{part}.nc") == is_cut


def write_snapshots(workspace, name, lows, highs):
    time = ("time", highs, {"units": "hours since 2001-01-01", "bounds": "b"})
    point, mean = (("time", highs, {"cell_methods": f"time: {method}"}) for method in ("point", "mean"))
    workspace.netcdf(name, time=time, b=("time n", np.c_[lows, highs]), point=point, mean=mean)


def test_the_coverage_of_snapshots_goes_by_their_stamps(workspace):
    write_snapshots(workspace, "a.nc", np.arange(0.0, 48, 6), np.arange(6.0, 49, 6))
    found = workspace.ask({"by": "time.daily", "columns": {"p": "coverage(point)", "m": "coverage(mean)"}})
    assert (found.p.tolist(), found.m.tolist()) == ([0.75, 1, 0.25], [1, 1, 0])


def test_snapshots_overlap_at_their_stamps(workspace):
    write_snapshots(workspace, "a.nc", [0.0, 6], [6.0, 12])
    write_snapshots(workspace, "restart.nc", [12.0, 12], [12.0, 18])
    with pytest.raises(cubetally.UserError, match="both hold 2001-01-01T12"):
        workspace.ask({"columns": {"s": "sum(point)"}})
    assert workspace.ask({"columns": {"s": "sum(point)"}}, overlap="first").s.item() == 6 + 12 + 18


def test_an_attachment_changes_with_the_file_that_it_links_to(workspace):
    workspace.netcdf("a.nc", v=("x", [1.0, 2]))
    attached = workspace.folder / "factor.h5"
    with h5py.File(attached, "w") as file:
        file["factor"] = h5py.ExternalLink("part.h5", "factor")
    digest = ""
    for factor in (2.0, 3.0):
        with h5py.File(workspace.folder / "new.h5", "w") as file:
            file["factor"] = factor
        (workspace.folder / "new.h5").replace(workspace.folder / "part.h5")
        from_file._opened.cache_clear()  # as in the new process of a job
        gc.collect()
        assert not is_current(digest, str(attached))
        found = workspace.ask({"columns": {"s": "sum(v * factor)"}}, attach={"factor": {"file": "factor.h5"}})
        assert found.s.item() == 3 * factor
        assert is_current(digest := attachment_digest(str(attached)), str(attached))


def write_grid(workspace, name, days, values):
    axes = {"lat": ("lat", np.arange(4.0), LATITUDE), "lon": ("lon", np.arange(2.0), LONGITUDE)}
    land = ("lat lon", [[1, 1], [0, 1], [0, 1], [1, 1]])
    time, v = ("time", days, days_since()), ("time lat lon", np.broadcast_to(values, (len(days), 4, 2)))
    workspace.netcdf(name, storage={"v": {"chunksizes": (2, 4, 1)}}, time=time, v=v, land=land, **axes)


def test_a_window_does_not_jump_over_what_a_region_of_a_cube_lacks(workspace):
    write_grid(workspace, "a.nc", [0.0, 1], np.arange(4.0)[:, None])
    table = {"by": ["lat", "lon"], "where": "land > 0", "window": {"lat": 3}, "columns": {"m": "mean(v)"}}
    with in_regions(rows=4) as made:
        found = cubetally.grid(workspace.folder / "data", **table).m.values
    assert made["partials"] == 2
    np.testing.assert_array_equal(found, [[0, 0.5], [np.nan, 1], [np.nan, 2], [3, 2.5]])
    assert cubetally.table(workspace.folder / "data", **table, select={"lon": 0}).m.tolist() == [0, 3]


def test_absent_rows_of_a_cube_are_absent_steps(workspace, monkeypatch):
    write_grid(workspace, "a.nc", [0.0, 1, 2, 3, 4], 1.0)
    write_grid(workspace, "b.nc", [0.0, 1, 3, 4], 1.0)
    cube = {"from": "d", "by": ["m", "time.daily", "lat", "lon"], "columns": {"x": "mean(v)"}, "formats": []}
    over = {"from": "cube", "by": "m", "columns": {"c": "coverage(x)", "n": "count(rolling_sum(fill(x, 0), 2))"}}
    config = {"datasets": {"d": {"files": "data", "labels": "{m}.nc"}}, "tables": {"cube": cube, "t": over}}
    with in_regions() as made:
        workspace.tally(config)
        assert made["dense"]
        assert workspace.table().values.tolist() == [["a", 1, 4 * 8], ["b", 0.8, 2 * 8]]
        monkeypatch.setattr(gaps, "ROW_COPIES", 10**9)
        workspace.tally(config | {"tables": {"cube": cube, "u": over}})
    assert any("some series of 'cube' lack rows" in warning for warning in workspace.warnings())


def test_set_reaches_the_keys_of_time(workspace, capfd):
    write_days(workspace, "a.nc", 0, 4)
    keys = ["define={w: 2 * v}", "time_shift=-1d", "year_start=10", "min_coverage=0", "window={time.day: 3}"]
    keys += ["interval={over: time.hour}", "attributes={v: {scale_factor: 10}}"]
    words = ["table", str(workspace.folder / "data"), "s=sum(w)", "--by", "time.year,time.day"]
    assert main([*words, *(f"--set={key}" for key in keys)]) == 0
    rows = ["2001,1,60.0,,", "2001,2,120.0,,", "2001,3,100.0,,", "2001,31,0.0,,"]
    assert capfd.readouterr().out.splitlines() == ["year,day,s,s_low,s_high", *rows]
