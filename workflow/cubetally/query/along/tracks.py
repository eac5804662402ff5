"""Where the steps of a file's series lie: in the file itself, and in its neighbours."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from cubetally.config.specs import Label
from cubetally.expressions.tree import Along, Node, leaves
from cubetally.statistics.ragged import ranges


@dataclass(frozen=True, eq=False)
class FileSteps:
    """Some steps of a series, and their places in one file or in one set of joined files."""

    paths: tuple[str, ...]  # empty for the task's own files
    labels: dict[str, Label]
    runs: np.ndarray  # a row for each run of consecutive steps at consecutive places: its step, its place, its length

    @classmethod
    def of(cls, paths: tuple[str, ...], labels: dict[str, Label], steps: np.ndarray, places: np.ndarray) -> "FileSteps":
        """From ascending steps, and the place of each."""
        begins = np.ones(len(steps), bool)
        begins[1:] = (np.diff(steps) != 1) | (np.diff(places) != 1)
        starts = np.flatnonzero(begins)
        return cls(paths, labels, np.column_stack([steps[starts], places[starts], np.diff(starts, append=len(steps))]))

    def steps_and_places(self) -> tuple[np.ndarray, np.ndarray]:
        """The runs written out."""
        steps, places, lengths = self.runs.T
        runs, each = ranges(steps, lengths)
        return each, each + (places - steps)[runs]


@dataclass(frozen=True, eq=False)
class Track:
    """All that one file needs to follow its series along one coordinate."""

    along: str  # the coordinate, as expressions name it
    series: int  # a hash of all that tells this file's series from others, but for their positions in the file
    own: FileSteps  # every step of the file
    sources: tuple[FileSteps, ...]  # where values are read from. Where several have a cell, the first counts
    lengths: dict[str, int]  # the number of steps in each duration that the expressions name

    @property
    def neighbours(self) -> tuple[str, ...]:
        """The other files that are read."""
        return tuple(path for source in self.sources for path in source.paths)


def offsets(node: Along, lengths: Mapping[str, int]) -> list[tuple[int, int]]:
    """The steps that a function reads, as inclusive ranges that are counted from the step of its result."""
    n = lengths[node.length] if isinstance(node.length, str) else node.length
    if node.function == "lag":
        return [(-n, -n)]
    if node.function == "diff":
        return [(0, 0), (-n, -n)]
    return [(-(n // 2), (n - 1) // 2) if node.center else (1 - n, 0)]


def steps_read(node: Along, steps: np.ndarray, lengths: Mapping[str, int]) -> np.ndarray:
    """The steps of its operand that a function reads to give `steps`. Both are ascending and distinct."""
    gaps = np.flatnonzero(np.diff(steps) > 1)
    firsts, lasts = steps[np.append(0, gaps + 1)], steps[np.append(gaps, -1)]
    reaches = offsets(node, lengths)
    starts = np.sort(np.concatenate([firsts + low for low, _ in reaches]))
    stops = np.sort(np.concatenate([lasts + high + 1 for _, high in reaches]))
    starts[1:] = np.maximum(starts[1:], stops[:-1])
    return ranges(starts, stops - starts)[1]


def all_steps_read(node: Node, along: str, steps: np.ndarray, lengths: Mapping[str, int]) -> Iterator[np.ndarray]:
    """The steps that each function along one coordinate reads, at any depth of an expression, to give `steps`."""
    for leaf in leaves(node):
        if isinstance(leaf, Along):
            read = steps_read(leaf, steps, lengths) if leaf.dim == along else steps
            yield read
            yield from all_steps_read(leaf.operands[0], along, read, lengths)


def places_in(known: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of the numbers that both have, the places in `known`, which is ascending, and in `wanted`."""
    places = known.searchsorted(wanted)
    found = np.flatnonzero(places < len(known))
    found = found[known[places[found]] == wanted[found]]
    return places[found], found
