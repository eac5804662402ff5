"""The result of planning a table: one task for each file that gives it cells."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field

import numpy as np

from cubetally.cf.categorical import Categorical
from cubetally.config.specs import Label
from cubetally.dataset.masks import Exclusion
from cubetally.expressions.tree import Aggregate
from cubetally.query.along.tracks import Track

# A file, or several that are joined because each holds some of the variables, by their places in the dataset's sorted
# files. The first is the lead: it gives the dimensions, the labels and the `file` key.
FileSet = tuple[int, ...]


@dataclass(frozen=True)
class AttachedFile:
    """A file of an attached dataset."""

    path: str
    labels: dict[str, Label]
    spans: dict[str, tuple[int, int]]  # of the dimensions of the table's file, outside which it matches nothing


@dataclass(frozen=True)
class AttachedFiles:
    """The files of an attached dataset that may match the cells of one file."""

    files: tuple[AttachedFile, ...]  # in path order; if none may, its first, which gives the dimensions
    scalars: tuple[str, ...]  # the labels and scalar coordinates that they are matched on
    has_floats: bool


@dataclass(frozen=True, eq=False)
class FileTask:
    """What one file, or one set of joined files, must compute for a table."""

    members: FileSet
    aggregates: tuple[Aggregate, ...]  # those of the table that these files have the variables for
    variables: tuple[str, ...] = ()  # what EACH_VARIABLE stands for here, in a table with a row per variable
    exclusions: tuple[Exclusion, ...] = ()  # cells that overlapping files supply instead
    decoded_bytes: int = 0  # of the chunks that the selection touches
    tracks: tuple[Track, ...] = ()  # for the functions and spells along time
    # For each attachment that is a dataset, and for the paths of the lead and its neighbours.
    attached: dict[str, dict[str, AttachedFiles]] = field(default_factory=dict)

    @property
    def neighbours(self) -> tuple[str, ...]:
        """The paths of the other files that hold its halo."""
        return tuple(dict.fromkeys(path for track in self.tracks for path in track.neighbours))


@dataclass(frozen=True, eq=False)
class KeyLevels:
    """The levels that one key will have."""

    key: Categorical  # with one code for each level
    of_files: dict[FileSet, np.ndarray]  # the codes of those that each file set holds
    per_chunk: int | None  # the most that one chunk holds; None if a cell's one level does not follow from coordinates


@dataclass(frozen=True, eq=False)
class StepCounts:
    """The cells that the files have for some aggregates, and would have if no step were absent.

    `keys` are those of the table's keys on which the ratio of the two depends.
    """

    aggregates: tuple[Aggregate, ...]
    variables: tuple[str, ...]  # in a table with a row per variable
    keys: tuple[Categorical, ...]
    present: np.ndarray
    expected: np.ndarray


@dataclass(frozen=True)
class PlanSummary:
    """The part of a `TablePlan` that is needed to turn partials into rows. Unlike the plan, it can be sent to a job."""

    cells_per_row: float
    units: dict[str, str | None]
    steps: tuple[StepCounts, ...] = ()
    window_keys: tuple[Categorical, ...] = ()


@dataclass(frozen=True)
class TablePlan:
    """A table's tasks, and all else that the files' headers tell about it."""

    tasks: tuple[FileTask, ...]  # sorted by members
    notes: dict[int, str] = field(default_factory=dict)  # why a file gives the table nothing, for files.csv
    warnings: tuple[str, ...] = ()
    units: dict[str, str | None] = field(default_factory=dict)  # of each variable that is aggregated
    rows: int = 1  # the table's, as far as headers tell; never an overestimate by more than a small factor
    cells: int = 0  # selected, of the aggregate that has most
    paired: frozenset[int] = frozenset()  # files that are joined or paired with another, overlap one, or share a halo
    steps: tuple[StepCounts, ...] = ()  # where steps are absent and a column depends on its coverage
    window_keys: tuple[Categorical, ...] = ()  # the levels of those with a window, be they rows or not
    float32: frozenset[str] = frozenset()  # the variables that decode to that type in every file
    levels: Callable[[], dict[str, KeyLevels] | None] = lambda: None  # worked out on request

    @property
    def cells_per_row(self) -> float:
        return max(self.cells / max(self.rows, 1), 1.0)

    @property
    def summary(self) -> PlanSummary:
        return PlanSummary(self.cells_per_row, self.units, self.steps, self.window_keys)


def no_rows_for(grouping: str, subset: str, table: str) -> str:
    """The warning that a subset is empty. Planning gives it if headers show as much, else the finished table does."""
    return f"groupings.{grouping}.subsets.{subset} matches nothing, so tables.{table} has no rows for it."


def unforeseen(warnings: Iterable[str], foreseen: Collection[str]) -> list[str]:
    """The warnings that planning has not already given. A `foreseen` one may go on with more detail."""
    return [text for text in dict.fromkeys(warnings) if not any(known.startswith(text) for known in foreseen)]
