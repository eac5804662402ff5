"""A second dataset as an attachment, `match`, `unmatched`, and a table's own `attach`."""

import numpy as np
import pytest
import xarray as xr

import cubetally
from cubetally.errors import UserError
from support.workspace import days_since, one_table

TRUTH = np.random.default_rng(1).normal(size=(12, 3))
X = ("x", [10, 20, 30])
LAT = {"units": "degrees_north"}
ERROR = {"columns": {"bias": "mean(v - truth)", "n": "count(v - truth)"}}


def days(first, count, **attrs):
    return "time", np.arange(first, first + count, dtype=float), days_since(**attrs)


def write(workspace, folder, length, offset=0.0, count=12):
    for k in range(0, count, length):
        values = TRUTH[k : k + length] + offset
        workspace.netcdf(f"{folder}/{k:02}.nc", time=days(k, len(values)), x=X, v=("time x", values))


def config_of(table, other=None, **attachment):
    attach = {"truth": {"dataset": "obs", "variable": "v", **attachment}}
    config = one_table({"from": "d", **table}, files="data/model", attach=attach, convert=False)
    config["datasets"]["obs"] = {"files": "data/obs", "convert": False, **(other or {})}
    return config


def reduced(plan):
    return sum(len(job.items) for job in plan.schedule.jobs.values() if job.stage == "reduce")


def test_files_cut_differently_meet_and_a_change_costs_only_the_files_that_it_touches(workspace):
    write(workspace, "model", 4, offset=1)
    write(workspace, "obs", 3, count=9)
    config = config_of({"by": ["time.day"], **ERROR}, unmatched="missing")
    assert reduced(workspace.tally(config)) == 3
    np.testing.assert_allclose(workspace.table().bias, [1] * 9 + [np.nan] * 3)
    workspace.netcdf("obs/09.nc", time=days(9, 3), x=("x", [30, 20, 10]), v=("x time", TRUTH[9:, ::-1].T - 1))
    assert reduced(workspace.tally(config)) == 1
    (workspace.folder / "data/obs/03.nc").unlink()
    workspace.netcdf("obs/03.nc", time=days(3, 3), x=X, v=("time x", TRUTH[3:6] + 1))
    assert reduced(workspace.tally(config)) == 2
    np.testing.assert_allclose(workspace.table().bias, [1] * 3 + [0] * 3 + [1] * 3 + [2] * 3, atol=1e-12)
    assert reduced(workspace.tally(config)) == 0


def test_forecasts_meet_single_steps_at_their_valid_time(workspace):
    for k in range(6):
        workspace.netcdf(
            f"obs/{k}.nc", time=("", float(k), days_since()), x=X, v=("x", TRUTH[k], {"coordinates": "time"})
        )
    starts = np.arange(5.0)
    workspace.netcdf(
        "model/all.nc",
        time=("time", starts, days_since()),
        step=("step", [0, 1, 2]),
        valid=("time step", starts[:, None] + np.arange(3), days_since()),
        x=X,
        v=("time step x", [TRUTH[k : k + 3] + np.arange(3)[:, None] for k in range(5)], {"coordinates": "valid"}),
    )
    config = config_of({"by": ["step"], **ERROR}, match={"time": "valid"})
    assert "None of its files holds that cell" in workspace.refusal(config)
    config["datasets"]["d"]["attach"]["truth"]["unmatched"] = "missing"
    workspace.tally(config)
    np.testing.assert_allclose(workspace.table()[["bias", "n"]].T, [[0, 1, 2], [15, 15, 12]], atol=1e-12)


def test_labels_are_matched_and_cells_held_twice_stop_unless_overlap_decides(workspace):
    for offset, name in enumerate("ab"):
        write(workspace, f"model/{name}", 6, offset=5)
        write(workspace, f"obs/{name}", 4, offset=offset)
    config = config_of({"by": ["model"], **ERROR}, {"labels": "{model}/*.nc"})
    config["datasets"]["d"]["labels"] = "{model}/*.nc"
    workspace.tally(config)
    np.testing.assert_allclose(workspace.table().bias, [5, 4])
    config["datasets"]["obs"]["labels"] = "{source}/*.nc"
    assert "several files of dataset 'obs'" in workspace.refusal(config)
    config["datasets"]["obs"]["overlap"] = "last"
    workspace.tally(config)
    np.testing.assert_allclose(workspace.table().bias, [4, 4])


def test_an_aggregate_of_the_other_dataset_alone_takes_the_cells_of_ours_once(workspace):
    write(workspace, "model", 4, offset=1, count=8)
    write(workspace, "model/again", 6, offset=1, count=6)
    write(workspace, "obs", 3)
    config = config_of({"columns": {"bias": "mean(v) - mean(truth)", "n": "count(truth)"}})
    config["datasets"]["d"]["overlap"] = "first"
    workspace.tally(config)
    assert workspace.table().values[0] == pytest.approx([1, 24]) and not workspace.warnings()


def test_a_lag_reads_the_other_dataset_for_the_neighbours_too(workspace):
    write(workspace, "model", 4)
    write(workspace, "obs", 2)
    workspace.tally(config_of({"by": ["time.day"], "columns": {"d": "mean(v - lag(truth, 1))"}}))
    np.testing.assert_allclose(workspace.table().d, [np.nan, *np.diff(TRUTH, axis=0).mean(axis=1)])


def test_the_other_dataset_is_read_by_its_own_keys_and_must_agree_in_units(workspace):
    write(workspace, "model", 12, offset=273.15)
    workspace.netcdf("obs/a.nc", time=days(0, 6), x=X, v=("time x", TRUTH[:6], {"units": "degC"}))
    workspace.netcdf("obs/b.nc", time=days(6, 6), x=X, v=("time x", TRUTH[6:] + 273.15, {"units": "K"}))
    assert "under datasets.obs" in workspace.refusal(config_of(ERROR))
    workspace.tally(config_of(ERROR, {"units": {"v": "K"}}))
    assert workspace.table().bias[0] == pytest.approx(0, abs=1e-12)


def test_integers_keep_their_gaps_across_files(workspace):
    write(workspace, "model", 12)
    for k in (0, 6):
        counts = np.where(TRUTH[k : k + 6] > 0, 7, -1).astype("i2")
        workspace.netcdf(f"obs/{k}.nc", time=days(k, 6), x=X, v=("time x", counts, {"_FillValue": -1}))
    workspace.tally(config_of({"columns": {"s": "sum(truth + 0 * (v > 0))"}}))
    assert workspace.table().s[0] == 7 * (TRUTH > 0).sum()


def test_a_table_over_a_table_attaches_tables_sheets_and_datasets(workspace):
    write(workspace, "model", 4, offset=1)
    write(workspace, "obs", 3)
    sheet = workspace.folder / "gains.csv"
    sheet.write_text("place,gain\n10,1\n20,2\n30,3\n")
    config = config_of({"by": ["time", "x"], "columns": {"v": "mean(v)"}})
    attach = config["datasets"]["d"].pop("attach")
    attach |= {"normal": {"table": "normals"}, "gain": {"file": "gains.csv", "match": {"place": "x"}}}
    config["tables"]["over"] = {
        "from": "t",
        "attach": attach,
        "by": ["x"],
        "columns": {"a": "mean(gain * (v - truth))", "b": "max(v - normal)"},
    }
    config["tables"]["normals"] = {"from": "obs", "by": ["x"], "columns": {"normal": "mean(v)"}}
    config["tables"]["t"]["from"] = "d"
    workspace.tally(config)
    np.testing.assert_allclose(workspace.table("over")[["a", "b"]].T, [[1, 2, 3], TRUTH.max(0) + 1 - TRUTH.mean(0)])
    sheet.write_text("place,gain\n10,1\n20,2\n30,30\n")
    workspace.tally(config)
    np.testing.assert_allclose(workspace.table("over").a, [1, 2, 30])


def test_a_tables_key_is_matched_on_a_part_of_another_time(workspace):
    write(workspace, "obs", 12)
    later = ("time", np.arange(2.0, 12), days_since())
    workspace.netcdf(
        "model/a.nc", time=days(0, 10), valid=later, x=X, v=("time x", TRUTH[2:], {"coordinates": "valid"})
    )
    config = config_of({"from": "d", "attach": {"truth": {"table": "daily", "match": {"time": "valid"}}}, **ERROR})
    config["datasets"]["d"]["time"] = "time"
    config["tables"]["daily"] = {"from": "obs", "by": ["time.dayofyear", "x"], "columns": {"truth": "mean(v)"}}
    workspace.tally(config)
    assert workspace.table().values.tolist() == [[0, 30]]


def test_the_library_takes_files_keys_and_arrays(workspace, monkeypatch):
    monkeypatch.chdir(workspace.folder)
    write(workspace, "model", 4, offset=1)
    write(workspace, "obs", 3)
    array = cubetally.open_files("data/obs").v.load().rename(x="site")
    for truth in (
        {"dataset": "data/obs/*.nc", "variable": "v"},
        {"dataset": {"files": "data/obs", "rename": {"v": "truth"}}},
        {"file": array, "match": {"site": "x"}},
    ):
        assert cubetally.table("data/model", attach={"truth": truth}, **ERROR).values[0] == pytest.approx([1, 36])


@pytest.mark.parametrize(
    ("theirs", "words"),
    [
        ({"lat": ("lat", [0.5, 11, 21], LAT)}, "the nearest is 11. It is on another grid"),
        ({"time": days(57, 4, origin="2004-01-01", calendar="noleap")}, "its calendar is noleap, and not standard"),
        ({"time": days(56.5, 5, origin="2004-01-01")}, "`time_shift`"),
    ],
)
def test_a_mismatch_names_its_cause(workspace, theirs, words):
    ours = {"time": days(58, 3, origin="2004-01-01"), "lat": ("lat", [10.0, 20], LAT)}
    for name, axes in (("model", ours), ("obs", ours | theirs)):
        workspace.netcdf(f"{name}/a.nc", **axes, v=("time lat", np.ones([len(each[1]) for each in axes.values()])))
    message = workspace.refusal(config_of(ERROR))
    assert words in message and "`unmatched: missing`" in message


def test_a_row_that_where_removed_is_named(workspace):
    write(workspace, "model", 12)
    config = one_table({"attach": {"truth": {"table": "some"}}, **ERROR})
    config["tables"]["some"] = {"where": "v > 0", "by": ["time", "x"], "columns": {"truth": "mean(v)"}}
    message = workspace.refusal(config)
    assert message.startswith("tables.t.attach.truth") and "`where` left no cell" in message


@pytest.mark.parametrize(
    ("select", "words"),
    [({"lon": 359}, "nearest to 359 is 0."), ({"lon": 7.4}, "is 10."), ({"time": "2001-01-09"}, "is 2001-01-11")],
)
def test_a_selected_value_off_the_axis_names_the_nearest(select, words):
    coords = {"time": np.array(["2001-01-01", "2001-01-11"], "M8[ns]"), "lon": [0.0, 10, 350]}
    with pytest.raises(UserError, match=words):
        cubetally.table(xr.DataArray(np.ones((2, 3)), coords), select=select)


def test_a_row_for_the_attached_variable_takes_each_time_once(workspace):
    write(workspace, "model", 12)
    write(workspace, "obs", 3)
    workspace.netcdf("model/other.nc", time=days(0, 12), x=X, other=("time x", TRUTH))
    workspace.tally(config_of({"variables": ["v", "truth"], "statistics": ["count"]}))
    assert workspace.table()["count"].tolist() == [TRUTH.size, TRUTH.size]
