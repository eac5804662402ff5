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


def _divided(unit: list[int], shape: list[int], cells: int, fixed: list[int]) -> Shape:
    """A part of `unit` with at most `cells` that divides it evenly, unless only a tiny one does."""
    loose = shrunk(unit, cells, fixed)
    exact = tuple(
        length if whole == size else next(part for part in range(length, 0, -1) if whole % part == 0)
        for length, whole, size in zip(loose, unit, shape, strict=True)
    )
    return exact if 32 * prod(exact) >= cells else loose


def plan_array(array: Array, options: StoreOptions) -> ArrayPlan:
    shape = [max(size, 1) for size in array.shape]
    fixed = [axis for axis, dim in enumerate(array.dims) if dim in options.chunks]
    unit = [min(options.chunks.get(dim, n), size) for dim, n, size in zip(array.dims, array.chunks, shape, strict=True)]
    cells = TEXT_CELLS if array.dtype.kind == "O" else CHUNK_CELLS
    # Chunks are multiples or even parts of the source's, so that each of those is inflated once.
    block = _divided(unit, shape, cells, fixed) if prod(unit) > 2 * cells else grown(unit, shape, cells, fixed)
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
