import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import cubetally
from cubetally import Samples
from support.runs import finish, refusal
from support.workspace import LATITUDE, days_since

DAYS, LEVELS = [0, 1, 2, 31, 32, 33], np.float32([0.1, 0.85])
VALUES = np.random.default_rng(0).normal(280, 5, (2, 6, 2, 3))  # model, time, level, lat


def standardised(values, axes):
    return (values - values.mean(axes, keepdims=True)) / values.std(axes, keepdims=True)


def run(workspace, top=None, **table):
    for model, values in zip("AB", VALUES, strict=True):
        workspace.netcdf(
            f"{model}.nc",
            time=("time", DAYS, days_since()),
            level=("level", LEVELS),
            latitude=("latitude", [30.0, 0, -30], LATITUDE),
            ta=("time level latitude", values, {"units": "K"}),
            ps=("time latitude", values[:, 0] + 1e9),
            flat=("time", np.full(6, 4.0)),
        )
    return finish(workspace, {"stats": table}, top, labels="{model}.nc")


def everything(samples, name):
    return pickle.loads(pickle.dumps(samples)).batch(range(len(samples)))[name]


@pytest.mark.parametrize(
    ("by", "axes"),
    [
        ([], (0, 1, 2, 3)),
        (["level"], (0, 1, 3)),
        (["model", "lat"], (1, 2)),
        (["file", "level"], (1, 3)),
        (["time"], (0, 2, 3)),
    ],
)
def test_statistics_broadcast_on_their_keys(workspace, by, axes):
    samples = Samples(*run(workspace, by=by, formats=[]), normalize="stats")
    assert_allclose(everything(samples, "ta"), standardised(VALUES, axes).reshape(12, 2, 3), atol=1e-6)


def test_a_variable_without_the_key_a_large_mean_and_no_spread(workspace):
    samples = Samples(*run(workspace, by=["level"]), normalize="stats")
    assert_allclose(everything(samples, "ps"), standardised(VALUES[:, :, 0], None).reshape(12, 3), atol=1e-5)
    assert everything(samples, "flat").tolist() == [0] * 12


def test_parts_of_time_within_windows(workspace):
    samples = Samples(*run(workspace, by=["time.month"]), ["ta"], window=3, normalize="stats")
    expected = standardised(VALUES.reshape(2, 2, 3, 2, 3), (0, 2, 3, 4))
    assert_allclose(everything(samples, "ta"), expected.reshape(4, 3, 2, 3), atol=1e-6)


def test_a_grouping_as_the_key(workspace):
    zones = {"groupings": {"zone": {"subsets": {"north": {"lat": {"min": 10}}, "rest": {"lat": {"max": 5}}}}}}
    samples = Samples(*run(workspace, zones, by=["zone"], variables=["ta"]), ["ta"], normalize="stats")
    expected = np.concatenate([standardised(VALUES[..., :1], None), standardised(VALUES[..., 1:], None)], axis=3)
    assert_allclose(everything(samples, "ta"), expected.reshape(12, 2, 3), atol=1e-6)


def test_validation_samples_take_the_training_statistics(workspace):
    samples = Samples(*run(workspace, select={"time.month": 1}), ["ta"], select={"time.month": 2}, normalize="stats")
    expected = (VALUES[:, 3:] - VALUES[:, :3].mean()) / VALUES[:, :3].std()
    assert_allclose(everything(samples, "ta"), expected.reshape(6, 2, 3), atol=1e-6)


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ({"by": ["level"], "select": {"level": 0.1}}, "no row for 'ta' at level 0.85"),
        ({"by": ["time.month"], "select": {"time.month": 1}}, "at time 2001-02-01"),
        ({"by": ["model"], "select": {"model": "A"}}, "at model B"),
        ({"variables": ["ps"]}, "no row for 'ta', only for ps"),
        ({"statistics": ["mean"]}, "needs the columns variable, mean and std"),
    ],
)
def test_what_the_table_lacks_is_an_error_at_once(workspace, table, words):
    assert words in refusal(Samples, *run(workspace, **table), ["ta"], normalize="stats")


def test_units_of_another_dataset_s_table(workspace):
    run(workspace)
    datasets = {"d": {"files": "data/A.nc"}, "celsius": {"files": "data/A.nc", "units": {"ta": "degC"}}}
    workspace.tally({"datasets": datasets, "tables": {"stats": {"from": "d"}}})
    assert "same `units`" in refusal(Samples, workspace.results, "celsius", ["ta"], normalize="stats")


def test_units_of_a_frame(workspace):
    run(workspace)
    path = workspace.results.parent / "data" / "A.nc"
    for frame in (cubetally.table(path, min_coverage=0), cubetally.open_table(workspace.results, "stats")):
        assert "same `units`" in refusal(Samples.from_files, path, ["ta"], units={"ta": "degC"}, normalize=frame)
        assert abs(everything(Samples.from_files(path, ["ta"], normalize=frame), "ta").mean()) < 1
