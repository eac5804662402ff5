"""How a variable is cut into chunks and files in its store. Only the variable and the `zarr` options decide."""

from dataclasses import dataclass
from math import prod

from cubetally import limits
from cubetally.config.specs import StoreOptions
from cubetally.errors import UserError
from cubetally.storage.boxes import CHUNK_CELLS, Shape, counts, grown, shrunk
from cubetally.storage.source import Array

TEXT_CELLS = 2**16
SHARD_BYTES = 2**28  # decoded
MOST_CHUNKS_PER_SHARD = 2**14


@dataclass(frozen=True)
class ArrayPlan:
    chunks: Shape
    per_shard: Shape | None  # chunks along each axis; None gives each chunk a file
    files: int


def plan_array(array: Array, options: StoreOptions) -> ArrayPlan:
    shape = [max(size, 1) for size in array.shape]
    fixed = [axis for axis, dim in enumerate(array.dims) if dim in options.chunks]
    unit = [min(options.chunks.get(dim, n), size) for dim, n, size in zip(array.dims, array.chunks, shape, strict=True)]
    cells = TEXT_CELLS if array.dtype.kind == "O" else CHUNK_CELLS
    # Whole source chunks make up a chunk, so that each is inflated once.
    block = shrunk(unit, cells, fixed) if prod(unit) > 2 * cells else grown(unit, shape, cells, fixed)
    chunks = tuple(map(min, block, shape))
    size = prod(chunks) * array.dtype.itemsize
    if size > limits.CHUNK_BYTES - 16:  # Blosc's header
        raise UserError(
            f"zarr.chunks: a chunk of {array.path} would hold {size:,} bytes, and the limit is "
            f"{limits.CHUNK_BYTES:,}. Choose smaller chunks."
        )
    grid = counts(array.shape, chunks)
    if options.format == 2 or prod(grid) <= 1 or 2 * size > SHARD_BYTES:
        return ArrayPlan(chunks, None, prod(grid))
    per_shard = shrunk(grid, min(SHARD_BYTES // size, MOST_CHUNKS_PER_SHARD))
    return ArrayPlan(chunks, per_shard, prod(counts(grid, per_shard)))
