"""The times of a table that is keyed on years, or on years and months, for readers that need a true time axis."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from cubetally.cf.calendars import MONTH, YEAR
from cubetally.cf.stamps import year_lead
from cubetally.io.source import Box
from cubetally.tables.cube import PRESENT, Cube
from cubetally.tables.table import Key, Table


@dataclass(frozen=True, eq=False)
class YearsAndMonths:
    """The periods that have rows, in their order."""

    axes: tuple[int, ...]  # of the year, and of the month if there is one
    bounds: np.ndarray  # the stamps at which each period starts and ends
    steps: np.ndarray  # along `axes`: each period's place in `bounds`, or -1

    @classmethod
    def of(cls, table: Table | Cube, keys: Sequence[Key]) -> Self | None:
        """`keys` are those of the axes, in their order. None unless the only times among them are such parts."""
        times = {key.time_part: at for at, key in enumerate(keys) if key.time_part or key.meta.kind == "time"}
        axes = tuple(times[part] for part in ("year", "month") if part in times)
        own = [keys[axis] for axis in axes]
        sources = {key.origin.rpartition(".")[0] for key in own}
        if "year" not in times or len(axes) < len(times) or len(sources) > 1 or not len(table):
            return None
        if any(key.name == "time" for key in keys) or any(key.edges is not None for key in own):
            return None
        first_month = own[0].meta.year_start
        starts = own[0].levels.astype(np.int64) * YEAR - year_lead(first_month)
        if len(own) == 2:
            starts = starts[:, None] + (own[1].levels.astype(np.int64) - first_month) % 12 * MONTH
        present = _present(table, own, axes) if len(own) == 2 else np.ones(len(starts), bool)
        ordered = np.sort(starts[present])
        bounds = np.column_stack([ordered, ordered + (MONTH if len(own) == 2 else YEAR)])
        return cls(axes, bounds, np.where(present, ordered.searchsorted(starts), -1))

    @property
    def is_first_axis(self) -> bool:
        """Whether the table's first axis is the time axis as it is."""
        return self.axes == (0,)

    def along_time(self, pieces: Iterable[tuple[Box, np.ndarray]]) -> Iterator[tuple[Box, np.ndarray]]:
        """A column's pieces with one axis of time in front, in place of `axes`."""
        for box, data in pieces:
            others = [span for axis, span in enumerate(box) if axis not in self.axes]
            data = np.moveaxis(data, self.axes, range(len(self.axes)))
            for at, step in np.ndenumerate(self.steps[tuple(box[axis] for axis in self.axes)]):
                if step >= 0:
                    yield (slice(step, step + 1), *others), data[at][np.newaxis]


def _present(table: Table | Cube, keys: Sequence[Key], axes: tuple[int, ...]) -> np.ndarray:
    """Flags the combinations of the keys that have a row."""
    present = np.zeros([len(key.levels) + 1 for key in keys], bool)  # the last takes the empty keys
    if isinstance(table, Table):
        present[tuple(key.codes for key in keys)] = True
    else:
        rows = table.array(PRESENT)
        for index in table.grid.indexes():
            chunk, box = np.moveaxis(rows.chunk(index), axes, (0, 1)), table.grid.box(index)
            present[box[axes[0]], box[axes[1]]] |= chunk.reshape(*chunk.shape[:2], -1).any(2)
    return present[:-1, :-1]
