"""What an output folder holds that nothing uses. Only what bears one of our own names is ever counted in."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cubetally.ledger import packs
from cubetally.ledger.catalog import Catalog
from cubetally.ledger.places import Places, names_in
from cubetally.ledger.receipts import read_receipt
from cubetally.ledger.usage import Usage
from cubetally.storage.atomic import published, remove
from cubetally.storage.manifest import MANIFEST

STORE = re.compile(r".*-[0-9a-f]{12}\.zarr")
JOB_LOG = re.compile(r"((?:convert|reduce|audit|listing)-[0-9a-f]{12})\.log")
TABLE_LOG = re.compile(r"(?:aggregate|figure)-(.+)\.log")

Index = dict[str, Any]


@dataclass(frozen=True)
class Leftovers:
    stores: list[Path]
    records: list[Path]  # manifests, receipts, logs and the like
    packs: dict[Path, tuple[Index, Index]]  # the parts to keep and those to drop
    is_unfinished: bool
    former_tables: list[Path]  # the user's to remove

    @property
    def parts(self) -> int:
        return sum(len(dropped) or not kept for kept, dropped in self.packs.values())

    def size(self) -> int:
        files = [*self.records, *(path for store in self.stores for path in store.rglob("*") if path.is_file())]
        files += [path for path, (kept, _) in self.packs.items() if not kept]
        entries = [packs.entry_of(plain) for kept, dropped in self.packs.values() if kept for plain in dropped.values()]
        return sum(path.lstat().st_size for path in files) + sum(e.length for each in entries for e in each.extents)

    def discard(self) -> None:
        """What frees space comes first, since the disk may be full."""
        for path in (*self.stores, *self.records, *(path for path, (kept, _) in self.packs.items() if not kept)):
            remove(path)
        for folder in {store.parent for store in self.stores}:
            with suppress(OSError):
                folder.rmdir()
        for path, (kept, _) in self.packs.items():
            if kept:
                _compact(path, kept)


def find_leftovers(places: Places, catalog: Catalog) -> Leftovers:
    usage = Usage(places, catalog)
    written = [folder / name for folder in (places.tables, places.figures) for name in names_in(folder)]
    return Leftovers(
        [store for store in sorted(places.stores.glob("*/*.zarr")) if _is_spare_store(store, usage)],
        list(_records(places, usage)),
        dict(_packs(places, usage)),
        bool(usage.unfinished),
        [path for path in written if path.stem not in usage.tables],
    )


def _is_spare_store(store: Path, usage: Usage) -> bool:
    if store in usage.stores or store.is_symlink() or not STORE.fullmatch(store.name):
        return False
    return (store / MANIFEST).exists() and store.resolve() not in usage.attachments


def _records(places: Places, usage: Usage) -> Iterator[Path]:
    for folder in (places.jobs, places.receipts, places.progress):
        yield from (folder / name for name in names_in(folder) if name not in usage.jobs)
    yield from (places.errors / name for name in names_in(places.errors))
    yield from (places.headers / name for name in names_in(places.headers) if name not in usage.datasets)
    yield from (places.results / name for name in names_in(places.results) if Path(name).stem not in usage.tables)
    for name in names_in(places.failures):
        failed = {failure["file"] for failure in read_receipt(places.failures / name).get("failures", ())}
        if name not in usage.jobs and not failed & usage.files:
            yield places.failures / name
    for name in names_in(places.logs):
        job, table = JOB_LOG.fullmatch(name), TABLE_LOG.fullmatch(name)
        if (job and job[1] not in usage.jobs) or (table and table[1] not in usage.tables):
            yield places.logs / name


def _packs(places: Places, usage: Usage) -> Iterator[tuple[Path, tuple[Index, Index]]]:
    for job in names_in(places.packs):
        if job not in usage.unfinished:
            dropped = packs.read_index(places.pack(job))
            kept = {key: dropped.pop(key) for key in list(dropped) if key in usage.parts.get(job, ())}
            if dropped or not kept:
                yield places.pack(job), (kept, dropped)


def _compact(path: Path, kept: Index) -> None:
    """The pack keeps its name, which manifests refer to. So do the checksums, so that damage is still noticed."""

    def copied(extent: packs.Extent) -> packs.Extent:
        return extent._replace(offset=packs.append(draft, [packs.read_extent(path, extent)]).offset)

    with published(path) as draft:
        packs.start_pack(draft)
        entries = {key: packs.entry_of(plain) for key, plain in kept.items()}
        packs.finish_pack(draft, {key: e._replace(extents=list(map(copied, e.extents))) for key, e in entries.items()})
