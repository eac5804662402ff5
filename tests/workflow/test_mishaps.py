"""Whole runs on disks that misbehave, and runs that are killed or meet each other."""

import os
import shutil
import signal

import numpy as np
import pytest

from cubetally.config.loading import load_settings
from cubetally.pipeline.planning.forecast import forecast
from cubetally.pipeline.planning.plan import Plan
from cubetally.pipeline.planning.schedule import RunOptions
from cubetally.pipeline.stages import convert
from cubetally.pipeline.stages.main import RunningJob
from cubetally.system.disks import FULL
from support.mishaps import PLAIN, drafts_in, started, tables_of, undisturbed_tables, wait_for, write_archive
from support.mounts import fill, nfs_like, remount, small_disk
from support.workspace import Workspace, one_table


@pytest.mark.parametrize("locks", [True, False])
def test_inputs_output_and_tmpdir_on_nfs(tmp_path, locks):
    local = Workspace(tmp_path / "local")
    write_archive(local)
    local.tally(PLAIN)
    with nfs_like(tmp_path, locks) as nfs:
        workspace = Workspace(shutil.copytree(local.folder, nfs / "work", ignore=shutil.ignore_patterns("results")))
        workspace.run(PLAIN, env=os.environ | {"TMPDIR": str(nfs)})
        assert tables_of(workspace) == tables_of(local)
        assert os.listdir(nfs) == ["work"]
        assert list(nfs.rglob(".nfs*")) == []
    assert workspace.console.count("is on a network disk") == 1
    assert "Errno" not in workspace.console


@pytest.mark.parametrize("spoil", [fill, lambda home: remount(home, "ro")], ids=["full", "read-only"])
def test_a_home_that_cannot_be_written(workspace, spoil):
    write_archive(workspace, files=1)
    env = {name: value for name, value in os.environ.items() if not name.startswith(("XDG_", "MPL"))}
    with small_disk(workspace.folder / "home", 2**20) as home:
        spoil(home)
        workspace.run(PLAIN, "--cores", "2", env=env | {"HOME": str(home), "TMPDIR": str(workspace.folder)})
    assert (workspace.results / "report.html").exists()
    assert "Errno" not in workspace.console


def test_a_full_tmpdir(workspace):
    write_archive(workspace, files=2)
    with small_disk(workspace.folder / "tmp", 2**20) as temporary:
        fill(temporary)
        workspace.run(PLAIN, env=os.environ | {"TMPDIR": str(temporary)})
    assert tables_of(workspace) == undisturbed_tables(workspace, PLAIN, workspace.folder / "fresh")


def test_a_disk_that_fills_is_foreseen_and_named_and_the_run_resumes(workspace):
    write_archive(workspace, files=3, days=2000)
    with small_disk(workspace.results, 2**20) as disk:
        said = workspace.stops(PLAIN, "tables", "--cores", "1", "--retries", "2")
        assert "the stores may take" in said
        assert said.count("Error: The disk is full") == 1
        assert "Trying to restart" not in said
        (manifest,) = disk.glob("zarr/d/*/zarr.json")
        written = manifest.stat().st_mtime_ns
        remount(disk, "size=16m")
        workspace.tally(PLAIN)
        assert tables_of(workspace) == undisturbed_tables(workspace, PLAIN, workspace.folder / "fresh")
        assert manifest.stat().st_mtime_ns == written


@pytest.mark.parametrize("table_format", ["csv", "parquet", "netcdf", "zarr"])
def test_each_format_calls_a_full_disk_by_its_name(workspace, table_format):
    workspace.netcdf("a.nc", v=("x", np.random.default_rng(0).random(50_000)))
    with small_disk(workspace.results / "tables", 2**16) as disk:
        with pytest.raises(OSError) as stop:
            workspace.tally(one_table({"by": ["x"], "columns": {"s": "sum(v)"}, "formats": [table_format]}))
        assert stop.value.errno in FULL
        assert os.listdir(disk) == []


def test_a_lack_of_inodes_is_foreseen(workspace, monkeypatch):
    write_archive(workspace, files=3)
    monkeypatch.chdir(workspace.folder)
    with small_disk(workspace.results, 2**26) as disk:
        remount(disk, "nr_inodes=30")
        plan = Plan(load_settings(PLAIN), RunOptions(1, print, executes=False))
        assert "inodes, but the disk of results has 29 free" in forecast(plan).shortage


def test_a_retried_job_converts_only_what_it_had_left(workspace, monkeypatch):
    write_archive(workspace, files=3)
    monkeypatch.chdir(workspace.folder)
    plan = Plan(load_settings(PLAIN), RunOptions(1, print, stores_only=True))
    ((name, job),) = plan.schedule.jobs.items()
    convert.run(RunningJob(plan.paths, name, job, 1))
    lost, *others = sorted(workspace.results.glob("zarr/d/*"))
    before = [store.stat().st_ino for store in others]
    shutil.rmtree(lost)
    convert.run(RunningJob(plan.paths, name, job, 1))
    assert lost.exists()
    assert [store.stat().st_ino for store in others] == before


def test_a_second_run_is_refused_and_a_killed_one_resumes_after_unlock(workspace):
    write_archive(workspace, files=3, days=20_000)
    other = Workspace(workspace.folder / "other")
    other.folder.mkdir()
    with started(workspace, PLAIN) as run:
        wait_for(lambda: any(workspace.results.glob("zarr/d/.unfinished-*")), run)
        os.killpg(run.pid, signal.SIGSTOP)
        config = PLAIN | {"datasets": {"d": {"files": "../data"}}, "output": "../results"}
        assert f"locked by another run (process {run.pid} " in other.stops(config)
    assert "--unlock" in workspace.stops(PLAIN)

    (workspace.results / ".cubetally/claims/0a-1-1-another-host").touch()
    (workspace.folder / "data").rename(workspace.folder / "away")
    workspace.run(PLAIN, "--unlock")
    (workspace.folder / "away").rename(workspace.folder / "data")
    workspace.run(PLAIN)
    assert tables_of(workspace) == undisturbed_tables(workspace, PLAIN, workspace.folder / "fresh")
    assert drafts_in(workspace.results) == []
