"""The directives of a rule whose jobs the plan describes."""

from collections.abc import Callable
from math import ceil
from typing import Any

from cubetally.pipeline.cache.jobs import Job
from cubetally.pipeline.cache.keys import RECORD
from cubetally.pipeline.driver.run import Run
from cubetally.pipeline.planning.batches import LAUNCHERS_MB

SPARE_MINUTES = 10
SLOWNESS = 5  # a busy node with a network file system, against the estimate
MEMORY_GROWTH = 1.5  # for each retry. Jobs stream, so they overshoot by little, and no node may have twice as much
TRIVIAL_SECONDS = 10  # less than a job takes to get through a queue


class Step:
    def __init__(self, run: Run, name_of: Callable[[Any], str]) -> None:
        self._run, self._name_of = run, name_of

    def _job(self, wildcards: Any) -> Job:
        return self._run.job(self._name_of(wildcards))

    def name(self, wildcards: Any, output: Any) -> str:
        """Taking `output` tells Snakemake that a change here is no reason to run again: the inputs give that."""
        return self._name_of(wildcards)

    def after(self, wildcards: Any) -> list[str]:
        return [str(self._run.paths.output / path) for path in self._job(wildcards).after]

    def threads(self, wildcards: Any) -> int:
        return self._job(wildcards).threads

    def mem_mb(self, wildcards: Any, attempt: int) -> int:
        launchers = 0 if self._run.workflow.local_exec and self._run.workflow.is_main_process else LAUNCHERS_MB
        return round(self._run.settings.memory_mb * MEMORY_GROWTH ** (attempt - 1)) + launchers

    def runtime(self, wildcards: Any, attempt: int) -> int:
        job = self._job(wildcards)
        return (SPARE_MINUTES + ceil(SLOWNESS * job.seconds / job.threads / 60)) * 2 ** (attempt - 1)


class MarkerStep(Step):
    """Its jobs keep their results under keys, and declare only a receipt: Snakemake deletes what a job declares."""

    def __init__(self, run: Run, stage: str) -> None:
        super().__init__(run, lambda wildcards: f"{stage}-{wildcards.job}")
        self.marker = str(run.paths.marker(f"{stage}-{{job,[0-9a-f]+}}"))
        self.log = str(run.paths.logs / f"{stage}-{{job}}.log")


class TableStep(Step):
    def __init__(self, run: Run, table: str) -> None:
        super().__init__(run, lambda _wildcards: run.maker(table))
        self.log = str(run.paths.logs / f"aggregate-{table}.log")
        self._marker = str(run.paths.table_marker(table))

    def after(self, wildcards: Any) -> list[str]:
        """Also keeps a small table off the cluster. `localrule:` is read before the plan knows the table's size."""
        workflow = self._run.workflow
        if not workflow.local_exec and workflow.is_main_process and self._job(wildcards).seconds < TRIVIAL_SECONDS:
            workflow.localrules(*(rule.name for rule in workflow.rules if self._marker in rule.output))
        return super().after(wildcards)


class RecordStep(Step):
    def __init__(self, run: Run) -> None:
        super().__init__(run, lambda _wildcards: run.maker(RECORD))
        self.log = str(run.paths.logs / "record.log")
