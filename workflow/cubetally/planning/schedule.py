"""The jobs of one run."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path

from cubetally.errors import UserError
from cubetally.ledger.jobs import Job, load_job, save_job
from cubetally.ledger.keys import key_of
from cubetally.ledger.places import Places
from cubetally.ledger.receipts import are_unchanged, read_receipt
from cubetally.planning.shares import Share, deal
from cubetally.planning.situation import Situation
from cubetally.storage import packing


class Schedule:
    def __init__(self, places: Places, situation: Situation, memory_mb: int) -> None:
        self.places, self.situation, self._memory_mb = places, situation, memory_mb
        self.jobs: dict[str, Job] = {}

    def deal(self, seconds: Sequence[float]) -> list[Share]:
        return deal(seconds, self.situation, self._memory_mb)

    def add(self, job: Job, name: str | None = None) -> str:
        job = replace(job, memory_mb=self._memory_mb)
        name = name or self._fresh_name(job)
        self.jobs[name] = job
        if self.situation.executes:
            save_job(self.places, name, job)
        return name

    def _fresh_name(self, job: Job) -> str:
        """One without a receipt, so that Snakemake will run the job, and all that comes after it."""
        content = packing.digest(job)
        names = (f"{job.stage}-{key_of(content, str(attempt))[:12]}" for attempt in count())
        return next(
            name for name in names if not (self.places.receipt(name).exists() or self.places.pack(name).exists())
        )

    def receipts(self, names: Iterable[str]) -> tuple[str, ...]:
        return tuple(self.places.relative(self.places.receipt(name)) for name in dict.fromkeys(names))

    def finished_job(self, receipt: Path, key: str) -> str | None:
        """The job that left this receipt, if it made what `key` names and its files are as it left them."""
        said = read_receipt(receipt)
        if self.situation.forced or said.get("key") != key or not are_unchanged(self.places, said["files"]):
            return None
        try:
            after = load_job(self.places, said["job"]).after
        except UserError:
            return None
        return said["job"] if all((self.places.output / path).exists() for path in after) else None
