"""A measurement, as a line of JSON and as a row of Markdown."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from benchmarks.meter import Usage

HEADER = (
    "workload",
    "against",
    "its time",
    "our time",
    "ratio",
    "target",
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

    @property
    def ratio(self) -> float | None:
        return self.theirs.seconds / self.ours.seconds if self.theirs else None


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
        f"{ours.process_mb:,.0f} MB",
        f"{ours.tree_mb:,.0f} MB",
        f"{theirs.tree_mb:,.0f} MB" if theirs else "",
        "; ".join(filter(None, [result.note, *notes])),
    )


def _judged(text: str, met: bool) -> str:
    return f"{text}: {'met' if met else '**missed**'}"
