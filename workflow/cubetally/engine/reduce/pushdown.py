"""Reduces large chunks of integers through their summaries, which a reader can make without decoding them whole.

This serves a query that takes count, sum, mean, var, std, min or max of one variable as it is stored, with no weights
and no condition on the data. Whether it does depends on the query and the block alone, as does the arithmetic.
"""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial as bound
from itertools import combinations_with_replacement
from math import prod
from operator import ge
from typing import cast

import numpy as np

from cubetally.engine.partial import Partial
from cubetally.engine.reduce.block_grid import Part, cut
from cubetally.engine.reduce.layout import QueryLayout, RowLayout
from cubetally.expressions.tree import Name
from cubetally.query.binding import BoundQuery
from cubetally.statistics.fixed_size import FixedSizeState
from cubetally.statistics.kernels import FEWEST_CELLS
from cubetally.statistics.state import State
from cubetally.statistics.summaries import Summary, SummaryRequest, can_summarize

FEWEST_SUMMARISED = 64  # cells behind each number of a summary
BYTES_PER_NUMBER = 24  # a total, squares and two extremes
LONGEST_PERIOD = 4096  # running sums that stay in the processor's cache


@dataclass(frozen=True, eq=False)
class SummedPart:
    """A part as its summary along all the axes that are reduced. Those of parts with the same rows add up exactly."""

    layout_id: Hashable
    layout: RowLayout
    summary: Summary


class Pushdown:
    """One query's use of summaries. Make it with `of`."""

    def __init__(self, query: BoundQuery, layout: QueryLayout, parts: set[str]) -> None:
        (self.variable,) = query.operands.values()
        self._kinds = {each.name: cast(type[FixedSizeState], each.kind) for each in query.accumulators}
        self._shape, self._squares, self._extremes = layout.grid.block, "squares" in parts, "low" in parts
        self._whole_blocks = [size // length for size, length in zip(layout.grid.shape, self._shape, strict=True)]
        self.result_bytes = BYTES_PER_NUMBER * min(
            layout.positions(self._shape), prod(self._shape) // FEWEST_SUMMARISED
        )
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

    def request(self, index: tuple[int, ...], parts: Sequence[Part], rows: RowLayout) -> SummaryRequest | None:
        """The summary for a block: along the most cells that are selected and reduced. `rows` are its first part's."""
        if any(map(ge, index, self._whole_blocks)) or rows.sparse is not None:  # at the edge, or cells have shares
            return None
        spans = tuple([_shared_span(parts, axis) if axis in rows.axes else None for axis in range(len(index))])
        if spans not in self._requests:
            useful = [each for each in self._candidates(spans) if each.count >= FEWEST_SUMMARISED]
            self._requests[spans] = max(useful, key=lambda each: each.count, default=None)
        return self._requests[spans]

    def _candidates(self, spans: Sequence[range | None]) -> Iterator[SummaryRequest]:
        """A request for each run of adjacent axes that are selected whole, but for a span of the first."""
        is_whole = [span == range(length) for span, length in zip(spans, self._shape, strict=True)]
        for first, last in combinations_with_replacement(range(len(spans)), 2):
            if spans[first] and all(is_whole[first + 1 : last + 1]):
                span = None if is_whole[first] else spans[first]
                request = SummaryRequest(self._shape, first, last, self._squares, self._extremes, span)
                if request.period <= LONGEST_PERIOD:
                    yield request

    def summed(self, summary: Summary, part: Part, rows: RowLayout) -> Summary:
        """The summary of one part of the summarised block."""
        return summary.rearranged(bound(cut, indexers=[segment.within for segment in part])).along(rows.axes)

    def partial(self, part: SummedPart) -> Partial:
        """The partial of a part, or of the sum of several."""
        rows, flat = part.layout, part.summary.rearranged(np.ravel)
        states: dict[str, State] = {}
        with np.errstate(all="ignore"):
            for name, kind in self._kinds.items():
                states[name] = kind.of_summary(flat).by_row(rows.groups, rows.group_count)
        return rows.partial(states)


def _shared_span(parts: Sequence[Part], axis: int) -> range | None:
    """The positions of a block that all its parts hold along an axis, if they are the same and have no gap."""
    segment = parts[0][axis]
    if segment is parts[-1][axis] and isinstance(segment.within, slice):
        return range(segment.within.start, segment.within.stop)
    return None
