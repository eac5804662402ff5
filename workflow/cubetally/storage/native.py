"""Blosc, Zstandard and DEFLATE, decoding into the caller's buffer without the GIL.

The C functions are called where the wheels export them, which also spares each job the import of numcodecs.
Elsewhere the packages' Python interfaces do the same work.
"""

import ctypes
import struct
import threading
from ctypes import c_char_p, c_int, c_size_t, c_void_p
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from cubetally.storage.faults import Damaged

BLOSC_HEADER = struct.Struct("<BBBBiii")  # version, codec's version, flags, item size, decoded, block and stored sizes
BLOSC_SHUFFLED, BLOSC_UNSPLIT, BLOSC_LZ4 = 0x01, 0x10, 0x20
SCRATCH_KEPT = 2**24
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
    for path in Path(spec.origin).parent.glob(pattern + "so") if spec and spec.origin else ():
        try:
            found = getattr(ctypes.CDLL(str(path)), name)
        except (OSError, AttributeError):
            continue
        found.restype, found.argtypes = result, arguments
        return found
    return None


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
    width = payload[3]
    if wanted and width and out.size % width == 0 and wanted.stop - wanted.start < 0.75 * out.size:
        first, last = wanted.start // width, -(-wanted.stop // width)
        missing = (last - first) * width
        missing -= function("blosc_getitem")(payload, first, last - first, out.ctypes.data + first * width)
    else:
        missing = out.size - decompress(payload, out.ctypes.data, out.size, 1)
    if missing:
        raise Damaged("Blosc cannot decode it")


def blosc_encode(data: np.ndarray, width: int, codec: str, level: int, shuffle: bool, block: int) -> bytes:
    """`data` is flat bytes, of items that are `width` wide."""
    if not (compress := function("blosc_compress_ctx")):
        from numcodecs import blosc

        blosc.use_threads = False  # its threads would order the blocks by chance
        return bytes(blosc.compress(data, codec.encode(), level, int(shuffle), block, width))
    out = scratch(data.size + BLOSC_HEADER.size)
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


def shuffled_bytes(size: int) -> np.ndarray:
    """Room for byte planes, which the same thread then gives to `unshuffle`."""
    return scratch(_ONE_BLOCK.size + size)[_ONE_BLOCK.size :]


def unshuffle(planes: np.ndarray, out: np.ndarray, width: int) -> None:
    """`planes` comes from `shuffled_bytes`. Dressed as one stored Blosc block, they get Blosc's vectorised loop."""
    decompress, size = function("blosc_decompress_ctx"), out.size
    if decompress and size <= SCRATCH_KEPT - _ONE_BLOCK.size:
        frame = planes.base
        assert frame is not None
        flags = BLOSC_SHUFFLED | BLOSC_UNSPLIT | BLOSC_LZ4
        _ONE_BLOCK.pack_into(frame.data, 0, 2, 1, flags, width, size, size, _ONE_BLOCK.size + size, 20, size)
        if decompress(frame.ctypes.data, out.ctypes.data, size, 1) == size:
            return
    for at, plane in enumerate(planes.reshape(width, -1)):
        out[at::width] = plane


def scratch(size: int) -> np.ndarray:
    """Bytes that are this thread's until its next call. Fresh memory would cost a page fault every 4 kB."""
    if size > SCRATCH_KEPT:
        return np.empty(size, np.uint8)
    if len(getattr(_local, "scratch", ())) < size:
        _local.scratch = np.empty(size, np.uint8)
    return _local.scratch[:size]


def _fill(out: np.ndarray, decoded: Any) -> None:
    check_size(len(decoded), out.size)
    out[:] = np.frombuffer(decoded, np.uint8)
