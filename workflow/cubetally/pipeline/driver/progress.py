"""Says now and then how far a long run has come, in plain lines that suit a log file as well."""

import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from cubetally.errors import counted
from cubetally.pipeline.cache.manifests import Job
from cubetally.pipeline.driver.snakemake_adapter import say
from cubetally.pipeline.paths import OutputPaths, names_in
from cubetally.system.quantities import in_bytes, in_time

FIRST_SECONDS = 10.0
LONGEST_SECONDS = 60.0
VERBS = {"convert": "converted", "reduce": "reduced"}


@dataclass
class Amount:
    """An amount of work."""

    files: float = 0
    size: int = 0
    seconds: float = 0  # estimated

    def add(self, job: Job, items: int) -> None:
        """Counts the first `items` items of a job."""
        self.files += sum(job.files[:items])
        self.size += sum(job.sizes[:items])
        self.seconds += job.seconds * (sum(job.sizes[:items]) + items) / (sum(job.sizes) + len(job.sizes))


def show_progress(paths: OutputPaths, jobs: Mapping[str, Job]) -> None:
    """Starts a thread that logs the progress at growing intervals."""
    threading.Thread(target=_keep_showing, args=(paths, jobs), daemon=True).start()


def _keep_showing(paths: OutputPaths, jobs: Mapping[str, Job]) -> None:
    """Ends when the jobs are done and no further figure appears, for an including workflow may go on."""
    started, pause, last = time.time(), FIRST_SECONDS, ""
    while True:
        time.sleep(pause)
        line = progress_line(paths, jobs, started)
        if line == last and set(names_in(paths.markers)).issuperset(jobs):
            return
        say(last := line)
        pause = min(pause * 1.2, LONGEST_SECONDS)


def progress_line(paths: OutputPaths, jobs: Mapping[str, Job], started: float) -> str:
    """How far the jobs have come, judged by their markers and progress files."""
    finished = set(names_in(paths.markers))
    reading = {name: job for name, job in jobs.items() if job.stage in VERBS}
    if not finished.issuperset(reading):
        return f"Progress: {_reading(paths, reading, finished, time.time() - started)}."
    combining = {name for name, job in jobs.items() if job.stage == "combine"}
    if not finished.issuperset(combining):
        return f"Progress: {len(combining & finished):,} of {counted(len(combining), 'job')} of combining are done."
    tables = {name for name, job in jobs.items() if job.stage == "aggregate"}
    steps = ["all files are read"]
    if tables:
        steps.append(f"made {len(tables & finished):,} of {counted(len(tables), 'table')}")
    if drawn := sum(_modified(path) > started for path in paths.figures.glob("*.png")):
        steps.append(f"drew {counted(drawn, 'figure')}")
    return f"Progress: {', '.join(steps)}."


def _reading(paths: OutputPaths, jobs: Mapping[str, Job], finished: set[str], elapsed: float) -> str:
    begun = set(names_in(paths.progress))
    done, total = {stage: Amount() for stage in VERBS}, {stage: Amount() for stage in VERBS}
    for name, job in jobs.items():
        total[job.stage].add(job, len(job.sizes))
        done[job.stage].add(
            job, len(job.sizes) if name in finished else _items_done(paths, name) if name in begun else 0
        )
    stages = [
        f"{verb} {int(done[stage].files + 1e-6):,} of {counted(round(total[stage].files), 'file')} "
        f"({in_bytes(done[stage].size)} of {in_bytes(total[stage].size)})"
        for stage, verb in VERBS.items()
        if total[stage].files
    ]
    behind, everything = (sum(tally.seconds for tally in tallies.values()) for tallies in (done, total))
    left = f"; about {in_time(elapsed * (everything - behind) / behind)} of reading left" if behind else ""
    return ", ".join(stages) + left


def _modified(path: Path) -> float:
    try:
        return path.stat().st_mtime
    except OSError:
        return 0


def _items_done(paths: OutputPaths, name: str) -> int:
    try:
        return int((paths.progress / name).read_text())
    except (OSError, ValueError):
        return 0
