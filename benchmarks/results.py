"""A measurement, as a line of JSON and as a row of Markdown."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path

from benchmarks.meter import Usage

JOB_LIMIT_MB = 1000
HEADER = (
    "workload",
    "against",
    "its time",
    "our time",
    "ratio",
    "target",
    "our first run",
    "our largest process",
    "all our processes",
    "its processes",
    "notes",
)


@dataclass(frozen=True)
class Result:
    workload: str
    ours: Usage
    against: str = ""
    theirs: Usage | None = None
    target: float | None = None  # the least ratio
    conditions: dict[str, bool] = field(default_factory=dict)  # further targets, and whether each is met
    note: str = ""
    first: Usage | None = None  # our run with no compiled kernels and no list of fonts, as after installing

    @property
    def ratio(self) -> float | None:
        return self.theirs.seconds / self.ours.seconds if self.theirs else None


def summary(first: Result, later: Sequence[Result]) -> Result:
    """One row from a workload's runs: each side's median over the later ones, and conditions that all of them meet."""
    if not later:
        return first
    ranked = sorted(later, key=lambda result: result.ours.seconds)
    theirs = sorted((result.theirs for result in later if result.theirs), key=lambda usage: usage.seconds)
    middle = ranked[len(ranked) // 2]
    met = map(all, zip(*(result.conditions.values() for result in later), strict=True))
    conditions = dict(zip(middle.conditions, met, strict=True))
    return replace(middle, theirs=theirs[len(theirs) // 2] if theirs else None, conditions=conditions, first=first.ours)


def small_jobs(usage: Usage) -> dict[str, bool]:
    """The condition that no process took `JOB_LIMIT_MB`."""
    return {"under 1 GB a job": usage.process_mb < JOB_LIMIT_MB}


def append(path: Path, result: Result, **context: object) -> None:
    record = {"time": datetime.now(UTC).isoformat(timespec="seconds"), **context, **asdict(result)}
    with path.open("a") as file:
        print(json.dumps({**record, "ratio": result.ratio}), file=file)


def markdown(results: Iterable[Result]) -> str:
    rows = [HEADER, ("---",) * len(HEADER), *map(_cells, results)]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _cells(result: Result) -> tuple[str, ...]:
    ours, theirs, ratio, target = result.ours, result.theirs, result.ratio, result.target
    notes = [_judged(text, met) for text, met in result.conditions.items()]
    return (
        result.workload,
        result.against,
        f"{theirs.seconds:.1f} s" if theirs else "",
        f"{ours.seconds:.1f} s",
        f"{ratio:.2f}x" if ratio else "",
        _judged(f"{target:g}x", ratio >= target) if ratio and target else "",
        f"{result.first.seconds:.1f} s" if result.first else "",
        f"{ours.process_mb:,.0f} MB",
        f"{ours.tree_mb:,.0f} MB",
        f"{theirs.tree_mb:,.0f} MB" if theirs else "",
        "; ".join(filter(None, [result.note, *notes])),
    )


def _judged(text: str, met: bool) -> str:
    return f"{text}: {'met' if met else '**missed**'}"
