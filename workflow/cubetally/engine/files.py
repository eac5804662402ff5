"""Opens the files of a task, and binds a table to them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial

from cubetally.cf.alike import decode_alike
from cubetally.cf.dataset import Dataset
from cubetally.cf.labels import with_path
from cubetally.config.specs import DatasetAttachment, DatasetSpec, Grouping, Label, Reading, TableSpec
from cubetally.dataset.joining import joined
from cubetally.dataset.reindexing import Aligned
from cubetally.engine.matching import require_matches
from cubetally.engine.neighbours import Neighbours
from cubetally.errors import UserError
from cubetally.io.opening import open_source
from cubetally.query.along.variables import NO_HALO
from cubetally.query.attachments.attaching import Attached, attach
from cubetally.query.attachments.from_dataset import dataset_variable
from cubetally.query.binding import BoundQuery, bind
from cubetally.query.tasks import FileTask
from cubetally.tables.cube import Cube
from cubetally.tables.table import Table


@contextmanager
def open_joined(
    paths: Sequence[str], labels: dict[str, Label], reading: Reading, copies: Mapping[str, str] | None = None
) -> Iterator[Dataset]:
    """The files as one dataset, with the path and labels of the first. `copies` are read in place of some paths."""
    with ExitStack() as stack:
        datasets = []
        for path in paths:
            source = stack.enter_context(open_source((copies or {}).get(path, path)))
            source.path = path  # the name that the user knows
            datasets.append(decode_alike(source, reading))
        yield with_path(joined(datasets), paths[0], labels, reading)


def neighbours_in(dataset: DatasetSpec, memory_mb: int) -> Neighbours:
    """Opens the files of a dataset that tasks read besides their own, in place. It must be closed."""
    return Neighbours(partial(open_joined, reading=dataset.reading), memory_mb)


def no_table(name: str) -> Table:
    """The `load_table` of the library, which has no tables to attach."""
    raise UserError(f"the table '{name}' exists only in a workflow. Compute it first, and attach it as a DataArray.")


def bind_task(
    ds: Dataset,
    labels: dict[str, Label],
    dataset: DatasetSpec,
    table: TableSpec,
    task: FileTask,
    memory_mb: int,
    *,
    slab: tuple[int, int] = (0, 1),
    load_table: Callable[[str], Table | Cube] = no_table,
    groupings: Mapping[str, Grouping] | None = None,
    neighbours: Neighbours | None = None,
    exact: bool = False,
) -> list[BoundQuery]:
    """The queries that give `task` its partials, with the attachments that the table uses.

    `load_table` gives the attached tables, and `groupings` are theirs. The first slab checks that all cells match.
    Without `neighbours`, the files of a halo are opened anew for each read. `exact` is as in `Cells`.
    """

    if neighbours is None and (task.tracks or task.attached):
        neighbours = Neighbours(partial(open_joined, reading=dataset.reading), memory_mb, most_open=0)

    def with_attachments(own: Dataset, own_labels: dict[str, Label]) -> Attached:
        def of_dataset(name: str, spec: DatasetAttachment) -> Aligned:
            assert neighbours is not None
            return dataset_variable(spec, task.attached[name][own.path], own, neighbours.attached)

        return attach(
            own, own_labels, dataset, table, load_table=load_table, groupings=groupings, of_dataset=of_dataset
        )

    halo = NO_HALO
    if task.tracks and neighbours:
        halo = neighbours.halo(table.name, lambda *file: with_attachments(*file).ds)
    attached = with_attachments(ds, labels)
    queries = list(bind(attached.ds, table, task, exact, halo))
    if slab[0] == 0:
        require_matches(queries, attached, table, memory_mb)
    return queries
