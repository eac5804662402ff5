"""What `memory_mb` leaves for data, and the refusal of work that needs more."""

import sys
from math import ceil

from cubetally.errors import UserError

MEGABYTE = 2**20
LIBRARIES_MB = 170  # Python with NumPy, the codecs and the compiled kernels; or with Snakemake
NEGLIGIBLE_BYTES = 32 * MEGABYTE  # beside the libraries, so never refused
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, LARGEST_FROM_HEAP = -1, -3, 32 * MEGABYTE  # as glibc defines them


def spare_bytes(memory_mb: int, libraries_mb: int = LIBRARIES_MB) -> int:
    """The memory that is left for data once the libraries are loaded."""
    return max(memory_mb - libraries_mb, memory_mb // 8, 1) * MEGABYTE


def keep_freed_memory(memory_mb: int) -> None:
    """Has glibc keep a part of the freed memory for the next block. Call it only in a process that is ours alone.

    By default it hands a block's arrays back to the system, and taking them anew costs a tenth of a job's time.
    """
    import ctypes

    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        kept = min(spare_bytes(memory_mb) // 8, 4 * LARGEST_FROM_HEAP)
        mallopt(M_TRIM_THRESHOLD, kept)
        mallopt(M_MMAP_THRESHOLD, min(kept // 2, LARGEST_FROM_HEAP))


def fits(needed: float, memory_mb: int | None) -> bool:
    """Whether so many bytes of data fit. Without a `memory_mb`, all do."""
    return memory_mb is None or needed <= max(spare_bytes(memory_mb), NEGLIGIBLE_BYTES)


def memory_for(needed: float) -> int:
    """A round `memory_mb` in which so many bytes of data fit."""
    return ceil((needed / MEGABYTE + LIBRARIES_MB) / 50) * 50


def lack_of_memory(needed: float, memory_mb: int | None, subject: str, remedy: str) -> UserError:
    """The refusal of `subject`, which ends in a plural, with the `memory_mb` that would do."""
    wanted = memory_for(needed)
    return UserError(
        f"{subject}, which need {wanted} MB, but memory_mb is {memory_mb}. {remedy}, or set `memory_mb: {wanted}`."
    )


def require_memory(needed: float, memory_mb: int | None, subject: str, remedy: str) -> None:
    """Raises `lack_of_memory` unless so many bytes of data fit."""
    if not fits(needed, memory_mb):
        raise lack_of_memory(needed, memory_mb, subject, remedy)
