"""Decodes LZ4 streams inside a compiled loop.

A stream alternates literal bytes with matches, which repeat earlier output. Counts and flags give streams with hardly a
literal, and with matches that overlap their own output, for which LZ4's own decoder is slow. This one accepts no stream
that LZ4's would refuse.
"""

from typing import Any

import numpy as np

STEP = 64  # bytes that are copied at a time, wanted or not. The output needs so many to spare after its end
SHORT_STEP = 16  # the same for literals
SHORTEST_MATCH, LAST_LITERALS, LAST_MATCH = 4, 5, 12  # the format's: bytes that end a stream, and after a match's start
LONG, LONGER = 15, 255  # a length goes on in the next byte: after its four bits in the token, and after a byte
ZEROS_START, ZEROS_END = 4, 6  # bytes before and after the length in a stream of zeros


def is_zeros(payload: Any, at: int, end: int, size: int) -> bool:
    """Whether `payload[at:end]` is the stream that LZ4 makes of `size` zeros. Runs compiled."""
    length = size - 1 - LONG - SHORTEST_MATCH - LAST_LITERALS
    longer = length // LONGER
    if end - at != ZEROS_START + longer + 1 + ZEROS_END:
        return False
    # One literal zero, a long match at distance 1, and the last literals.
    differing = payload[at] ^ (1 << 4 | LONG) | payload[at + 1] | payload[at + 2] ^ 1 | payload[at + 3]
    for k in range(longer):
        differing |= payload[at + ZEROS_START + k] ^ LONGER
    differing |= payload[end - ZEROS_END - 1] ^ length % LONGER | payload[end - ZEROS_END] ^ LAST_LITERALS << 4
    for k in range(LAST_LITERALS):
        differing |= payload[end - 1 - k]
    return bool(differing == 0)


def decode(move: Any, repeat: Any, payload: Any, at: Any, end: int, out: Any, first: int, size: int) -> bool:
    """Decodes `payload[at:end]` to `size` bytes from `out[first]` on. False if it is damaged. Runs compiled.

    `move` and `repeat` are the `wide_copies`.
    """
    done: Any = first
    limit = first + size
    while at < end:
        literals, length, at = np.int64(payload[at] >> 4), np.int64(payload[at] & LONG), at + 1
        if literals:
            more = literals == LONG
            while more and at < end:
                literals, more, at = literals + payload[at], payload[at] == LONGER, at + 1
            if at + literals > end or done + literals > limit:
                return False
            if at + literals + SHORT_STEP <= end:
                for k in range(0, literals, SHORT_STEP):
                    move(out, done + k, payload, at + k, SHORT_STEP)
            else:
                for k in range(literals):
                    out[done + k] = payload[at + k]
            at, done = at + literals, done + literals
        if at + 3 > end or done + LAST_MATCH > limit:
            return bool(at == end and done == limit)

        # Whether a match is long is too hard to predict for a branch.
        distance, is_long = np.int64(payload[at] | payload[at + 1] << 8), np.int64(length == LONG)
        extra, at = payload[at + 2] & -is_long, at + 2 + is_long
        length += SHORTEST_MATCH + extra
        while extra == LONGER and at < end:
            extra, length, at = np.int64(payload[at]), length + payload[at], at + 1
        source, stop = done - distance, done + length
        if distance == 0 or source < first or stop + LAST_LITERALS > limit:
            return False
        if distance <= 2:
            pair = out[source] | out[done - 1] << 8
            while done < stop:
                repeat(out, done, pair)
                done += STEP
        elif length <= min(distance, STEP):
            move(out, done, out, source, STEP)
        else:
            while done < stop:  # each copy doubles the stretch that the next can take
                stretch, k = min(done - source, stop - done), 0
                while k < stretch:
                    move(out, done + k, out, source + k, STEP)
                    k += STEP
                done += stretch
        done = stop
    return False


def wide_copies() -> tuple[Any, Any]:
    """Two Numba functions that write many bytes with one instruction, which a loop over them would not become.

    `move(target, at, source, start, size)` reads all of a constant number of bytes before it writes them.
    `repeat(target, at, pair)` fills `STEP` bytes with copies of two.
    """
    from llvmlite import ir
    from numba import int64, uint16, void
    from numba.extending import intrinsic

    def place(builder: Any, array: Any, at: Any, kind: Any) -> Any:
        return builder.bitcast(builder.gep(array, [at]), kind.as_pointer())

    @intrinsic(prefer_literal=True)
    def move(_context, target, at, source, start, size):  # type: ignore[no-untyped-def]
        def generate(_context, builder, _signature, given):  # type: ignore[no-untyped-def]
            kind = ir.VectorType(ir.IntType(8), size.literal_value)
            moved = builder.load(place(builder, given[2], given[3], kind), align=1)
            builder.store(moved, place(builder, given[0], given[1], kind), align=1)

        return void(target, int64, source, int64, size), generate

    @intrinsic
    def repeat(_context, target, at, pair):  # type: ignore[no-untyped-def]
        def generate(_context, builder, _signature, given):  # type: ignore[no-untyped-def]
            target, at, pair = given
            pairs, first = ir.VectorType(pair.type, STEP // 2), ir.IntType(32)(0)
            one = builder.insert_element(pairs(None), pair, first)
            everywhere = builder.shuffle_vector(one, one, ir.VectorType(first.type, pairs.count)(None))
            builder.store(everywhere, place(builder, target, at, pairs), align=1)

        return void(target, int64, uint16), generate

    return move, repeat
