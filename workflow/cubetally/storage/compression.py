"""How converted chunks are compressed."""

from dataclasses import dataclass

import numpy as np

from cubetally.storage import native
from cubetally.storage.pipeline import as_bytes

BLOCK_BYTES = 2**18  # Blosc decodes a part of a chunk in these steps


@dataclass(frozen=True)
class Blosc:
    codec: str
    level: int
    shuffle: bool

    def encode(self, values: np.ndarray) -> bytes:
        return native.blosc_encode(
            as_bytes(values), item_width(values.dtype), self.codec, self.level, self.shuffle, BLOCK_BYTES
        )


def item_width(dtype: np.dtype) -> int:
    return 1 if dtype.kind == "O" else dtype.itemsize


def choose(array) -> Blosc:
    return Blosc("zstd", 1, True)
