"""A dataset as training samples. PyTorch is needed only for `loader`."""

import operator
from collections.abc import Callable, Iterable, Iterator
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from cubetally.combined import forking
from cubetally.combined.dataset import CombinedDataset
from cubetally.combined.inputs import DatasetInputs
from cubetally.combined.request import Names, Select
from cubetally.combined.virtual_array import VirtualArray
from cubetally.combined.xarray_types import plain
from cubetally.config.specs import Grouping
from cubetally.errors import UserError
from cubetally.ml.blocks import Arrays, BlockCache, Blocks
from cubetally.ml.coordinates import Coordinates
from cubetally.ml.scaling import Scaling
from cubetally.ml.series import Series, series_of
from cubetally.ml.windows import Windows
from cubetally.pipeline.results import Folder, groupings_of, inputs_of_run, output_paths, stored_table
from cubetally.tables.table import Table

if TYPE_CHECKING:
    from cubetally.ml.loader import Loader

Allocate = Callable[[str, tuple[int, ...]], np.ndarray]  # float32 room for a variable


class Samples:
    """A map-style dataset with a sample for each position along `dim`, over all files and labels.

    A sample is `{variable: float32 array}`, with NaN where a value is missing. `select` is as in a table. `window`
    adds a leading axis of that many consecutive positions. `normalize` names a table with the columns `variable`,
    `mean` and `std`. `cache_mb` bounds the decoded chunks that each process keeps.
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
        places, cache_bytes = output_paths(output), whole_number("cache_mb", cache_mb, 0) * 10**6
        table = None if normalize is None else stored_table(places, normalize)
        with forking.reading():
            inputs = inputs_of_run(places, name)
            try:
                groupings = {} if table is None else groupings_of(places, table)
                blocks = self._plan(inputs, variables, dim, select, table, groupings, cache_bytes)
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
        """What a DataLoader calls for a batch."""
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
        spot, found = self._cache.blocks.spot(at, at), {}
        for name in self._coordinates.names():
            if variable := self._coordinates.read(name, spot):
                kept = (self._cache.blocks.along,) if self.window else ()
                index_of = tuple(0 if dim in spot and dim not in kept else slice(None) for dim in variable.dims)
                found[name] = plain(variable.read(), variable.meta).copy()[index_of]
        return found

    def loader(self, batch_size: int = 1, shuffle: bool = False, **options: Any) -> "Loader":
        """A torch DataLoader whose shuffle decodes each chunk about once an epoch.

        Beside DataLoader's options it takes `seed`, and `rank` and `world_size`, which by default are those of
        `torch.distributed`.
        """
        try:
            from cubetally.ml.loader import Loader
        except ModuleNotFoundError as error:
            if error.name != "torch":
                raise
            raise ModuleNotFoundError("Samples.loader needs PyTorch: pip install torch", name="torch") from None
        return Loader(self, batch_size, shuffle, **options)

    def close(self) -> None:
        """Releases this process's open files and cached chunks. Reading goes on to work."""
        self._cache.clear()
        self._cache.blocks.files.close()

    def _is_customised(self) -> bool:
        """A subclass's `__getitem__` must not be bypassed."""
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
        groupings: dict[str, Grouping],
        cache_bytes: int,
    ) -> Blocks:
        combined = CombinedDataset(inputs, names, select, str(dim))
        along = combined.axes[combined.arrangement.along or ""]
        variables = [combined.variable(name, as_floats=True) for name in combined.holders]
        series = series_of(combined, along, variables)
        self._coordinates = Coordinates(combined, max(series[0].variables, key=lambda each: len(each.dims)))
        windows = Windows(combined, along, self._coordinates, self.window or 1)
        usable = [(each, starts) for each in series if len(starts := windows.starts(each))]
        if not usable:
            raise UserError(
                f"window: nowhere are there {self.window} consecutive positions along '{along.name}'. A window never "
                "spans a gap in the selection or in time, or a change of label."
            )
        scalings = {each: None if table is None else Scaling(combined, each, table, groupings) for each in variables}
        blocks = Blocks(inputs.files, scalings, along.name, usable, self.window or 1, cache_bytes)
        _require_rows(blocks, scalings, [each for each, _ in usable])
        return blocks


def _require_rows(blocks: Blocks, scalings: dict[VirtualArray, Scaling | None], series: list[Series]) -> None:
    """A key that the table lacks is better found now than in the middle of an epoch."""
    for scaling in filter(None, scalings.values()):
        for each in series:
            position = scaling.first_unmatched({**each.place, blocks.along: each.positions}, blocks.along)
            if position is not None:
                blocks.read({**each.place, blocks.along: np.array([position])})


def whole_number(name: str, value: object, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise UserError(f"{name}: expected a whole number from {least} up, not {value!r}.")
    return int(value)
