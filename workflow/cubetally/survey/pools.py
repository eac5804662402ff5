"""One coordinate of many files as one array, so that 100,000 files cost a few calls of NumPy."""

import math
from dataclasses import dataclass

import numpy as np

from cubetally.expressions.values import Values
from cubetally.survey.archive import Archive, Kind
from cubetally.survey.facts import Coordinate

# Large coordinates are read again where the files share a few of them, as on a curvilinear grid.
MOST_FETCHES = 4
MOST_FETCHED_CELLS = 30_000_000


@dataclass(frozen=True, eq=False)
class Pool:
    coordinates: list[Coordinate]  # distinct
    entry: dict[int, int]  # each file's place in `coordinates`
    values: Values  # flat; those that are known, one after another
    ends: list[int]  # where each begins in `values`, and where the last ends

    def is_known(self, entry: int) -> bool:
        return self.ends[entry + 1] - self.ends[entry] == math.prod(self.coordinates[entry].shape)


def pool_of(archive: Archive, kind: Kind, name: str) -> Pool | None:
    """None for data, whose values the facts lack."""
    places: dict[bytes, int] = {}
    coordinates: list[Coordinate] = []
    examples, entry = [], {}
    for at in kind.files:
        if (coordinate := archive.coordinate(at, name)) is None:
            return None
        entry[at] = places.setdefault(coordinate.digest, len(places))
        if len(places) > len(coordinates):
            coordinates.append(coordinate)
            examples.append(at)
    large = [math.prod(coordinate.shape) for coordinate in coordinates if coordinate.data is None]
    fetches = len(large) <= MOST_FETCHES and sum(large) <= MOST_FETCHED_CELLS
    parts = [
        coordinate.flat()
        if coordinate.data is not None
        else archive.values(at, name).rearranged(np.ravel)
        if fetches
        else Values(np.empty(0, coordinate.dtype))
        for coordinate, at in zip(coordinates, examples, strict=True)
    ]
    has_gaps = any(part.gaps is not None for part in parts)
    gaps = np.concatenate([part.missing() for part in parts]) if has_gaps else None
    ends = np.cumsum([0, *(len(part.data) for part in parts)]).tolist()
    return Pool(coordinates, entry, Values(np.concatenate([part.data for part in parts]), gaps), ends)
