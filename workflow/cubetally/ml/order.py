"""The order of an epoch: well mixed, yet such that each worker decodes only its own blocks, each once."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

FEW_BLOCKS = 8  # for a worker. With fewer, its batches would be poorly mixed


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
        samples = np.arange(self.bounds[-1])
        if ranks > 1:
            samples = self._by_random_blocks(samples, np.random.default_rng(deal), ranks)[start : start + sizes.sum()]
        samples = self._by_random_blocks(samples, np.random.default_rng([seed, epoch]), ranks)
        random = np.random.default_rng([seed, epoch, rank + 1])
        by_worker = []
        for worker in range(self.workers):
            own = sizes[worker :: self.workers]
            by_worker.append((self._shuffled_in_pools(samples[: own.sum()], random), np.cumsum(own)))
            samples = samples[own.sum() :]
        for number, size in enumerate(sizes.tolist()):
            queue, ends = by_worker[number % self.workers]
            end = ends[number // self.workers]
            yield queue[end - size : end]

    def _by_random_blocks(self, samples: np.ndarray, random: np.random.Generator, ranks: int) -> np.ndarray:
        """The samples, block after block, with the blocks and each block's samples in a random order."""
        counts = np.diff(self.bounds)
        samples = random.permutation(samples)
        if self.sizes.sum() <= self.capacity and len(counts) < FEW_BLOCKS * self.workers * ranks:
            return samples  # every worker can keep them all
        turns = np.repeat(random.permutation(len(counts)), counts)
        return samples[np.argsort(turns[samples], kind="stable")]

    def _shuffled_in_pools(self, samples: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """A worker's samples, shuffled within pools of as many blocks as its cache holds."""
        if self.sizes.sum() <= self.capacity or not len(samples):
            return random.permutation(samples)
        blocks = self.bounds.searchsorted(samples, "right")
        starts = np.flatnonzero(np.diff(blocks, prepend=-1))
        most = max(self.capacity // int(self.sizes.max()), 1)
        pools = np.array_split(starts, -(-len(starts) // most))
        return np.concatenate([random.permutation(pool) for pool in np.split(samples, [each[0] for each in pools[1:]])])
