"""A progress line for long work in this process, on a terminal or in Jupyter."""

import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

Item = TypeVar("Item")

QUIET_SECONDS = 2.0  # quicker work shows nothing
REFRESH_SECONDS = 0.25


def with_progress(results: Iterable[Item], costs: Sequence[float], doing: str) -> Iterator[Item]:
    """Pass on `results`, of which each took the effort in `costs`, and show the share done and the time left."""
    if not (sys.stderr.isatty() or "ipykernel" in sys.modules):
        yield from results
        return
    started = time.monotonic()
    due, total, done, line = started + QUIET_SECONDS, sum(costs), 0.0, ""
    try:
        for cost, result in zip(costs, results, strict=True):
            done += cost
            if (now := time.monotonic()) >= due and done:
                left = (now - started) * (total - done) / done
                line = f"{doing}: {done / total:.0%}, about {left:,.0f} s left".ljust(len(line))
                print(f"\r{line}", end="", file=sys.stderr, flush=True)
                due = now + REFRESH_SECONDS
            yield result
    finally:
        if line:
            print(f"\r{' ' * len(line)}\r", end="", file=sys.stderr, flush=True)
