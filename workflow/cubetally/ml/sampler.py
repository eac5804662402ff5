"""The loader's sampler, which knows the epoch and how far it has come, and its batch sampler."""

import zlib
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from itertools import islice
from typing import Any

import torch
import torch.distributed
from torch.utils.data import BatchSampler, DistributedSampler

from cubetally.errors import UserError
from cubetally.ml.blocks import Blocks
from cubetally.ml.options import whole_number
from cubetally.ml.order import Order

STATE_FORMAT = 1


@dataclass
class Progress:
    """How far a pass over the samples has come."""

    epoch: int = 0
    deal: int = 0  # the last epoch that was set, which divides the samples among the ranks
    is_held: bool = False  # as in PyTorch, the next pass has the same epoch
    batches: int = 0  # that the training loop has been given
    workers: int = 1  # that the order is planned for


class EpochSampler(DistributedSampler):
    """This rank's samples. As it is a DistributedSampler, frameworks call its `set_epoch` and add none of their own."""

    def __init__(self, blocks: Blocks, order: Order, seed: int | None, rank: int | None, ranks: int | None) -> None:
        # The base class would ask for the ranks now, but a framework may start them after the loader is made.
        if (rank is None) != (ranks is None):
            raise UserError("give both `rank` and `world_size`, or neither.")
        self._given = None if rank is None else (whole_number("rank", rank, 0), whole_number("world_size", ranks, 1))
        if self._given and self._given[0] >= self._given[1]:
            raise UserError(f"rank: {rank} is not below world_size, {ranks}.")
        self.shuffle, self.drop_last = order.shuffle, order.drop_last
        self._blocks, self._order = blocks, order
        self._seed = None if seed is None else whole_number("seed", seed, 0)
        self._torch_seed = torch.initial_seed()
        self._upcoming = Progress(workers=order.workers)
        self._running: Progress | None = None

    @property
    def rank(self) -> int:  # type: ignore[override, unused-ignore]
        return self._rank_and_world_size()[0]

    @property
    def num_replicas(self) -> int:  # type: ignore[override, unused-ignore]
        return self._rank_and_world_size()[1]

    @property
    def epoch(self) -> int:  # type: ignore[override, unused-ignore]
        return (self._running or self._upcoming).epoch

    @property
    def seed(self) -> int:  # type: ignore[override, unused-ignore]
        """Ranks often seed torch differently, and a checkpoint may hold the state of only one. So theirs is 0."""
        if self._seed is not None:
            return self._seed
        return self._torch_seed if self.num_replicas == 1 else 0

    def __len__(self) -> int:
        return int(self._order.batch_sizes(self.rank, self.num_replicas).sum())

    def __iter__(self) -> Iterator[int]:
        return (sample for batch in self.batches() for sample in batch)

    def batch_count(self) -> int:
        """The number of batches in a whole epoch."""
        return len(self._order.batch_sizes(self.rank, self.num_replicas))

    def batches(self) -> Iterator[list[int]]:
        """The batches of the next pass. Asking for them changes nothing."""
        at = self._upcoming
        order = replace(self._order, workers=at.workers)
        batches = islice(order.batches(self.seed, at.epoch, self.rank, self.num_replicas, at.deal), at.batches, None)
        return ((self._blocks.samples_at(batch) if self.shuffle else batch).tolist() for batch in batches)

    def set_epoch(self, epoch: int, hold: bool = True) -> None:
        """Gives the next pass this epoch's order, and with `hold` all passes. A loaded state of that epoch stays."""
        epoch = whole_number("epoch", epoch, 0)
        if not (self._upcoming.batches and self._upcoming.epoch == epoch):
            self._upcoming = Progress(epoch, epoch, workers=self._order.workers)
        self._upcoming.is_held, self._running = hold, None

    def begin(self) -> Progress:
        """Starts the next pass. The caller counts its batches."""
        running = self._running = self._upcoming
        epoch = running.epoch if running.is_held else running.epoch + 1
        self._upcoming = replace(running, epoch=epoch, batches=0, workers=self._order.workers)
        return running

    def end(self, progress: Progress) -> None:
        """Notes that a pass has given all its batches."""
        if self._running is progress:
            self._running = None

    def state_dict(self) -> dict[str, Any]:
        """How far the epoch has come, as plain values."""
        progress = asdict(self._running or self._upcoming)
        return {"format": STATE_FORMAT, **progress, "seed": self.seed, "rank": self.rank, "plan": self._plan()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next pass go on where `state` was taken. It may be that of another rank."""
        if not isinstance(state, Mapping) or state.get("format") != STATE_FORMAT:
            raise UserError("load_state_dict: this is not what a loader's `state_dict` gives in this release.")
        progress = Progress(**{name: state[name] for name in asdict(Progress())})
        changed = [name for name, value in self._plan().items() if state["plan"][name] != value]
        if progress.batches and progress.batches >= state["plan"]["batches"] and changed:
            progress.batches = self.batch_count()
        elif progress.batches and changed:
            raise UserError(
                f"load_state_dict: the state was taken within an epoch, with other {' and '.join(changed)}. "
                "Make the loader as it was then, or resume from the end of an epoch."
            )
        if not progress.batches:
            progress.workers = self._order.workers
        if state["rank"] == self.rank and "world_size" not in changed:
            self._seed = state["seed"]
        self._upcoming, self._running = progress, None

    def _plan(self) -> dict[str, int]:
        """All that an epoch's order depends on, apart from the seed and the progress."""
        order = self._order
        blocks = [order.bounds.astype("<i8"), order.sizes.astype("<i8")]
        return {
            "samples or cache_mb": zlib.crc32(b"%d" % order.capacity + b"".join(each.tobytes() for each in blocks)),
            "batch_size": order.batch_size,
            "shuffle": int(order.shuffle),
            "drop_last": int(order.drop_last),
            "world_size": self.num_replicas,
            "batches": self.batch_count(),
        }

    def _rank_and_world_size(self) -> tuple[int, int]:
        if self._given is None and torch.distributed.is_available() and torch.distributed.is_initialized():
            return torch.distributed.get_rank(), torch.distributed.get_world_size()
        return self._given or (0, 1)


class EpochBatches(BatchSampler):
    """An EpochSampler's own batches. A framework may make it anew around another sampler, which it batches as usual."""

    def __iter__(self) -> Iterator[list[int]]:
        return self.sampler.batches() if isinstance(self.sampler, EpochSampler) else super().__iter__()

    def __len__(self) -> int:
        return self.sampler.batch_count() if isinstance(self.sampler, EpochSampler) else super().__len__()
