"""Chooses the folder for temporary files and caches, on the machine that will use it."""

import os
import stat
from contextlib import suppress
from dataclasses import dataclass

from cubetally.system.disks import disk_of, write_error

# Results are drafted beside their final place, so scratch holds only what libraries put there.
ROOM_BYTES = 100 * 2**20
ROOM_INODES = 1000
SLURM_FOLDER = "CUBETALLY_SLURM_TMPDIR"
SCHEDULER_VARIABLES = ("SLURM_TMPDIR", "PBS_JOBFS", "LSF_JOB_TMPDIR", "LOCAL_SCRATCH")
SYSTEM_FOLDERS = ("/tmp", "/var/tmp")


@dataclass(frozen=True)
class Scratch:
    """The folder that was chosen for temporary files."""

    folder: str
    note: str | None = None  # why it is not the one that the user would expect


def choose_scratch(configured: str | None = None) -> Scratch:
    """The configured folder; else the first local one with room; else any that can be written."""
    passed_over = []
    if configured := os.path.expandvars(configured or ""):
        if not (fault := _configured_fault(configured)):
            return Scratch(os.path.abspath(configured))
        passed_over.append(f"`scratch` ({configured}) {fault}")
    named = {name: folder for name in (*SCHEDULER_VARIABLES, "TMPDIR") if (folder := os.environ.get(name))}
    candidates = {folder: "" for folder in (*named.values(), *SYSTEM_FOLDERS) if os.path.isdir(folder)}
    candidates |= {folder: name for name, folder in named.items() if folder in candidates}
    writable = []
    for folder, name in candidates.items():
        disk = disk_of(folder)
        if not disk.is_writable:
            continue
        has_room = disk.has_room(ROOM_BYTES, ROOM_INODES)
        if has_room and not disk.is_network:
            return _explained(folder, passed_over)
        writable.append((folder, has_room))
        if name:
            passed_over.append(f"{name} ({folder}) is {'on a network disk' if has_room else 'nearly full'}")
    folder, _ = max(writable, key=lambda found: found[1], default=(os.curdir, False))
    reasons = passed_over[:1] if configured else []
    return _explained(folder, [*reasons, "no local disk has room"])


def use_scratch(configured: str | None = None) -> Scratch:
    """Choose the folder, and make it TMPDIR for this process and its children."""
    scratch = choose_scratch(configured)
    os.environ["TMPDIR"] = scratch.folder
    return scratch


def keep_slurm_folder() -> None:
    """Carry SLURM_TMPDIR into a job step, for which Snakemake drops it. Call this both before and in the step."""
    if folder := os.environ.get("SLURM_TMPDIR") or os.environ.get(SLURM_FOLDER):
        os.environ["SLURM_TMPDIR"] = os.environ[SLURM_FOLDER] = folder


def cache_folder() -> str:
    """The user's cache folder, which need not exist."""
    return os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")


def redirect_caches(configured: str | None = None) -> None:
    """Where the home folder is full or read-only, sends Snakemake's and Matplotlib's caches to scratch."""
    if write_error(cache_folder()) and (folder := private_folder(choose_scratch(configured).folder)):
        os.environ["XDG_CACHE_HOME"] = folder
        os.environ.setdefault("MPLCONFIGDIR", os.path.join(folder, "matplotlib"))


def private_folder(scratch: str) -> str | None:
    """This user's lasting folder in `scratch`. None if others could have written to it, since caches hold code."""
    folder = os.path.join(scratch, f"cubetally-{os.getuid()}")
    with suppress(OSError):
        os.makedirs(folder, 0o700, exist_ok=True)
        status = os.lstat(folder)
        if stat.S_ISDIR(status.st_mode) and status.st_uid == os.getuid() and not status.st_mode & 0o077:
            return folder
    return None


def _configured_fault(folder: str) -> str | None:
    if "$" in folder and not os.path.isdir(folder):
        return f"names a variable that is not set on {os.uname().nodename}"
    try:
        os.makedirs(folder, exist_ok=True)
    except OSError as error:
        return f"cannot be made: {error.strerror}"
    failure = write_error(folder)
    return f"cannot be written: {failure.strerror}" if failure else None


def _explained(folder: str, reasons: list[str]) -> Scratch:
    folder = os.path.abspath(folder)
    return Scratch(folder, f"Temporary files go to {folder}, as {' and '.join(reasons)}." if reasons else None)
