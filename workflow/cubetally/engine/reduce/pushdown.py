"""Reduces large chunks of integers through their summaries, which a reader can make without decoding them whole.

This serves a query that takes count, sum, mean, var, std, min or max of one variable as it is stored, with no weights
and no condition on the data. Whether it does depends on the query and the block alone, as does the arithmetic.
"""

from collections.abc import Hashable
from functools import partial as bound
from itertools import combinations_with_replacement
from math import prod
from typing import cast

import numpy as np

from cubetally.engine.partial import Partial
from cubetally.engine.reduce.block_grid import Part, cut
from cubetally.engine.reduce.layout import QueryLayout, RowLayout
from cubetally.expressions.tree import Name
from cubetally.query.binding import BoundQuery
from cubetally.statistics.fixed_size import FixedSizeState
from cubetally.statistics.groups import AlongAxes
from cubetally.statistics.kernels import FEWEST_CELLS
from cubetally.statistics.state import State
from cubetally.statistics.summaries import Summary, SummaryRequest, can_summarize

FEWEST_SUMMARISED = 64  # cells behind each number of a summary
LONGEST_PERIOD = 4096  # running sums that stay in the processor's cache


class Pushdown:
    """One query's use of summaries. Make it with `of`."""

    def __init__(self, query: BoundQuery, layout: QueryLayout, parts: set[str]) -> None:
        (self.variable,) = query.operands.values()
        self._kinds = {each.name: cast(type[FixedSizeState], each.kind) for each in query.accumulators}
        self._shape, self._squares, self._extremes = layout.grid.block, "squares" in parts, "low" in parts
        self._requests: dict[Hashable, SummaryRequest | None] = {}

    @classmethod
    def of(cls, query: BoundQuery, layout: QueryLayout) -> "Pushdown | None":
        """None if summaries cannot answer the query."""
        if len(query.operands) != 1 or query.weights or not layout.is_dense or prod(layout.grid.block) < FEWEST_CELLS:
            return None
        (variable,) = query.operands.values()
        stored = variable.stored
        if not (
            stored and stored.verbatim and (variable.dims, stored.array.chunks) == (layout.grid.dims, layout.grid.block)
        ):
            return None
        parts = [getattr(each.kind, "summary_parts", ()) for each in query.accumulators]
        is_plain = all(isinstance(each.operands[0], Name) and each.precomputed is None for each in query.accumulators)
        wanted = set().union(*parts)
        if not (is_plain and all(parts) and can_summarize(stored.array.dtype, "squares" in wanted)):
            return None
        return cls(query, layout, wanted)

    def request(self, block_shape: tuple[int, ...], part: Part, rows: RowLayout) -> SummaryRequest | None:
        """The summary for the block that holds `part`: along the most cells that are all selected and reduced."""
        if block_shape != self._shape or rows.sparse is not None:  # at the edge of the array, or cells have shares
            return None
        axes = tuple([axis for axis in rows.axes if part[axis].length == self._shape[axis]])
        if axes not in self._requests:
            runs = combinations_with_replacement(axes, 2)
            adjacent = [(first, last) for first, last in runs if set(range(first, last)) <= set(axes)]
            requests = [SummaryRequest(self._shape, *run, self._squares, self._extremes) for run in adjacent]
            useful = [each for each in requests if each.count >= FEWEST_SUMMARISED and each.period <= LONGEST_PERIOD]
            self._requests[axes] = max(useful, key=lambda each: each.count, default=None)
        return self._requests[axes]

    def partial(self, summary: Summary, part: Part, rows: RowLayout) -> Partial:
        """The partial of one part of the summarised block."""
        own = summary.rearranged(bound(cut, indexers=[segment.within for segment in part]))
        shape = own.total.shape
        positions = tuple(1 if axis in rows.axes else length for axis, length in enumerate(shape))
        states: dict[str, State] = {}
        with np.errstate(all="ignore"):
            for name, kind in self._kinds.items():
                by_position = kind.of_summary(own).combine_by(AlongAxes(shape, rows.axes, positions))
                states[name] = by_position.by_row(rows.groups, rows.group_count)
        return rows.partial(states)
