"""Says now and then how far a long run has come, in plain lines that suit a log file as well."""

import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass

from cubetally.driver import console
from cubetally.ledger.jobs import Job
from cubetally.ledger.places import Places, names_in
from cubetally.planning.forecast import in_bytes, in_time

FIRST_SECONDS = 10.0
LONGEST_SECONDS = 60.0
VERBS = {"convert": "converted", "reduce": "reduced"}


@dataclass
class Tally:
    files: float = 0
    size: int = 0
    seconds: float = 0  # estimated

    def add(self, job: Job, items: int) -> None:
        self.files += sum(job.files[:items])
        self.size += sum(job.sizes[:items])
        self.seconds += job.seconds * (sum(job.sizes[:items]) + items) / (sum(job.sizes) + len(job.sizes))


def show_progress(places: Places, jobs: Mapping[str, Job]) -> None:
    reading = {name: job for name, job in jobs.items() if job.stage in VERBS}

    def keep_showing() -> None:
        started, pause = time.monotonic(), FIRST_SECONDS
        while True:
            time.sleep(pause)
            if (line := progress_line(places, reading, time.monotonic() - started)) is None:
                return
            console.say(line)
            pause = min(pause * 1.2, LONGEST_SECONDS)

    threading.Thread(target=keep_showing, daemon=True).start()


def progress_line(places: Places, jobs: Mapping[str, Job], elapsed: float) -> str | None:
    """None once all is read."""
    finished, begun = set(names_in(places.receipts)), set(names_in(places.progress))
    if finished.issuperset(jobs):
        return None
    done, total = {stage: Tally() for stage in VERBS}, {stage: Tally() for stage in VERBS}
    for name, job in jobs.items():
        total[job.stage].add(job, len(job.sizes))
        done[job.stage].add(job, len(job.sizes) if name in finished else _noted(places, name) if name in begun else 0)
    stages = [
        f"{verb} {int(done[stage].files + 1e-6):,} of {round(total[stage].files):,} files "
        f"({in_bytes(done[stage].size)} of {in_bytes(total[stage].size)})"
        for stage, verb in VERBS.items()
        if total[stage].files
    ]
    behind, everything = (sum(tally.seconds for tally in tallies.values()) for tallies in (done, total))
    left = f"; about {in_time(elapsed * (everything - behind) / behind)} left" if behind else ""
    return f"Progress: {', '.join(stages)}{left}."


def _noted(places: Places, name: str) -> int:
    try:
        return int((places.progress / name).read_text())
    except (OSError, ValueError):
        return 0
