"""The checksums that conversion records and verification recomputes."""

import numpy as np
import xxhash

from cubetally.storage.boxes import Shape
from cubetally.storage.pipeline import as_bytes


def chunk_checksum(index: Shape, values: np.ndarray) -> int:
    """Of the values and their place. An array's checksum is the sum of these, which any order gives."""
    return xxhash.xxh3_128_intdigest(as_bytes(values).data, seed=xxhash.xxh3_64_intdigest(repr(index).encode()))


def document_checksum(content: bytes) -> str:
    return xxhash.xxh3_64_hexdigest(content)


def checksum_text(total: int) -> str:
    return f"{total % 2**128:032x}"
