"""Opens the files that hold a task's halo, and keeps what the next task is likely to read again."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial

from cubetally.cf.dataset import Dataset
from cubetally.config.specs import Label
from cubetally.engine.budget import AMPLE_MB, Budget, spare_bytes
from cubetally.io.chunk_cache import ChunkCache
from cubetally.query.along.tracks import Holder
from cubetally.query.along.variables import Halo

MOST_OPEN = 40  # file sets
CACHE_SHARE = 16  # the decoded chunks take this part of the spare memory

Opener = Callable[[tuple[str, ...], dict[str, Label]], AbstractContextManager[Dataset]]
Attacher = Callable[[Dataset, dict[str, Label]], Dataset]


def halo_within(memory_mb: int) -> Halo:
    """The halo of a dataset that has no neighbours, such as a table."""
    return Halo(Budget.of(memory_mb).block_cells, ChunkCache(spare_bytes(min(memory_mb, AMPLE_MB)) // CACHE_SHARE))


@dataclass
class _Opened:
    closer: ExitStack
    ds: Dataset
    attached: dict[str, Dataset] = field(default_factory=dict)  # by table


class Neighbours:
    """The open files and decoded chunks of one job. With `most_open` at 0, it needs no closing."""

    def __init__(self, opener: Opener, memory_mb: int, most_open: int = MOST_OPEN) -> None:
        self._opener, self._halo, self._most_open = opener, halo_within(memory_mb), most_open
        self._opened: dict[tuple[str, ...], _Opened] = {}  # the most recently used last
        self._lock = threading.RLock()  # held while a neighbour is read, so that no thread closes it meanwhile

    def halo(self, table: str, attach: Attacher) -> Halo:
        """The neighbours as one table sees them. `attach` adds that table's attachments to a file."""
        return replace(self._halo, open=partial(self._open, table, attach), table=table)

    def close(self) -> None:
        """Closes all files."""
        self._close_beyond(0)

    @contextmanager
    def _open(self, table: str, attach: Attacher, holder: Holder) -> Iterator[Dataset]:
        with self._lock:
            if (opened := self._opened.pop(holder.paths, None)) is None:
                closer = ExitStack()
                opened = _Opened(closer, closer.enter_context(self._opener(holder.paths, holder.labels)))
            self._opened[holder.paths] = opened
            try:
                if table not in opened.attached:
                    opened.attached[table] = attach(opened.ds, holder.labels)
                yield opened.attached[table]
            except BaseException:
                self.close()  # a damaged store may be written anew
                raise
            self._close_beyond(self._most_open)

    def _close_beyond(self, count: int) -> None:
        while len(self._opened) > count:
            self._opened.pop(next(iter(self._opened))).closer.close()
