"""How `memory_mb` is shared out. Sizes that shape the arithmetic depend on it alone, never on threads."""

from dataclasses import dataclass

MEGABYTE = 2**20
LIBRARIES_MB = 170  # Python with NumPy, the codecs and the compiled kernels
AMPLE_MB = 2000  # more than this buys threads, and changes no result
LARGEST_BLOCK = 2**22
BYTES_PER_CELL = 40  # a block, and the float64 temporaries of an expression on it
MERGE_COPIES = 4  # what merging holds at once, in sizes of the result


@dataclass(frozen=True)
class Budget:
    block_cells: int
    state_bytes: int  # a larger state is stored in pieces, and merged in tiles

    @classmethod
    def of(cls, memory_mb: int) -> "Budget":
        spare = spare_bytes(min(memory_mb, AMPLE_MB))
        cells = 2 ** ((spare // (6 * BYTES_PER_CELL)).bit_length() - 1)
        return cls(min(cells, LARGEST_BLOCK), spare // (3 * MERGE_COPIES))


def spare_bytes(memory_mb: int) -> int:
    return max(memory_mb - LIBRARIES_MB, memory_mb // 8, 1) * MEGABYTE
