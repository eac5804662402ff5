"""Reads a large Blosc chunk of integers block by block in compiled code, into its values or into a summary of them.

Blosc cuts a chunk into blocks, shuffles each into a plane for each byte of the type, and compresses the planes apart.
In counts and flags most planes hold zeros, or repeat a short pattern, and LZ4's own decoder takes as long for those as
for any other. Here they cost next to nothing. A summary takes each block while it is in the processor's cache, passes
over those that it does not need, and for sums alone takes the planes as they are.

Both functions take only little-endian integers that were shuffled and compressed with LZ4, as is Zarr 2's default. They
decline any other chunk, sound or damaged, which is then left to `compressors.blosc_decode`.
"""

from collections.abc import Callable
from math import prod
from typing import NamedTuple

import numpy as np

from cubetally.io import lz4
from cubetally.io.compressors import BLOSC_HEADER, scratch
from cubetally.statistics import compilation
from cubetally.statistics.kernels import FEWEST_CELLS
from cubetally.statistics.summaries import Summary, SummaryRequest, adder, any_counts, can_summarize, new_summary

HEADER_BYTES = BLOSC_HEADER.size
SHUFFLED_LZ4 = 0x21  # the header's flags
SHORTEST_PLANE = 128  # Blosc does not split a block into shorter ones
SPARSE_RATIO = 8  # a chunk that shrank less has few such planes
DAMAGED = -1


class Chunk(NamedTuple):
    """What the loops take first, of a chunk whose header is sound. Sizes are in bytes."""

    payload: np.ndarray
    stored: int
    size: int
    block: int
    planes: np.ndarray  # room for those of one block
    is_sound: np.ndarray  # a flag that a loop sets as it ends


def decode_blocks(payload: bytes, out: np.ndarray) -> bool:
    """Decode the chunk into the C-ordered `out`. False if it is declined, as one that shrank little is too."""
    if len(payload) * SPARSE_RATIO > out.nbytes or not (chunk := _checked(payload, out.dtype, out.size)):
        return False
    compilation.call(_decoding_loop, (*READING, _unshuffle, out.itemsize), *chunk, out)
    return bool(chunk.is_sound[0])


def summarize_blocks(payload: bytes, dtype: np.dtype, request: SummaryRequest) -> Summary | None:
    """The summary of the chunk, or None if it is declined."""
    if not (chunk := _checked(payload, dtype, prod(request.shape))):
        return None
    by_plane = not (request.squares or request.extremes)
    width = 1 if by_plane else dtype.itemsize  # of the values that are added
    summary, state = new_summary(request, dtype, width)
    # The highest plane holds the sign.
    cells = chunk.planes.view(f"{dtype.kind}1") if by_plane else scratch("cells", chunk.block).view(dtype)
    add = adder(request.squares, request.extremes, width)
    compilation.call(
        _summary_loop, (*READING, _unshuffle, any_counts, add, dtype.itemsize, by_plane), *chunk, cells, *state
    )
    return summary if chunk.is_sound[0] else None


def _checked(payload: bytes, dtype: np.dtype, cells: int) -> Chunk | None:
    """The chunk, if its header suits the loops."""
    if len(payload) < HEADER_BYTES or cells < FEWEST_CELLS or not can_summarize(dtype, squares=False):
        return None
    version, codec_version, flags, width, size, block, stored = BLOSC_HEADER.unpack_from(payload)
    if (version, codec_version, flags) != (2, 1, SHUFFLED_LZ4):
        return None
    if (width, size, stored) != (dtype.itemsize, dtype.itemsize * cells, len(payload)):
        return None
    if block % width or not width * SHORTEST_PLANE <= block <= size or HEADER_BYTES + 4 * -(-size // block) > stored:
        return None
    planes = scratch("planes", block + lz4.STEP)
    return Chunk(np.frombuffer(payload, np.uint8), stored, size, block, planes, np.zeros(1, np.uint8))


def _decoding_loop(read: Callable, is_zeros: Callable, decode: Callable, unshuffle: Callable, width: int) -> Callable:
    move, repeat = lz4.wide_copies()

    def loop(payload, stored, size, block, planes, is_sound, out):  # type: ignore[no-untyped-def]
        for number in range((size + block - 1) // block):
            filled = read(is_zeros, decode, move, repeat, payload, stored, size, block, width, number, planes)
            if filled == DAMAGED:
                return
            unshuffle(planes, filled, width, min(block, size - number * block) // width, out, number * block // width)
        is_sound[0] = 1

    return loop


def _summary_loop(
    read: Callable, is_zeros: Callable, decode: Callable, unshuffle: Callable, any_counts: Callable, add: Callable,
    width: int, by_plane: bool,
) -> Callable:  # fmt: skip
    move, repeat = lz4.wide_copies()

    def loop(  # type: ignore[no-untyped-def]
        payload, stored, size, block, planes, is_sound, cells, sizes, sums, powers, ends, total, squares, low, high
    ):
        state = (sizes, sums, powers, ends, total, squares, low, high)
        for number in range((size + block - 1) // block):
            count, position = min(block, size - number * block) // width, number * block // width
            if not any_counts(position, count, sizes):
                continue
            filled = read(is_zeros, decode, move, repeat, payload, stored, size, block, width, number, planes)
            if filled == DAMAGED:
                return
            if by_plane:
                for rank in range(width - 1):
                    add(planes, rank * count, count, position, (filled >> rank & 1) << 8 * rank, state)
                add(cells, (width - 1) * count, count, position, filled >> (width - 1) << 8 * (width - 1), state)
            else:
                if filled:
                    unshuffle(planes, filled, width, count, cells, 0)
                add(cells, 0, count, position, min(filled, 1), state)
        is_sound[0] = 1

    return loop


def _read_planes(  # type: ignore[no-untyped-def]
    is_zeros, decode, move, repeat, payload, stored, size, block, width, number, planes
):
    """Decodes one block into `planes`, but for planes of zeros. Gives a bit for each of the others, or DAMAGED."""

    def integer_at(at):  # type: ignore[no-untyped-def]
        return payload[at] + 2**8 * payload[at + 1] + 2**16 * payload[at + 2] + 2**24 * payload[at + 3]

    at, decoded = integer_at(HEADER_BYTES + 4 * number), min(block, size - number * block)
    streams = width if decoded == block else 1  # a last, shorter block is not split
    stream, filled = decoded // streams, 0
    for rank in range(streams):
        taken = integer_at(at) if at + 4 <= stored else 0
        start, at = at + 4, at + 4 + taken
        if taken == 0 or at > stored:
            return DAMAGED
        if taken == stream:  # it did not shrink, and is stored as it is
            for k in range(stream):
                planes[rank * stream + k] = payload[start + k]
        elif is_zeros(payload, start, at, stream):
            continue
        elif not decode(move, repeat, payload, start, at, planes, rank * stream, stream):
            return DAMAGED
        filled |= 1 << rank if streams > 1 else (1 << width) - 1
    return filled


def _unshuffle(planes, filled, width, count, cells, first):  # type: ignore[no-untyped-def]
    """Puts the `count` values of a block into `cells`, from `first` on."""
    if filled == 0:
        for k in range(count):
            cells[first + k] = 0
    elif filled == 1:
        for k in range(count):
            cells[first + k] = planes[k]
    else:
        for rank in range(width):
            for k in range(0 if filled >> rank & 1 else count):
                planes[rank * count + k] = 0
        for k in range(count):
            upper = np.int64(planes[2 * count + k] << 16 | planes[3 * count + k] << 24) if width == 4 else 0
            cells[first + k] = planes[k] | planes[count + k] << 8 | upper


READING = (_read_planes, lz4.is_zeros, lz4.decode)
