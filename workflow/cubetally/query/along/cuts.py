"""Finds series that continue each other in time, and that only their labels keep apart."""

from collections.abc import Sequence, Set
from typing import NamedTuple

import numpy as np

from cubetally.cf.steps import regular_steps
from cubetally.config.specs import Label


class Span(NamedTuple):
    """The labels and times of one series."""

    labels: dict[str, Label]
    times: np.ndarray
    at: int  # one of its files
    is_selected: bool


def cut_by_labels(spans: Sequence[Span], calendar: str | None, harmless: Set[str]) -> tuple[Span, Span, str] | None:
    """A series, a selected one that begins at its next step, and a label in which they differ; or None.

    Two that differ in a `harmless` label do not count. Nor do two whose meeting a third spans, as among forecasts.
    """
    if len(spans) < 2 or (steps := regular_steps(np.concatenate([span.times for span in spans]), calendar)) is None:
        return None
    firsts, lasts = steps.numbers(np.array([(span.times.min(), span.times.max()) for span in spans])).T
    for later, first in zip(spans, firsts, strict=True):
        ended = [spans[at] for at in np.flatnonzero(lasts == first - 1).tolist()]
        if not (ended and later.is_selected):
            continue
        earlier = min(ended, key=lambda span: len(_differing(span, later)))
        names = _differing(earlier, later)
        spanning = (spans[at] for at in np.flatnonzero((firsts < first) & (lasts >= first)).tolist())
        if names and names.isdisjoint(harmless) and not any(_differing(each, later) <= names for each in spanning):
            return earlier, later, min(names)
    return None


def _differing(one: Span, other: Span) -> set[str]:
    return {name for name, _ in one.labels.items() ^ other.labels.items()}
