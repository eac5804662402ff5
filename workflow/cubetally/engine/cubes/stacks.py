"""Exact quantiles of a dense region: all the values of each of its cells are stacked, and then sorted."""

from collections.abc import Sequence
from itertools import accumulate, count, product

import numpy as np

from cubetally.expressions.tree import Aggregate
from cubetally.expressions.values import Values
from cubetally.io.source import Box, Shape, chunk_box, counts, lengths, shrunk
from cubetally.statistics.cells import Cells
from cubetally.statistics.quantiles import Quantiles
from cubetally.statistics.registry import finalize
from cubetally.statistics.window_quantiles import window_quantiles
from cubetally.system.threads import map_ahead

SORTED_AT_ONCE = 2**18  # cells, which stay in the processor's cache


class Stack:
    """All the values of each cell of a region, for exact quantiles. NaN pads the cells that have fewer."""

    def __init__(self, shape: Shape, depth: int) -> None:
        self._shape, self._depth = shape, depth
        self._filled = np.zeros(shape, np.int32)
        self.layers: list[np.ndarray] = []  # the first is as deep as expected, so that none is ever copied to grow

    def add(self, target: Box, values: np.ndarray) -> None:
        """Takes floats whose first axis is pooled."""
        start = int(self._filled[target].max())
        self._filled[target] = start + len(values)
        for at in count():
            if at == len(self.layers):
                self.layers.append(
                    np.full((self._depth // 8 + 1 if at else self._depth, *self._shape), np.nan, values.dtype)
                )
            layer = self.layers[at] = self.layers[at].astype(np.result_type(self.layers[at], values), copy=False)
            taken = max(min(len(layer) - start, len(values)), 0)
            layer[(slice(start, start + taken), *target)] = values[:taken]
            start, values = max(start - len(layer), 0), values[taken:]
            if not len(values):
                return


def stacked_quantiles(layers: Sequence[np.ndarray], wanted: Sequence[Aggregate], threads: int) -> np.ndarray:
    """For each aggregate, its value in each cell of the layers, from the state that the usual way would have."""
    shape, depth = layers[0].shape[1:], sum(map(len, layers))
    tile, results = shrunk(shape, max(SORTED_AT_ONCE // depth, 1)), np.empty((len(wanted), *shape))

    def finalize_tile(index: Shape) -> None:
        box = chunk_box(index, tile, shape)
        own = np.concatenate([layer[(slice(None), *box)] for layer in layers]).reshape(depth, -1)
        state = Quantiles.chunk(Cells(own.shape, (Values(own),), exact=True), (0,), None, own.shape[1])
        for result, aggregate in zip(results, wanted, strict=True):
            result[box] = finalize(aggregate, state).floats().reshape(lengths(box))

    for _ in map_ahead(finalize_tile, product(*map(range, counts(shape, tile))), threads):
        pass
    return results


def stacked_window_quantiles(
    stacks: Sequence[tuple[slice, list[np.ndarray]]],
    shape: Shape,
    members: np.ndarray,
    wanted: Sequence[Aggregate],
    threads: int,
) -> np.ndarray:
    """As `stacked_quantiles`, where each level also takes the values of its `members`.

    Each stack holds a span of the levels, and its layers begin with depth and those. `shape` ends in the first levels.
    """
    results, levels = np.full((len(wanted), *shape), np.nan), members.shape[1]
    if not stacks:
        return results
    depth = max(sum(map(len, layers)) for _, layers in stacks)
    dtype = np.result_type(*{layer.dtype for _, layers in stacks for layer in layers})
    tile = shrunk(shape[:-1], max(SORTED_AT_ONCE // (levels * depth), 16))
    options = [dict(aggregate.options) for aggregate in wanted]
    quantiles = [(float(own.get("q", 0.5)), str(own.get("method", "linear"))) for own in options]

    def finalize_tile(index: Shape) -> None:
        box = chunk_box(index, tile, shape[:-1])
        own = np.full((depth, levels, *lengths(box)), np.nan, dtype)  # in the layers' order, and transposed in cache
        for span, layers in stacks:
            for layer, start in zip(layers, accumulate(map(len, layers), initial=0), strict=False):
                own[start : start + len(layer), span] = layer[:, :, *box]
        found = window_quantiles(own.reshape(depth, levels, -1).T, members, quantiles)
        for result, values in zip(results, found, strict=True):
            result[box] = values.reshape(*lengths(box), levels)[..., : shape[-1]]

    for _ in map_ahead(finalize_tile, product(*map(range, counts(shape[:-1], tile))), threads):
        pass
    return results
