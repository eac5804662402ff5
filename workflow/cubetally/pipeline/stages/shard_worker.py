"""The child process of a reduce job that makes shards of a cube."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from cubetally.engine.cubes.regions import RegionReducer
from cubetally.pipeline.cache.keys import partial_key
from cubetally.pipeline.cache.manifests import FilePass, ShardItem, ShardParams
from cubetally.pipeline.cache.markers import CHANGED
from cubetally.pipeline.stages.convert import has_changed
from cubetally.pipeline.stages.reduce_worker import Causes, Entries, ReduceWorker
from cubetally.query.binding import BoundQuery
from cubetally.system import serialization
from cubetally.tables.shards import write_shard
from cubetally.tables.stored import shard_folder


class ShardWorker(ReduceWorker):
    """Makes one shard after another. Bad files and damaged stores are dealt with as in any reduce job."""

    def __init__(self, context: dict[str, Any]) -> None:
        params: ShardParams = serialization.loads(context["params"])
        super().__init__(context | {"params": serialization.dumps(params.common), "draft": ""})
        (self._table,) = params.common.tables.values()
        self._last = params.last
        self._passes = {at: FilePass.from_plain(plain, params.common) for at, plain in params.passes.items()}
        self._files = {file.key: file for each in self._passes.values() for file in (*each.files, *each.neighbours)}
        self._stores = {file.path: self._location(file) for file in self._files.values()}
        self._reducer = RegionReducer(self._table, params.cube, self._bound, self._memory_mb, self._threads)
        self._shard = ShardItem("", ())

    def __call__(self, item: ShardItem) -> Entries | Causes:  # type: ignore[override]
        self._shard = item
        passes = [self._passes[at] for at in sorted({at for _, own in item.regions for at in own})]
        files = {file.key: file for each in passes for file in (*each.files, *each.neighbours)}
        outcome = self._attempt(FilePass(tuple(files.values()), (), {}))
        if outcome == {} and item.key != self._last:  # the fingerprint of a store takes longer than a shard
            return outcome
        return [[key, CHANGED] for key, file in self._files.items() if has_changed(file, self._dataset)] or outcome

    def _reduce(self, file_pass: FilePass) -> Entries:
        name, shard = self._table.name, self._shard
        path = shard_folder(self._paths.stored_table(name)) / partial_key(shard.key, self._attached[name])
        try:
            write_shard(path, (self._reducer.reduce(index, tasks) for index, tasks in shard.regions))
        except BaseException:
            self._reducer.close()  # a damaged store may be written anew
            raise
        return {}

    @contextmanager
    def _bound(self, at: int) -> Iterator[list[BoundQuery]]:
        files, (planned,) = self._passes[at].files, self._passes[at].partials
        with self._open([file.path for file in files], files[0].labels) as ds:
            yield self._queries(ds, files[0].labels, planned)


start = ShardWorker
