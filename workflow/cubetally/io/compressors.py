"""Decompresses Blosc, Zstandard and DEFLATE into the caller's buffer, which is always a flat array of uint8.

This is the only module that calls the compressors' C functions, through ctypes. Where one is not found, the Python
package does the work. Both ways release the GIL. Each function says what its C call gains, in CPU time.
"""

import ctypes
import struct
import sys
import threading
from ctypes import c_int, c_size_t, c_void_p
from functools import cache
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from cubetally.io.faults import Damaged

BLOSC_HEADER = struct.Struct("<BBBBiii")  # version, codec's version, flags, item size, decoded, block and stored sizes
SHUFFLED, COPIED, BIT_SHUFFLED, UNSPLIT, LZ4, CODEC_BITS = 0x01, 0x02, 0x04, 0x10, 0x20, 0xE0  # the header's flags
LAYOUT_BITS = SHUFFLED | COPIED | BIT_SHUFFLED | UNSPLIT | CODEC_BITS
_STREAM_LENGTH = struct.Struct("<i")

SPARSE_RATIO = 8  # a chunk that shrank less is not searched for repeated blocks
SMALLEST_COPIED_BLOCK = 2**16
SHORTEST_PLANE = 2**14  # for less, a call for each plane costs more than it saves
ZEROS_RATIO = 128  # a plane that shrank less is not tested for zeros, which LZ4 shrinks twice as much
MOST_KNOWN_ZEROS = 64
LARGEST_KEPT_SCRATCH = 2**24

# Each C function's package and extension module, result type and argument types.
_BLOSC, _DEFLATE = ("numcodecs", "blosc.*"), ("deflate", "_deflate.*")
_SIZED = (c_void_p, c_size_t, c_void_p, c_size_t)
_FUNCTIONS: dict[str, tuple[tuple[str, str], Any, tuple[Any, ...]]] = {
    "blosc_decompress_ctx": (_BLOSC, c_int, (c_void_p, c_void_p, c_size_t, c_int)),
    "blosc_getitem": (_BLOSC, c_int, (c_void_p, c_int, c_int, c_void_p)),
    "LZ4_decompress_safe": (_BLOSC, c_int, (c_void_p, c_void_p, c_int, c_int)),
    "ZSTD_decompress": (_BLOSC, c_size_t, _SIZED),
    "libdeflate_alloc_decompressor": (_DEFLATE, c_void_p, ()),
    "libdeflate_free_decompressor": (_DEFLATE, None, (c_void_p,)),
    "libdeflate_zlib_decompress": (_DEFLATE, c_int, (c_void_p, *_SIZED, c_void_p)),
    "libdeflate_gzip_decompress": (_DEFLATE, c_int, (c_void_p, *_SIZED, c_void_p)),
}
_local = threading.local()
_known_zeros: set[tuple[int, bytes]] = set()  # byte planes that hold only zeros: their lengths and stored bytes


@cache
def c_function(name: str) -> Any:
    """The C function of this name, ready to be called, or None if no installed library exports it."""
    (package, pattern), result, arguments = _FUNCTIONS[name]
    spec = find_spec(package)
    # conda-forge has libdeflate itself, but not the Python package that holds it.
    for path in Path(spec.origin).parent.glob(pattern + "so") if spec and spec.origin else _libraries(package):
        try:
            found = getattr(ctypes.CDLL(str(path)), name)
        except (OSError, AttributeError):
            continue
        found.restype, found.argtypes = result, arguments
        return found
    return None


def _libraries(name: str) -> list[Path]:
    return sorted(Path(sys.prefix, "lib").glob(f"lib{name}.*"))


def blosc_size(payload: bytes) -> int:
    """The size that a Blosc chunk decodes to. Raises Damaged for a truncated chunk, which Blosc would read past."""
    if len(payload) < BLOSC_HEADER.size:
        raise Damaged(f"truncated to {len(payload)} bytes")
    *_, decoded, _, stored = BLOSC_HEADER.unpack_from(payload)
    if payload[0] not in (1, 2) or decoded < 0 or stored < BLOSC_HEADER.size:
        raise Damaged("not Blosc data")
    if stored > len(payload):
        raise Damaged(f"truncated: it has {len(payload):,} of {stored:,} bytes")
    return int(decoded)


def blosc_decode(payload: bytes, out: np.ndarray, wanted: slice | None = None) -> None:
    """Decode a Blosc chunk into `out`. Bytes outside `wanted` may be left as they are.

    A whole chunk decodes no faster than with numcodecs, but a process is spared the 60 ms of importing that. Only the
    blocks that hold `wanted` are decoded, so a tenth of a chunk of many blocks takes a tenth of the time.
    """
    check_size(blosc_size(payload), out.size)
    if not (decompress := c_function("blosc_decompress_ctx")):
        from numcodecs import blosc

        blosc.decompress(payload, out)
        return
    *_, width, size, block, stored = BLOSC_HEADER.unpack_from(payload)
    has_parts = c_function("blosc_getitem") and width and block > 0 and size % width == block % width == 0
    if has_parts and wanted and wanted.stop - wanted.start < 0.75 * size:
        start = wanted.start // width * width
        _decode_part(payload, start, out[start : -(-wanted.stop // width) * width])
    elif has_parts and stored * SPARSE_RATIO < size and (repeats := _repeated_blocks(payload, size, block, stored)):
        _decode_with_copies(payload, out, block, repeats)
    elif decompress(payload, out.ctypes.data, size, 1) != size:
        raise Damaged("Blosc cannot decode it")


def _decode_part(payload: bytes, start: int, out: np.ndarray) -> None:
    """Decode the bytes from `start` on that fill `out`. Both ends must lie between items."""
    width, size = payload[3], out.size
    if size and c_function("blosc_getitem")(payload, start // width, size // width, out.ctypes.data) != size:
        raise Damaged("Blosc cannot decode it")


def _repeated_blocks(payload: bytes, size: int, block: int, stored: int) -> dict[int, int]:
    """For each block whose stored bytes equal an earlier block's, the earliest such. Empty if few blocks repeat."""
    count = -(-size // block)
    if block < SMALLEST_COPIED_BLOCK or BLOSC_HEADER.size + 4 * count > stored:
        return {}
    starts = struct.unpack_from(f"<{count}i", payload, BLOSC_HEADER.size)
    ends = dict(pairwise([*sorted(starts), stored]))  # threads write the blocks in any order
    firsts: dict[bytes, int] = {}
    repeats = {}
    for at, start in enumerate(starts[: size // block]):
        if (
            0 < ends[start] - start < block // 64
            and (first := firsts.setdefault(payload[start : ends[start]], at)) != at
        ):
            repeats[at] = first
    return repeats if 3 * len(repeats) > count else {}


def _decode_with_copies(payload: bytes, out: np.ndarray, block: int, repeats: dict[int, int]) -> None:
    """Decode a chunk, but copy its repeated blocks, such as those of empty stretches, in place of decoding them.

    Sparse counts decode 1.6 times as fast. A run of repeats is copied in one call, to spare the GIL.
    """
    runs: list[list[int]] = []  # start, stop, and the block that they repeat
    for at, first in repeats.items():
        if runs and runs[-1][1:] == [at, first]:
            runs[-1][1] += 1
        else:
            runs.append([at, at + 1, first])
    blocks, done = out[: out.size // block * block].reshape(-1, block), 0
    for start, stop, first in runs:
        _decode_part(payload, done * block, out[done * block : start * block])
        blocks[start:stop], done = blocks[first], stop
    _decode_part(payload, done * block, out[done * block :])


def blosc_low_bytes(payload: bytes, out: np.ndarray) -> np.ndarray | None:
    """A Blosc chunk of little-endian integers that all fit in a byte, as uint8 in the memory of `out`.

    Blosc shuffles each block into a plane for each byte of the type, and compresses the planes apart. If all but the
    lowest hold zeros, as with small counts and flags, that one is the values. Decoding it alone is 2 to 4 times as fast
    as decoding the chunk, and finding that it will not do costs 1%.

    Returns None for any other chunk, sound or damaged, which is then left to `blosc_decode`.
    """
    if len(payload) < BLOSC_HEADER.size or not (c_function("LZ4_decompress_safe") and c_function("blosc_getitem")):
        return None
    version, codec_version, flags, width, size, block, stored = BLOSC_HEADER.unpack_from(payload)
    if (version, codec_version, flags & LAYOUT_BITS) != (2, 1, SHUFFLED | LZ4):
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
    rest = scratch("rest", size % block)  # a last, shorter block is not split into planes
    _decode_part(payload, size - rest.size, rest)
    if rest.view(f"u{width}").max(initial=0) > 255:
        return None
    values[len(lowest) * plane :] = rest[::width]
    for at, stream in enumerate(lowest):
        target = values[at * plane : (at + 1) * plane]
        if _may_be_zeros(stream, plane) and (plane, stream) in _known_zeros:
            target.fill(0)
        elif not _decode_plane(stream, target):
            return None
    return values.reshape(out.shape)


def _lowest_planes(payload: bytes, blocks: int, width: int, plane: int) -> list[bytes] | None:
    """The stored bytes of each block's lowest plane, or None unless all higher planes hold zeros."""
    lowest = []
    for start in struct.unpack_from(f"<{blocks}I", payload, BLOSC_HEADER.size):
        for rank in range(width):
            (length,) = _STREAM_LENGTH.unpack_from(payload, start)
            start += _STREAM_LENGTH.size + length
            if length <= 0 or start > len(payload):
                return None
            if rank == 0:
                lowest.append(payload[start - length : start])
            elif not _is_zeros(payload[start - length : start], plane):
                return None
    return lowest


def _may_be_zeros(stream: bytes, plane: int) -> bool:
    return len(stream) * ZEROS_RATIO <= plane


def _is_zeros(stream: bytes, plane: int) -> bool:
    if not _may_be_zeros(stream, plane):
        return False
    if (plane, stream) not in _known_zeros:
        if not _decode_plane(stream, decoded := scratch("plane", plane)) or decoded.any():
            return False
        if len(_known_zeros) < MOST_KNOWN_ZEROS:
            _known_zeros.add((plane, stream))
    return True


def _decode_plane(stream: bytes, out: np.ndarray) -> bool:
    """Decode one LZ4 stream into `out`, and say whether it filled it exactly."""
    if len(stream) == out.size:  # it did not shrink, and is stored as it is
        out[:] = np.frombuffer(stream, np.uint8)
        return True
    decompress = c_function("LZ4_decompress_safe")
    return bool(decompress(stream, out.ctypes.data, len(stream), out.size) == out.size)


def zstd_decode(payload: bytes, out: np.ndarray) -> None:
    """Decode Zstandard data that must fill `out` exactly.

    The C call is no faster than numcodecs, but a process is spared the 60 ms of importing that, and a damaged chunk
    cannot claim more memory than `out`.
    """
    if not (decompress := c_function("ZSTD_decompress")):
        from numcodecs import zstd

        _copy_into(out, zstd.decompress(payload))
    elif decompress(out.ctypes.data, out.size, payload, len(payload)) != out.size:
        raise Damaged("Zstandard cannot decode it")


def inflate(payload: bytes, out: np.ndarray, wrapper: str) -> None:
    """Decode DEFLATE data that must fill `out` exactly. `wrapper` is "zlib" or "gzip".

    libdeflate is 2.3 times as fast as zlib. The C call gains only 4% over the package `deflate`, but it is the one way
    to libdeflate in a conda environment, which lacks that package.
    """
    if not (decompress := c_function(f"libdeflate_{wrapper}_decompress")):
        import deflate

        _copy_into(out, getattr(deflate, f"{wrapper}_decompress")(payload, out.size))
        return
    if not (state := c_function("libdeflate_alloc_decompressor")()):
        raise MemoryError
    failed = decompress(state, payload, len(payload), out.ctypes.data, out.size, None)
    c_function("libdeflate_free_decompressor")(state)
    if failed:
        raise Damaged("it does not inflate")


def scratch(purpose: str, size: int) -> np.ndarray:
    """A buffer that is this thread's until it asks for the same `purpose` again.

    Fresh memory would cost a page fault every 4 kB.
    """
    if size > LARGEST_KEPT_SCRATCH:
        return np.empty(size, np.uint8)
    if len(kept := getattr(_local, purpose, ())) < size:
        setattr(_local, purpose, kept := np.empty(size, np.uint8))
    return np.asarray(kept[:size])


def check_size(found: int, expected: int) -> None:
    """Raise Damaged unless a chunk decoded to the number of bytes that its shape and type call for."""
    if found != expected:
        raise Damaged(f"it holds {found:,} bytes where {expected:,} belong")


def _copy_into(out: np.ndarray, decoded: Any) -> None:
    check_size(len(decoded), out.size)
    out[:] = np.frombuffer(decoded, np.uint8)
