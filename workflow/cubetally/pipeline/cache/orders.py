"""What the plan asks of each kind of job."""

from dataclasses import dataclass, field
from typing import Any

from cubetally.config.specs import DatasetSpec, Grouping, Label, TableSpec
from cubetally.expressions.tree import Aggregate


@dataclass(frozen=True)
class InputFile:
    path: str
    labels: dict[str, Label]
    fingerprint: str
    size: int
    is_store: bool
    store: str | None  # the converted copy, relative to the output folder
    origin: str  # names this version of the file and the way that it is converted
    key: str  # names this version of the file, at this path, with these labels


@dataclass(frozen=True)
class Demand:
    """What a table asks of a file. Most files of an archive get the same."""

    table: str
    aggregates: tuple[Aggregate, ...]
    variables: tuple[str, ...]


@dataclass(frozen=True)
class Request:
    key: str  # of the part to make
    demand: int
    exclusions: tuple[Any, ...] = ()
    rollup: str | None = None  # the key of the part that answers it
    rollup_pack: str | None = None  # where that is, unless the same task makes it


@dataclass(frozen=True)
class Task:
    """One pass over a file, or over files to join."""

    files: tuple[InputFile, ...]
    slab: tuple[int, int]
    requests: tuple[Request, ...]


@dataclass(frozen=True)
class ReduceOrder:
    dataset: DatasetSpec
    tables: dict[str, TableSpec]  # rollups too
    definitions: dict[str, str]  # a digest of each
    attached: dict[str, tuple[str, ...]]  # the tables that each uses as attachments
    demands: tuple[Demand, ...]
    groupings: dict[str, Grouping]  # of the attached tables


@dataclass(frozen=True)
class FailureScope:
    """Which recorded failures concern a dataset now."""

    dataset: str
    definitions: frozenset[str]  # of its tables and rollups


@dataclass(frozen=True)
class DatasetAudit:
    scope: FailureScope
    skips: bool
    known: dict[str, str]  # causes by path, of the files that the plan left out
    files: dict[str, str]  # paths by key, of those that this run reads
    settled: frozenset[str]  # keys of the files that cannot be left out without a new plan


@dataclass(frozen=True)
class AuditOrder:
    datasets: tuple[DatasetAudit, ...]
    attachments: dict[str, str] = field(default_factory=dict)  # fingerprints by path
    tables: dict[str, str] = field(default_factory=dict)  # keys by name, of the tables that wait for this audit


@dataclass(frozen=True)
class Part:
    key: str
    pack: str
    files: tuple[str, ...]  # keys


@dataclass(frozen=True)
class AggregateOrder:
    table: TableSpec
    definition: str
    needs: tuple[str, ...]  # the table that it is over, or those that it attaches
    scope: FailureScope | None = None  # None over a table
    parts: tuple[Part, ...] = ()
    cells_per_row: float = 1.0
    units: dict[str, str | None] = field(default_factory=dict)


@dataclass(frozen=True)
class Listed:
    """A dataset's inputs, as far as the plan knows how they fared."""

    scope: FailureScope
    files: tuple[InputFile, ...]
    skipped: dict[str, str]  # causes by key
    notes: dict[str, str]  # by key


@dataclass(frozen=True)
class RecordOrder:
    config: dict[str, Any]
    datasets: tuple[Listed, ...]
    tables: tuple[str, ...] | None  # None where only the stores were asked for
    attachments: dict[str, str] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()
    rollups: tuple[str, ...] = ()  # keys of the parts to keep though no table may use them
    jobs: tuple[str, ...] = ()  # of this run, for their timings
    versions: dict[str, str] = field(default_factory=dict)  # of what a job's conda environment does not hold
