"""The directives of a rule whose jobs the plan describes."""

from collections.abc import Callable
from math import ceil
from typing import Any

from cubetally.driver.run import Run
from cubetally.ledger.jobs import Job
from cubetally.ledger.keys import RECORD

SPARE_MINUTES = 10
SLOWNESS = 5  # a busy node with a network file system, against the estimate


class Step:
    def __init__(self, run: Run, name_of: Callable[[Any], str]) -> None:
        self._run, self._name_of = run, name_of

    def _job(self, wildcards: Any) -> Job:
        return self._run.job(self._name_of(wildcards))

    def name(self, wildcards: Any, output: Any) -> str:
        """Taking `output` tells Snakemake that a change here is no reason to run again: the inputs give that."""
        return self._name_of(wildcards)

    def after(self, wildcards: Any) -> list[str]:
        return [str(self._run.places.output / path) for path in self._job(wildcards).after]

    def threads(self, wildcards: Any) -> int:
        return self._job(wildcards).threads

    def mem_mb(self, wildcards: Any, attempt: int) -> int:
        return memory_request(self._run, attempt)

    def runtime(self, wildcards: Any, attempt: int) -> int:
        job = self._job(wildcards)
        return (SPARE_MINUTES + ceil(SLOWNESS * job.seconds / job.threads / 60)) * 2 ** (attempt - 1)


class ReceiptStep(Step):
    """Its jobs keep their results under keys, and declare only a receipt: Snakemake deletes what a job declares."""

    def __init__(self, run: Run, stage: str) -> None:
        super().__init__(run, lambda wildcards: f"{stage}-{wildcards.job}")
        self.receipt = str(run.places.receipt(f"{stage}-{{job,[0-9a-f]+}}"))
        self.log = str(run.places.logs / f"{stage}-{{job}}.log")


class TableStep(Step):
    def __init__(self, run: Run, table: str) -> None:
        super().__init__(run, lambda _wildcards: run.maker(table))
        self.log = str(run.places.logs / f"aggregate-{table}.log")


class RecordStep(Step):
    def __init__(self, run: Run) -> None:
        super().__init__(run, lambda _wildcards: run.maker(RECORD))
        self.log = str(run.places.logs / "record.log")


def memory_request(run: Run, attempt: int) -> int:
    return run.settings.memory_mb * 2 ** (attempt - 1)
