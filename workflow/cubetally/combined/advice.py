"""Says why files form no single cube, and what to ask for instead."""

import json
from collections.abc import Callable, Hashable, Iterable, Sequence

import numpy as np

from cubetally.cf import stamps
from cubetally.combined.contributions import Contribution
from cubetally.config.naming import FILE_KEY
from cubetally.dataset.archive import Archive
from cubetally.errors import UserError

MOST_LISTED = 8


def no_cube(
    archive: Archive, shares: Iterable[Contribution], difference: str, trait: Callable[[Contribution], Hashable]
) -> UserError:
    """Shares with the same `trait` would fit together. `difference` completes "the files ... "."""
    groups: dict[Hashable, list[Contribution]] = {}
    for share in shares:
        groups.setdefault(trait(share), []).append(share)
    largest, *others = sorted(groups.values(), key=len, reverse=True)
    rest = [share for group in others for share in group]
    examples = " and ".join(dict.fromkeys(archive.path(group[0].file) for group in (largest, *others[:1])))
    return UserError(
        f"The files form no single cube: {examples} {difference}. "
        f"{_remedy(archive, largest, rest)} would give one. Tables have no need of one."
    )


def _remedy(archive: Archive, wanted: Sequence[Contribution], rest: Sequence[Contribution]) -> str:
    own = {name for share in wanted for name in share.variables}
    if own := own - {name for share in rest for name in share.variables}:
        return f"variables={_written(sorted(own))}"
    files, others = ([*dict.fromkeys(share.file for share in group)] for group in (wanted, rest))
    select = _by_labels(archive, files, others) or _by_time(archive, files, others)
    return f"select={_written(select or {FILE_KEY: _some([archive.path(at) for at in files])})}"


def _by_labels(archive: Archive, files: list[int], others: list[int]) -> dict[str, object] | None:
    labels = archive.files[files[0]].labels
    choices = []
    for name in labels:
        taken = {archive.files[at].labels.get(name) for at in others}
        values = [value for at in files if (value := archive.files[at].labels.get(name)) not in taken]
        if values and None not in values:
            choices.append((-len(values), len(set(values)), name, [*dict.fromkeys(values)]))
    if choices:
        *_, name, values = min(choices, key=lambda choice: choice[:2])
        return {name: _some(values)} if len(values) <= MOST_LISTED else _by_time(archive, files, others)
    return dict(labels) if all(archive.files[at].labels != labels for at in others) else None


def _by_time(archive: Archive, files: list[int], others: list[int]) -> dict[str, object] | None:
    """The longest period that only `files` cover."""
    spans = {}
    for at in (*files, *others):
        time = archive.group_of[at].ds.find("time")
        found = archive.coordinate(at, time.name) if time and time.meta.kind == "time" else None
        if found is None or found.low is None:
            return None
        spans[at] = found.low, found.high
    lows, highs = np.sort([spans[at] for at in others], axis=0).T
    periods: dict[int, list[int]] = {}
    for low, high in (spans[at] for at in files):
        if (before := int(highs.searchsorted(low))) == lows.searchsorted(high, "right"):
            periods.setdefault(before, []).extend((low, high))
    if not periods:
        return None
    ends = max(periods.values(), key=len)
    first, last = stamps.formatted(np.array([min(ends), max(ends)])).tolist()
    return {"time": {"min": first, "max": last}}


def _some(values: list) -> object:
    return values[0] if len(values) == 1 else values[:MOST_LISTED]


def _written(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, default=lambda time: time.isoformat())
