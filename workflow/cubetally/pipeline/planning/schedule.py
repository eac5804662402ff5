"""The jobs of one run."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path

from cubetally.errors import UserError
from cubetally.pipeline.cache.jobs import Job, load_job, save_job
from cubetally.pipeline.cache.keys import key_of
from cubetally.pipeline.cache.markers import are_unchanged, read_marker
from cubetally.pipeline.options import RunOptions
from cubetally.pipeline.paths import OutputPaths
from cubetally.pipeline.planning.batches import Batch, deal
from cubetally.system import serialization


class Schedule:
    def __init__(self, paths: OutputPaths, options: RunOptions, memory_mb: int) -> None:
        self.paths, self.options, self._memory_mb = paths, options, memory_mb
        self.jobs: dict[str, Job] = {}

    def deal(self, seconds: Sequence[float]) -> list[Batch]:
        return deal(seconds, self.options, self._memory_mb)

    def add(self, job: Job, name: str | None = None) -> str:
        job = replace(job, memory_mb=self._memory_mb)
        name = name or self._fresh_name(job)
        self.jobs[name] = job
        if self.options.executes:
            save_job(self.paths, name, job)
        return name

    def _fresh_name(self, job: Job) -> str:
        """One without a receipt, so that Snakemake will run the job, and all that comes after it."""
        content = serialization.digest(job)
        names = (f"{job.stage}-{key_of(content, str(attempt))[:12]}" for attempt in count())
        return next(name for name in names if not (self.paths.marker(name).exists() or self.paths.pack(name).exists()))

    def markers(self, names: Iterable[str]) -> tuple[str, ...]:
        return tuple(self.paths.relative(self.paths.marker(name)) for name in dict.fromkeys(names))

    def finished_job(self, marker: Path, key: str) -> str | None:
        """The job that left this receipt, if it made what `key` names and its files are as it left them."""
        said = read_marker(marker)
        if self.options.forced or said.get("key") != key or not are_unchanged(self.paths, said["files"]):
            return None
        try:
            after = load_job(self.paths, said["job"]).after
        except UserError:
            return None
        return said["job"] if all((self.paths.output / path).exists() for path in after) else None
