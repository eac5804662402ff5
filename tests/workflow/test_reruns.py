"""A rerun costs only what changed, and notices all that did."""

import os
import shutil
from collections import Counter

import numpy as np
import pytest

from cubetally.pipeline import versions
from cubetally.system import serialization
from support.workspace import days_since, one_table

SUM = {"columns": {"s": "sum(v)"}}


def files_of(plan, stage):
    """The names of the files that the stage's jobs took on."""
    items = [
        serialization.loads(item) for job in plan.schedule.jobs.values() if job.stage == stage for item in job.items
    ]
    files = items if stage == "convert" else [file for files, *_ in items for file in files]
    return sorted(os.path.basename(file.path) for file in files)


def stages(plan):
    return Counter(job.stage for job in plan.schedule.jobs.values())


@pytest.fixture
def archive(workspace):
    for number in range(4):
        workspace.netcdf(f"{number}.nc", v=("x", [10.0**number, 0]))
    workspace.tally(one_table(SUM))
    return workspace


def test_nothing_to_do_is_no_job(archive):
    assert not stages(archive.tally(one_table(SUM)))


def test_a_new_changed_or_removed_file_costs_that_file(archive):
    archive.netcdf("new.nc", v=("x", [5.0, 0]))
    os.utime(archive.netcdf("1.nc", v=("x", [20.0, 0])), (1e9, 1e9))
    (archive.folder / "data/3.nc").unlink()
    plan = archive.tally(one_table(SUM))
    assert files_of(plan, "convert") == files_of(plan, "reduce") == ["1.nc", "new.nc"]
    assert archive.table().s.tolist() == [126]


def test_a_new_table_converts_nothing_and_leaves_the_others(archive):
    config = one_table(SUM)
    config["tables"]["peak"] = {"columns": {"m": "max(v)"}}
    plan = archive.tally(config)
    assert (stages(plan)["convert"], stages(plan)["aggregate"]) == (0, 1)
    assert archive.table("peak").m.tolist() == [1000]


def test_other_arithmetic_on_the_same_aggregates_reads_no_file(archive):
    assert not stages(archive.tally(one_table({"columns": {"half": "sum(v) / 2"}})))["reduce"]
    assert archive.table().half.tolist() == [555.5]


def test_going_back_to_an_earlier_table_gives_that_table(archive):
    assert archive.ask({"columns": {"s": "max(v)"}}).s.tolist() == [1000]
    assert archive.ask(SUM).s.tolist() == [1111]


@pytest.mark.parametrize(("name", "other"), [("ARITHMETIC", 0), ("HEADERS", 0), ("COMPUTING_LIBRARIES", ("zarr",))])
def test_another_version_reduces_again(archive, monkeypatch, name, other):
    monkeypatch.setattr(versions, name, other)
    plan = archive.tally(one_table(SUM))
    assert (len(files_of(plan, "convert")), len(files_of(plan, "reduce"))) == (0, 4)


@pytest.mark.parametrize(("folder", "reduced"), [("headers", False), ("partials", True)])
def test_a_damaged_header_cache_or_index_of_partials_is_made_again(archive, folder, reduced):
    damaged = {}
    for path in (archive.results / ".cubetally" / folder).iterdir():
        damaged[path] = content = bytearray(path.read_bytes())
        content[-30] ^= 1
        path.write_bytes(content)
    plan = archive.tally(one_table({"columns": {"half": "sum(v) / 2"}}))
    assert bool(stages(plan)["reduce"]) == reduced
    assert archive.table().half.tolist() == [555.5]
    assert reduced or all(path.read_bytes() != content for path, content in damaged.items())


def test_a_deleted_store_and_an_edited_table_are_made_again(archive):
    store = archive.results / archive.files().store[2]
    shutil.rmtree(store)
    (archive.results / "tables/t.csv").write_text("s\n1112\n")
    plan = archive.tally(one_table(SUM))
    assert (files_of(plan, "convert"), files_of(plan, "reduce")) == (["2.nc"], [])
    assert store.is_dir() and float((archive.results / "tables/t.csv").read_text().split()[1]) == 1111


def test_a_store_that_rots_unnoticed_is_rebuilt_and_not_blamed_on_its_source(archive):
    (chunk,) = [
        path
        for path in (archive.results / archive.files().store[3] / "v").rglob("*")
        if path.name != "zarr.json" and path.is_file()
    ]
    before = chunk.stat()
    chunk.write_bytes(bytes(before.st_size))
    os.utime(chunk, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert archive.ask({"columns": {"m": "max(v)"}}, on_bad_file="skip").m.tolist() == [1000]


@pytest.mark.parametrize("is_large", [False, True])
def test_a_damaged_partial_is_never_used(archive, monkeypatch, is_large):
    pack = next((archive.results / ".cubetally/partials").iterdir())
    content = bytearray(pack.read_bytes())
    content[40] ^= 1
    pack.write_bytes(content)
    (archive.results / "tables/t.csv").unlink()
    if is_large:
        monkeypatch.setattr("cubetally.pipeline.planning.plan.CHECKED_PACK_BYTES", 0)
        assert "damaged" in archive.refusal(one_table(SUM))
    assert archive.ask(SUM).s.tolist() == [1111]


@pytest.mark.parametrize("mode, total", [("chunks", 20), ("metadata", 12)])
def test_a_rewritten_chunk(workspace, mode, total):
    store = workspace.zarr("a.zarr", {"x": 2}, v=("x", [1.0, 1, 5, 5]))
    assert workspace.ask(SUM, fingerprint=mode).s.tolist() == [12]
    shutil.copyfile(store / "v/1", store / "v/0")
    assert workspace.ask(SUM, fingerprint=mode).s.tolist() == [total]


def test_a_changed_attachment(workspace):
    workspace.netcdf("a.nc", x=("x", [1, 2]), v=("x", [1.0, 10]))
    for weights, total in (("1,1\n2,0", 1), ("1,0\n2,3", 30)):
        (workspace.folder / "w.csv").write_text(f"x,w\n{weights}\n")
        attach = {"w": {"file": "w.csv", "match": "x"}}
        assert workspace.ask({**SUM, "weights": "w"}, attach=attach).s.tolist() == [total]


def test_a_changed_base_period_changes_the_anomalies(workspace):
    config = one_table({"select": {"time": 2002}, "columns": {"a": "mean(v - normal)"}})
    config["datasets"]["d"]["attach"] = {"normal": {"table": "base", "column": "m"}}
    config["tables"]["base"] = {"select": {"time": 2001}, "columns": {"m": "mean(v)"}}
    workspace.netcdf("2002.nc", time=("time", [400], days_since()), v=("time", [10.0]))
    for base in (1.0, 4.0):
        workspace.netcdf("2001.nc", time=("time", [0], days_since()), v=("time", [base]))
        workspace.tally(config)
        assert workspace.table().a.tolist() == [10 - base]


def test_a_new_band_comes_from_the_rollups(workspace, monkeypatch):
    values = np.arange(24).reshape(2, 4, 3)
    workspace.zarr("a.zarr", {"f": 1}, f=("f", [1.0, 2, 3, 4]), v=("t f x", values))
    workspace.ask({"select": {"f": {"max": 2}}, "by": ["x"], **SUM}, rollups=[["f", "x"]])
    monkeypatch.setattr("cubetally.engine.files.open_source", None)
    found = workspace.ask({"select": {"f": {"min": 3}}, "by": ["file", "x"], **SUM}, rollups=[["f", "x"]])
    assert found.s.tolist() == values[:, 2:].sum((0, 1)).tolist()


def test_what_rollups_cannot_answer_comes_from_the_archive(workspace):
    workspace.zarr("a.zarr", f=("f", [1.0, np.nan]), x=("x", [5, 6]), v=("x f", [[1, 2], [4, 8]]))
    table = {"columns": {"s": "sum(v)", "squares": "sum(v * v)"}}
    assert workspace.ask(table, rollups=[["x"]]).iloc[0].tolist() == [15, 85]
    assert workspace.ask({"where": "v > 1", **SUM}, rollups=[["x"]]).s.tolist() == [14]
    assert "rollups" in workspace.refusal(one_table(SUM, rollups=[["f"]]))


def test_tables_are_the_same_bytes_whatever_the_cores_and_the_history(workspace):
    config = one_table({"by": ["x"], "columns": {"s": "std(v)", "q": "quantile(v, 0.9)"}})
    for number in (4, 0, 2, 3, 1):
        workspace.netcdf(f"{number}.nc", v=("t x", np.random.default_rng(number).normal(number, 1, (9000, 3))))
        workspace.tally(config, cores=3)
    grown = {path.name: path.read_bytes() for path in (workspace.results / "tables").iterdir()}
    shutil.rmtree(workspace.results)
    workspace.tally(config, cores=1)
    assert {path.name: path.read_bytes() for path in (workspace.results / "tables").iterdir()} == grown
