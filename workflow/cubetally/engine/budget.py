"""Shares out `memory_mb`, and refuses what cannot fit. Sizes that shape the arithmetic never depend on threads."""

from dataclasses import dataclass
from math import ceil

from cubetally import limits
from cubetally.config.naming import value_columns
from cubetally.config.specs import TableSpec
from cubetally.dataset.header import Header
from cubetally.errors import UserError
from cubetally.system.memory import lack_of_memory, spare_bytes

SLAB_BYTES = 2e9
SPARSE_RATIO = 64  # decoded bytes that cost as much as one byte on disk
AMPLE_MB = 2000  # more than this buys threads, and changes no result
LARGEST_BLOCK = 2**22
BYTES_PER_CELL = 40  # a block, and the float64 temporaries of an expression on it
COMBINE_COPIES = 4  # what combining holds at once, in sizes of the result


@dataclass(frozen=True)
class Budget:
    """The sizes of blocks and of states that a memory limit allows."""

    block_cells: int  # how many cells are read and reduced at a time
    state_bytes: int  # a larger state is stored in pieces, and combined in tiles

    @classmethod
    def of(cls, memory_mb: int) -> "Budget":
        """The budget within `memory_mb`."""
        spare = spare_bytes(min(memory_mb, AMPLE_MB))
        cells = 2 ** ((spare // (6 * BYTES_PER_CELL)).bit_length() - 1)
        return cls(min(cells, LARGEST_BLOCK), spare // (3 * COMBINE_COPIES))

    @property
    def part_bytes(self) -> int:
        """What the cells of one part may take, and as much again its states: half of the spare memory."""
        return self.state_bytes * 3 * COMBINE_COPIES // 2


# States are combined in tiles, but the finalized rows are sorted and written from memory.
BYTES_PER_ROW = 40
BYTES_PER_KEY = 16
BYTES_PER_COLUMN = 16


def table_bytes(table: TableSpec, rows: int) -> int:
    """The memory that a table of this many rows takes while it is finished."""
    keys = max(len(table.by), 2)  # a lone key has a level for each row, which its figure lays along an axis
    return rows * (BYTES_PER_ROW + BYTES_PER_KEY * keys + BYTES_PER_COLUMN * len(value_columns(table)))


def require_fit(table: TableSpec, rows: int, memory_mb: int) -> None:
    """Raises a UserError if a table of this many rows is past the limit, or would not fit in memory."""
    remedy = "Narrow its `select`, or take a key out of its `by`"
    if rows > limits.TABLE_ROWS:
        raise UserError(
            f"tables.{table.name} would have about {rows:,} rows, and the limit is {limits.TABLE_ROWS:,}. {remedy}."
        )
    if (needed := table_bytes(table, rows)) > spare_bytes(memory_mb):
        raise lack_of_memory(needed, memory_mb, f"tables.{table.name} would have about {rows:,} rows", remedy)


def decoded_bytes(header: Header) -> int:
    """The size of all of a file's variables, uncompressed."""
    total = 0
    for variable in header.schema.variables:
        size = variable.item_size
        for dim in variable.dims:
            size *= header.extents.sizes[dim]
        total += size
    return total


def slab_count(size: int, decoded: int) -> int:
    """Into how many slabs files of this size are cut. It shapes the arithmetic, so tables and cores have no say."""
    return max(ceil((size + decoded / SPARSE_RATIO) / SLAB_BYTES), 1)
