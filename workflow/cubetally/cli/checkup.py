"""The conditions of a machine that stop or slow a run, each with its remedy."""

import fcntl
import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile
from typing import Literal

from cubetally.pipeline.planning.forecast import in_bytes
from cubetally.system.disks import FULL, disk_of, nearest_folder, write_error
from cubetally.system.scratch import cache_folder, choose_scratch

LOW_BYTES, LOW_INODES = 10**9, 10_000
LONGEST_POLL_SECONDS = 180  # of Snakemake's Slurm plugin
ANSWER_SECONDS = 20
OTHER_SCHEDULERS = {"pbsnodes": ("PBS", "pbs"), "qconf": ("Grid Engine", "sge"), "bsub": ("LSF", "lsf")}


@dataclass(frozen=True)
class Finding:
    level: Literal["ok", "note", "problem"]  # a problem stops a run
    subject: str
    text: str
    remedy: str = ""


def check_folder(subject: str, folder: str | Path, remedy: str) -> Iterator[Finding]:
    """One that a run writes to."""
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


def check_scratch(configured: str | None) -> Iterator[Finding]:
    scratch = choose_scratch(configured)
    remedy = "Set `scratch` in the config, or TMPDIR, to a folder on a local disk with room."
    if scratch.note:
        yield Finding("note", "scratch", scratch.note, remedy)
    elif disk_of(scratch.folder).is_network:
        yield Finding("note", "scratch", f"{scratch.folder} is on a network disk, which is slower.", remedy)
    else:
        yield Finding("ok", "scratch", f"{scratch.folder} has {in_bytes(disk_of(scratch.folder).free_bytes)} free.")


def check_home() -> Iterator[Finding]:
    if error := write_error(cache_folder()):
        text = f"{cache_folder()} cannot be written: {error.strerror}. cubetally keeps its caches in scratch instead."
        yield Finding("note", "home", text, "Should Snakemake itself not start: export XDG_CACHE_HOME=ANOTHER_FOLDER")
    else:
        yield Finding("ok", "home", f"{cache_folder()} can be written.")


def check_cluster(shared: list[str], job_mb: int, job_threads: int) -> Iterator[Finding]:
    """`shared` are the paths that every node must see."""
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
    nodes = _ask("sinfo", "--noheader", "--exact", "--format=%P %c %m")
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
    age = re.search(r"^MinJobAge\s*=\s*(\d+)", _ask("scontrol", "show", "config"), re.MULTILINE)
    if age and 0 < int(age[1]) <= LONGEST_POLL_SECONDS:
        text = f"Slurm forgets a job {age[1]} s after its end, so Snakemake may miss that end and wait for ever."
        yield Finding("note", "cluster", text, "Use `--profile cluster-generic`.")
    if "SLURM_JOB_ID" in os.environ:
        text = "This shell is inside a Slurm job, and a run started here ends with it."
        yield Finding("note", "cluster", text, "Start from a login node, or use this node alone with `--cores all`.")


def _ask(*command: str) -> str:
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
