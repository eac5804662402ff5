"""Finds what an output folder holds that nothing uses. Only files with one of our own names are considered."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cubetally.errors import UserError
from cubetally.io.zarr.store_manifest import MANIFEST, edited_files
from cubetally.pipeline import ownership
from cubetally.pipeline.cache import packs
from cubetally.pipeline.cache.keys import partial_key
from cubetally.pipeline.cache.manifests import AggregateParams, Job, RecordParams, load_job
from cubetally.pipeline.cache.markers import read_marker
from cubetally.pipeline.cache.packs import packs_by_key
from cubetally.pipeline.catalog import Catalog
from cubetally.pipeline.paths import OutputPaths, names_in
from cubetally.system import serialization
from cubetally.system.atomic import published, remove

CONVERTING = ("convert", "combine", "audit", "listing")  # the stages of the `zarr` target, which ends with the catalog
JOB_LOG = re.compile(r"((?:convert|combine|reduce|audit|listing)-[0-9a-f]{12})\.log")
TABLE_LOG = re.compile(r"(?:aggregate|figure)-(.+)\.log")


class CacheUsage:
    """The stores, partials and manifests that the last finished run, or a later unfinished one, uses."""

    def __init__(self, paths: OutputPaths, catalog: Catalog) -> None:
        self._paths = paths
        self.tables = set(catalog.config["tables"])
        self.datasets = set(catalog.datasets)
        self.stores = {file.store for files in catalog.datasets.values() for file in files if not file.skipped}
        self.stores |= {paths.combined_store(name) for name in catalog.combined}
        self.files: set[str] = set()  # keys
        self.attachments: set[Path] = set()
        self.partials: dict[str, set[str]] = {}  # keys, by pack
        self.jobs: dict[str, Job] = {}
        self.unfinished = set(filter(self._is_after_last_run, names_in(paths.jobs)))

        self._follow([*self.unfinished, *self._job_of(paths.record)])
        records = [serialization.loads(job.params) for job in self.jobs.values() if job.stage in ("record", "listing")]
        for params in records:
            self._keep_inputs(params, catalog.working_directory)
        self._follow(job for table in self.tables for job in self._job_of(paths.table_marker(table)))
        for job in self.jobs.values():
            if job.stage == "aggregate":
                self._keep_partials(serialization.loads(job.params))
        packs = packs_by_key(paths)
        for key in {key for params in records for key in params.rollups} & packs.keys():
            self.partials.setdefault(packs[key], set()).add(key)

    def _is_after_last_run(self, job: str) -> bool:
        end = self._paths.catalog if job.startswith(CONVERTING) else self._paths.record
        return not end.exists() or self._paths.job(job).stat().st_mtime_ns > end.stat().st_mtime_ns

    def _job_of(self, marker: Path) -> list[str]:
        """The job that left a marker, if any. Its manifest must exist, for that says what the job used."""
        if not (job := read_marker(marker).get("job")):
            return []
        try:
            load_job(self._paths, job)
        except UserError:
            raise UserError(
                f"{self._paths.job(job)} is gone or damaged, so it is not known what the tables use. "
                "Run the workflow once more, then clean."
            ) from None
        return [job]

    def _follow(self, names: Iterable[str]) -> None:
        """Keeps these jobs and all before them: Snakemake needs their manifests to build its DAG."""
        pending = list(names)
        while pending:
            if (name := pending.pop()) in self.jobs:
                continue
            with suppress(UserError):
                self.jobs[name] = job = load_job(self._paths, name)
                before = (self._paths.output / path for path in job.after)
                pending += [path.name for path in before if path.parent == self._paths.markers]

    def _keep_inputs(self, params: RecordParams, working_directory: Path) -> None:
        self.tables.update(params.tables or ())
        self.attachments.update((working_directory / path).resolve() for path in params.attachments)
        for listed in params.datasets:
            self.datasets.add(listed.scope.dataset)
            if listed.spec.store.combine:
                self.stores.add(self._paths.combined_store(listed.spec.name))
            self.files.update(file.key for file in listed.files)
            kept = (file.store for file in listed.files if file.key not in listed.skipped)
            self.stores.update(self._paths.output / store for store in kept if store)

    def _keep_partials(self, params: AggregateParams) -> None:
        needed = [read_marker(self._paths.table_marker(table)).get("key", "") for table in params.needs]
        for partial in params.partials:
            self.partials.setdefault(partial.pack, set()).add(partial_key(partial.key, needed))


Index = dict[str, Any]


@dataclass(frozen=True)
class Leftovers:
    """What `cubetally clean` removes."""

    stores: list[Path]
    records: list[Path]  # manifests, markers, logs and the like
    packs: dict[Path, tuple[Index, Index]]  # the partials to keep and those to drop
    is_unfinished: bool
    former_tables: list[Path]  # the user's to remove

    @property
    def partials(self) -> int:
        """How many partials would be removed."""
        return sum(len(dropped) or not kept for kept, dropped in self.packs.values())

    def size(self) -> int:
        """The bytes that would be freed."""
        inner = (path for folder in (*self.stores, *self.records) for path in folder.rglob("*") if path.is_file())
        files = [*self.records, *inner]
        files += [path for path, (kept, _) in self.packs.items() if not kept]
        entries = [packs.entry_of(plain) for kept, dropped in self.packs.values() if kept for plain in dropped.values()]
        return sum(path.lstat().st_size for path in files) + sum(e.length for each in entries for e in each.extents)

    def discard(self) -> None:
        """Removes the leftovers. What frees space comes first, since the disk may be full."""
        for path in (*self.stores, *self.records, *(path for path, (kept, _) in self.packs.items() if not kept)):
            remove(path)
        for folder in {store.parent for store in self.stores}:
            with suppress(OSError):
                folder.rmdir()
        for path, (kept, _) in self.packs.items():
            if kept:
                _compact(path, kept)


def find_leftovers(paths: OutputPaths, catalog: Catalog) -> Leftovers:
    """All that the catalog's run and later ones do not use."""
    usage = CacheUsage(paths, catalog)
    converted = (store for store in paths.stores.glob("*/*.zarr") if ownership.CONVERTED_STORE.fullmatch(store.name))
    return Leftovers(
        [store for store in (*sorted(converted), *ownership.combined_stores(paths)) if _is_spare_store(store, usage)],
        list(_records(paths, usage)),
        dict(_packs(paths, usage)),
        bool(usage.unfinished),
        [path for path in ownership.written(paths) if path.stem not in usage.tables],
    )


def _is_spare_store(store: Path, usage: CacheUsage) -> bool:
    if store in usage.stores or store.is_symlink():
        return False
    is_ours = (store / MANIFEST).exists() and not ownership.added_files(store) and not edited_files(store)
    return is_ours and store.resolve() not in usage.attachments


def _records(paths: OutputPaths, usage: CacheUsage) -> Iterator[Path]:
    for folder in (paths.jobs, paths.markers, paths.progress):
        yield from (folder / name for name in names_in(folder) if name not in usage.jobs)
    yield from (folder / name for folder in (paths.errors, paths.shares) for name in names_in(folder))
    yield from (paths.headers / name for name in names_in(paths.headers) if name not in usage.datasets)
    yield from (paths.results / name for name in names_in(paths.results) if Path(name).stem not in usage.tables)
    if not any(job.startswith("combine") for job in usage.unfinished):
        yield from sorted(paths.hidden.glob(paths.combining("*").name))
    for name in names_in(paths.failures):
        failed = {failure["file"] for failure in read_marker(paths.failures / name).get("failures", ())}
        if name not in usage.jobs and not failed & usage.files:
            yield paths.failures / name
    for name in names_in(paths.logs):
        job, table = JOB_LOG.fullmatch(name), TABLE_LOG.fullmatch(name)
        is_spare = (job and job[1] not in usage.jobs) or (table and table[1] not in usage.tables)
        if is_spare and ownership.owner(paths, paths.logs / name) is ownership.Owner.CUBETALLY:
            yield paths.logs / name


def _packs(paths: OutputPaths, usage: CacheUsage) -> Iterator[tuple[Path, tuple[Index, Index]]]:
    for job in names_in(paths.packs):
        if job not in usage.unfinished:
            dropped = packs.read_index(paths.pack(job))
            kept = {key: dropped.pop(key) for key in list(dropped) if key in usage.partials.get(job, ())}
            if dropped or not kept:
                yield paths.pack(job), (kept, dropped)


def _compact(path: Path, kept: Index) -> None:
    """Rewrites a pack with fewer entries. It keeps its name, which manifests hold, and its checksums."""

    def copied(extent: packs.Extent) -> packs.Extent:
        return extent._replace(offset=packs.append(draft, [packs.read_extent(path, extent)]).offset)

    with published(path) as draft:
        packs.start_pack(draft)
        entries = {key: packs.entry_of(plain) for key, plain in kept.items()}
        packs.finish_pack(draft, {key: e._replace(extents=list(map(copied, e.extents))) for key, e in entries.items()})
