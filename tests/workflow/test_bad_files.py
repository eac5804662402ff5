"""Bad files are all named in one run, or left out of every table."""

import netCDF4
import numpy as np
import pytest

from cubetally.engine import budget
from cubetally.pipeline.stages import reduce_worker
from support.workspace import days_since, one_table

COUNT = {"columns": {"n": "count(v)"}}
HEAD = {"select": {"x": {"max": 9}}, **COUNT}


def torn_store(workspace, name, **more):
    """Its header and its first chunks are sound."""
    chunk = workspace.zarr(name, {"x": 500}, v=("x", np.arange(2000.0)), **more) / "v/3"
    chunk.write_bytes(chunk.read_bytes()[:60])


@pytest.fixture
def archive(workspace):
    workspace.netcdf("good.nc", v=("x", np.ones(20)))
    torn_store(workspace, "torn.zarr")
    return workspace


def test_bad_headers_and_bad_chunks_are_named_together(archive):
    (archive.folder / "data/empty.nc").touch()
    said = archive.refusal(one_table(COUNT, files="data/*"))
    assert "2 bad files" in said and "empty.nc" in said and "torn.zarr" in said and "on_bad_file: skip" in said
    assert not (archive.results / "tables/t.csv").exists()


def test_the_finished_work_outlives_a_stop(archive):
    archive.refusal(one_table(COUNT))
    archive.zarr("torn.zarr", v=("x", np.ones(5)))
    plan = archive.tally(one_table(COUNT))
    assert [len(job.items) for job in plan.schedule.jobs.values() if job.items] == [1]
    assert archive.table().n.tolist() == [25]


def test_a_file_that_fails_for_one_table_leaves_them_all(archive, monkeypatch):
    monkeypatch.setattr(budget, "SLAB_BYTES", 1000)
    config = one_table(COUNT, on_bad_file="skip")
    config["tables"]["head"] = HEAD
    archive.tally(config)
    assert (archive.table().n[0], archive.table("head").n[0]) == (20, 10)
    assert archive.files().status.tolist() == ["ok", "skipped"]
    assert "torn.zarr" in archive.warnings()[0]
    assert not archive.tally(config).schedule.jobs


def test_skipping_does_not_depend_on_earlier_runs(archive):
    assert archive.ask(HEAD, on_bad_file="skip").n.tolist() == [20]
    config = one_table(HEAD, on_bad_file="skip")
    config["tables"]["all"] = COUNT
    assert "again" in archive.refusal(config)
    archive.tally(config)
    assert (archive.table().n[0], archive.table("all").n[0]) == (10, 20)
    assert archive.ask(HEAD, on_bad_file="skip").n.tolist() == [20]


def test_the_other_file_of_an_overlap_takes_over(workspace):
    time = ("", 0, days_since())
    workspace.zarr("a.zarr", v=("x", np.ones(2000), {"coordinates": "time"}), time=time)
    torn_store(workspace, "b.zarr", time=time)
    config = one_table({"columns": {"s": "sum(v)"}}, on_bad_file="skip", overlap="last")
    assert "again" in workspace.refusal(config)
    workspace.tally(config)
    assert workspace.table().s.tolist() == [2000]


def test_no_good_file_is_a_stop_even_when_skipping(workspace):
    torn_store(workspace, "torn.zarr")
    assert "bad" in workspace.refusal(one_table(COUNT, on_bad_file="skip"))


def test_a_file_that_changes_while_it_is_read(workspace, monkeypatch):
    workspace.zarr("a.zarr", v=("x", np.ones(3)))
    reduce_queries = reduce_worker.reduce_queries

    def interfere(*arguments):
        found = reduce_queries(*arguments)
        workspace.zarr("a.zarr", v=("x", np.ones(4)))
        return found

    with monkeypatch.context() as patch:
        patch.setattr(reduce_worker, "reduce_queries", interfere)
        assert "changed while" in workspace.refusal(one_table(COUNT, on_bad_file="skip"))
    assert workspace.ask(COUNT, on_bad_file="skip").n.tolist() == [4]


def test_a_variable_that_is_wholly_missing_gets_a_warning(workspace):
    workspace.netcdf("a.nc", v=("x", [5.0, 6], {"valid_max": 1.0}), u=("x", [np.nan, 1]))
    workspace.ask({})
    (warning,) = workspace.warnings()
    assert "'v'" in warning and "valid_range" in warning


def test_a_variable_that_the_store_cannot_hold_is_named_though_no_table_asks_for_it(workspace):
    with netCDF4.Dataset(workspace.netcdf("a.nc", v=("x", [1.0])), "a") as file:
        file.createVariable("echoes", file.createVLType("i4", "ragged"), ("x",))[0] = np.arange(3, dtype="i4")
    assert workspace.ask(COUNT).n.tolist() == [1]
    assert "echoes" in workspace.warnings()[0] and "echoes" in workspace.files().note[0]
