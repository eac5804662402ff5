"""sum and mean."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from cubetally.expressions.values import Values
from cubetally.statistics import integers
from cubetally.statistics.cells import Cells, zeroed
from cubetally.statistics.groups import Groups
from cubetally.statistics.rowwise import RowwiseState, result


@dataclass(frozen=True, eq=False)
class Sums(RowwiseState):
    name = "sums"
    additive = ("count", "weight", "total")

    count: np.ndarray
    weight: np.ndarray
    total: np.ndarray  # exact for integers without weights

    @classmethod
    def of_cells(cls, cells: Cells) -> Self:
        data, valid = cells.operands[0].data, cells.valid()
        if cells.weights is None:
            return cls(valid, valid, data if valid.all() else np.where(valid, data, 0))
        weights = cells.valid_weights(valid)
        return cls(valid, weights, weights * zeroed(data, valid))

    def pooled(self, groups: Groups) -> Self:
        count = groups.sum(self.count)
        weight = count if self.weight is self.count else groups.sum(self.weight)
        return type(self)(count, integers.as_floats(weight), groups.sum(self.total))

    def sum(self) -> Values:
        return result(self.total, self.count > 0)

    def mean(self) -> Values:
        return result(integers.as_floats(self.total) / self.weight, self.weight > 0)
