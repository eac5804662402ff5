"""A DataLoader that shuffles along the stored chunks. Only this module imports PyTorch."""

import math
import multiprocessing.util
import os
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.distributed
from torch.utils.data import DataLoader, Dataset, Sampler, get_worker_info

from cubetally.errors import UserError
from cubetally.ml.order import Order
from cubetally.ml.samples import Samples, whole_number
from cubetally.system.disks import disk_of
from cubetally.system.scratch import SYSTEM_FOLDERS, choose_scratch

LONGEST_SOCKET_FOLDER = 70  # a socket's whole path may have 103 bytes


class Loader(DataLoader):
    """The DataLoader that `Samples.loader` returns."""

    def __init__(
        self,
        samples: Samples,
        batch_size: int,
        shuffle: bool,
        *,
        num_workers: int = 0,
        drop_last: bool = False,
        seed: int | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        **options: Any,
    ) -> None:
        if taken := {"sampler", "batch_sampler"}.intersection(name for name in options if options[name] is not None):
            raise UserError(
                f"loader chooses the order itself. For a {taken.pop()} of your own, use a plain DataLoader."
            )
        workers, cache = whole_number("num_workers", num_workers, 0), samples._cache
        size = whole_number("batch_size", batch_size, 1)
        order = Order(
            cache.blocks.bounds, cache.blocks.sizes, cache.capacity, size, shuffle, drop_last, max(workers, 1)
        )
        if seed is None and options.get("generator") is not None:
            seed = options["generator"].initial_seed()
        self._epoch_sampler = options["batch_sampler"] = _EpochSampler(order, seed, rank, world_size)
        dataset: Any = samples
        if options.get("collate_fn") is None and not samples._is_customised():
            dataset, options["collate_fn"] = _BatchDataset(samples), _unchanged
        if workers:
            options.setdefault("persistent_workers", True)  # they keep their caches, and start once
            options["worker_init_fn"] = _WorkerInit(_local_folder(), options.get("worker_init_fn"))
        super().__init__(dataset, num_workers=workers, **options)
        # DataLoader leaves these blank beside a batch sampler, and refuses to have them set. Training code reads them.
        self.__dict__.update(batch_size=size, drop_last=drop_last)

    def set_epoch(self, epoch: int) -> None:
        """Makes the next pass take this epoch's order. Otherwise epochs count up from 0."""
        self._epoch_sampler.set_epoch(epoch)


class _EpochSampler(Sampler):
    """The batch sampler: this rank's batches, in a new order at each pass."""

    def __init__(self, order: Order, seed: int | None, rank: int | None, world_size: int | None) -> None:
        if (rank is None) != (world_size is None):
            raise UserError("give both `rank` and `world_size`, or neither.")
        self._given = (
            None if rank is None else (whole_number("rank", rank, 0), whole_number("world_size", world_size, 1))
        )
        if self._given and self._given[0] >= self._given[1]:
            raise UserError(f"rank: {rank} is not below world_size, {world_size}.")
        self._order, self._epoch = order, 0
        self._seed = None if seed is None else whole_number("seed", seed, 0)
        self._torch_seed = torch.initial_seed()

    def set_epoch(self, epoch: int) -> None:
        self._epoch = whole_number("epoch", epoch, 0)

    def __len__(self) -> int:
        return len(self._order.batch_sizes(*self._rank_and_world_size()))

    def __iter__(self) -> Iterator[list[int]]:
        """The next epoch's batches. As a generator, it counts no epoch for an iterator that DataLoader drops unused."""
        epoch, self._epoch = self._epoch, self._epoch + 1
        rank, ranks = self._rank_and_world_size()
        # Ranks must agree on the order, and often seed torch differently.
        seed = self._seed if self._seed is not None else self._torch_seed if ranks == 1 else 0
        yield from (batch.tolist() for batch in self._order.batches(seed, epoch, rank, ranks))

    def _rank_and_world_size(self) -> tuple[int, int]:
        if self._given is None and torch.distributed.is_available() and torch.distributed.is_initialized():
            return torch.distributed.get_rank(), torch.distributed.get_world_size()
        return self._given or (0, 1)


class _BatchDataset(Dataset):
    """Gives whole batches, copying each sample once: from the cache into memory that the training process shares."""

    def __init__(self, samples: Samples) -> None:
        self.samples = samples

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> dict[str, np.ndarray]:
        return self.samples[index]

    def __getitems__(self, indices: list[int]) -> dict[str, torch.Tensor]:
        tensors = {}

        def allocate(name: str, shape: tuple[int, ...]) -> np.ndarray:
            if get_worker_info() is None:
                tensors[name] = torch.from_numpy(np.empty(shape, np.float32))
            else:  # as torch's own collation does
                storage = torch.UntypedStorage._new_shared(4 * math.prod(shape))
                tensors[name] = torch.empty(0, dtype=torch.float32, device="cpu").set_(storage).view(shape)
            return tensors[name].numpy()

        self.samples._read(indices, allocate, by_blocks=True)
        return tensors


def _unchanged(batch: Any) -> Any:
    return batch


@dataclass(frozen=True)
class _WorkerInit:
    """A `worker_init_fn` that sets the worker's temporary folder, and then calls the user's own."""

    folder: str | None
    then: Callable[[int], None] | None

    def __call__(self, worker: int) -> None:
        if self.folder:
            os.environ["TMPDIR"] = tempfile.tempdir = self.folder
        if self.then:
            self.then(worker)


def _local_folder() -> str | None:
    """Where workers keep their temporary files, if the usual folder will not do.

    Workers hand tensors over through sockets in multiprocessing's folder. NFS cannot remove a socket that is still
    bound, and each worker would end with "Errno 16". They inherit that folder from this process, so it is set here.
    """
    if _holds_sockets(tempfile.gettempdir()):
        return None
    folder = next(filter(_holds_sockets, (choose_scratch().folder, *SYSTEM_FOLDERS, "/dev/shm")), None)
    settings = multiprocessing.current_process()._config  # type: ignore[attr-defined]
    if folder and not (settings.get("tempdir") and _holds_sockets(os.path.dirname(settings["tempdir"]))):
        usual, tempfile.tempdir, settings["tempdir"] = tempfile.tempdir, folder, None
        try:
            multiprocessing.util.get_temp_dir()
        finally:
            tempfile.tempdir = usual
    return folder


def _holds_sockets(folder: str) -> bool:
    """Whether a folder is local and writable, and its path short enough for a socket's."""
    if len(os.fsencode(folder)) > LONGEST_SOCKET_FOLDER or not os.path.isdir(folder):
        return False
    disk = disk_of(folder)
    return disk.is_writable and not disk.is_network
