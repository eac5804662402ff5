"""A job as its own process sees it."""

import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from cubetally.ledger.jobs import Job
from cubetally.ledger.places import Places
from cubetally.processes.isolation import isolated
from cubetally.storage import packing
from cubetally.storage.atomic import require_permit

PROGRESS_SECONDS = 1.0


@dataclass(frozen=True)
class Running:
    places: Places
    name: str
    job: Job
    threads: int

    def order(self) -> Any:
        return packing.loads(self.job.order)

    def results(self, worker: str, **more: Any) -> Iterator[Any]:
        """The result of each item, from a child process. The number done is left for the main process to show."""
        context = {"output": str(self.places.output), "threads": self.threads, "memory_mb": self.job.memory_mb}
        packed = packing.dumps({**context, "order": self.job.order, **more})
        shown = time.monotonic()
        for done, result in enumerate(isolated(worker, packed, self.job.items), 1):
            yield result
            if time.monotonic() - shown > PROGRESS_SECONDS:
                shown = time.monotonic()
                require_permit()
                with suppress(OSError):
                    self.places.progress.mkdir(exist_ok=True)
                    (self.places.progress / self.name).write_text(str(done))
