"""A job as its own process sees it."""

import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from cubetally.pipeline.cache.jobs import Job
from cubetally.pipeline.paths import OutputPaths
from cubetally.system import serialization
from cubetally.system.atomic import require_permit
from cubetally.system.isolation import isolated

PROGRESS_SECONDS = 1.0


@dataclass(frozen=True)
class Running:
    paths: OutputPaths
    name: str
    job: Job
    threads: int

    def order(self) -> Any:
        return serialization.loads(self.job.order)

    def results(self, worker: str, **more: Any) -> Iterator[Any]:
        """The result of each item, from a child process. The number done is left for the main process to show."""
        context = {"output": str(self.paths.output), "threads": self.threads, "memory_mb": self.job.memory_mb}
        packed = serialization.dumps({**context, "order": self.job.order, **more})
        shown = time.monotonic()
        for done, result in enumerate(isolated(worker, packed, self.job.items), 1):
            yield result
            if time.monotonic() - shown > PROGRESS_SECONDS:
                shown = time.monotonic()
                require_permit()
                with suppress(OSError):
                    self.paths.progress.mkdir(exist_ok=True)
                    (self.paths.progress / self.name).write_text(str(done))
