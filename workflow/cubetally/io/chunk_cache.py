"""Keeps the latest decoded chunks of arrays that are read more than once."""

import threading
from collections import OrderedDict
from collections.abc import Hashable

import numpy as np


class ChunkCache:
    """Decoded chunks up to a size, of which the least recently used go first. It may be shared among threads."""

    def __init__(self, most_bytes: int) -> None:
        self._most_bytes, self._bytes = most_bytes, 0
        self._chunks: OrderedDict[Hashable, np.ndarray] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: Hashable) -> np.ndarray | None:
        """The chunk, which must not be written to, or None."""
        with self._lock:
            if (chunk := self._chunks.get(key)) is not None:
                self._chunks.move_to_end(key)
            return chunk

    def put(self, key: Hashable, chunk: np.ndarray) -> None:
        """Keeps a copy of the chunk, if there is room for it."""
        if chunk.nbytes > self._most_bytes:
            return
        copy = chunk.copy()
        with self._lock:
            if self._chunks.setdefault(key, copy) is copy:
                self._bytes += _size(copy)
            while self._bytes > self._most_bytes:
                self._bytes -= _size(self._chunks.popitem(last=False)[1])


def _size(chunk: np.ndarray) -> int:
    return chunk.nbytes + 400  # with its key and its place in the dictionary
