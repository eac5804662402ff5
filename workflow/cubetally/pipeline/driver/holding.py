"""Ties the claim on the output folder to Snakemake's run, its cluster jobs and its `--unlock`."""

import atexit
import logging
import os
from typing import Any

from cubetally.pipeline import lock
from cubetally.pipeline.driver import console
from cubetally.pipeline.paths import OutputPaths
from cubetally.system.atomic import remove, require_permit
from cubetally.system.disks import write_error
from cubetally.system.scratch import keep_slurm_folder, use_scratch


def hold_output(paths: OutputPaths) -> None:
    """Until this process ends."""
    logging.raiseExceptions = False  # on a full disk, each line of Snakemake's log would print a traceback
    if (temporary := os.environ.get("TMPDIR")) and write_error(temporary):
        use_scratch()  # Snakemake's scheduler writes there without trying it first
    lock.claim(paths)
    atexit.register(lock.release, paths)
    os.environ[lock.RUN_VARIABLE] = lock.own_claim()
    remove(paths.errors)
    for folder in (paths.errors, paths.failures):  # NFS would remember their absence, and hide what nodes put there
        folder.mkdir(exist_ok=True)


def join_run(paths: OutputPaths) -> None:
    """In a cluster job. One that waited in the queue beyond its run must end before Snakemake deletes its outputs."""
    keep_slurm_folder()
    with console.stopping_on_error():
        require_permit(lock.permit(paths))


def extend_unlock(workflow: Any, paths: OutputPaths) -> None:
    """Snakemake has no hook for `--unlock`."""
    unlock_directory = workflow.unlock

    def unlock() -> None:
        with console.stopping_on_error():
            lock.unlock(paths)
        unlock_directory()

    workflow.unlock = unlock
