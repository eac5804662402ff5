"""`clean` removes what nothing uses, and no rerun pays for it."""

import os
import shutil

import numpy as np
import pytest

from cubetally.pipeline.cache.packs import packs_by_key
from cubetally.pipeline.paths import OutputPaths, names_in
from support.workspace import one_table

TOTAL = {"columns": {"total": "sum(x)"}}


def write(workspace, *numbers):
    for number in numbers:
        workspace.netcdf(f"{number}.nc", cell=("cell", [0, 1]), x=("cell", [number, 10.0]))


def files_read(plan, stage):
    return sum(len(job.items) for job in plan.schedule.jobs.values() if job.stage == stage)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def parts(workspace):
    return len(packs_by_key(OutputPaths(workspace.results)))


@pytest.fixture
def used(workspace):
    """An output that has lost a file and a table, and seen a file change."""
    write(workspace, 1, 2, 3, 4)
    both = one_table(TOTAL)
    both["tables"]["old"] = {"by": ["cell"]}
    workspace.tally(both)
    (workspace.folder / "data/4.nc").unlink()
    workspace.netcdf("3.nc", cell=("cell", [0, 1]), x=("cell", [30.0, 10]))
    workspace.tally(one_table(TOTAL))
    return workspace


def test_what_no_table_uses_goes_and_a_new_file_still_costs_one(used, cubetally):
    inputs, tables = contents(used.folder / "data"), contents(used.results / "tables")
    said = cubetally("clean", "results")
    assert "Removed 1 store, 6 partial results" in said.out
    assert "results/tables/old.csv" in said.out
    assert (parts(used), len(names_in(used.results / "zarr/d"))) == (3, 3)
    assert (contents(used.folder / "data"), contents(used.results / "tables")) == (inputs, tables)
    assert "nothing to remove" in cubetally("clean").out
    assert cubetally("verify").status == 0

    assert not used.tally(one_table(TOTAL)).schedule.jobs
    write(used, 5)
    plan = used.tally(one_table(TOTAL))
    assert (files_read(plan, "convert"), files_read(plan, "reduce")) == (1, 1)
    assert used.table()["total"].tolist() == [1 + 2 + 30 + 5 + 40]


def test_a_dry_run_lists_and_changes_nothing(used, cubetally):
    before = contents(used.results)
    said = cubetally("clean", "--dry-run")
    assert "results/zarr/d/4-" in said.out
    assert "Would remove 1 store" in said.out
    assert contents(used.results) == before


def test_snakemake_finds_nothing_to_do_afterwards(workspace, cubetally):
    write(workspace, 1, 2)
    config = one_table(TOTAL)
    workspace.run(config)
    write(workspace, 1)
    config["tables"]["more"] = {"from": "t"}
    workspace.run(config)
    logs = len(names_in(workspace.results / "logs"))
    assert "Removed" in cubetally("clean").out
    assert len(names_in(workspace.results / "logs")) < logs
    workspace.run(config)
    assert "Nothing to be done" in workspace.console


def test_rollups_are_kept_though_no_table_uses_them(workspace, cubetally):
    write(workspace, 1, 2)
    workspace.ask({"columns": {"middle": "median(x)"}}, rollups=[["cell"]])
    workspace.ask({"columns": {"high": "quantile(x, 0.9)"}}, rollups=[["cell"]])
    assert "2 partial results" in cubetally("clean").out
    plan = workspace.tally(one_table({"by": ["cell"], **TOTAL}, rollups=[["cell"]]))
    assert sum(sum(job.sizes) for job in plan.schedule.jobs.values()) == 0
    assert workspace.table()["total"].tolist() == [3, 20]


def test_the_parts_of_a_table_that_attaches_another_are_kept(workspace, cubetally):
    config = one_table({"columns": {"off": "max(x - normal)"}}, attach={"normal": {"table": "usual", "column": "m"}})
    config["tables"]["usual"] = {"by": ["cell"], "columns": {"m": "mean(x)"}}
    for number in (1, 5):
        write(workspace, number)
        workspace.tally(config)
    assert "Removed 1 partial result" in cubetally("clean").out
    (workspace.results / "tables/t.csv").unlink()
    assert files_read(workspace.tally(config), "reduce") == 0
    assert workspace.table()["off"].tolist() == [2]


def test_a_large_part_survives_compacting(workspace, cubetally):
    values = np.arange(200_000.0)
    workspace.netcdf("a.nc", x=("cell", values))
    config = one_table({"by": ["cell"], "formats": ["parquet"], **TOTAL})
    workspace.tally({**config, "tables": {"first": {}, **config["tables"]}})
    workspace.tally(config)
    assert "1 partial result" in cubetally("clean").out
    (workspace.results / "tables/t.parquet").unlink()
    assert files_read(workspace.tally(config), "reduce") == 0
    np.testing.assert_array_equal(workspace.table()["total"], values)


def test_the_work_of_a_run_that_stopped_is_kept(used, cubetally):
    write(used, 6)
    (used.folder / "data/7.nc").touch()
    assert "7.nc" in used.refusal(one_table(TOTAL))
    assert "did not finish" in cubetally("clean").out
    (used.folder / "data/7.nc").unlink()
    plan = used.tally(one_table(TOTAL))
    assert (files_read(plan, "convert"), files_read(plan, "reduce")) == (0, 0)
    assert used.table()["total"].tolist() == [1 + 2 + 30 + 6 + 40]


def test_a_file_that_proved_bad_is_not_read_again(workspace, cubetally):
    write(workspace, 1)
    (workspace.zarr("torn.zarr", x=("cell", [1.0, 2])) / "x/0").write_bytes(b"torn")
    workspace.ask(TOTAL, on_bad_file="skip")
    write(workspace, 1)
    workspace.ask(TOTAL, on_bad_file="skip")
    assert cubetally("clean").status == 0
    assert not workspace.tally(one_table(TOTAL, on_bad_file="skip")).schedule.jobs


def test_the_users_own_files_in_the_output_stay_and_drafts_go(used, cubetally):
    stores = used.results / "zarr/d"
    kept = [shutil.copytree(next(stores.iterdir()), stores / "mine.zarr"), used.results / "logs/notes.log"]
    kept[1].parent.mkdir(exist_ok=True)
    kept[1].touch()
    kept.append(stores / "link-0123456789ab.zarr")
    kept[2].symlink_to(kept[0])
    draft = stores / ".unfinished-0-1-host"
    draft.mkdir()
    assert cubetally("clean").status == 0
    assert [path.exists() for path in (*kept, draft)] == [True, True, True, False]


def test_it_refuses_while_a_run_is_going(used, cubetally):
    locks = OutputPaths(used.results).locks
    locks.mkdir(exist_ok=True)
    (locks / f"0-{os.getpid()}-0-another-host").touch()
    before = contents(used.results)
    said = cubetally("clean")
    assert said.status == 1
    assert "another run" in said.err
    assert contents(used.results) == before


def test_it_refuses_when_it_cannot_tell_what_the_tables_use(used, cubetally):
    shutil.rmtree(OutputPaths(used.results).jobs)
    before = parts(used)
    assert "Run the workflow once more" in cubetally("clean").err
    assert parts(used) == before
