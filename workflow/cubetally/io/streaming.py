"""Passes an array through a function chunk by chunk, on threads and within a memory budget."""

from collections.abc import Callable, Iterator
from math import prod

import numpy as np
import xxhash

from cubetally.io.codecs import as_bytes
from cubetally.io.source import CHUNK_CELLS, Array, Shape, chunk_box, counts, grown, overlaps, shrunk, whole
from cubetally.system.threads import Result, map_ahead


def chunk_checksum(index: Shape, values: np.ndarray) -> int:
    """Of the values and their place. An array's checksum is the sum of these, which any order gives."""
    return xxhash.xxh3_128_intdigest(as_bytes(values).data, seed=xxhash.xxh3_64_intdigest(repr(index).encode()))


def document_checksum(content: bytes) -> str:
    return xxhash.xxh3_64_hexdigest(content)


def checksum_text(total: int) -> str:
    return f"{total % 2**128:032x}"


LIBRARIES_MB = 120
COPIES = 4  # of a region, for each thread: as read, as padded, and two results that wait to be written


def map_chunks(
    array: Array, chunks: Shape, function: Callable[[Shape, np.ndarray], Result], threads: int, memory_mb: int
) -> Iterator[Result]:
    """Call `function` with each chunk's index and values. The order does not depend on the threads.

    The call for the first chunk ends before any other begins.
    """
    grid = counts(array.shape, chunks)
    if prod(grid) <= 1:
        yield from (function(index, array.read()) for index in np.ndindex(grid))
        return
    spare = max(memory_mb - LIBRARIES_MB, memory_mb // 8, 1) * 2**20
    chunk_bytes = prod(chunks) * array.dtype.itemsize
    # A region spans a source chunk if memory allows. Otherwise source chunks are inflated more than once.
    spanning = counts(tuple(map(min, array.chunks, array.shape)), chunks)
    step = shrunk(grown(spanning, grid, CHUNK_CELLS // prod(chunks)), max(spare // (COPIES * chunk_bytes), 1))
    region = tuple(count * length for count, length in zip(step, chunks, strict=True))

    def work(place: Shape) -> list[Result]:
        box = chunk_box(place, region, array.shape)
        values = array.read(box)
        return [function(index, np.asarray(values[part], order="C")) for index, _, part in overlaps(box, chunks)]

    places = (place for place, _, _ in overlaps(whole(array.shape), region))
    thread_bytes = (COPIES * prod(region) + 3 * prod(array.chunks)) * array.dtype.itemsize
    yield from work(next(places))
    for results in map_ahead(work, places, min(threads, spare // thread_bytes)):
        yield from results
