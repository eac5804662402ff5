"""A dataset as training samples. PyTorch is needed only for `loader`."""

import operator
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from cubetally.combined import forking
from cubetally.combined.inputs import DatasetInputs, inputs_of_files
from cubetally.combined.numpy_types import to_numpy
from cubetally.combined.request import Names, Select
from cubetally.errors import UserError
from cubetally.ml.cache import BlockCache
from cubetally.ml.given_statistics import FORMS, table_of
from cubetally.ml.layout import KeyPath, Sizes, nested
from cubetally.ml.options import TIME, Options
from cubetally.ml.planning import Statistics, plan_samples
from cubetally.pipeline.finished.datasets import inputs_of_run
from cubetally.pipeline.finished.tables import Folder, output_paths, stored_groupers, stored_table

if TYPE_CHECKING:
    import pandas as pd

    from cubetally.ml.loader import Loader

Allocate = Callable[[Mapping[KeyPath, tuple[int, ...]]], dict[KeyPath, np.ndarray]]  # the float32 arrays of a batch
Sample = dict[str, Any]


class Samples:
    """A dataset as training samples: one for each position along `dim`, over all files and labels.

    A sample is `{variable: float32 array}`, with NaN where a value is missing. This is a map-style dataset for
    PyTorch's DataLoader, with any number of workers and any start method; `loader` makes one that shuffles faster.
    `Samples.from_files` needs no run.

    Args:
        output: The run's `output` folder.
        name: The dataset's name in the run's config.
        variables: The variables of a sample, which may be attached or defined. By default, the files' numeric ones.
        dim: The dimension, scalar coordinate or label that samples are taken along.
        select: The cells to keep, as in a table: `{"time": {"max": "2019"}, "level": [500, 850]}`.
        window: Adds a leading axis of this many consecutive positions along `dim`. A window never spans a gap in
            the selection or in time, or a change of label.
        normalize: The name of one of the run's tables or a DataFrame, with the columns `variable`, `mean` and `std`,
            or `{variable: {"mean": ..., "std": ...}}`. Values become `(value - mean) / std`, matched on the keys.
        steps: Offsets by group, as durations or numbers of steps: `{"inputs": ["-6h", "0h"], "targets": ["24h"]}`.
            A sample is then `{group: {variable: array}}`, and variables without `dim` come once, under `static`.
        patch: Makes a sample of each tile of this size: `{"lat": 64, "lon": 64}`. The last tiles move inward.
        stride: The distance between tiles, for all dimensions of `patch` or for some. By default, their size.
        stack: Gives one array for each group, with the offsets, variables and levels as its channels.
        with_time: Adds `time`, the int64 seconds from 1970 to the sample's offset 0, in its own calendar.
        fill: The number for what is missing, after normalising.
        cache_mb: The most decoded data that each process keeps.

    Attributes:
        dims: The dimensions of each array in a sample.
        shapes: The shape of each array in a sample.
        channels: With `stack`, the names of each group's channels, such as `t(level=850)@-6h`.

    Raises:
        UserError: An argument is wrong, or the files cannot be combined. The message names the remedy.
    """

    def __init__(
        self,
        output: Folder,
        name: str,
        variables: Names = None,
        dim: str = "time",
        select: Select = None,
        window: int | None = None,
        normalize: "str | pd.DataFrame | Mapping[str, Any] | None" = None,
        *,
        steps: Mapping[str, Any] | None = None,
        patch: Mapping[str, int] | None = None,
        stride: Mapping[str, int] | int | None = None,
        stack: bool = False,
        with_time: bool = False,
        fill: float | None = None,
        cache_mb: int = 256,
    ) -> None:
        options, paths = Options.of(locals()), output_paths(output)
        with forking.reading():
            if isinstance(normalize, str):
                table = stored_table(paths, normalize)
                self._open(inputs_of_run(paths, name), options, Statistics(table, stored_groupers(paths, table)))
            else:
                self._open(inputs_of_run(paths, name), options, normalize)

    @classmethod
    def from_files(
        cls,
        files: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None = None,
        variables: Names = None,
        dim: str = "time",
        select: Select = None,
        window: int | None = None,
        normalize: "pd.DataFrame | Mapping[str, Any] | None" = None,
        *,
        steps: Mapping[str, Any] | None = None,
        patch: Mapping[str, int] | None = None,
        stride: Mapping[str, int] | int | None = None,
        stack: bool = False,
        with_time: bool = False,
        fill: float | None = None,
        cache_mb: int = 256,
        **dataset_keys: Any,
    ) -> Self:
        """Samples of files that are read in place, with no run before it.

        `files` is a path, folder or pattern, or a list of them. The other arguments are those of `Samples`, and the
        config's keys for a dataset, such as `labels`, `attach` and `define`.
        """
        options = Options.of(locals())
        if isinstance(normalize, str):
            raise UserError(f"normalize: only a run has tables by name. Give {FORMS}.")
        samples = cls.__new__(cls)
        inputs = inputs_of_files(files=files, **dataset_keys)
        with forking.reading():
            samples._open(inputs, options, normalize)
        return samples

    def _open(self, inputs: DatasetInputs, options: Options, normalize: Any) -> None:
        try:
            if normalize is not None and not isinstance(normalize, Statistics):
                normalize = Statistics(table_of(normalize, inputs.archive), {})
            blocks, self._coordinates, self._seconds = plan_samples(inputs, options, normalize)
        finally:
            inputs.files.close()
        self._files, self._cache = inputs.files, BlockCache(blocks, options.cache_bytes)
        sizes: dict[KeyPath, Sizes] = blocks.reader.layout.sizes | ({(TIME,): {}} if options.with_time else {})
        self.window, self.channels = options.window, blocks.reader.layout.channels
        self.dims = nested({path: tuple(own) for path, own in sizes.items()})
        self.shapes = nested({path: tuple(own.values()) for path, own in sizes.items()})

    def __len__(self) -> int:
        return len(self._cache.blocks)

    def __getitem__(self, index: int) -> Sample:
        return _sample_of(self._read([operator.index(index)]), 0)

    def __iter__(self) -> Iterator[Sample]:
        return (self[index] for index in range(len(self)))

    def __getitems__(self, indices: Iterable[int]) -> list[Sample]:
        """The samples of a batch, read together. A DataLoader calls this."""
        if self._is_customised():
            return [self[index] for index in indices]
        batch = self._read(indices := list(indices))
        return [_sample_of(batch, at) for at in range(len(indices))]

    def __repr__(self) -> str:
        shapes = ", ".join(f"{name} {shape}" for name, shape in self.shapes.items())
        return f"<Samples: {len(self):,} along {self._cache.blocks.reader.along}; {shapes}>"

    def batch(self, indices: Iterable[int]) -> Sample:
        """Several samples, stacked along a new first axis."""
        return nested(self._read(indices))

    def coordinates(self, index: int) -> dict[str, Any]:
        """The labels and coordinates of the sample's tile, at offset 0. With a window, at all its steps."""
        (at,) = self._checked([operator.index(index)]).tolist()
        blocks, found = self._cache.blocks, {}
        indexers = blocks.indexers(at, all_steps=bool(self.window))
        kept = {*blocks.tiles.sizes, blocks.reader.along} if self.window else blocks.tiles.sizes.keys()
        for variable in self._coordinates.read_all(indexers):
            index_of = tuple(0 if dim in indexers and dim not in kept else slice(None) for dim in variable.dims)
            found[variable.name] = to_numpy(variable.read(), variable.meta).copy()[index_of]
        return found

    def loader(self, batch_size: int = 1, shuffle: bool = False, **options: Any) -> "Loader":
        """A torch DataLoader whose shuffle decodes each chunk about once an epoch.

        Args:
            batch_size: The samples in a batch.
            shuffle: Whether each epoch takes a new random order.
            **options: DataLoader's own, except `sampler` and `batch_sampler`. Also `seed`, and `rank` and
                `world_size`, which by default are those of `torch.distributed`.
        """
        try:
            from cubetally.ml.loader import make_loader
        except ModuleNotFoundError as error:
            if error.name != "torch":
                raise
            raise ModuleNotFoundError("Samples.loader needs PyTorch: pip install torch", name="torch") from None
        return make_loader(self, batch_size, shuffle, **options)

    def close(self) -> None:
        """Releases this process's open files and cached chunks. Samples can still be read afterwards."""
        self._cache.clear()
        self._files.close()

    def _is_customised(self) -> bool:
        """Whether a subclass has its own `__getitem__`, which reading whole batches would bypass."""
        return type(self).__getitem__ is not Samples.__getitem__

    def _read(
        self, indices: Iterable[int], allocate: Allocate | None = None, by_blocks: bool = False
    ) -> dict[KeyPath, np.ndarray]:
        samples, blocks = self._checked(indices), self._cache.blocks
        shapes = {path: (len(samples), *sizes.values()) for path, sizes in blocks.reader.layout.sizes.items()}
        batch = allocate(shapes) if allocate else {path: np.empty(shape, np.float32) for path, shape in shapes.items()}
        if len(samples):
            self._cache.fill(batch, samples, by_blocks)
        if self._seconds is not None:
            batch[TIME,] = self._seconds[samples // len(blocks.tiles)]
        return batch

    def _checked(self, indices: Iterable[int]) -> np.ndarray:
        """The indices as numbers from 0. Negative ones count from the end."""
        samples, count = np.fromiter(map(operator.index, indices), np.int64), len(self)
        if (outside := (samples < -count) | (samples >= count)).any():
            raise IndexError(f"there is no sample {samples[outside][0]} among {count:,}")
        return samples % count


def _sample_of(batch: Mapping[KeyPath, np.ndarray], at: int) -> Sample:
    return nested({path: array[at] if array.dtype.kind == "i" else array[at, ...] for path, array in batch.items()})
