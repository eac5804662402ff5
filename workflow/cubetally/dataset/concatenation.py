"""One coordinate of many files in one array, so that planning judges them all at once."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from cubetally.dataset.archive import Archive, SchemaGroup
from cubetally.dataset.header import CoordinateSummary
from cubetally.expressions.values import Values

# Large coordinates are read again where the files share a few of them, as on a curvilinear grid.
MOST_FETCHES = 4
MOST_FETCHED_CELLS = 30_000_000


@dataclass(frozen=True, eq=False)
class ConcatenatedCoordinate:
    """One coordinate of all the files of a schema, end to end, so that one NumPy call serves them all."""

    coordinates: list[CoordinateSummary]  # distinct
    entry: dict[int, int]  # each file's place in `coordinates`
    values: Values  # flat; those that are known, one after another
    ends: list[int]  # where each begins in `values`, and where the last ends

    def is_known(self, entry: int) -> bool:
        """Whether the values of `coordinates[entry]` are among `values`."""
        return self.ends[entry + 1] - self.ends[entry] == math.prod(self.coordinates[entry].shape)


def concatenated(archive: Archive, schema: SchemaGroup, name: str) -> ConcatenatedCoordinate | None:
    """Concatenates the distinct versions of a coordinate. None for a data variable, whose values no header has."""
    entry_of: dict[bytes, int] = {}
    coordinates: list[CoordinateSummary] = []
    examples, entry = [], {}
    for at in schema.files:
        if (coordinate := archive.coordinate(at, name)) is None:
            return None
        entry[at] = entry_of.setdefault(coordinate.digest, len(entry_of))
        if len(entry_of) > len(coordinates):
            coordinates.append(coordinate)
            examples.append(at)
    large = [math.prod(coordinate.shape) for coordinate in coordinates if coordinate.data is None]
    reads_large = len(large) <= MOST_FETCHES and sum(large) <= MOST_FETCHED_CELLS and archive.has_room(sum(large))
    parts = []
    for coordinate, at in zip(coordinates, examples, strict=True):
        if coordinate.data is not None:
            parts.append(coordinate.flat())
        elif reads_large:
            parts.append(archive.values(at, name).rearranged(np.ravel))
        else:
            parts.append(Values(np.empty(0, coordinate.dtype)))
    is_masked = any(part.mask is not None for part in parts)
    mask = np.concatenate([part.missing() for part in parts]) if is_masked else None
    ends = np.cumsum([0, *(len(part.data) for part in parts)]).tolist()
    return ConcatenatedCoordinate(coordinates, entry, Values(np.concatenate([part.data for part in parts]), mask), ends)


Concatenate = Callable[[SchemaGroup, str], ConcatenatedCoordinate | None]  # `concatenated` for one archive, cached
