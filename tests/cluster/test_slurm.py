"""Whole runs on a real Slurm."""

import shutil
import subprocess
import sys
from typing import NamedTuple

import pytest

from support.mishaps import CONFIG, PLAIN, drafts_in, started, tables_of, undisturbed_tables, wait_for, write_archive
from support.mounts import nfs_like
from support.workspace import PROJECT, Workspace, one_table

pytestmark = pytest.mark.cluster

SLURM = ("tables", "--profile", str(PROJECT / "profiles/slurm"))
GENERIC = ("tables", "--profile", str(PROJECT / "profiles/cluster-generic"))
IN_PLACE = PLAIN | {"memory_mb": 500, "datasets": {"d": {"files": "data", "convert": False}}}
# Python reads this as it starts. The first job to get here takes more memory than it asked for, the second waits to
# be cancelled.
SABOTAGE = """
import os, sys, time
if "cubetally.system.isolation" in sys.orig_argv and "SLURM_JOB_ID" in os.environ:
    for fate, megabytes in {fates}:
        try:
            os.symlink(os.environ["SLURM_JOB_ID"], fate)
        except FileExistsError:
            continue
        ballast = b"x" * megabytes * 2**20
        time.sleep(600)
"""


class Submitted(NamedTuple):
    number: str
    node: str
    state: str
    memory: str
    minutes: str
    account: str
    partition: str
    folder: str


def jobs_of(workspace, slurm):
    fields = "JobID,NodeList,State,ReqMem,TimelimitRaw,Account,Partition,WorkDir"
    lines = subprocess.check_output(["sacct", "-XPn", f"--format={fields}"], env=slurm, text=True).splitlines()
    return [job for line in lines if (job := Submitted(*line.split("|"))).folder == str(workspace.folder)]


def sabotaged(workspace, env, *fates):
    (workspace.folder / "sitecustomize.py").write_text(SABOTAGE.format(fates=fates))
    return env | {"PYTHONPATH": str(workspace.folder)}


def cancel_one(workspace, run, slurm):
    wait_for((workspace.folder / "cancelled").is_symlink, run)
    number = str((workspace.folder / "cancelled").readlink())
    subprocess.run(["scancel", number], env=slurm, check=True)
    return number


def test_nodes_share_the_work_on_nfs_and_give_the_local_bytes(tmp_path, slurm):
    for command in (["add", "account", "sky"], ["add", "user", "root", "account=sky"]):
        subprocess.run(["sacctmgr", "--immediate", *command], env=slurm, check=True)
    local = Workspace(tmp_path / "local")
    write_archive(local)
    local.tally(CONFIG)
    with nfs_like(tmp_path, locks=False) as nfs:
        workspace = Workspace(nfs)
        shutil.copytree(local.folder / "data", nfs / "data")
        site = ("--jobs", "3", "--default-resources", "slurm_account=sky", "slurm_partition=main")
        workspace.run(CONFIG, *SLURM, *site, env=slurm | {"TMPDIR": str(nfs)})
        assert tables_of(workspace) == tables_of(local)
    jobs = jobs_of(workspace, slurm)
    assert len({job.node for job in jobs}) > 1
    assert {(job.memory, job.minutes, job.account, job.partition) for job in jobs} == {("2400M", "11", "sky", "main")}
    assert len(jobs) == 3 * 3  # converting, and two waves of reducing: small tables are merged where the run started
    assert workspace.console.count("is on a network disk") == 1


def test_a_cancelled_job_and_one_killed_for_memory_are_retried_with_more(workspace, slurm):
    write_archive(workspace, files=2)
    env = sabotaged(workspace, slurm, ("greedy", 1000), ("cancelled", 0))
    with started(workspace, IN_PLACE, *SLURM, env=env) as run:
        cancelled = cancel_one(workspace, run, slurm)
        status = run.wait(300)
    assert status == 0, workspace.console
    assert tables_of(workspace) == undisturbed_tables(workspace, IN_PLACE, workspace.folder / "local")
    assert drafts_in(workspace.results) == []
    jobs = jobs_of(workspace, slurm)
    assert {job.number for job in jobs[:2]} == {cancelled, str((workspace.folder / "greedy").readlink())}
    assert [(job.memory, job.minutes) for job in jobs] == [("900M", "11")] * 2 + [("1150M", "22")] * 2
    assert "exceeded memory limit" in "".join(
        log.read_text() for log in workspace.folder.glob(".snakemake/slurm*/*/*/*")
    )


def test_a_users_mistake_on_a_node_reaches_the_console_and_is_not_retried(workspace, slurm):
    workspace.netcdf("a.nc", v=("x", [1.0, 2.0]), x=("x", [1, 2]))
    (workspace.folder / "w.csv").write_text("x,w\n1,5\n")
    config = one_table({"columns": {"s": "sum(v * w)"}}, convert=False, attach={"w": {"file": "w.csv", "match": "x"}})
    assert "Error: datasets.d.attach" in workspace.stops(config, *SLURM, env=slurm)
    assert len(jobs_of(workspace, slurm)) == 1


def test_the_generic_profile_retries_a_cancelled_job(workspace, slurm):
    write_archive(workspace, files=1)
    env = sabotaged(workspace, slurm, ("cancelled", 0)) | {"CUBETALLY_SUBMIT": "--partition main --nodelist node3"}
    with started(workspace, IN_PLACE, *GENERIC, env=env) as run:
        cancel_one(workspace, run, slurm)
        status = run.wait(300)
    assert status == 0, workspace.console
    assert tables_of(workspace) == undisturbed_tables(workspace, IN_PLACE, workspace.folder / "local")
    assert [(job.node, job.memory) for job in jobs_of(workspace, slurm)] == [("node3", "900M"), ("node3", "1150M")]


def test_a_job_that_starts_after_its_run_was_killed_changes_nothing(workspace, slurm):
    def queued():
        return subprocess.check_output(["squeue", "--noheader", "--format=%i"], env=slurm, text=True).strip()

    write_archive(workspace, files=1)
    with started(workspace, IN_PLACE, *GENERIC, env=slurm | {"CUBETALLY_SUBMIT": "--hold"}) as run:
        number = wait_for(queued, run)
    workspace.run(IN_PLACE, "--unlock")
    workspace.run(IN_PLACE)
    before = {path: path.stat().st_mtime_ns for path in workspace.results.rglob("*")}
    subprocess.run(["scontrol", "release", number], env=slurm, check=True)
    wait_for(lambda: not queued())
    assert "run has ended" in (workspace.folder / f".snakemake/cluster-logs/{number}.log").read_text()
    assert {path: path.stat().st_mtime_ns for path in workspace.results.rglob("*")} == before


def test_doctor_holds_the_requests_against_the_nodes(workspace, slurm):
    workspace.command(PLAIN | {"memory_mb": 9000})
    command = [sys.executable, "-m", "cubetally", "doctor", "config.yaml"]
    said = subprocess.check_output(command, cwd=workspace.folder, env=slurm, text=True)
    assert "Partitions: main (default)" in said
    assert "--max-threads 2" in said
    assert "Jobs ask for 9,400 MB, but no node has more than 4,000 MB" in said
