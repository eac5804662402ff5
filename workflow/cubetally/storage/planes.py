"""Reads integers that all fit in one byte, as counts and flags often do, from the lowest byte plane of a Blosc chunk.

Blosc shuffles each block into a plane for each byte of the type, and compresses the planes apart. If all but the
lowest hold zeros, that one is the values, and the rest need be neither decoded nor interleaved.
"""

import struct

import numpy as np

from cubetally.storage import native

COPIED, BIT_SHUFFLED, CODEC_BITS = 0x02, 0x04, 0xE0
LAYOUT_BITS = native.BLOSC_SHUFFLED | COPIED | BIT_SHUFFLED | native.BLOSC_UNSPLIT | CODEC_BITS
SHORTEST_PLANE = 2**14  # for less, a call for each plane costs more than it saves
ZEROS_RATIO = 128  # LZ4 shrinks zeros twice as much
MOST_KNOWN = 64
_LENGTH = struct.Struct("<i")
_known_zeros: set[tuple[int, bytes]] = set()  # the planes' lengths, and their stored bytes


def low_bytes(payload: bytes, out: np.ndarray) -> np.ndarray | None:
    """The little-endian integers as uint8, in the memory of `out`. None leaves the chunk, sound or not, to Blosc."""
    if len(payload) < native.BLOSC_HEADER.size or not native.function("LZ4_decompress_safe"):
        return None
    version, codec_version, flags, width, size, block, stored = native.BLOSC_HEADER.unpack_from(payload)
    if (version, codec_version, flags & LAYOUT_BITS) != (2, 1, native.BLOSC_SHUFFLED | native.BLOSC_LZ4):
        return None
    if (width, size, stored) != (out.itemsize, out.nbytes, len(payload)) or block % width:
        return None
    if not SHORTEST_PLANE <= (plane := block // width) <= out.size:
        return None
    try:
        lowest = _lowest_planes(payload, size // block, width, plane)
    except struct.error:
        return None
    if lowest is None:
        return None
    values = out.reshape(-1).view(np.uint8)[: out.size]
    rest = native.scratch("rest", size % block)  # a last, shorter block is not split into planes
    native.blosc_decode_part(payload, size - rest.size, rest)
    if rest.view(f"u{width}").max(initial=0) > 255:
        return None
    values[len(lowest) * plane :] = rest[::width]
    for at, stream in enumerate(lowest):
        target = values[at * plane : (at + 1) * plane]
        if _is_short(stream, plane) and (plane, stream) in _known_zeros:
            target.fill(0)
        elif not _expand(stream, target):
            return None
    return values.reshape(out.shape)


def _lowest_planes(payload: bytes, blocks: int, width: int, plane: int) -> list[bytes] | None:
    """None unless all higher planes hold zeros."""
    lowest = []
    for start in struct.unpack_from(f"<{blocks}I", payload, native.BLOSC_HEADER.size):
        for rank in range(width):
            (length,) = _LENGTH.unpack_from(payload, start)
            start += _LENGTH.size + length
            if length <= 0 or start > len(payload):
                return None
            if rank == 0:
                lowest.append(payload[start - length : start])
            elif not _is_zeros(payload[start - length : start], plane):
                return None
    return lowest


def _is_short(stream: bytes, plane: int) -> bool:
    return len(stream) * ZEROS_RATIO <= plane


def _is_zeros(stream: bytes, plane: int) -> bool:
    if not _is_short(stream, plane):
        return False
    if (plane, stream) not in _known_zeros:
        if not _expand(stream, decoded := native.scratch("plane", plane)) or decoded.any():
            return False
        if len(_known_zeros) < MOST_KNOWN:
            _known_zeros.add((plane, stream))
    return True


def _expand(stream: bytes, out: np.ndarray) -> bool:
    if len(stream) == out.size:  # it did not shrink, and is stored as it is
        out[:] = np.frombuffer(stream, np.uint8)
        return True
    return bool(native.function("LZ4_decompress_safe")(stream, out.ctypes.data, len(stream), out.size) == out.size)
