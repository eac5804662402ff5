"""The error for files that cannot be combined, with a `select` or `variables` that would work."""

import json
from collections.abc import Callable, Hashable, Iterable, Sequence

import numpy as np

from cubetally.cf import stamps
from cubetally.combined.file_parts import FilePart
from cubetally.config.naming import FILE_KEY
from cubetally.dataset.archive import Archive
from cubetally.errors import UserError

MOST_LISTED = 8


def cannot_combine(
    archive: Archive, parts: Iterable[FilePart], difference: str, key: Callable[[FilePart], Hashable]
) -> UserError:
    """The error to raise for `parts` that do not fit together.

    Args:
        archive: The dataset's files.
        parts: The parts that clash.
        difference: How they differ, as the end of a sentence whose subject is two files.
        key: Is equal for parts that would fit together. The advice keeps the largest such group.
    """
    groups: dict[Hashable, list[FilePart]] = {}
    for part in parts:
        groups.setdefault(key(part), []).append(part)
    largest, *others = sorted(groups.values(), key=len, reverse=True)
    rest = [part for group in others for part in group]
    examples = " and ".join(dict.fromkeys(archive.path(group[0].file) for group in (largest, *others[:1])))
    return UserError(
        f"The files form no single cube: {examples} {difference}. "
        f"{_remedy(archive, largest, rest)} would give one. Tables have no need of one."
    )


def _remedy(archive: Archive, wanted: Sequence[FilePart], rest: Sequence[FilePart]) -> str:
    """An argument, as Python text, that keeps the `wanted` parts and leaves out the `rest`."""
    own = {name for part in wanted for name in part.variables}
    if own := own - {name for part in rest for name in part.variables}:
        return f"variables={_as_json(sorted(own))}"
    files, others = ([*dict.fromkeys(part.file for part in group)] for group in (wanted, rest))
    select = _by_labels(archive, files, others) or _by_time(archive, files, others)
    return f"select={_as_json(select or {FILE_KEY: _listed([archive.path(at) for at in files])})}"


def _by_labels(archive: Archive, files: list[int], others: list[int]) -> dict[str, object] | None:
    """A selection of labels that keeps many of `files` and none of `others`, if there is one."""
    labels = archive.files[files[0]].labels
    choices = []
    for name in labels:
        taken = {archive.files[at].labels.get(name) for at in others}
        values = [value for at in files if (value := archive.files[at].labels.get(name)) not in taken]
        if values and None not in values:
            choices.append((-len(values), len(set(values)), name, [*dict.fromkeys(values)]))
    if choices:
        *_, name, values = min(choices, key=lambda choice: choice[:2])
        return {name: _listed(values)} if len(values) <= MOST_LISTED else _by_time(archive, files, others)
    return dict(labels) if all(archive.files[at].labels != labels for at in others) else None


def _by_time(archive: Archive, files: list[int], others: list[int]) -> dict[str, object] | None:
    """A selection of the period that holds most of `files` and none of `others`, if there is one."""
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


def _listed(values: list) -> object:
    return values[0] if len(values) == 1 else values[:MOST_LISTED]


def _as_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, default=lambda time: time.isoformat())
