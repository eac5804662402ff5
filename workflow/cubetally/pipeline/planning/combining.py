"""Plans the jobs that write a dataset's combined store. A shard's key holds its own cells and files alone."""

from collections.abc import Mapping, Sequence
from functools import cache
from itertools import product
from math import prod

from cubetally.combined.dataset import CombinedDataset
from cubetally.combined.inputs import dataset_inputs
from cubetally.combined.rechunking import most_bytes, plan_rechunking
from cubetally.combined.store_array import StoreArray
from cubetally.combined.virtual_array import VirtualArray
from cubetally.combined.zarr_layout import StoreLayout, lay_out
from cubetally.config.specs import DatasetSpec
from cubetally.dataset.archive import ArchiveFile
from cubetally.dataset.header import Header
from cubetally.errors import UserError
from cubetally.io.source import Box, Shape, chunk_box, counts, lengths
from cubetally.pipeline.cache.keys import key_of
from cubetally.pipeline.cache.manifests import FailureScope, InputFile, Job
from cubetally.pipeline.combined_store import (
    ArrayCopy,
    CopyItem,
    CopyParams,
    PublishParams,
    block_name,
    collected_warnings,
    combined_origin,
    kept_shards,
    staged_shard,
)
from cubetally.pipeline.planning.jobs import SECONDS_PER_FILE
from cubetally.pipeline.planning.schedule import Schedule
from cubetally.pipeline.versions import arithmetic_version
from cubetally.system import serialization
from cubetally.system.atomic import remove

COPIED_PER_SECOND = 150e6  # decoded bytes, in either pass


class StorePlanner:
    """Schedules what one dataset's combined store lacks."""

    def __init__(
        self, spec: DatasetSpec, scope: FailureScope, files: Sequence[InputFile], schedule: Schedule, memory_mb: int
    ) -> None:
        self._spec, self._scope, self._files, self._schedule, self._memory_mb = spec, scope, files, schedule, memory_mb
        self._folder = schedule.paths.combining(spec.name)
        self._sources: dict[str, VirtualArray] = {}
        self._copies: dict[str, ArrayCopy] = {}

    def plan(self, headers: Mapping[str, Header], conversions: Sequence[str], is_forced: bool) -> str:
        """Returns the name of the last job. That also waits for `conversions`, which may find a file bad."""
        if is_forced and self._schedule.options.executes:
            remove(self._folder)
        with collected_warnings() as warnings:
            layout = self._lay_out(headers)
        kept = {} if is_forced else kept_shards(self._schedule.paths.combined_store(self._spec.name))
        keys: list[str] = []
        blocks: list[CopyItem] = []
        regions: list[CopyItem] = []
        for array, source in layout.arrays:
            shards = self._shard_keys(array, source)
            keys += shards.values()
            missing = {at: key for at, key in shards.items() if key not in kept}
            regions += (own := self._regions(array, source, missing, key_of(*shards.values())))
            blocks += self._blocks(self._copies[array.name], own)
        splitting = self._add_jobs(blocks, [])
        writing = self._add_jobs(regions, splitting)
        origin = combined_origin(self._spec, self._files)
        params = PublishParams(
            self._spec, self._scope, tuple(self._files), origin, layout.files, tuple(keys), tuple(warnings)
        )
        after = self._schedule.markers([*writing, *conversions])
        return self._schedule.add(
            Job("combine", serialization.dumps(params), after=after, seconds=len(keys) * SECONDS_PER_FILE)
        )

    def _lay_out(self, headers: Mapping[str, Header]) -> StoreLayout:
        listed = [ArchiveFile(file.path, file.labels, headers[file.key]) for file in self._files]
        inputs = dataset_inputs(self._spec, listed)
        try:
            return lay_out(CombinedDataset(inputs, None, None), self._spec.store, most_bytes(self._memory_mb))
        except UserError as error:
            if str(error).startswith("datasets."):
                raise
            raise UserError(
                f"datasets.{self._spec.name}.zarr.combine: the store holds what `open_dataset` gives of all the files, "
                f"and that fails. Narrow `files` or leave out `combine`, unless this says how to mend it:\n{error}"
            ) from None
        finally:
            inputs.files.close()

    def _shard_keys(self, array: StoreArray, source: VirtualArray) -> dict[Shape, str]:
        spans = {id(span): span for fragment in source.fragments for span in fragment.spans}
        span_key = cache(lambda identity: serialization.digest(spans[identity]))
        by_reach: dict[tuple[range, ...], list[str]] = {}  # the fragments' keys, by the shards that they may touch
        for fragment in source.fragments:
            ends = zip(fragment.spans, array.shard, strict=True)
            reach = tuple(range(span.targets[0] // length, span.targets[-1] // length + 1) for span, length in ends)
            place = serialization.digest(fragment.variable, fragment.dims, fragment.masks)
            key = key_of(self._files[fragment.file].key, place, *(span_key(id(span)) for span in fragment.spans))
            by_reach.setdefault(reach, []).append(key)
        held: dict[Shape, list[str]] = {at: [] for at in product(*map(range, counts(array.shape, array.shard)))}
        for reach, keys in by_reach.items():
            joined = key_of(*keys)
            for index in product(*reach):
                held[index].append(joined)
        layout = (array.name, array.type, array.chunks, array.per_shard, array.format)
        common = serialization.digest(arithmetic_version(), self._spec.reading, self._spec.overlap, layout)
        return {at: key_of(common, repr(chunk_box(at, array.shard, array.shape)), *own) for at, own in held.items()}

    def _regions(self, array: StoreArray, source: VirtualArray, missing: dict[Shape, str], key: str) -> list[CopyItem]:
        """Plans the copy of an array, and returns the regions that hold the missing shards."""
        rechunking = plan_rechunking(source, array, self._memory_mb)
        per_region = counts(rechunking.region, array.shard)
        regions: dict[Shape, list[tuple[Shape, str]]] = {}
        for shard in missing.items():
            index = tuple(at // count for at, count in zip(shard[0], per_region, strict=True))
            regions.setdefault(index, []).append(shard)
        self._sources[array.name] = source
        key = serialization.digest(key, rechunking, list(regions))
        self._copies[array.name] = ArrayCopy(array, rechunking, [], tuple(regions), key)
        # Only now are an interrupted run's shards left out, so that the key, and so its blocks, still hold.
        items = (CopyItem(array.name, index, tuple(shards)) for index, shards in regions.items())
        return [item for item in items if not all(staged_shard(self._folder / name) for _, name in item.shards)]

    def _blocks(self, copy: ArrayCopy, regions: list[CopyItem]) -> list[CopyItem]:
        """The blocks that must yet be split for these regions."""
        if copy.rechunking.cuts is None:
            return []
        needed = sorted({index for region in regions for index in copy.rechunking.blocks(self._box(region))})
        return [
            CopyItem(copy.array.name, at) for at in needed if not (self._folder / block_name(copy.key, at)).exists()
        ]

    def _box(self, item: CopyItem) -> Box:
        copy = self._copies[item.array]
        if item.shards:
            return chunk_box(item.index, copy.rechunking.region, copy.array.shape)
        return copy.rechunking.block_box(item.index)

    def _reads(self, item: CopyItem) -> bool:
        """Whether an item reads the input files, and not pieces."""
        return not item.shards or self._copies[item.array].rechunking.cuts is None

    def _add_jobs(self, items: list[CopyItem], after: list[str]) -> list[str]:
        sizes = [prod(lengths(self._box(item))) * self._copies[item.array].array.dtype.itemsize for item in items]
        decoded = sum(prod(copy.array.shape) * copy.array.dtype.itemsize for copy in self._copies.values())
        on_disk, names = sum(file.size for file in self._files) / decoded, []
        for batch in self._schedule.divide([SECONDS_PER_FILE + size / COPIED_PER_SECOND for size in sizes]):
            own = [items[at] for at in batch.items]
            job = Job(
                "combine",
                serialization.dumps(self._params(own)),
                tuple(map(serialization.dumps, own)),
                self._schedule.markers(after),
                seconds=batch.seconds,
                sizes=tuple(int(sizes[at] * on_disk) if self._reads(items[at]) else 0 for at in batch.items),
            )
            names.append(self._schedule.add(job))
        return names

    def _params(self, items: list[CopyItem]) -> CopyParams:
        """The params of a job, with only the fragments and files that its items read."""
        near: dict[str, set[int]] = {item.array: set() for item in items}
        for item in items:
            if self._reads(item):
                near[item.array].update(self._sources[item.array].near(self._box(item)))
        files: dict[int, InputFile] = {}
        arrays = {}
        for name, places in near.items():
            source, copy = self._sources[name], self._copies[name]
            fragments = [source.fragments[at] for at in sorted(places)]
            files |= {fragment.file: self._files[fragment.file] for fragment in fragments}
            arrays[name] = ArrayCopy(
                copy.array, copy.rechunking, source.only(fragments).to_plain(), copy.regions, copy.key
            )
        return CopyParams(self._spec, files, arrays)
