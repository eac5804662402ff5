"""The jobs of one run, and how work is divided among them. Results never depend on the division."""

import heapq
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import count
from math import ceil
from pathlib import Path

from cubetally.errors import UserError
from cubetally.pipeline.cache.keys import key_of
from cubetally.pipeline.cache.manifests import Job, load_job, save_job
from cubetally.pipeline.cache.markers import are_unchanged, read_marker
from cubetally.pipeline.paths import OutputPaths
from cubetally.system import serialization

SHORTEST_SECONDS = 1.0  # of a local job: starting one takes about half of that
LONGEST_SECONDS = 120.0  # of a local job: what an interruption may lose
CLUSTER_SECONDS = 600.0  # aimed at, so that waiting in the queue pays
FEWEST_CLUSTER_JOBS = 4
MOST_CLUSTER_THREADS = 4
LAUNCHERS_MB = 400  # on top of memory_mb: two Snakemake processes of 175 MB stay around a Slurm job
CLEARLY_LONGER = 1.05  # estimates are no better than this
SECONDS_PER_THREAD = 0.5  # less work than this gains nothing from another thread


@dataclass(frozen=True)
class RunOptions:
    """How Snakemake was started, as far as the plan depends on it."""

    cores: int  # of this machine, for this run
    say: Callable[[str], None]
    cluster_jobs: int | None = None  # how many may run at once; None for a local run
    executes: bool = True  # False for a dry run or a drawing of the DAG, which write nothing
    is_dry_run: bool = False
    forced: bool = False  # `--forceall`: nothing counts as done
    forced_steps: frozenset[str] = frozenset()  # of `--forcerun`: the rules whose work does not count as done
    stores_only: bool = False
    environment: str = ""  # describes the jobs' software, if that is not ours

    @property
    def reduces_anew(self) -> bool:
        """Whether no cached partial or shard counts."""
        return self.forced or "reduce" in self.forced_steps


@dataclass(frozen=True)
class Batch:
    """The items that one job works through."""

    items: list[int]  # in their given order
    seconds: float
    threads: int


class Schedule:
    """The jobs planned so far, by name, each after those that it waits for."""

    def __init__(self, paths: OutputPaths, options: RunOptions, memory_mb: int) -> None:
        self.paths, self.options, self._memory_mb = paths, options, memory_mb
        self.jobs: dict[str, Job] = {}
        self._inputs: dict[str, tuple[str, ...]] = {}  # of finished jobs

    def divide(self, seconds: Sequence[float]) -> list[Batch]:
        """Batches for this run's cores or cluster, given each item's estimated time."""
        return divide_work(seconds, self.options, self._memory_mb)

    def add(self, job: Job, name: str | None = None) -> str:
        """Adds a job and returns its name. A real run also writes its manifest."""
        job = replace(job, memory_mb=self._memory_mb)
        name = name or self._fresh_name(job)
        self.jobs[name] = job
        if self.options.executes:
            save_job(self.paths, name, job)
        return name

    def _fresh_name(self, job: Job) -> str:
        """A name that has no marker yet, so that Snakemake will run the job and all that comes after it."""
        content = serialization.digest(job)
        names = (f"{job.stage}-{key_of(content, str(attempt))[:12]}" for attempt in count())
        return next(name for name in names if not (self.paths.marker(name).exists() or self.paths.pack(name).exists()))

    def markers(self, names: Iterable[str]) -> tuple[str, ...]:
        """The markers of these jobs, as `Job.after` holds them."""
        return tuple(self.paths.relative(self.paths.marker(name)) for name in dict.fromkeys(names))

    def finished_job(self, marker: Path, key: str) -> str | None:
        """The job that left this marker, if it made what `key` names and its files are as it left them."""
        recorded = read_marker(marker)
        if self.options.forced or recorded.get("key") != key or not are_unchanged(self.paths, recorded["files"]):
            return None
        try:
            after = self._load_with_earlier(recorded["job"])
        except UserError:
            return None
        return recorded["job"] if all((self.paths.output / path).exists() for path in after) else None

    def _load_with_earlier(self, name: str) -> tuple[str, ...]:
        """A finished job's inputs. The manifests of the jobs before it are tried too, for Snakemake needs them."""
        if name not in self._inputs:
            after = load_job(self.paths, name).after
            for path in after:
                if (marker := self.paths.output / path).parent == self.paths.markers:
                    self._load_with_earlier(marker.name)
            self._inputs[name] = after
        return self._inputs[name]


def divide_work(seconds: Sequence[float], options: RunOptions, memory_mb: int) -> list[Batch]:
    """Batches of about equal time. `seconds` estimates each item's time on one core."""
    if not seconds:
        return []
    total = sum(seconds)
    if options.cluster_jobs is None:
        at_once = min(options.cores, max(_machine_mb() // memory_mb, 1))
        rounds = ceil(total / at_once / LONGEST_SECONDS)
        count = min(at_once * max(rounds, 1), max(int(total / SHORTEST_SECONDS), 2), len(seconds))
        most_threads = options.cores // min(count, at_once)
    else:
        few = min(FEWEST_CLUSTER_JOBS, options.cluster_jobs)
        count = min(max(ceil(total / CLUSTER_SECONDS), few), len(seconds))
        most_threads = MOST_CLUSTER_THREADS
    batches = []
    for items in filter(None, _balanced(seconds, count)):
        # Small files keep the interpreter busy, so only large ones gain from threads.
        worth = max(seconds[item] for item in items) / SECONDS_PER_THREAD
        worth = worth if options.cluster_jobs is None else worth / 30
        batches.append(Batch(items, sum(seconds[item] for item in items), max(min(most_threads, int(worth)), 1)))
    return batches


def _balanced(seconds: Sequence[float], count: int) -> list[list[int]]:
    """Runs of neighbours, unless dealing out the large items is clearly more even.

    A job then waits for few others. And a file's slabs stay together, which is safer: only their sum is known.
    """

    def longest(batches: list[list[int]]) -> float:
        return max(sum(seconds[item] for item in items) for items in batches)

    level = sum(seconds) / count
    large = {item for item, cost in enumerate(seconds) if cost * 16 > level}
    runs, dealt = _batches(seconds, count, set()), _batches(seconds, count, large)
    return runs if all(runs) and longest(runs) <= CLEARLY_LONGER * longest(dealt) else dealt


def _batches(seconds: Sequence[float], count: int, large: set[int]) -> list[list[int]]:
    """Each large item goes to the emptiest batch, and the others stay with their neighbours."""
    level = sum(seconds) / count
    batches: list[list[int]] = [[] for _ in range(count)]
    loads = [(0.0, batch) for batch in range(count)]
    for item in sorted(large, key=lambda item: (-seconds[item], item)):
        load, batch = loads[0]
        batches[batch].append(item)
        heapq.heapreplace(loads, (load + seconds[item], batch))
    load, batch = heapq.heappop(loads)
    for item, cost in enumerate(seconds):
        if item not in large:
            if load + cost / 2 > level and loads:
                load, batch = heapq.heappop(loads)
            batches[batch].append(item)
            load += cost
    return [sorted(items) for items in batches]


def _machine_mb() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2**20
