"""Holds partials in memory up to a limit, and the rest in a temporary file."""

import mmap
import tempfile
from dataclasses import dataclass
from typing import IO, Self

from cubetally.engine.partial import Partial, PartialInMemory, PartialRef
from cubetally.system import serialization
from cubetally.system.scratch import choose_scratch


@dataclass(frozen=True)
class SpilledPartial:
    """A partial in the temporary file. It is mapped, so that only the rows in use take memory."""

    file: IO[bytes]
    offset: int
    nbytes: int

    def load(self) -> Partial:
        slack = self.offset % mmap.ALLOCATIONGRANULARITY
        mapped = mmap.mmap(self.file.fileno(), self.nbytes + slack, access=mmap.ACCESS_READ, offset=self.offset - slack)
        return Partial.from_plain(serialization.loads(memoryview(mapped)[slack:]))


class Spill:
    """The file has no name, so it is gone once this is closed or the process ends."""

    def __init__(self, most_bytes: int) -> None:
        self._room = most_bytes
        self._file: IO[bytes] | None = None

    def keep(self, partial: Partial) -> PartialRef:
        if partial.nbytes <= self._room:
            self._room -= partial.nbytes
            return PartialInMemory(partial)
        if self._file is None:
            self._file = tempfile.TemporaryFile(dir=choose_scratch().folder)  # noqa: SIM115
        offset = self._file.tell()
        self._file.writelines(serialization.pieces(partial.to_plain()))
        self._file.flush()
        return SpilledPartial(self._file, offset, self._file.tell() - offset)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._file is not None:
            self._file.close()
