"""What a table asks of each file, once the checks across files have passed."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from cubetally.dataset.masks import Exclusion
from cubetally.expressions.tree import Aggregate


@dataclass(frozen=True, eq=False)
class FileTask:
    """One unit of work: a file, or files to join."""

    members: tuple[int, ...]  # places in the dataset's sorted files; the first gives the `file` key
    aggregates: tuple[Aggregate, ...]  # those of the table that this unit covers
    variables: tuple[str, ...] = ()  # what EACH_VARIABLE stands for here, in a table with a row per variable
    exclusions: tuple[Exclusion, ...] = ()
    decoded_bytes: int = 0  # of the chunks that the selection touches


@dataclass(frozen=True)
class TablePlan:
    tasks: tuple[FileTask, ...]  # sorted by members
    notes: dict[int, str] = field(default_factory=dict)  # why a file gives the table nothing, for files.csv
    warnings: tuple[str, ...] = ()
    units: dict[str, str | None] = field(default_factory=dict)  # of each variable that is aggregated
    rows: int = 1  # the table's, as far as headers tell; never an overestimate by more than a small factor
    cells: int = 0  # selected, of the aggregate that has most
    paired: frozenset[int] = frozenset()  # files that are joined or paired with another, or overlap one

    @property
    def cells_per_row(self) -> float:
        return max(self.cells / max(self.rows, 1), 1.0)


def no_rows_for(grouping: str, subset: str, table: str) -> str:
    """A warning that headers may foresee, and that the finished table otherwise gives."""
    return f"groupings.{grouping}.subsets.{subset} matches nothing, so tables.{table} has no rows for it."


def unforeseen(warnings: Iterable[str], foreseen: Collection[str]) -> list[str]:
    """Those that headers have not already given, with more detail."""
    return [text for text in warnings if not any(known.startswith(text) for known in foreseen)]
