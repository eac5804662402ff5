"""How converted chunks are compressed."""

from dataclasses import dataclass

import numpy as np

from cubetally.storage import native
from cubetally.storage.pipeline import as_bytes

BLOCK_BYTES = 2**18  # Blosc decodes a part of a chunk in these steps
SAMPLES, SAMPLE_BYTES = 4, 2**15
SMALL_BYTES = 2**16  # trying would cost more than compressing
TELLING_RATIO = 50  # a sample that shrinks more is mostly gaps, and says nothing of the rest


@dataclass(frozen=True)
class Blosc:
    codec: str
    level: int
    shuffle: bool

    def encode(self, values: np.ndarray) -> bytes:
        width = item_width(values.dtype)
        return native.blosc_encode(as_bytes(values), width, self.codec, self.level, self.shuffle, BLOCK_BYTES)


FAST, TIGHT, UNSHUFFLED = Blosc("lz4", 5, True), Blosc("zstd", 1, True), Blosc("zstd", 2, False)


def item_width(dtype: np.dtype) -> int:
    return 1 if dtype.kind == "O" else dtype.itemsize


def choose(values: np.ndarray) -> Blosc:
    """The fastest setting that does no worse on a sample of the values than plain Zstandard, Zarr's default.

    LZ4 is three times as fast, and with shuffling it suffices for measured and modelled fields. Shuffling harms
    values that are drawn from a short list, such as unpacked or rounded ones.
    """
    if values.dtype.kind == "O" or values.nbytes <= SMALL_BYTES:
        return TIGHT
    cells = SAMPLE_BYTES // values.itemsize
    sample = np.concatenate([part[:cells] for part in np.array_split(values.reshape(-1), SAMPLES)])
    plain = len(UNSHUFFLED.encode(sample))
    if plain * TELLING_RATIO < sample.nbytes:
        return TIGHT
    return next((blosc for blosc in (FAST, TIGHT) if len(blosc.encode(sample)) <= plain), UNSHUFFLED)
