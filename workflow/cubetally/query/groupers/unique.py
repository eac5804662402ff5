"""Keys that need no grouping: the distinct values of a variable, and one value for all cells."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cubetally.cf.categorical import Categorical
from cubetally.cf.dataset import VariableMeta
from cubetally.cf.levels import locate
from cubetally.cf.stamps import SEASONS
from cubetally.dataset.indexing import factorised
from cubetally.expressions.values import Values
from cubetally.query.groupers.base import TEXT, EncodedGroups, Grouper
from cubetally.query.groupers.bins import with_edges
from cubetally.tables.table import Key, Table


class UniqueGrouper(Grouper):
    """One group for each distinct value of a variable, coordinate, label or part of a time."""

    def __init__(self, name: str) -> None:
        super().__init__(name, (name,))

    def factorize(self, values: Sequence[Values], metas: Sequence[VariableMeta]) -> EncodedGroups:
        levels, codes = factorised(values[0])
        codes[codes == len(levels)] = -1
        return EncodedGroups(
            self.name,
            _widened(levels),
            codes.reshape(values[0].data.shape),
            replace(metas[0], rounding=None, is_snapshot=False),
        )

    def key_columns(self, found: Categorical, column_name: str, source: Table | None) -> tuple[Key, ...]:
        """A key of the source table keeps its origin, its edges and its order."""
        key = self._column(found, column_name)
        inherited = next((old for old in (source.keys if source else ()) if self.name in (old.name, old.origin)), None)
        if inherited is None:
            return (key.in_order(SEASONS) if self.name.endswith(".season") else key,)
        key = replace(key, origin=inherited.origin)
        if inherited.bounds is not None:
            key = replace(
                key, bounds=inherited.bounds[locate(Values(key.levels), key.meta, inherited.levels, key.meta)]
            )
        if inherited.edges is not None and len(key.levels):
            return (with_edges(key, inherited.edges),)
        return (key.in_order(inherited.levels.tolist()) if key.meta.kind == "text" else key,)


class ConstantGrouper(Grouper):
    """One group for all cells, named `level`. Without a level, their key is empty."""

    def __init__(self, name: str, level: str | None = None) -> None:
        super().__init__(name, ())
        levels = np.array([] if level is None else [level], "U")
        self._groups = EncodedGroups(name, levels, np.zeros((), np.intp), TEXT)

    def factorize(self, values: Sequence[Values], metas: Sequence[VariableMeta]) -> EncodedGroups:
        return self._groups


def _widened(levels: np.ndarray) -> np.ndarray:
    if levels.dtype.kind == "f":
        return levels.astype(np.float64) + 0.0  # which makes -0.0 and 0.0 one key
    return levels.astype(np.int64) if np.can_cast(levels.dtype, np.int64) else levels
