"""A job's manifest: all that the job and Snakemake need to know of it. It never changes once written.

A table reaches a job in three steps. `query.planning` gives it a `FileTask` for each file. The plan makes a
`PlannedPartial` of each slab of each task. The missing partials of one slab form a `FilePass`, an item of a reduce job.
"""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

from cubetally.config.specs import DatasetSpec, Grouping, Label, Reading, TableSpec
from cubetally.errors import UserError
from cubetally.expressions.tree import Aggregate
from cubetally.pipeline.paths import OutputPaths
from cubetally.system import checksummed

if TYPE_CHECKING:
    from cubetally.engine.cubes.planning import CubePlan
    from cubetally.query.tasks import FileTask, PlanSummary

MARK = "cubetally job 3"


@dataclass(frozen=True)
class Job:
    """One job of the plan. `params` is the DatasetSpec for `convert`, and else one of this module's `*Params`."""

    stage: str
    params: bytes  # serialized, so that a process that only passes it on need not import what it holds
    items: tuple[bytes, ...] = ()  # serialized too: an InputFile each to convert, a FilePass each to reduce
    after: tuple[str, ...] = ()  # what must exist first, relative to the output folder
    threads: int = 1
    memory_mb: int = 0
    seconds: float = 0.0  # estimated, on one core
    sizes: tuple[int, ...] = ()  # of the items on disk
    files: tuple[float, ...] = ()  # how many files each item amounts to


def save_job(paths: OutputPaths, name: str, job: Job) -> None:
    """Writes a job's manifest."""
    checksummed.save(paths.job(name), MARK, job)


def load_job(paths: OutputPaths, name: str) -> Job:
    """Reads a job's manifest, or raises a UserError if it cannot be used."""
    try:
        return checksummed.load(paths.job(name), MARK)
    except (FileNotFoundError, checksummed.DamagedFile, checksummed.OtherFormat, ValueError, TypeError):
        raise UserError(f"{paths.job(name)} is gone or damaged. Run again, and it is planned anew.") from None


@dataclass(frozen=True)
class InputFile:
    """One version of an input file or store."""

    path: str
    labels: dict[str, Label]
    fingerprint: str
    size: int
    is_store: bool
    store: str | None  # the converted copy, relative to the output folder
    origin: str  # names this version of the file and the way that it is converted
    key: str  # names this version of the file, at this path, with these labels


@dataclass(frozen=True, slots=True)
class PlannedPartial:
    """The partial that one slab of one task gives a table, and its key in the cache."""

    key: str
    table: str
    task: "FileTask"
    aggregates_key: str  # a digest of the task's aggregates and variables, which most files of an archive share
    slab: tuple[int, int]  # its index, and the number of slabs
    rollup: str | None = None  # the key of the rollup that it is computed from, instead of from the file


@dataclass(frozen=True)
class FilePass:
    """One reading of a slab of a file, or of files to join, and all the partials that it makes."""

    files: tuple[InputFile, ...]
    partials: tuple[PlannedPartial, ...]
    rollup_packs: dict[str, str]  # by key, the packs of the rollups that an earlier job made
    neighbours: tuple[InputFile, ...] = ()  # those that hold the halo of some partial

    @property
    def slab(self) -> tuple[int, int]:
        """The slab's index, and the number of slabs."""
        return self.partials[0].slab

    def to_plain(self) -> list[Any]:
        """The pass as an item of a job. The aggregates are left out: the job's params hold them once for all files."""
        partials = [
            [p.key, p.table, p.aggregates_key, p.task.exclusions, p.task.tracks, p.task.attached, p.rollup]
            for p in self.partials
        ]
        return [self.files, self.slab, partials, self.rollup_packs, self.neighbours]

    @classmethod
    def from_plain(cls, plain: list[Any], params: "ReduceParams") -> Self:
        """The inverse of `to_plain`."""
        from cubetally.query.tasks import FileTask

        files, slab, rows, rollup_packs, neighbours = plain
        partials = []
        for key, table, aggregates_key, exclusions, tracks, attached, rollup in rows:
            task = FileTask((), *params.aggregates[aggregates_key], exclusions, tracks=tracks, attached=attached)
            partials.append(PlannedPartial(key, table, task, aggregates_key, slab, rollup))
        return cls(files, tuple(partials), rollup_packs, neighbours)


@dataclass(frozen=True)
class ReduceParams:
    """What all the passes of a reduce job have in common."""

    dataset: DatasetSpec
    tables: dict[str, TableSpec]  # rollups too
    definitions: dict[str, str]  # a digest of each table
    attached: dict[str, tuple[str, ...]]  # the tables that each table attaches
    aggregates: dict[str, tuple[tuple[Aggregate, ...], tuple[str, ...]]]  # with their variables, by `aggregates_key`
    groupings: dict[str, Grouping]  # of the attached tables


@dataclass(frozen=True)
class ShardItem:
    """Some regions of a cube that are made and kept together: an item of a reduce job."""

    key: str
    regions: tuple[tuple[tuple[int, ...], tuple[int, ...]], ...]  # each one's index, and the tasks that it reads


@dataclass(frozen=True)
class ShardParams:
    """What all the shards of a reduce job have in common."""

    common: ReduceParams  # with one table
    cube: "CubePlan"
    passes: dict[int, list[Any]]  # a plain FilePass for each task that the job reads
    last: str  # the key of the job's last shard


@dataclass(frozen=True)
class FailureScope:
    """Which recorded failures concern a dataset now."""

    dataset: str
    definitions: frozenset[str]  # of its tables and rollups


@dataclass(frozen=True)
class DatasetAudit:
    """What an audit job checks of one dataset."""

    scope: FailureScope
    skips: bool
    known: dict[str, str]  # causes by path, of the files that the plan left out
    files: dict[str, str]  # paths by key, of those that this run reads
    settled: frozenset[str]  # keys of the files that cannot be left out without a new plan


@dataclass(frozen=True)
class AuditParams:
    """What an audit job checks, and the tables that wait for it."""

    datasets: tuple[DatasetAudit, ...]
    attachments: dict[str, str] = field(default_factory=dict)  # fingerprints by path
    tables: dict[str, str] = field(default_factory=dict)  # keys by name, of the tables that wait for this audit


@dataclass(frozen=True)
class PartialLocation:
    """Where an aggregate job finds one of its table's partials."""

    key: str
    pack: str
    files: tuple[str, ...]  # the keys of its input files


@dataclass(frozen=True)
class AggregateParams:
    """The table that an aggregate job makes, and what it is made of."""

    table: TableSpec
    definition: str
    needs: tuple[str, ...]  # the table that it is over, or those that it attaches
    scope: FailureScope | None = None  # None over a table
    partials: tuple[PartialLocation, ...] = ()
    summary: "PlanSummary | None" = None  # None over a table, which the job plans itself
    cube: "CubePlan | None" = None  # if it is made of shards. Its partials then only give it its key
    shards: tuple[str, ...] = ()  # the planned key of each of `cube.shards()`
    described_by: tuple[InputFile, Reading] | None = None  # the file that gives its grid metadata
    # Over a table: the groupings of the tables that it attaches, and the files of the datasets.
    groupings: dict[str, Grouping] = field(default_factory=dict)
    datasets: dict[str, tuple[tuple[InputFile, ...], Reading]] = field(default_factory=dict)


@dataclass(frozen=True)
class DatasetListing:
    """A dataset's files, with the reasons and notes that files.csv gives."""

    scope: FailureScope
    files: tuple[InputFile, ...]
    skipped: dict[str, str]  # causes by key
    notes: dict[str, str]  # by key
    spec: DatasetSpec  # to search the files again


@dataclass(frozen=True)
class RecordParams:
    """What a record or listing job writes down about the run."""

    config: dict[str, Any]
    datasets: tuple[DatasetListing, ...]
    tables: tuple[str, ...] | None  # None where only the stores were asked for
    attachments: dict[str, str] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()
    rollups: tuple[str, ...] = ()  # keys of the partials to keep though no table may use them
    jobs: tuple[str, ...] = ()  # of this run, for their timings
    versions: dict[str, str] = field(default_factory=dict)  # of what a job's conda environment does not hold
