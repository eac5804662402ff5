"""Decompresses Blosc, Zstandard and DEFLATE into the caller's buffer, which is always a flat array of uint8.

This module finds and calls the compressors' C functions, through ctypes. Where one is not found, the Python
package does the work. Both ways release the GIL. Each function says what its C call gains, in CPU time.
"""

import ctypes
import struct
import sys
import threading
from ctypes import c_int, c_size_t, c_void_p
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from cubetally.io.faults import Damaged

BLOSC_HEADER = struct.Struct("<BBBBiii")  # version, codec's version, flags, item size, decoded, block and stored sizes
LARGEST_KEPT_SCRATCH = 2**24

# Each C function's package and extension module, result type and argument types.
_BLOSC, _DEFLATE = ("numcodecs", "blosc.*"), ("deflate", "_deflate.*")
_SIZED = (c_void_p, c_size_t, c_void_p, c_size_t)
_FUNCTIONS: dict[str, tuple[tuple[str, str], Any, tuple[Any, ...]]] = {
    "blosc_decompress_ctx": (_BLOSC, c_int, (c_void_p, c_void_p, c_size_t, c_int)),
    "blosc_getitem": (_BLOSC, c_int, (c_void_p, c_int, c_int, c_void_p)),
    "ZSTD_decompress": (_BLOSC, c_size_t, _SIZED),
    "libdeflate_alloc_decompressor": (_DEFLATE, c_void_p, ()),
    "libdeflate_free_decompressor": (_DEFLATE, None, (c_void_p,)),
    "libdeflate_zlib_decompress": (_DEFLATE, c_int, (c_void_p, *_SIZED, c_void_p)),
    "libdeflate_gzip_decompress": (_DEFLATE, c_int, (c_void_p, *_SIZED, c_void_p)),
}
_local = threading.local()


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
    *_, width, size, block, _ = BLOSC_HEADER.unpack_from(payload)
    has_parts = c_function("blosc_getitem") and width and block > 0 and size % width == block % width == 0
    if has_parts and wanted and wanted.stop - wanted.start < 0.75 * size:
        start = wanted.start // width * width
        _decode_part(payload, start, out[start : -(-wanted.stop // width) * width])
    elif decompress(payload, out.ctypes.data, size, 1) != size:
        raise Damaged("Blosc cannot decode it")


def _decode_part(payload: bytes, start: int, out: np.ndarray) -> None:
    """Decode the bytes from `start` on that fill `out`. Both ends must lie between items."""
    width, size = payload[3], out.size
    if size and c_function("blosc_getitem")(payload, start // width, size // width, out.ctypes.data) != size:
        raise Damaged("Blosc cannot decode it")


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
