"""Reads a large Blosc chunk of integers block by block in compiled code, into its values or into a summary of them.

Blosc cuts a chunk into blocks, shuffles each into a plane for each byte of the type, and compresses the planes apart.
In counts and flags most planes hold zeros, or repeat a short pattern, and LZ4's own decoder takes as long for those as
for any other. Here they cost next to nothing, so a sparse chunk decodes 1.4 to 6 times as fast as with Blosc. A
summary takes each block while it is in the processor's cache, and costs no more than decoding.

Both functions take only little-endian integers that were shuffled and compressed with LZ4, as is Zarr 2's default. They
decline any other chunk, sound or damaged, which is then left to `compressors.blosc_decode`.
"""

from collections.abc import Callable
from ctypes import c_void_p, cast
from math import prod
from typing import Any

import numpy as np

from cubetally.io.compressors import BLOSC_HEADER, LAYOUT_BITS, LZ4, SHUFFLED, c_function, scratch
from cubetally.statistics import compilation
from cubetally.statistics.kernels import FEWEST_CELLS
from cubetally.statistics.summaries import Summary, SummaryRequest, add_cells, can_summarize, new_summary

HEADER_BYTES = BLOSC_HEADER.size
SHORTEST_PLANE = 128  # Blosc does not split a block into shorter ones
SPARSE_RATIO = 8  # a chunk that shrank less has few such planes
REPETITIVE_RATIO = 64  # a plane that shrank more is expanded by us
DAMAGED, ZEROS, OTHER = -1, 0, 1


def decode_blocks(payload: bytes, out: np.ndarray) -> bool:
    """Decode the chunk into the C-ordered `out`. False if it is declined, as one that shrank little is too."""
    if len(payload) * SPARSE_RATIO > out.nbytes or not _is_suited(out.dtype, out.size):
        return False
    # The loop's arguments are those of a summary. A summary of one cell gives them their types.
    _, unused = new_summary(SummaryRequest((1,), 0, 0, False, False), out.dtype)
    return _walk(payload, out.dtype, out.size, out, (False, False), unused)


def summarize_blocks(payload: bytes, dtype: np.dtype, request: SummaryRequest) -> Summary | None:
    """The summary of the chunk, or None if it is declined."""
    summary, state = new_summary(request, dtype)
    is_read = _walk(payload, dtype, prod(request.shape), None, (request.squares, request.extremes), state)
    return summary if is_read else None


def _is_suited(dtype: np.dtype, cells: int) -> bool:
    return cells >= FEWEST_CELLS and can_summarize(dtype, squares=False)


def _walk(
    payload: bytes, dtype: np.dtype, cells: int, out: np.ndarray | None, wanted: tuple[bool, bool], state: tuple
) -> bool:
    """Check the header, and run the loop. Without `out`, each block is added to the summary that `state` belongs to."""
    if len(payload) < HEADER_BYTES or not _is_suited(dtype, cells):
        return False
    version, codec_version, flags, width, size, block, stored = BLOSC_HEADER.unpack_from(payload)
    if (version, codec_version, flags & LAYOUT_BITS) != (2, 1, SHUFFLED | LZ4):
        return False
    if (width, size, stored) != (dtype.itemsize, dtype.itemsize * cells, len(payload)):
        return False
    if block % width or not width * SHORTEST_PLANE <= block <= size or HEADER_BYTES + 4 * -(-size // block) > stored:
        return False
    if not (decompress := c_function("LZ4_decompress_safe")):
        return False
    is_sound, address = np.zeros(1, np.uint8), cast(decompress, c_void_p).value or 0
    buffers = scratch("planes", block), scratch("cells", block).view(dtype) if out is None else out
    settings = (add_cells, _integer_at, _expand, width, out is None, *wanted)
    chunk = np.frombuffer(payload, np.uint8), stored, size, block
    compilation.call(_loop, settings, address, *chunk, is_sound, *buffers, *state)
    return bool(is_sound[0])


def _loop(
    add: Callable, integer_at: Callable, expand: Callable, width: int, summarizes: bool, squared: bool, extremes: bool
) -> Callable:
    lz4 = _lz4_caller()

    def loop(  # type: ignore[no-untyped-def]
        decoder, payload, stored, size, block, is_sound, planes, cells,
        length, period, lanes, sums, powers, ends, total, squares, low, high,
    ):  # fmt: skip
        state = (length, period, lanes, sums, powers, ends, total, squares, low, high)
        for number in range((size + block - 1) // block):
            at, decoded = integer_at(payload, HEADER_BYTES + 4 * number), min(block, size - number * block)
            streams = width if decoded == block else 1  # a last, shorter block is not split
            stream, count, position = decoded // streams, decoded // width, number * (block // width)
            filled = 0  # a bit for each plane that is in `planes`; the others hold zeros
            for rank in range(streams):
                taken = integer_at(payload, at) if at + 4 <= stored else 0
                start, at = at + 4, at + 4 + taken
                if taken == 0 or at > stored:
                    return
                if taken == stream:  # it did not shrink, and is stored as it is
                    for k in range(stream):
                        planes[rank * stream + k] = payload[start + k]
                elif taken * REPETITIVE_RATIO <= stream:
                    content = expand(payload, start, at, planes, rank * stream, stream, False)
                    if content == DAMAGED:
                        return
                    if content == ZEROS:
                        continue
                    expand(payload, start, at, planes, rank * stream, stream, True)
                elif lz4(decoder, payload, start, taken, planes, rank * stream, stream) != stream:
                    return
                filled |= 1 << rank if streams > 1 else (1 << width) - 1
            first = 0 if summarizes else position
            if filled == 0:
                for k in range(0 if summarizes else count):
                    cells[first + k] = 0
            elif filled == 1:
                for k in range(count):
                    cells[first + k] = planes[k]
            else:
                for rank in range(width):
                    for k in range(0 if filled >> rank & 1 else count):
                        planes[rank * count + k] = 0
                for k in range(count):
                    upper = planes[2 * count + k] << 16 | planes[3 * count + k] << 24 if width == 4 else 0
                    cells[first + k] = planes[k] | planes[count + k] << 8 | upper
            if summarizes:
                add(cells, count, position, filled == 0, squared, extremes, state)
        is_sound[0] = 1

    return loop


def _integer_at(payload: Any, at: int) -> int:
    return payload[at] + 2**8 * payload[at + 1] + 2**16 * payload[at + 2] + 2**24 * payload[at + 3]


def _expand(payload: Any, at: Any, end: int, out: Any, first: int, size: int, writes: bool) -> int:
    """Says what the LZ4 stream `payload[at:end]` holds. Once that is known to be sound, `writes` puts it in `out`.

    A stream alternates literal bytes with matches, which repeat earlier output. So if all literals are 0, all is.
    """
    done: Any = 0
    content = ZEROS
    while at < end:
        literals, repeats, at = np.int64(payload[at] >> 4), np.int64(payload[at] & 15), at + 1
        more = literals == 15
        while more and at < end:
            literals, more, at = literals + payload[at], payload[at] == 255, at + 1
        if at + literals > end or done + literals > size:
            return DAMAGED
        for k in range(literals):
            content = OTHER if payload[at + k] else content
            if writes:
                out[first + done + k] = payload[at + k]
        at, done = at + literals, done + literals
        if at + 2 > end:
            return content if at == end and done == size else DAMAGED
        distance, at, more = payload[at] + 2**8 * payload[at + 1], at + 2, repeats == 15
        while more and at < end:
            repeats, more, at = repeats + payload[at], payload[at] == 255, at + 1
        source, stop = done - distance, done + repeats + 4
        if distance == 0 or source < 0 or stop > size:
            return DAMAGED
        while writes and done < stop:  # each copy doubles the stretch that the next can take
            step = min(done - source, stop - done)
            for k in range(step):
                out[first + done + k] = out[first + source + k]
            done += step
        done = stop
    return DAMAGED


def _lz4_caller() -> Callable:
    """A Numba function that calls LZ4_decompress_safe at an address, so that the machine code can be cached."""
    from llvmlite import ir
    from numba import int64
    from numba.extending import intrinsic

    @intrinsic
    def call(_context, address, source, start, length, target, offset, room):  # type: ignore[no-untyped-def]
        def generate(_context, builder, _signature, given):  # type: ignore[no-untyped-def]
            address, source, start, length, target, offset, room = given
            integer = ir.IntType(32)
            kind = ir.FunctionType(integer, [source.type, target.type, integer, integer])
            pointers = [builder.gep(source, [start]), builder.gep(target, [offset])]
            sizes = [builder.trunc(length, integer), builder.trunc(room, integer)]
            result = builder.call(builder.inttoptr(address, kind.as_pointer()), [*pointers, *sizes])
            return builder.sext(result, ir.IntType(64))

        return int64(int64, source, int64, int64, target, int64, int64), generate

    return call
