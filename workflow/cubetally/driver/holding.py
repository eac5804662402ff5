"""Ties the claim on the output folder to Snakemake's run, its cluster jobs and its `--unlock`."""

import atexit
import logging
import os
from typing import Any

from cubetally.driver import console
from cubetally.ledger import claims
from cubetally.ledger.places import Places
from cubetally.machine.disks import write_error
from cubetally.machine.scratch import keep_slurm_folder, use_scratch
from cubetally.storage.atomic import remove, require_permit


def hold_output(places: Places) -> None:
    """Until this process ends."""
    logging.raiseExceptions = False  # on a full disk, each line of Snakemake's log would print a traceback
    if (temporary := os.environ.get("TMPDIR")) and write_error(temporary):
        use_scratch()  # Snakemake's scheduler writes there without trying it first
    claims.claim(places)
    atexit.register(claims.release, places)
    os.environ[claims.RUN_VARIABLE] = claims.own_claim()
    remove(places.errors)
    for folder in (places.errors, places.failures):  # NFS would remember their absence, and hide what nodes put there
        folder.mkdir(exist_ok=True)


def join_run(places: Places) -> None:
    """In a cluster job. One that waited in the queue beyond its run must end before Snakemake deletes its outputs."""
    keep_slurm_folder()
    with console.stopping_on_error():
        require_permit(claims.permit(places))


def extend_unlock(workflow: Any, places: Places) -> None:
    """Snakemake has no hook for `--unlock`."""
    unlock_directory = workflow.unlock

    def unlock() -> None:
        with console.stopping_on_error():
            claims.unlock(places)
        unlock_directory()

    workflow.unlock = unlock
