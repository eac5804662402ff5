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
from cubetally.ledger.places import Places, names_in
from cubetally.storage.atomic import remove, remove_drafts

RUN_VARIABLE = "CUBETALLY_RUN"  # hands the name of a run's claim to its jobs


@cache
def own_claim() -> str:
    return f"{os.urandom(4).hex()}-{os.getpid()}-{_process_space()}-{socket.gethostname()}"


def claim(places: Places) -> None:
    """Each of two runs leaves its claim before it looks for the other's, so they cannot both go on."""
    places.claims.mkdir(parents=True, exist_ok=True)
    (places.claims / own_claim()).touch()
    if rivals := holders(places):
        release(places)
        raise UserError(
            f"{places.output} is locked by another run ({rivals[0]}). Wait for it to end. "
            "If it was killed, run the workflow once with `--unlock`, then again without."
        )
    for name in names_in(places.claims):
        if name != own_claim():
            remove(places.claims / name)
    sweep(places)


def sweep(places: Places) -> None:
    """Removes what killed jobs left half written. Only the holder may, and only while none of its jobs runs."""
    parents = (places.hidden, places.stores)
    nested = (folder for parent in parents for folder in parent.glob("[!.]*"))
    for folder in (places.output, places.tables, places.figures, *parents, *nested):
        remove_drafts(folder)


def permit(places: Places) -> str:
    """The claim of the run that started this job. Empty if the scheduler did not pass the environment on."""
    return str(places.claims / name) if (name := os.environ.get(RUN_VARIABLE)) else ""


def release(places: Places) -> None:
    remove(places.claims / own_claim())


@contextmanager
def claimed(places: Places) -> Iterator[None]:
    claim(places)
    try:
        yield
    finally:
        release(places)


def unlock(places: Places) -> None:
    for name in names_in(places.claims):
        (places.claims / name).unlink(missing_ok=True)


def holders(places: Places) -> list[str]:
    """The other processes that have a claim, unless they are known to have ended."""
    found = []
    for name in names_in(places.claims):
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
