"""The engine's reductions, stored in packs and read back."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from cubetally.engine.partial import Partial
from cubetally.engine.reduction import Reduction
from cubetally.errors import UserError
from cubetally.pipeline.cache import packs
from cubetally.system import serialization


@dataclass(frozen=True)
class PartialOnDisk:
    path: Path
    extent: packs.Extent

    @property
    def nbytes(self) -> int:
        return self.extent.length

    def load(self) -> Partial:
        return Partial.from_plain(serialization.loads(packs.read_extent(self.path, self.extent)))


def store_piece(path: Path, partial: Partial) -> PartialOnDisk:
    return PartialOnDisk(path, packs.append(path, serialization.pieces(partial.to_plain())))


def plain_entry(reduction: Reduction) -> list[Any]:
    """For the pack's index. The pieces must be stored ones."""
    extents = [list(piece.extent) for piece in reduction.pieces if isinstance(piece, PartialOnDisk)]
    assert len(extents) == len(reduction.pieces)
    return [extents, sorted(reduction.seen), sorted(reduction.valid)]


def load_part(path: Path, key: str) -> Reduction:
    if (plain := _index(path).get(key)) is None:
        raise UserError(f"A partial result is missing from {path}. Run again to compute it anew.")
    entry = packs.entry_of(plain)
    for extent in entry.extents:
        packs.require_whole(path, extent)
    return Reduction([PartialOnDisk(path, extent) for extent in entry.extents], set(entry.seen), set(entry.valid))


_index = lru_cache(maxsize=None)(packs.read_index)
