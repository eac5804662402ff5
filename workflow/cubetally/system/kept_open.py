"""Keeps the most recently used files open, for work that comes back to them."""

from collections.abc import Callable, Hashable
from contextlib import ExitStack
from typing import Generic, TypeVar

Opened = TypeVar("Opened")


class KeptOpen(Generic[Opened]):
    """What has been opened under each key. It is not safe from several threads."""

    def __init__(self) -> None:
        self._kept: dict[Hashable, tuple[Opened, ExitStack]] = {}  # the most recently used last

    def get(self, key: Hashable, opener: Callable[[ExitStack], Opened]) -> Opened:
        """What is open under the key, or else what `opener` gives. It enters its files into the stack."""
        if (entry := self._kept.pop(key, None)) is None:
            with ExitStack() as files:
                entry = opener(files), files.pop_all()
        self._kept[key] = entry
        return entry[0]

    def close(self, keep: int = 0) -> None:
        """Closes all but the `keep` most recently used."""
        while len(self._kept) > keep:
            self._kept.pop(next(iter(self._kept)))[1].close()
