"""Values held as integer codes into their distinct levels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from cubetally.cf.dataset import VariableMeta
from cubetally.expressions.values import Values


@dataclass(frozen=True, eq=False)
class Categorical:
    """A key's values: position i holds `levels[codes[i]]`, or is empty where the code is `len(levels)`."""

    name: str
    levels: np.ndarray
    codes: np.ndarray
    meta: VariableMeta

    def with_codes(self, codes: np.ndarray) -> "Categorical":
        """Other positions, with the same levels."""
        return Categorical(self.name, self.levels, codes, self.meta)

    def pruned(self) -> Self:
        """Without the levels that no position has."""
        if len(self.levels) == 1 and self.codes.dtype == np.int32 and self.codes.tolist() == [0]:
            return self
        used, codes = distinct(self.codes, len(self.levels) + 1)
        return replace(self, levels=self.levels[used[used < len(self.levels)]], codes=codes.astype(np.int32))

    def in_order(self, order: Sequence[object]) -> Self:
        """The same values, with the levels arranged as they stand in `order`."""
        ranks = {level: rank for rank, level in enumerate(order)}
        moved = np.argsort(np.array([ranks[level] for level in self.levels.tolist()], np.intp))
        return replace(self, levels=self.levels[moved], codes=np.append(np.argsort(moved), len(moved))[self.codes])

    def equals(self, other: "Categorical") -> bool:
        """Whether both have the same levels and codes."""
        pairs = ((self.levels, other.levels), (self.codes, other.codes))
        return self.meta == other.meta and all(a is b or np.array_equal(a, b) for a, b in pairs)

    def values(self) -> Values:
        """The value at each position, missing where it is empty."""
        padded = np.append(
            self.levels, np.full(1, np.nan if self.levels.dtype.kind == "f" else 0).astype(self.levels.dtype)
        )
        empty = self.codes == len(self.levels)
        return Values(padded[self.codes], empty if empty.any() and padded.dtype.kind != "f" else None)


def distinct(ids: np.ndarray, bound: int) -> tuple[np.ndarray, np.ndarray]:
    """The distinct ids, which lie in range(bound), and each id's place among them."""
    if bound > 4 * ids.size + 1024:
        found, places = np.unique(ids, return_inverse=True)
        return found, places.reshape(ids.shape)
    present = np.zeros(bound, bool)
    present[ids] = True
    return np.flatnonzero(present), (np.cumsum(present) - 1)[ids]
