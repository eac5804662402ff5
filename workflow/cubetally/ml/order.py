"""The order of an epoch: well mixed, yet such that each worker decodes only its own blocks, each once."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import cycle, islice, pairwise

import numpy as np

FEW_BLOCKS = 8  # for a worker. With fewer, its batches would be poorly mixed

Ranges = np.ndarray  # rows of a first sample and the one after the last. An epoch's samples are never all listed


@dataclass(frozen=True, eq=False)
class Order:
    """Divides the samples into batches, and the batches among ranks and their workers."""

    bounds: np.ndarray  # of the blocks, in samples
    sizes: np.ndarray  # of the blocks, in bytes
    capacity: int  # of a worker's cache
    batch_size: int
    shuffle: bool
    drop_last: bool
    workers: int

    def batch_sizes(self, rank: int, ranks: int) -> np.ndarray:
        """The sizes of a rank's batches.

        All ranks get the same number of batches, or one would wait for the others for ever. No sample is repeated as
        padding.
        """
        total = int(self.bounds[-1])
        if self.drop_last:
            return np.full(total // ranks // self.batch_size, self.batch_size)
        own = (total + ranks - 1 - rank) // ranks
        count = min(-(-total // (ranks * self.batch_size)), own)
        left = own - self.batch_size * np.arange(count)
        sizes = np.clip(left, 1, self.batch_size)
        if sizes.sum() > own:
            sizes[-2] -= 1
        return sizes

    def batches(self, seed: int, epoch: int, rank: int, ranks: int, deal: int = 0) -> Iterator[np.ndarray]:
        """The sample numbers of a rank's batches. A DataLoader hands batch n to worker n modulo `workers`.

        Which samples a rank gets depends on `deal` alone, so ranks whose seeds or epochs differ still share them out.
        """
        sizes = self.batch_sizes(rank, ranks)
        start = sum(int(self.batch_sizes(earlier, ranks).sum()) for earlier in range(rank))
        if not self.shuffle:
            edges = start + np.concatenate(([0], np.cumsum(sizes)))
            yield from (np.arange(*ends) for ends in pairwise(edges.tolist()))
            return
        edges = self.bounds
        if self.sizes.sum() <= self.capacity and len(self.sizes) < FEW_BLOCKS * self.workers * ranks:
            edges = np.arange(edges[-1] + 1)  # every worker can keep them all, so samples are dealt one by one
        ranges = np.column_stack([edges[:-1], edges[1:]])
        if ranks > 1:
            ranges = _part(_shuffled(ranges, [deal]), start, int(sizes.sum()))
        ranges, start, queues = _shuffled(ranges, [seed, epoch]), 0, []
        random = np.random.default_rng([seed, epoch, rank + 1])
        for worker in range(self.workers):
            own = sizes[worker :: self.workers]
            queues.append(_in_batches(self._pools(_part(ranges, start, int(own.sum())), random), own.tolist()))
            start += int(own.sum())
        yield from (next(queue) for queue in islice(cycle(queues), len(sizes)))

    def _pools(self, ranges: Ranges, random: np.random.Generator) -> Iterator[np.ndarray]:
        """A worker's samples, shuffled within pools of as many blocks as its cache holds."""
        most = len(ranges) if self.sizes.sum() <= self.capacity else self.capacity // int(self.sizes.max())
        for pool in np.array_split(ranges, -(-len(ranges) // max(most, 1))):
            lengths = pool[:, 1] - pool[:, 0]
            yield random.permutation(np.repeat(pool[:, 1] - lengths.cumsum(), lengths) + np.arange(lengths.sum()))


def _shuffled(ranges: Ranges, seed: list[int]) -> Ranges:
    return ranges[np.random.default_rng(seed).permutation(len(ranges))]


def _part(ranges: Ranges, start: int, count: int) -> Ranges:
    """The ranges of `count` samples, from the one that is number `start` when all are listed."""
    ends = (ranges[:, 1] - ranges[:, 0]).cumsum()
    shift = (ranges[:, 1] - ends)[:, None]
    part = (ranges - shift).clip(start, start + count) + shift
    return np.asarray(part[part[:, 0] < part[:, 1]])


def _in_batches(pools: Iterator[np.ndarray], sizes: list[int]) -> Iterator[np.ndarray]:
    waiting = np.empty(0, np.int64)
    for size in sizes:
        while len(waiting) < size:
            waiting = np.concatenate([waiting, next(pools)])
        yield waiting[:size]
        waiting = waiting[size:]
