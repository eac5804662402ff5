"""Attached and defined variables, and ranges of longitudes, in datasets and samples."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from cubetally import DataWarning, Samples, open_dataset, open_files
from cubetally.errors import UserError
from support.runs import BY_FILE, LAT, LON, fields, finish, refusal, write_days
from support.workspace import LATITUDE


def mask(workspace, name, values, lat=LAT[::-1]):
    workspace.netcdf(f"../{name}", lat=("lat", lat, LATITUDE), land=("lat", values))
    return {"land": {"file": str(workspace.folder / name)}}


def test_definitions_join_files_and_read_beyond_the_selection(workspace):
    for days in ([0, 1], [2, 3]):
        write_days(workspace, f"u{days[0]}.nc", days, 1, "u")
        write_days(workspace, f"v{days[0]}.nc", days, 2, "v")
    define = {"speed": "sqrt(u**2 + v**2)", "change": "diff(speed)", "day": "time.day"}
    select = {"time": {"min": "2001-01-03"}}
    ds = open_files(workspace.folder / "data", select, ["speed", "change", "day", "u"], define=define)
    speed = np.hypot(fields(range(4), 1), fields(range(4), 2))
    assert_allclose(ds.speed, speed[2:], 1e-6)
    assert_allclose(ds.change, np.diff(speed, axis=0)[1:], 1e-5)
    assert (ds.day.dims, ds.day.values.tolist()) == (("time",), [3, 4])


def test_a_run_s_attachments_and_definitions(workspace, monkeypatch):
    write_days(workspace, "2001a.nc", [0, 1])
    write_days(workspace, "2001b.nc", [31, 32])
    mask(workspace, "mask.nc", [0.0, 1, 2])
    attach = {"land": {"file": "mask.nc"}, "usual": {"table": "monthly"}}
    tables = {**BY_FILE, "monthly": {"by": ["time.month"], "columns": {"usual": "mean(tas)"}}}
    run = finish(workspace, tables, attach=attach, define={"anomaly": "(tas - usual) * land"}, labels="{part}.nc")
    monkeypatch.chdir("/")
    samples = pickle.loads(pickle.dumps(Samples(*run, ["anomaly", "usual", "land"], steps={"x": [0]})))
    usual = fields([31, 32]).mean()
    assert_allclose(samples[3]["x"]["anomaly"], (fields([32]) - usual) * [[2], [1], [0]], atol=1e-3)
    assert_allclose(samples[3]["x"]["usual"], [usual])
    assert_array_equal(samples[3]["static"]["land"], [2, 1, 0])
    assert open_dataset(*run, variables="land").land.values.tolist() == [2, 1, 0]
    assert "only tables select on those" in refusal(open_dataset, *run, {"land": 1})


def test_labels_choose_what_is_attached(workspace):
    for model, value in (("A", 1.0), ("B", 2.0)):
        write_days(workspace, f"{model}.nc", [0, 1])
        mask(workspace, f"{model}.nc", [value] * 3)
    (table := workspace.folder / "models.csv").write_text("model,weight\nA,5\nB,7\n")
    attach = {"land": {"file": f"{workspace.folder}/{{model}}.nc"}, "weight": {"file": table, "match": ["model"]}}
    samples = Samples.from_files(
        workspace.folder / "data", ["tas", "land", "weight"], labels="{model}.nc", attach=attach
    )
    assert [(sample["land"][0], sample["weight"]) for sample in samples] == [(1, 5), (1, 5), (2, 7), (2, 7)]


def test_another_dataset_is_attached(workspace):
    write_days(workspace, "model.nc", [0, 1, 2], 7)
    write_days(workspace, "seen0.nc", [0, 1])
    write_days(workspace, "seen2.nc", [2, 3])
    datasets = {
        "d": {"files": "data/model.nc", "attach": {"seen": {"dataset": "o", "variable": "tas"}}},
        "o": {"files": "data/seen*.nc"},
    }
    datasets["d"]["define"] = {"error": "tas - seen"}
    workspace.tally({"datasets": datasets, "tables": {"t": {"from": "d", "columns": {"bias": "mean(error)"}}}})
    batch = pickle.loads(pickle.dumps(Samples(workspace.results, "d", ["error", "seen"]))).batch([0, 1, 2])
    assert_array_equal(batch["seen"], fields([0, 1, 2]))
    assert_allclose(batch["error"], 7, 1e-4)


def test_cells_without_a_match_are_named(workspace):
    write_days(workspace, "a.nc", [0])
    attach = mask(workspace, "mask.nc", [5.0, 6], lat=LAT[:2])
    with pytest.warns(UserWarning, match="attach.land: some cells"):
        assert_array_equal(
            Samples.from_files(workspace.folder / "data", ["tas", "land"], attach=attach)[0]["land"], [5, 6, np.nan]
        )


@pytest.mark.parametrize(
    ("lon", "west", "east", "expected"),
    [
        (LON, -90, 90, [-90, 0, 90]),
        (LON, 270, 90, [-90, 0, 90]),
        (LON, -180, 180, [-180, -90, 0, 90]),
        (LON, -180, -90, [180, 270]),
        (LON[::-1], 0, 100, [0, 90]),
        (LON - 180, 90, -90, [90, 180, 270]),
    ],
)
def test_a_range_of_longitudes_runs_eastward(workspace, lon, west, east, expected):
    write_days(workspace, "a.nc", [0], lon=lon)
    files, select = workspace.folder / "data", {"lon": {"min": west, "max": east}}
    values = fields([0], lon=(np.array(expected) - lon.min()) % 360 + lon.min())
    ds = open_files(files, select)
    assert ds.lon.values.tolist() == expected
    assert_array_equal(ds.tas, values)
    assert_array_equal(Samples.from_files(files, select=select, patch={"lon": 2})[0]["tas"], values[0, :, :2])


def test_the_doubts_of_an_attached_file_are_reported(workspace):
    write_days(workspace, "a.nc", [0, 1])
    path = workspace.netcdf("../mask.nc", lat=("lat", LAT, LATITUDE), land=("lat", [1, 2, 3], {"Slope": 0.5}))
    with pytest.warns(DataWarning, match="'land' has the attribute `Slope`"):
        open_files(workspace.folder / "data", variables=["tas", "land"], attach={"land": {"file": path}})


def test_a_misspelt_name_among_the_reading_keys_is_refused(workspace):
    write_days(workspace, "a.nc", [0, 1])
    with pytest.raises(UserError, match="units: unknown variable 'tass'"):
        Samples.from_files(workspace.folder / "data", units={"tass": "degC"})


def test_a_marker_in_an_attached_dataset_is_reported(workspace):
    write_days(workspace, "a.nc", [0, 1])
    path = workspace.netcdf("../mask.nc", lat=("lat", LAT, LATITUDE), land=("lat", [1.0, 2, -9999]))
    datasets = {"d": {"files": "data", "attach": {"land": {"dataset": "mask"}}}, "mask": {"files": str(path)}}
    workspace.tally({"datasets": datasets, "tables": {"t": {"from": "d"}}})
    with pytest.warns(DataWarning, match="'land' holds -9999"):
        open_dataset(workspace.results, "d", variables="land").load()
