"""A DataLoader that shuffles along the stored chunks. Only this module and `sampler` import PyTorch."""

import math
import multiprocessing.util
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, get_worker_info

from cubetally.errors import UserError
from cubetally.ml.layout import KeyPath, nested
from cubetally.ml.options import whole_number
from cubetally.ml.order import Order
from cubetally.ml.sampler import EpochBatches, EpochSampler
from cubetally.ml.samples import Samples
from cubetally.system.disks import disk_of
from cubetally.system.scratch import SYSTEM_FOLDERS, choose_scratch

LONGEST_SOCKET_FOLDER = 70  # a socket's whole path may have 103 bytes
ALIGNMENT = 16  # floats, so that each tensor begins on a cache line, as torch's own do


class Loader(DataLoader):
    """The DataLoader that `Samples.loader` returns. It has DataLoader's arguments, since frameworks make it anew."""

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override, unused-ignore]
        """The pass begins with its first batch, because Lightning sets the epoch after it has made the iterator."""
        batches = super().__iter__()
        if not isinstance(self.sampler, EpochSampler):
            yield from batches
            return
        progress = self.sampler.begin()
        for batch in batches:  # counted here, as workers draw from the sampler ahead of time
            progress.batches += 1
            yield batch
        self.sampler.end(progress)

    def set_epoch(self, epoch: int) -> None:
        """Makes the next pass take this epoch's order. Later ones count up from it."""
        if isinstance(self.sampler, EpochSampler):
            self.sampler.set_epoch(epoch, hold=False)

    def state_dict(self) -> dict[str, Any]:
        """The epoch, and the number of its batches that have been given out."""
        return self.sampler.state_dict() if isinstance(self.sampler, EpochSampler) else {}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next pass give the batches that were still to come when `state` was taken."""
        if isinstance(self.sampler, EpochSampler):
            self.sampler.load_state_dict(state)


def make_loader(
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
) -> Loader:
    """A Loader for the arguments of `Samples.loader`."""
    if taken := {"sampler", "batch_sampler"}.intersection(name for name in options if options[name] is not None):
        raise UserError(f"loader chooses the order itself. For a {taken.pop()} of your own, use a plain DataLoader.")
    workers, size = whole_number("num_workers", num_workers, 0), whole_number("batch_size", batch_size, 1)
    blocks, capacity = samples._cache.blocks, samples._cache.capacity
    order = Order(blocks.bounds, blocks.sizes, capacity, size, bool(shuffle), bool(drop_last), max(workers, 1))
    if seed is None and options.get("generator") is not None:
        seed = options["generator"].initial_seed()
    sampler = EpochSampler(blocks, order, seed, rank, world_size)
    options["batch_sampler"] = EpochBatches(sampler, size, order.drop_last)
    dataset: Any = samples
    if options.get("collate_fn") is None and not samples._is_customised():
        dataset, options["collate_fn"] = _BatchDataset(samples), _unchanged
    if workers:
        options.setdefault("persistent_workers", True)  # they keep their caches, and start once
        options["worker_init_fn"] = _WorkerInit(_local_folder(), options.get("worker_init_fn"))
    loader = Loader(dataset, num_workers=workers, **options)
    # DataLoader leaves these blank beside a batch sampler, and refuses to have them set. Training code reads them.
    loader.__dict__.update(sampler=sampler, batch_size=size, drop_last=drop_last)
    return loader


class _BatchDataset(Dataset):
    """Gives whole batches, copying each sample once: from the cache into memory that the training process shares."""

    def __init__(self, samples: Samples) -> None:
        self.samples = samples

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> dict[str, Any]:
        return self.samples[index]

    def __getitems__(self, indices: list[int]) -> dict[str, Any]:
        tensors: dict[KeyPath, torch.Tensor] = {}

        def allocate(shapes: Mapping[KeyPath, tuple[int, ...]]) -> dict[KeyPath, np.ndarray]:
            tensors.update(zip(shapes, _shared_tensors(list(shapes.values())), strict=True))
            return {path: tensor.numpy() for path, tensor in tensors.items()}

        batch = self.samples._read(indices, allocate if get_worker_info() else None, by_blocks=True)
        return nested({path: tensors[path] if path in tensors else torch.from_numpy(batch[path]) for path in batch})


def _shared_tensors(shapes: list[tuple[int, ...]]) -> list[torch.Tensor]:
    """Tensors in shared memory. They lie in one storage, since handing each storage over takes a connection."""
    sizes = [math.prod(shape) for shape in shapes]
    starts = [0, *accumulate(-(-size // ALIGNMENT) * ALIGNMENT for size in sizes)]
    storage = torch.UntypedStorage._new_shared(4 * starts[-1])  # as torch's own collation does
    flat = torch.empty(0, dtype=torch.float32, device="cpu").set_(storage)
    return [flat[at : at + size].view(shape) for at, size, shape in zip(starts, sizes, shapes, strict=False)]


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
