"""Damages the files that a run keeps, as a failing disk would."""

import os
import re


def kinds_of_file(results):
    """The files under an output folder by their kind, such as `zarr/d/*/v/c.0` or `.cubetally/jobs/reduce-*`."""
    kinds = {}
    for path in sorted(results.rglob("*")):
        name = str(path.relative_to(results))
        if path.is_file() and path.stat().st_size and not name.startswith("edited"):
            kinds.setdefault(re.sub(r"(\d+-)?[0-9a-f]{12,}", "*", name), []).append(path)
    return kinds


def damage(path, draw, truncate=False):
    """Flips a bit or cuts the file short, and keeps its times."""
    before, content = path.stat(), bytearray(path.read_bytes())
    at = draw.randrange(len(content))
    content[at] ^= 1 << draw.randrange(8)
    path.write_bytes(content[:at] if truncate else content)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
