"""What kind of file system a path lies on, and how much room is left there."""

import errno
import os
import re
from dataclasses import dataclass
from pathlib import Path

FULL = (errno.ENOSPC, errno.EDQUOT)
UNFINISHED = ".unfinished-"  # starts the name of each temporary file
MOUNTS = "/proc/self/mounts"
NETWORK_KINDS = re.compile(
    r"(fuse\.)?(9p|afs|beegfs|ceph.*|cifs|cvmfs|daos|dvs|gcsfuse|glusterfs|gpfs|juicefs|lustre|nfs4?|panfs|pvfs2"
    r"|quobyte|rclone|s3fs|smb3|smbfs|sshfs|wekafs)"
)


@dataclass(frozen=True)
class Disk:
    """A file system's type, and what this user may still write to it."""

    kind: str  # empty where the system does not tell
    free_bytes: int
    free_inodes: int | None  # None where they are not rationed
    is_writable: bool  # by its permissions; a quota shows only on writing

    @property
    def is_network(self) -> bool:
        """Whether it is a network or parallel file system."""
        return bool(NETWORK_KINDS.fullmatch(self.kind))

    def has_room(self, size: int, inodes: int) -> bool:
        """Whether `size` more bytes fit, in `inodes` more files."""
        return self.free_bytes >= size and (self.free_inodes is None or self.free_inodes >= inodes)


def disk_of(path: str | Path) -> Disk:
    """The disk that the path lies on, or would be made on."""
    folder = nearest_folder(path)
    status = os.statvfs(folder)
    inodes = status.f_favail if status.f_files else None
    return Disk(_kind(folder), status.f_bavail * status.f_frsize, inodes, os.access(folder, os.W_OK | os.X_OK))


def nearest_folder(path: str | Path) -> str:
    """The path itself if it is a folder, or else the closest folder above it that exists."""
    folder = os.path.realpath(path)
    while not os.path.isdir(folder):
        folder = os.path.dirname(folder)
    return folder


def write_error(folder: str | Path) -> OSError | None:
    """What writing a small file into the folder, or the nearest one that exists, runs into. This notices a quota."""
    probe = Path(nearest_folder(folder), UNFINISHED + os.urandom(6).hex())
    try:
        try:
            probe.write_bytes(os.urandom(2**14))
        finally:
            probe.unlink(missing_ok=True)
    except OSError as error:
        return error
    return None


def is_full(folder: str | Path) -> bool:
    """Whether writing into the folder fails for lack of space or quota."""
    return (error := write_error(folder)) is not None and error.errno in FULL


def _kind(folder: str) -> str:
    try:
        with open(MOUNTS, errors="surrogateescape") as table:
            rows = [line.split(" ") for line in table]
    except OSError:
        return ""
    kind, inside = "", os.path.join(folder, "")
    for _, point, found, *_ in rows:  # in the order of mounting, so the last that holds the folder is on top
        if "\\" in point:
            point = re.sub(r"\\([0-7]{3})", lambda escape: chr(int(escape[1], 8)), point)
        if inside.startswith(os.path.join(point, "")) and not (point == "/" and kind):
            kind = found
    return kind
