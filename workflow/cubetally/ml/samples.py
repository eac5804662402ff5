"""A dataset as training samples. PyTorch is needed only for `loader`."""

import operator
from collections.abc import Callable, Iterable, Iterator
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from cubetally.combined import forking
from cubetally.combined.dataset import CombinedDataset
from cubetally.combined.inputs import DatasetInputs
from cubetally.combined.numpy_types import to_numpy
from cubetally.combined.request import Names, Select
from cubetally.combined.virtual_array import VirtualArray
from cubetally.errors import UserError
from cubetally.ml.blocks import Arrays, BlockCache, Blocks
from cubetally.ml.coordinates import Coordinates
from cubetally.ml.normalization import Normalization
from cubetally.ml.series import Series, series_of
from cubetally.ml.windows import Windows
from cubetally.pipeline.results import Folder, inputs_of_run, output_paths, stored_groupers, stored_table
from cubetally.query.groupers.base import Grouper
from cubetally.tables.table import Table

if TYPE_CHECKING:
    from cubetally.ml.loader import Loader

Allocate = Callable[[str, tuple[int, ...]], np.ndarray]  # makes the float32 array for a variable's batch


class Samples:
    """A finished run's dataset as training samples: one for each position along `dim`, over all files and labels.

    A sample is `{variable: float32 array}`, with NaN where a value is missing. This is a map-style dataset for
    PyTorch's DataLoader, with any number of workers and any start method; `loader` makes one that shuffles faster.

    Args:
        output: The run's `output` folder.
        name: The dataset's name in the run's config.
        variables: The variables of a sample. By default, all numeric data variables that lie along `dim`.
        dim: The dimension, scalar coordinate or label that samples are taken along.
        select: The cells to keep, as in a table: `{"time": {"max": "2019"}, "level": [500, 850]}`.
        window: Adds a leading axis of this many consecutive positions along `dim`. A window never spans a gap in
            the selection or in time, or a change of label.
        normalize: The name of one of the run's tables, with the columns `variable`, `mean` and `std`. Values become
            `(value - mean) / std`, matched on the table's keys.
        cache_mb: The most decoded data that each process keeps.

    Attributes:
        dims: The dimensions of each variable in a sample.
        shapes: The shape of each variable in a sample.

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
        normalize: str | None = None,
        *,
        cache_mb: int = 256,
    ) -> None:
        self.window = None if window is None else whole_number("window", window, 1)
        paths, cache_bytes = output_paths(output), whole_number("cache_mb", cache_mb, 0) * 10**6
        table = None if normalize is None else stored_table(paths, normalize)
        with forking.reading():
            inputs = inputs_of_run(paths, name)
            try:
                groupers = {} if table is None else stored_groupers(paths, table)
                blocks = self._plan(inputs, variables, dim, select, table, groupers, cache_bytes)
                self._cache = BlockCache(blocks, cache_bytes)
            finally:
                inputs.files.close()
        steps = () if self.window is None else (self.window,)
        self.dims = {each: (blocks.along,) * len(steps) + dims for each, dims in blocks.dims.items()}
        self.shapes = {each: steps + shape for each, shape in blocks.shapes.items()}

    def __len__(self) -> int:
        return len(self._cache.blocks)

    def __getitem__(self, index: int) -> Arrays:
        return {name: array[0, ...] for name, array in self._read([operator.index(index)]).items()}

    def __iter__(self) -> Iterator[Arrays]:
        return (self[index] for index in range(len(self)))

    def __getitems__(self, indices: Iterable[int]) -> list[Arrays]:
        """The samples of a batch, read together. A DataLoader calls this."""
        if self._is_customised():
            return [self[index] for index in indices]
        batch = self._read(indices := list(indices))
        return [{name: array[at, ...] for name, array in batch.items()} for at in range(len(indices))]

    def __repr__(self) -> str:
        shapes = ", ".join(f"{name} {shape}" for name, shape in self.shapes.items())
        return f"<Samples: {len(self):,} along {self._cache.blocks.along}; {shapes}>"

    def batch(self, indices: Iterable[int]) -> Arrays:
        """Several samples, stacked along a new first axis."""
        return self._read(indices)

    def coordinates(self, index: int) -> dict[str, Any]:
        """The sample's labels and coordinates, such as its time. With a window, one along `dim` has its length."""
        (at,) = self._checked([operator.index(index)]).tolist()
        indexers, found = self._cache.blocks.indexers(at, at), {}
        for name in self._coordinates.names():
            if variable := self._coordinates.read(name, indexers):
                kept = (self._cache.blocks.along,) if self.window else ()
                index_of = tuple(0 if dim in indexers and dim not in kept else slice(None) for dim in variable.dims)
                found[name] = to_numpy(variable.read(), variable.meta).copy()[index_of]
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
            from cubetally.ml.loader import Loader
        except ModuleNotFoundError as error:
            if error.name != "torch":
                raise
            raise ModuleNotFoundError("Samples.loader needs PyTorch: pip install torch", name="torch") from None
        return Loader(self, batch_size, shuffle, **options)

    def close(self) -> None:
        """Releases this process's open files and cached chunks. Samples can still be read afterwards."""
        self._cache.clear()
        self._cache.blocks.files.close()

    def _is_customised(self) -> bool:
        """Whether a subclass has its own `__getitem__`, which reading whole batches would bypass."""
        return type(self).__getitem__ is not Samples.__getitem__

    def _read(self, indices: Iterable[int], allocate: Allocate | None = None, by_blocks: bool = False) -> Arrays:
        samples = self._checked(indices)
        shapes = {name: (len(samples), *shape) for name, shape in self.shapes.items()}
        batch = {
            name: allocate(name, shape) if allocate else np.empty(shape, np.float32) for name, shape in shapes.items()
        }
        if len(samples):
            windowed = batch if self.window else {name: array[:, None] for name, array in batch.items()}
            self._cache.fill(windowed, samples, by_blocks)
        return batch

    def _checked(self, indices: Iterable[int]) -> np.ndarray:
        """The indices as numbers from 0. Negative ones count from the end."""
        samples, count = np.fromiter(map(operator.index, indices), np.int64), len(self)
        if (outside := (samples < -count) | (samples >= count)).any():
            raise IndexError(f"there is no sample {samples[outside][0]} among {count:,}")
        return samples % count

    def _plan(
        self,
        inputs: DatasetInputs,
        names: Names,
        dim: str,
        select: Select,
        table: Table | None,
        groupers: dict[str, Grouper],
        cache_bytes: int,
    ) -> Blocks:
        combined = CombinedDataset(inputs, names, select, str(dim))
        along = combined.axes[combined.arrangement.along or ""]
        variables = [combined.variable(name, as_floats=True) for name in combined.sources]
        series = series_of(combined, along, variables)
        self._coordinates = Coordinates(combined, max(series[0].variables, key=lambda each: len(each.dims)))
        windows = Windows(combined, along, self._coordinates, self.window or 1)
        usable = [(each, starts) for each in series if len(starts := windows.starts(each))]
        if not usable:
            raise UserError(
                f"window: nowhere are there {self.window} consecutive positions along '{along.name}'. A window never "
                "spans a gap in the selection or in time, or a change of label."
            )
        normalizations = {
            each: None if table is None else Normalization(combined, each, table, groupers) for each in variables
        }
        blocks = Blocks(inputs.files, normalizations, along.name, usable, self.window or 1, cache_bytes)
        _require_rows(blocks, normalizations, [each for each, _ in usable])
        return blocks


def _require_rows(
    blocks: Blocks, normalizations: dict[VirtualArray, Normalization | None], series: list[Series]
) -> None:
    """Raises now, and not in the middle of an epoch, if the normalising table lacks a row that a value needs."""
    for normalization in filter(None, normalizations.values()):
        for each in series:
            position = normalization.first_unmatched(
                {**each.outer_position, blocks.along: each.positions}, blocks.along
            )
            if position is not None:
                blocks.read({**each.outer_position, blocks.along: np.array([position])})


def whole_number(name: str, value: object, least: int) -> int:
    """The argument `name` as an int. Anything but a whole number from `least` up is refused."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise UserError(f"{name}: expected a whole number from {least} up, not {value!r}.")
    return int(value)
