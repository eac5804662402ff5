"""File systems on which things go wrong. A test that needs one is skipped where it cannot be mounted."""

import os
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest

from support.workspace import PROJECT

RIGS = PROJECT / "tests" / "rigs"


@contextmanager
def nfs_like(folder, locks=True):
    """Yields folder/nfs, where a file that is removed while open lives on as .nfsXXXX."""
    if not (shutil.which("fusermount3") and os.access("/dev/fuse", os.R_OK | os.W_OK)):
        pytest.skip("needs FUSE")
    backing, point = folder / "nfs-backing", folder / "nfs"
    backing.mkdir()
    point.mkdir()
    options = [] if locks else ["--no-locks"]
    with subprocess.Popen([sys.executable, RIGS / "nfs-like", backing, point, *options]) as server:
        try:
            while not os.path.ismount(point):
                assert server.poll() is None, "the file system did not start"
                time.sleep(0.02)
            yield point
        finally:
            subprocess.run(["fusermount3", "-uz", point], check=False)
            server.terminate()


@contextmanager
def small_disk(point, size):
    """Yields `point`, with a tmpfs of `size` bytes on it."""
    point.mkdir(parents=True, exist_ok=True)
    if subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={size}", "tmpfs", point], capture_output=True).returncode:
        pytest.skip("needs the right to mount a tmpfs")
    try:
        yield point
    finally:
        subprocess.run(["umount", "--lazy", point], check=True)


def remount(point, options):
    subprocess.run(["mount", "-o", f"remount,{options}", point], check=True)


def fill(folder, leaving=0):
    """Takes all the room but `leaving` bytes. Removing the file that it returns gives the room back."""
    ballast = folder / "ballast"
    with ballast.open("wb") as file:
        if (size := shutil.disk_usage(folder).free - leaving) > 0:
            os.posix_fallocate(file.fileno(), 0, size)
    return ballast
