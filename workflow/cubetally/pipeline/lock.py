"""Gives an output folder to one run at a time, without `flock`, which network disks may lack.

Snakemake's own lock guards only a working directory, and is taken only after the plan has been written.
A lock is an empty file that names its process. Jobs publish nothing once their run's lock is gone, so those that
outlive a killed run cannot disturb the next one.
"""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache

from cubetally.errors import UserError
from cubetally.pipeline.paths import OutputPaths, names_in
from cubetally.system.atomic import remove, remove_drafts

RUN_VARIABLE = "CUBETALLY_RUN"  # hands the name of a run's lock to its jobs


@cache
def own_lock() -> str:
    """The name of this process's lock."""
    return f"{os.urandom(4).hex()}-{os.getpid()}-{_process_space()}-{socket.gethostname()}"


def acquire(paths: OutputPaths) -> None:
    """Locks the output folder, or raises a UserError.

    Each run writes its lock before it looks for others, so two runs cannot both go on.
    """
    paths.locks.mkdir(parents=True, exist_ok=True)
    (paths.locks / own_lock()).touch()
    if rivals := holders(paths):
        release(paths)
        raise UserError(
            f"{paths.output} is locked by another run ({rivals[0]}). Wait for it to end. "
            "If it was killed, run the workflow once with `--unlock`, then again without."
        )
    for name in names_in(paths.locks):
        if name != own_lock():
            remove(paths.locks / name)
    remove_unfinished(paths)


def remove_unfinished(paths: OutputPaths) -> None:
    """Removes what killed jobs left half written. Only the holder may, and only while none of its jobs runs."""
    parents = (paths.hidden, paths.stores)
    nested = (folder for parent in parents for folder in parent.glob("[!.]*"))
    for folder in (paths.output, paths.tables, paths.figures, *parents, *nested):
        remove_drafts(folder)


def permit(paths: OutputPaths) -> str:
    """The lock of the run that started this job. Empty if the scheduler did not pass the environment on."""
    return str(paths.locks / name) if (name := os.environ.get(RUN_VARIABLE)) else ""


def release(paths: OutputPaths) -> None:
    """Removes this process's lock."""
    remove(paths.locks / own_lock())


@contextmanager
def locked(paths: OutputPaths) -> Iterator[None]:
    """Holds the lock for the length of a `with` block."""
    acquire(paths)
    try:
        yield
    finally:
        release(paths)


def unlock(paths: OutputPaths) -> None:
    """Removes every lock, for `--unlock`."""
    for name in names_in(paths.locks):
        (paths.locks / name).unlink(missing_ok=True)


def holders(paths: OutputPaths) -> list[str]:
    """The other processes that have a lock, unless they are known to have ended."""
    found = []
    for name in names_in(paths.locks):
        with suppress(ValueError):
            _, pid, space, host = name.split("-", 3)
            is_near = (space, host) == (_process_space(), socket.gethostname())
            if name != own_lock() and (not is_near or _is_running(int(pid))):
                found.append(f"process {pid} on {host}")
    return found


def _process_space() -> str:
    """The namespace of process numbers. Containers may share a host name, but not this."""
    try:
        return str(os.stat("/proc/self/ns/pid").st_ino)
    except OSError:
        return "0"


def _is_running(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    except PermissionError:  # another user's
        pass
    return True
