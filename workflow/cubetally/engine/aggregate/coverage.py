"""The values of `coverage`, and `min_coverage` applied to the other aggregates.

A row's states tell which share of the cells that exist is valid. The plan's `StepCounts` tell which share exists.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from cubetally.config.specs import EACH_VARIABLE, TableSpec
from cubetally.engine.aggregate.windows import pooled
from cubetally.engine.budget import Budget
from cubetally.engine.combine import combine, unite
from cubetally.engine.partial import Partial
from cubetally.expressions.tree import Aggregate
from cubetally.expressions.values import Values
from cubetally.query.accumulators import COVERAGE, accumulator_of, coverage_of
from cubetally.query.tasks import StepCounts
from cubetally.statistics.sums import Counts
from cubetally.tables.table import Table

STEPS = "steps"  # the state in which present steps are the valid ones, and expected steps are those that exist


class Coverage:
    """Applies a table's step counts to the tiles of its rows."""

    def __init__(self, spec: TableSpec, counts: Sequence[StepCounts], source: Table | None, budget: Budget) -> None:
        self._spec, self._counts = spec, []
        for each in counts:
            steps = Partial(each.keys, len(each.present), {STEPS: Counts(each.present, each.expected)})
            if any(key.name in spec.window for key in each.keys):
                steps = combine(list(pooled([steps], spec, source, budget)))
            self._counts.append((each, steps))

    def applied(self, values: Mapping[Aggregate, Values], tile: Partial) -> dict[Aggregate, Values]:
        """The aggregates' values in a tile, with absent steps counted in `coverage`, and `min_coverage` enforced."""
        result, least = dict(values), self._spec.min_coverage
        shares = None
        for aggregate, found in values.items():
            if (counted := coverage_of(aggregate, least)) is None:
                continue
            shares = shares or [self._steps_in(tile, *each) for each in self._counts]
            cells = tile.states.get(accumulator_of(counted, False).name) or Counts.empty(tile.size)
            assert isinstance(cells, Counts)
            valid, existing = cells.valid.astype(np.float64), cells.existing.astype(np.float64)
            for (counts, _), (present, expected) in zip(self._counts, shares, strict=True):
                if aggregate in counts.aggregates:
                    valid, existing = valid * present, existing * expected
            coverage = valid / np.maximum(existing, 1)
            is_itself = aggregate.function == COVERAGE
            result[aggregate] = Values(coverage) if is_itself else found.masked(coverage < (least or 0))
        return result

    def _steps_in(self, tile: Partial, counts: StepCounts, steps: Partial) -> tuple[np.ndarray, np.ndarray]:
        """The steps that each row of the tile has, and should have. Both are 1 where the counts do not apply."""
        keys = {key.name: key for key in tile.keys}
        rows = np.zeros(tile.size, np.intp)
        if steps.keys:
            _, size, (own, wanted) = unite([steps.keys, tuple(keys[key.name] for key in steps.keys)])
            rows = np.full(size, -1)
            rows[own] = np.arange(steps.size)
            rows = rows[wanted]
        if self._spec.per_variable:
            rows = np.where(np.isin(keys[EACH_VARIABLE].values().data, counts.variables), rows, -1)
        state = steps.states[STEPS]
        assert isinstance(state, Counts)
        return np.append(state.valid, 1)[rows], np.append(state.existing, 1)[rows]
