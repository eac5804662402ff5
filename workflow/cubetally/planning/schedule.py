"""The jobs of one run."""

from itertools import count

from cubetally.ledger.jobs import Job, save_job
from cubetally.ledger.keys import key_of
from cubetally.ledger.places import Places
from cubetally.planning.situation import Situation
from cubetally.storage import packing


class Schedule:
    def __init__(self, places: Places, situation: Situation) -> None:
        self._places, self._situation = places, situation
        self.jobs: dict[str, Job] = {}

    def add(self, job: Job) -> str:
        """The job's name. It has no receipt yet, so Snakemake will run it, and all that comes after it."""
        content = packing.digest(job)
        for attempt in count():
            name = f"{job.stage}-{key_of(content, str(attempt))[:12]}"
            if not self._places.receipt(name).exists() and not self._places.pack(name).exists():
                break
        self.jobs[name] = job
        if self._situation.executes:
            save_job(self._places, name, job)
        return name

    def receipts(self, names: list[str]) -> tuple[str, ...]:
        return tuple(self._places.relative(self._places.receipt(name)) for name in dict.fromkeys(names))
