"""Deals work out to jobs. Results never depend on how."""

import heapq
import os
from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil

from cubetally.pipeline.options import RunOptions

SHORTEST_SECONDS = 1.0  # of a local job: starting one takes about half of that
LONGEST_SECONDS = 120.0  # of a local job: what an interruption may lose
CLUSTER_SECONDS = 600.0  # aimed at, so that waiting in the queue pays
FEWEST_CLUSTER_JOBS = 4
MOST_CLUSTER_THREADS = 4
LAUNCHERS_MB = 400  # on top of memory_mb: two Snakemake processes of 175 MB stay around a Slurm job
SECONDS_PER_THREAD = 0.5  # less work than this gains nothing from another thread


@dataclass(frozen=True)
class Batch:
    items: list[int]  # in their given order
    seconds: float
    threads: int


def deal(seconds: Sequence[float], options: RunOptions, memory_mb: int) -> list[Batch]:
    """`seconds` estimates each item's time on one core."""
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
    shares = []
    for items in filter(None, _balanced(seconds, count)):
        # Small files keep the interpreter busy, so only large ones gain from threads.
        worth = max(seconds[item] for item in items) / SECONDS_PER_THREAD
        worth = worth if options.cluster_jobs is None else worth / 30
        shares.append(Batch(items, sum(seconds[item] for item in items), max(min(most_threads, int(worth)), 1)))
    return shares


def _balanced(seconds: Sequence[float], count: int) -> list[list[int]]:
    """Large items go to the emptiest share. Small ones stay with their neighbours, so a job waits for few others."""
    level = sum(seconds) / count
    shares: list[list[int]] = [[] for _ in range(count)]
    loads = [(0.0, share) for share in range(count)]
    large = {item for item, cost in enumerate(seconds) if cost * 16 > level}
    for item in sorted(large, key=lambda item: (-seconds[item], item)):
        load, share = loads[0]
        shares[share].append(item)
        heapq.heapreplace(loads, (load + seconds[item], share))
    load, share = heapq.heappop(loads)
    for item, cost in enumerate(seconds):
        if item not in large:
            if load + cost / 2 > level and loads:
                load, share = heapq.heappop(loads)
            shares[share].append(item)
            load += cost
    return [sorted(items) for items in shares]


def _machine_mb() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2**20
