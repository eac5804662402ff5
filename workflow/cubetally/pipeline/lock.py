"""Gives an output folder to one run at a time, without file locks, which network disks may lack.

Snakemake's own lock guards only a working directory, and is taken only after the plan has been written.
A claim is an empty file that names its process. Jobs publish nothing once their run's claim is gone, so those that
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

RUN_VARIABLE = "CUBETALLY_RUN"  # hands the name of a run's claim to its jobs


@cache
def own_claim() -> str:
    return f"{os.urandom(4).hex()}-{os.getpid()}-{_process_space()}-{socket.gethostname()}"


def claim(paths: OutputPaths) -> None:
    """Each of two runs leaves its claim before it looks for the other's, so they cannot both go on."""
    paths.claims.mkdir(parents=True, exist_ok=True)
    (paths.claims / own_claim()).touch()
    if rivals := holders(paths):
        release(paths)
        raise UserError(
            f"{paths.output} is locked by another run ({rivals[0]}). Wait for it to end. "
            "If it was killed, run the workflow once with `--unlock`, then again without."
        )
    for name in names_in(paths.claims):
        if name != own_claim():
            remove(paths.claims / name)
    sweep(paths)


def sweep(paths: OutputPaths) -> None:
    """Removes what killed jobs left half written. Only the holder may, and only while none of its jobs runs."""
    parents = (paths.hidden, paths.stores)
    nested = (folder for parent in parents for folder in parent.glob("[!.]*"))
    for folder in (paths.output, paths.tables, paths.figures, *parents, *nested):
        remove_drafts(folder)


def permit(paths: OutputPaths) -> str:
    """The claim of the run that started this job. Empty if the scheduler did not pass the environment on."""
    return str(paths.claims / name) if (name := os.environ.get(RUN_VARIABLE)) else ""


def release(paths: OutputPaths) -> None:
    remove(paths.claims / own_claim())


@contextmanager
def claimed(paths: OutputPaths) -> Iterator[None]:
    claim(paths)
    try:
        yield
    finally:
        release(paths)


def unlock(paths: OutputPaths) -> None:
    for name in names_in(paths.claims):
        (paths.claims / name).unlink(missing_ok=True)


def holders(paths: OutputPaths) -> list[str]:
    """The other processes that have a claim, unless they are known to have ended."""
    found = []
    for name in names_in(paths.claims):
        with suppress(ValueError):
            _, pid, space, host = name.split("-", 3)
            is_near = (space, host) == (_process_space(), socket.gethostname())
            if name != own_claim() and (not is_near or _is_running(int(pid))):
                found.append(f"process {pid} on {host}")
    return found


def _process_space() -> str:
    """Containers may share a host name, but not their process numbers."""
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
