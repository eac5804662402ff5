"""Adds to a fingerprint where the links in an input's path lead, since two targets may be equal in size and times.

Only the machine that plans a run follows the links: a cluster's nodes may mount the same disk elsewhere.
"""

import os
from pathlib import Path

from cubetally.config.urls import is_url
from cubetally.errors import BadFile
from cubetally.io.faults import blaming
from cubetally.io.fingerprints import fingerprint
from cubetally.io.netcdf.hdf5_links import linked_files
from cubetally.pipeline.cache.keys import key_of


def target_suffix(path: str, start: str | Path = "") -> str:
    """What is appended to the digest of the input at `path`, which is relative to `start`. Empty without a link."""
    if is_url(path):
        return ""
    start = os.path.realpath(start) if start else os.getcwd()
    whole = os.path.join(start, path)
    if (real := os.path.realpath(whole)) == os.path.normpath(whole):
        return ""
    return f"-{key_of(real.removeprefix(start + os.sep))[:8]}"  # the project may be moved as a whole


def without_target(digest: str) -> str:
    """The part of a digest that any machine can check."""
    return digest.partition("-")[0]


def attachment_digest(path: str) -> str:
    """The digest of an attached file or store, or of a file of regions."""
    return fingerprint(path, "chunks").digest + target_suffix(path) + _linked_suffix(path)


def _linked_suffix(path: str) -> str:
    """What is appended for the other files in which an HDF5 file keeps values. Empty if there are none."""
    if is_url(path) or not os.path.isfile(path):
        return ""
    import h5py

    try:
        with blaming(path), h5py.File(path, "r") as file:
            digests = [fingerprint(linked).digest for linked in linked_files(path, file)]
    except BadFile:  # another format, or a fault that the job which reads the file will name
        return ""
    return f"-{key_of(*digests)[:16]}" if digests else ""


def is_current(recorded: str, path: str, mode: str = "chunks", start: str | Path = "") -> bool:
    """Whether an input still has a digest. Those of release 1 name no target."""
    whole = path if is_url(path) else os.path.join(start, path)
    digest = fingerprint(whole, mode).digest
    with_target = digest + target_suffix(path, start)
    return recorded in (digest, with_target) or recorded == with_target + _linked_suffix(whole)
