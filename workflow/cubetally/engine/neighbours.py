"""Opens the files of a task's halo and attached datasets, and keeps what the next task is likely to read again."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from typing import TYPE_CHECKING

from cubetally.cf.dataset import Dataset, Variable
from cubetally.cf.doubts import Doubt
from cubetally.cf.labels import with_path
from cubetally.config.specs import Label, Reading
from cubetally.engine.budget import AMPLE_MB, Budget
from cubetally.errors import BadFile, UserError
from cubetally.expressions.values import Values
from cubetally.io.chunk_cache import ChunkCache
from cubetally.io.source import Box
from cubetally.query.along.tracks import FileSteps
from cubetally.query.along.variables import Halo
from cubetally.query.tasks import AttachedFile
from cubetally.system import serialization
from cubetally.system.kept_open import KeptOpen
from cubetally.system.memory import spare_bytes

if TYPE_CHECKING:
    from cubetally.combined.open_files import OpenFiles

MOST_ATTACHED = 16  # open files
MOST_OPEN = 40  # file sets
CACHE_SHARE = 16  # the decoded chunks take this part of the spare memory

Opener = Callable[[tuple[str, ...], dict[str, Label]], AbstractContextManager[Dataset]]
Attacher = Callable[[Dataset, dict[str, Label]], Dataset]


def _halo_within(memory_mb: int) -> Halo:
    """A halo without neighbours, with its share of the memory."""
    return Halo(Budget.of(memory_mb).block_cells, ChunkCache(spare_bytes(min(memory_mb, AMPLE_MB)) // CACHE_SHARE))


def _open_files(path: str, packed_reading: bytes) -> "OpenFiles":
    from cubetally.combined.open_files import OpenFiles, locate

    return OpenFiles([locate(path)], serialization.loads(packed_reading))


@dataclass
class _Opened:
    ds: Dataset
    attached: dict[str, Dataset] = field(default_factory=dict)  # by table


class Neighbours:
    """The open files and decoded chunks of one job. With `most_open` at 0, it needs no closing."""

    def __init__(self, opener: Opener, memory_mb: int, most_open: int = MOST_OPEN) -> None:
        self._opener, self._halo, self._most_open = opener, _halo_within(memory_mb), most_open
        self._opened = KeptOpen[_Opened]()
        self._lock = threading.RLock()  # held while a neighbour is read, so that no thread closes it meanwhile
        self._chunks = ChunkCache(spare_bytes(min(memory_mb, AMPLE_MB)) // CACHE_SHARE)  # of attached datasets
        self._attached_file = lru_cache(MOST_ATTACHED)(_open_files)  # one that is dropped closes its file

    def halo(self, table: str, attach: Attacher) -> Halo:
        """The neighbours as one table sees them. `attach` adds that table's attachments to a file."""
        return replace(self._halo, open=partial(self._open, table, attach), table=table)

    def close(self) -> None:
        """Closes all files."""
        self._opened.close()
        self._attached_file.cache_clear()

    def attached(self, file: AttachedFile, reading: Reading, doubts: set[Doubt]) -> Dataset:
        """A file of an attached dataset, which is opened again if need be. Its values' doubts go into `doubts`."""
        packed = serialization.dumps(reading)

        @contextmanager
        def opened() -> Iterator[Dataset]:
            try:
                with self._attached_file(file.path, packed).opened(0) as (_, ds):
                    yield ds
            except BadFile as error:  # or `on_bad_file: skip` would drop the file that it is attached to
                raise UserError(f"an attached file is damaged. {error}") from None

        def read(name: str, box: Box) -> Values:
            with opened() as ds:
                variable = ds.variables[name]
                if variable.stored and variable.role == "data":  # its chunks need not line up with our blocks
                    variable.stored.array.keep_chunks(self._chunks)
                values = variable.read(box)
                doubts.update(variable.doubts())
            return values

        with opened() as ds:
            variables = {
                name: Variable(name, each.dims, each.shape, each.meta, each.role, partial(read, name))
                for name, each in ds.variables.items()
            }
            detached = Dataset(file.path, variables, ds.sizes, ds.aliases, ds.unusable)
        return with_path(detached, file.path, file.labels, reading)

    @contextmanager
    def _open(self, table: str, attach: Attacher, source: FileSteps) -> Iterator[Dataset]:
        def opener(files: ExitStack) -> _Opened:
            return _Opened(files.enter_context(self._opener(source.paths, source.labels)))

        with self._lock:
            opened = self._opened.get(source.paths, opener)
            try:
                if table not in opened.attached:
                    opened.attached[table] = attach(opened.ds, source.labels)
                yield opened.attached[table]
            except BaseException:
                self.close()  # a damaged store may be written anew
                raise
            self._opened.close(keep=self._most_open)
