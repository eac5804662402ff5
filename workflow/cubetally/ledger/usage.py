"""What the tables of an output folder rest on, and what a run that did not finish will pick up again."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from cubetally.errors import UserError
from cubetally.ledger.catalog import Catalog
from cubetally.ledger.jobs import Job, load_job
from cubetally.ledger.keys import part_key
from cubetally.ledger.orders import AggregateOrder, RecordOrder
from cubetally.ledger.packs import packs_by_key
from cubetally.ledger.places import Places, names_in
from cubetally.ledger.receipts import read_receipt
from cubetally.storage import packing

CONVERTING = ("convert", "audit", "listing")  # the stages of the `zarr` target, which ends with the catalog


class Usage:
    def __init__(self, places: Places, catalog: Catalog) -> None:
        self._places = places
        self.tables = set(catalog.config["tables"])
        self.datasets = set(catalog.datasets)
        self.stores = {file.store for files in catalog.datasets.values() for file in files if not file.skipped}
        self.files: set[str] = set()  # keys
        self.attachments: set[Path] = set()
        self.parts: dict[str, set[str]] = {}  # keys, by pack
        self.jobs: dict[str, Job] = {}
        self.unfinished = set(filter(self._is_after_last_run, names_in(places.jobs)))

        self._follow([*self.unfinished, *self._maker(places.record)])
        records = [packing.loads(job.order) for job in self.jobs.values() if job.stage in ("record", "listing")]
        for order in records:
            self._keep_inputs(order, catalog.working_directory)
        self._follow(job for table in self.tables for job in self._maker(places.table_receipt(table)))
        for job in self.jobs.values():
            if job.stage == "aggregate":
                self._keep_parts(packing.loads(job.order))
        packs = packs_by_key(places)
        for key in {key for order in records for key in order.rollups} & packs.keys():
            self.parts.setdefault(packs[key], set()).add(key)

    def _is_after_last_run(self, job: str) -> bool:
        end = self._places.catalog if job.startswith(CONVERTING) else self._places.record
        return not end.exists() or self._places.job(job).stat().st_mtime_ns > end.stat().st_mtime_ns

    def _maker(self, receipt: Path) -> list[str]:
        """The job that left a receipt. Without its manifest, what it used could not be told from what it did not."""
        if not (job := read_receipt(receipt).get("job")):
            return []
        try:
            load_job(self._places, job)
        except UserError:
            raise UserError(
                f"{self._places.job(job)} is gone or damaged, so it is not known what the tables use. "
                "Run the workflow once more, then clean."
            ) from None
        return [job]

    def _follow(self, names: Iterable[str]) -> None:
        """Snakemake walks from each table back through all the jobs that came before it, and needs their manifests."""
        pending = list(names)
        while pending:
            if (name := pending.pop()) in self.jobs:
                continue
            with suppress(UserError):
                self.jobs[name] = job = load_job(self._places, name)
                before = (self._places.output / path for path in job.after)
                pending += [path.name for path in before if path.parent == self._places.receipts]

    def _keep_inputs(self, order: RecordOrder, working_directory: Path) -> None:
        self.tables.update(order.tables or ())
        self.attachments.update((working_directory / path).resolve() for path in order.attachments)
        for listed in order.datasets:
            self.datasets.add(listed.scope.dataset)
            self.files.update(file.key for file in listed.files)
            kept = (file.store for file in listed.files if file.key not in listed.skipped)
            self.stores.update(self._places.output / store for store in kept if store)

    def _keep_parts(self, order: AggregateOrder) -> None:
        needed = [read_receipt(self._places.table_receipt(table)).get("key", "") for table in order.needs]
        for part in order.parts:
            self.parts.setdefault(part.pack, set()).add(part_key(part.key, needed))
