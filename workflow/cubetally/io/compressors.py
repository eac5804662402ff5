"""Blosc, Zstandard and DEFLATE, decoding into the caller's buffer without the GIL.

The C functions are called where the wheels export them, which also spares each job the import of numcodecs.
Elsewhere the packages' Python interfaces do the same work.
"""

import ctypes
import struct
import sys
import threading
from ctypes import c_char_p, c_int, c_size_t, c_void_p
from functools import cache
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from cubetally.io.faults import Damaged

BLOSC_HEADER = struct.Struct("<BBBBiii")  # version, codec's version, flags, item size, decoded, block and stored sizes
BLOSC_SHUFFLED, BLOSC_UNSPLIT, BLOSC_LZ4 = 0x01, 0x10, 0x20
SCRATCH_KEPT, UNSHUFFLE_BYTES = 2**24, 2**20
SPARSE_RATIO, LEAST_TWIN_BYTES = 8, 2**16
_ONE_BLOCK = struct.Struct(BLOSC_HEADER.format + "ii")  # and the block's offset and length

_BLOSC, _DEFLATE = ("numcodecs", "blosc.*"), ("deflate", "_deflate.*")
_SIZED = (c_void_p, c_size_t, c_void_p, c_size_t)
_FUNCTIONS: dict[str, tuple[tuple[str, str], Any, tuple[Any, ...]]] = {
    "blosc_decompress_ctx": (_BLOSC, c_int, (c_void_p, c_void_p, c_size_t, c_int)),
    "blosc_getitem": (_BLOSC, c_int, (c_void_p, c_int, c_int, c_void_p)),
    "blosc_compress_ctx": (
        _BLOSC,
        c_int,
        (c_int, c_int, c_size_t, c_size_t, c_void_p, c_void_p, c_size_t, c_char_p, c_size_t, c_int),
    ),
    "LZ4_decompress_safe": (_BLOSC, c_int, (c_void_p, c_void_p, c_int, c_int)),
    "ZSTD_decompress": (_BLOSC, c_size_t, _SIZED),
    "libdeflate_alloc_decompressor": (_DEFLATE, c_void_p, ()),
    "libdeflate_free_decompressor": (_DEFLATE, None, (c_void_p,)),
    "libdeflate_zlib_decompress": (_DEFLATE, c_int, (c_void_p, *_SIZED, c_void_p)),
    "libdeflate_gzip_decompress": (_DEFLATE, c_int, (c_void_p, *_SIZED, c_void_p)),
}
_local = threading.local()


@cache
def function(name: str) -> Any:
    """The C function, or None."""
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
    """The decoded size. The library trusts the header's stored size, so it is checked here."""
    if len(payload) < BLOSC_HEADER.size:
        raise Damaged(f"truncated to {len(payload)} bytes")
    *_, decoded, _, stored = BLOSC_HEADER.unpack_from(payload)
    if payload[0] not in (1, 2) or decoded < 0 or stored < BLOSC_HEADER.size:
        raise Damaged("not Blosc data")
    if stored > len(payload):
        raise Damaged(f"truncated: it has {len(payload):,} of {stored:,} bytes")
    return int(decoded)


def check_size(found: int, expected: int) -> None:
    if found != expected:
        raise Damaged(f"it holds {found:,} bytes where {expected:,} belong")


def blosc_decode(payload: bytes, out: np.ndarray, wanted: slice | None = None) -> None:
    """`out` is flat bytes. Those outside `wanted` may be left as they are."""
    check_size(blosc_size(payload), out.size)
    if not (decompress := function("blosc_decompress_ctx")):
        from numcodecs import blosc

        blosc.decompress(payload, out)
        return
    *_, width, size, block, stored = BLOSC_HEADER.unpack_from(payload)
    has_parts = width and block > 0 and size % width == block % width == 0
    if has_parts and wanted and wanted.stop - wanted.start < 0.75 * size:
        start = wanted.start // width * width
        blosc_decode_part(payload, start, out[start : -(-wanted.stop // width) * width])
    elif has_parts and stored * SPARSE_RATIO < size and (twins := _twin_blocks(payload, size, block, stored)):
        _decode_once(payload, out, block, twins)
    elif decompress(payload, out.ctypes.data, size, 1) != size:
        raise Damaged("Blosc cannot decode it")


def blosc_decode_part(payload: bytes, start: int, out: np.ndarray) -> None:
    """The bytes from `start` on, in whole items."""
    width, size = payload[3], out.size
    if size and function("blosc_getitem")(payload, start // width, size // width, out.ctypes.data) != size:
        raise Damaged("Blosc cannot decode it")


def _twin_blocks(payload: bytes, size: int, block: int, stored: int) -> dict[int, int]:
    """Blocks whose stored bytes equal an earlier one's, as in empty stretches, if they are enough to matter."""
    count = -(-size // block)
    if block < LEAST_TWIN_BYTES or BLOSC_HEADER.size + 4 * count > stored:
        return {}
    starts = struct.unpack_from(f"<{count}i", payload, BLOSC_HEADER.size)
    ends = dict(pairwise([*sorted(starts), stored]))  # threads write the blocks in any order
    firsts: dict[bytes, int] = {}
    twins = {}
    for at, start in enumerate(starts[: size // block]):
        if (
            0 < ends[start] - start < block // 64
            and (first := firsts.setdefault(payload[start : ends[start]], at)) != at
        ):
            twins[at] = first
    return twins if 3 * len(twins) > count else {}


def _decode_once(payload: bytes, out: np.ndarray, block: int, twins: dict[int, int]) -> None:
    """Copying a block is several times as fast as decoding it. A run is copied in one call, to spare the GIL."""
    runs: list[list[int]] = []  # start, stop, and the block that they repeat
    for at, first in twins.items():
        if runs and runs[-1][1:] == [at, first]:
            runs[-1][1] += 1
        else:
            runs.append([at, at + 1, first])
    blocks, done = out[: out.size // block * block].reshape(-1, block), 0
    for start, stop, first in runs:
        blosc_decode_part(payload, done * block, out[done * block : start * block])
        blocks[start:stop], done = blocks[first], stop
    blosc_decode_part(payload, done * block, out[done * block :])


def blosc_encode(data: np.ndarray, width: int, codec: str, level: int, shuffle: bool, block: int) -> bytes:
    """`data` is flat bytes, of items that are `width` wide."""
    if not (compress := function("blosc_compress_ctx")):
        from numcodecs import blosc

        blosc.use_threads = False  # its threads would order the blocks by chance
        return bytes(blosc.compress(data, codec.encode(), level, int(shuffle), block, width))
    out = scratch("chunk", data.size + BLOSC_HEADER.size)
    size = compress(
        level, shuffle, width, data.size, data.ctypes.data, out.ctypes.data, out.size, codec.encode(), block, 1
    )
    if size <= 0:
        raise MemoryError("Blosc could not compress a chunk")
    return out[:size].tobytes()


def zstd_decode(payload: bytes, out: np.ndarray) -> None:
    if not (decompress := function("ZSTD_decompress")):
        from numcodecs import zstd

        _fill(out, zstd.decompress(payload))
    elif decompress(out.ctypes.data, out.size, payload, len(payload)) != out.size:
        raise Damaged("Zstandard cannot decode it")


def inflate(payload: bytes, out: np.ndarray, wrapper: str) -> None:
    """`wrapper` is "zlib" or "gzip"."""
    if not (decompress := function(f"libdeflate_{wrapper}_decompress")):
        import deflate

        _fill(out, getattr(deflate, f"{wrapper}_decompress")(payload, out.size))
        return
    if not (state := function("libdeflate_alloc_decompressor")()):
        raise MemoryError
    failed = decompress(state, payload, len(payload), out.ctypes.data, out.size, None)
    function("libdeflate_free_decompressor")(state)
    if failed:
        raise Damaged("it does not inflate")


def unshuffle(planes: np.ndarray, out: np.ndarray, width: int) -> None:
    """Interleave byte planes. Dressed as stored Blosc blocks, they get Blosc's vectorised loop."""
    planes = planes.reshape(width, -1)
    if not (decompress := function("blosc_decompress_ctx")):
        out.reshape(-1, width)[:] = planes.T
        return
    flags, step = BLOSC_SHUFFLED | BLOSC_UNSPLIT | BLOSC_LZ4, UNSHUFFLE_BYTES // width
    for start in range(0, planes.shape[1], step):
        part = planes[:, start : start + step]
        frame = scratch("frame", _ONE_BLOCK.size + (size := part.size))
        _ONE_BLOCK.pack_into(frame.data, 0, 2, 1, flags, width, size, size, frame.size, BLOSC_HEADER.size + 4, size)
        frame[_ONE_BLOCK.size :].reshape(part.shape)[:] = part
        if decompress(frame.ctypes.data, out.ctypes.data + start * width, size, 1) != size:
            raise MemoryError("Blosc could not unshuffle a chunk")


def scratch(purpose: str, size: int) -> np.ndarray:
    """Bytes that are this thread's until it asks again. Fresh memory would cost a page fault every 4 kB."""
    if size > SCRATCH_KEPT:
        return np.empty(size, np.uint8)
    if len(kept := getattr(_local, purpose, ())) < size:
        setattr(_local, purpose, kept := np.empty(size, np.uint8))
    return np.asarray(kept[:size])


def _fill(out: np.ndarray, decoded: Any) -> None:
    check_size(len(decoded), out.size)
    out[:] = np.frombuffer(decoded, np.uint8)
