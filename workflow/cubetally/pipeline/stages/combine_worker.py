"""The child process of a combine job: splits blocks into pieces, and writes the shards of regions."""

from pathlib import Path
from typing import Any

import numpy as np

from cubetally.combined import rechunking
from cubetally.combined.open_files import OpenFiles, locate_all
from cubetally.combined.store_array import stored_values
from cubetally.combined.virtual_array import VirtualArray
from cubetally.errors import BadFile, UserError
from cubetally.expressions.values import Values
from cubetally.io.source import Box, chunk_box
from cubetally.io.zarr.store_manifest import stored_checksum
from cubetally.pipeline.cache.markers import CHANGED, write_marker
from cubetally.pipeline.combined_store import (
    SHARD_MARKER,
    ArrayCopy,
    CopyItem,
    CopyParams,
    block_name,
    collected_warnings,
    staged_shard,
)
from cubetally.pipeline.paths import OutputPaths
from cubetally.pipeline.stages.convert import has_changed
from cubetally.system import serialization
from cubetally.system.atomic import published
from cubetally.system.memory import keep_freed_memory


class CombineWorker:
    """Does one item after another. An item that meets a bad file writes nothing."""

    def __init__(self, context: dict[str, Any]) -> None:
        keep_freed_memory(context["memory_mb"])
        self._params: CopyParams = serialization.loads(context["params"])
        self._folder = OutputPaths(context["output"]).combining(self._params.dataset.name)
        self._inputs = list(self._params.files.values())
        self._places = {number: at for at, number in enumerate(self._params.files)}
        self._files = OpenFiles(locate_all([file.path for file in self._inputs]), self._params.dataset.reading)
        self._sources = {name: VirtualArray.from_plain(copy.source) for name, copy in self._params.arrays.items()}
        self._bad: dict[str, str] = {}  # causes by file key, of the current item
        self._warnings: dict[str, list[str]] = {}  # likewise
        self._read: set[int] = set()

    def __call__(self, item: CopyItem) -> tuple[dict[str, str], dict[str, list[str]]]:
        """Returns why files are bad, and the warnings that their values gave, by the files' keys."""
        self._bad, self._warnings, self._read = {}, {}, set()
        copy = self._params.arrays[item.array]
        if item.shards:
            self._write_region(copy, item)
        elif not (path := self._folder / block_name(copy.key, item.index)).exists():
            box = copy.rechunking.block_box(item.index)
            if (values := self._from_files(copy, box)) is not None:
                with published(path) as draft:
                    rechunking.write_pieces(draft, values, box, copy.rechunking.region, set(copy.regions))
        return self._bad, self._warnings

    def _write_region(self, copy: ArrayCopy, item: CopyItem) -> None:
        array, steps = copy.array, copy.rechunking
        if not (shards := [(index, key) for index, key in item.shards if not staged_shard(self._folder / key)]):
            return  # an earlier attempt wrote them
        if steps.cuts is None:
            along = zip(*(chunk_box(index, array.shard, array.shape) for index, _ in shards), strict=True)
            box = tuple(slice(min(s.start for s in spans), max(s.stop for s in spans)) for spans in along)
            values = self._from_files(copy, box)
        else:
            box = chunk_box(item.index, steps.region, array.shape)
            blocks = [(self._folder / block_name(copy.key, at), steps.block_box(at)) for at in steps.blocks(box)]
            is_split = all(path.exists() for path, _ in blocks)  # or a bad file was met
            values = rechunking.gather(array, steps.region, item.index, blocks) if is_split else None
        if values is None:
            return
        for index, key in shards:
            with published(self._folder / key) as draft:
                names = rechunking.write_shard(draft, array, index, values, [span.start for span in box])
                write_marker(draft / SHARD_MARKER, files={name: _described(draft / name) for name in names})

    def _from_files(self, copy: ArrayCopy, box: Box) -> np.ndarray | None:
        """The values in a box, or None if one of its files is bad or has changed."""
        source = self._sources[copy.array.name]
        try:
            values = source.read(self._fetch, box)
        except UserError:
            self._note_changes()
            if not self._bad:
                raise
            return None
        self._note_changes()
        return None if self._bad else stored_values(values, source.meta, copy.array.dtype)

    def _note_changes(self) -> None:
        read = (self._inputs[at] for at in self._read)
        self._bad |= {file.key: CHANGED for file in read if has_changed(file, self._params.dataset)}

    def _fetch(self, number: int, variable: str, box: Box) -> Values:
        self._read.add(at := self._places[number])
        try:
            with collected_warnings() as warnings:
                values = self._files.read(at, variable, box)
        except BadFile as error:
            self._bad[self._inputs[at].key] = error.cause
            raise
        if warnings:
            self._warnings.setdefault(self._inputs[at].key, []).extend(warnings)
        return values


def _described(path: Path) -> list[Any]:
    content = path.read_bytes()
    return [len(content), stored_checksum(content)]


start = CombineWorker
