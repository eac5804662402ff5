"""Check scratch, disk space, network folders, locks and the cluster set-up, and give a remedy for what is amiss.

The status is 1 if something would stop a run.
"""

import argparse
import fcntl
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile
from typing import Literal

from cubetally.errors import counted
from cubetally.system.disks import FULL, disk_of, nearest_folder, write_error
from cubetally.system.quantities import in_bytes
from cubetally.system.scratch import cache_folder, choose_scratch

INDENT = 19
LOW_BYTES, LOW_INODES = 10**9, 10_000
LONGEST_POLL_SECONDS = 180  # of Snakemake's Slurm plugin
ANSWER_SECONDS = 20
OTHER_SCHEDULERS = {"pbsnodes": ("PBS", "pbs"), "qconf": ("Grid Engine", "sge"), "bsub": ("LSF", "lsf")}


@dataclass(frozen=True)
class Finding:
    """One line of the doctor's report, and what to do about it."""

    level: Literal["ok", "note", "problem"]  # a problem stops a run
    subject: str
    text: str
    remedy: str = ""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    purpose = "take `output`, `scratch` and `memory_mb` from this config"
    parser.add_argument("config", metavar="CONFIG", nargs="?", help=purpose)


def run(arguments: argparse.Namespace) -> int:
    findings = []
    for finding in _findings(arguments.config):
        findings.append(finding)
        print(f"{finding.level:8} {finding.subject}".ljust(INDENT) + finding.text, flush=True)
        if finding.remedy:
            print(" " * INDENT + finding.remedy)
    problems = sum(finding.level == "problem" for finding in findings)
    print(f"\n{counted(problems, 'problem')} would stop a run." if problems else "\nNothing stops a run.")
    return int(problems > 0)


def _findings(config: str | None) -> Iterator[Finding]:
    from cubetally.config.document import read_config
    from cubetally.config.loading import load_settings
    from cubetally.pipeline.planning.schedule import LAUNCHERS_MB, MOST_CLUSTER_THREADS

    settings = load_settings(read_config(config) if config else {"datasets": {"any": {"files": os.curdir}}})
    yield from _check_folder("output", os.path.abspath(settings.output), "set `output` to another disk")
    yield from _check_folder("workdir", os.getcwd(), "run with `--directory` on another disk")
    yield from _check_locks(settings.output)
    yield from _check_scratch(settings.scratch)
    yield from _check_home()
    shared = [os.getcwd(), os.path.abspath(settings.output), sys.prefix]
    yield from _check_cluster(shared, settings.memory_mb + LAUNCHERS_MB, MOST_CLUSTER_THREADS)


def _check_locks(output: str) -> Iterator[Finding]:
    from cubetally.pipeline.lock import holders
    from cubetally.pipeline.paths import OutputPaths

    remedy = "If no run is going, run the workflow once with `--unlock`."
    if found := holders(OutputPaths(output)):
        yield Finding("problem", "lock", f"{output} is locked by {found[0]}.", remedy)
    elif any(Path(".snakemake", "locks").glob("*.lock")):
        yield Finding("problem", "lock", "Snakemake has locked this working directory.", remedy)


def _check_folder(subject: str, folder: str | Path, remedy: str) -> Iterator[Finding]:
    """Checks a folder that a run writes to."""

    disk = disk_of(folder)
    inodes = "" if disk.free_inodes is None else f" and {disk.free_inodes:,} inodes"
    room = f"{folder} is on {disk.kind or 'a disk'} with {in_bytes(disk.free_bytes)}{inodes} free."
    if error := write_error(folder):
        if error.errno in FULL:
            yield Finding("problem", subject, f"{folder} is full: {error.strerror}.", f"Free some space, or {remedy}.")
        else:
            yield Finding("problem", subject, f"{folder} cannot be written: {error.strerror}.", f"To go on, {remedy}.")
        return
    if disk.has_room(LOW_BYTES, LOW_INODES):
        yield Finding("ok", subject, room)
    else:
        yield Finding("note", subject, f"{room} That is nearly full.", f"Free some space, or {remedy}.")
    if disk.is_network and not _has_locks(folder):
        text = f"{folder} is on a network disk without file locks. cubetally needs none."
        yield Finding("note", subject, text, "To open netCDF files there yourself: export HDF5_USE_FILE_LOCKING=FALSE")


def _check_scratch(configured: str | None) -> Iterator[Finding]:

    scratch = choose_scratch(configured)
    remedy = "Set `scratch` in the config, or TMPDIR, to a folder on a local disk with room."
    if scratch.note:
        yield Finding("note", "scratch", scratch.note, remedy)
    elif disk_of(scratch.folder).is_network:
        yield Finding("note", "scratch", f"{scratch.folder} is on a network disk, which is slower.", remedy)
    else:
        yield Finding("ok", "scratch", f"{scratch.folder} has {in_bytes(disk_of(scratch.folder).free_bytes)} free.")


def _check_home() -> Iterator[Finding]:
    if error := write_error(cache_folder()):
        text = f"{cache_folder()} cannot be written: {error.strerror}. cubetally keeps its caches in scratch instead."
        yield Finding("note", "home", text, "Should Snakemake itself not start: export XDG_CACHE_HOME=ANOTHER_FOLDER")
    else:
        yield Finding("ok", "home", f"{cache_folder()} can be written.")


def _check_cluster(shared: list[str], job_mb: int, job_threads: int) -> Iterator[Finding]:
    """Checks the scheduler, if there is one. `shared` are the paths that every node must see."""
    others = [found for command, found in OTHER_SCHEDULERS.items() if shutil.which(command)]
    if shutil.which("sbatch"):
        yield from _check_slurm(job_mb, job_threads)
    elif others:
        name, profile = others[0]
        text = f"{name} is installed. Its profile has not been tried on a real cluster."
        yield Finding("note", "cluster", text, f"Try `--profile {profile}` on a few files first.")
    else:
        yield Finding("ok", "cluster", "No scheduler is installed, so runs use this machine.")
        return
    if local := [path for path in dict.fromkeys(shared) if not disk_of(path).is_network]:
        text = f"These lie on a disk of this machine, which the nodes may not see: {', '.join(local)}."
        yield Finding("note", "cluster", text, "For a cluster run, keep them on a shared file system.")


def _check_slurm(job_mb: int, job_threads: int) -> Iterator[Finding]:
    nodes = _output_of("sinfo", "--noheader", "--exact", "--format=%P %c %m")
    if not (rows := re.findall(r"^(\S+) (\d+)\+? (\d+)", nodes, re.MULTILINE)):
        text = "Slurm is installed, but `sinfo` names no partition."
        yield Finding("note", "cluster", text, "For a cluster run, start from a login node.")
        return
    partitions = ", ".join(dict.fromkeys(name.replace("*", " (default)") for name, _, _ in rows))
    remedy = "Run with `--profile slurm --default-resources slurm_account=NAME slurm_partition=NAME`."
    yield Finding("ok", "cluster", f"Slurm answers. Partitions: {partitions}.", remedy)
    if (cores := max(int(cores) for _, cores, _ in rows)) < job_threads:
        text = f"Jobs on large files ask for {job_threads} cores, but no node has more than {cores}."
        yield Finding("note", "cluster", text, f"Add `--max-threads {cores}`.")
    if (memory := max(int(memory) for _, _, memory in rows)) < job_mb:
        text = f"Jobs ask for {job_mb:,} MB, but no node has more than {memory:,} MB."
        yield Finding("note", "cluster", text, "Lower `memory_mb`.")
    age = re.search(r"^MinJobAge\s*=\s*(\d+)", _output_of("scontrol", "show", "config"), re.MULTILINE)
    if age and 0 < int(age[1]) <= LONGEST_POLL_SECONDS:
        text = f"Slurm forgets a job {age[1]} s after its end, so Snakemake may miss that end and wait for ever."
        yield Finding("note", "cluster", text, "Use `--profile cluster-generic`.")
    if "SLURM_JOB_ID" in os.environ:
        text = "This shell is inside a Slurm job, and a run started here ends with it."
        yield Finding("note", "cluster", text, "Start from a login node, or use this node alone with `--cores all`.")


def _output_of(*command: str) -> str:
    try:
        return subprocess.run(command, capture_output=True, text=True, timeout=ANSWER_SECONDS).stdout
    except (OSError, subprocess.TimeoutExpired):
        return ""


def _has_locks(folder: str | Path) -> bool:
    try:
        with TemporaryFile(dir=nearest_folder(folder)) as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        return False
    return True
