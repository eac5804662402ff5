"""Cuts a block along one axis into the selected stretches that are best reduced together."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from cubetally.engine.rows import number_rows


@dataclass(frozen=True, eq=False)
class Segment:
    within: slice | np.ndarray  # positions in the block
    overall: slice | np.ndarray  # the same, in the whole axis
    length: int
    is_uniform: bool  # the keys along this axis are the same throughout, so it can be reduced densely
    keying: Hashable  # equal for segments whose keys are


def segments(
    span: slice, flags: np.ndarray, codes: Sequence[np.ndarray], most_groups: int, longest: int
) -> list[Segment]:
    """Split by key if that gives few groups; the rest is cut to `longest`."""
    positions = np.flatnonzero(flags[span])
    if not len(positions):
        return []
    keyed = [along[span] for along in codes]
    parts = [positions]
    if keyed and most_groups > 1:
        groups, count, _ = number_rows([along[positions] for along in keyed], [int(c.max()) + 1 for c in keyed])
        if count <= min(most_groups, len(positions) // 2):
            parts = [positions[groups == group] for group in range(count)]
    return [
        _segment(span.start, part[at : at + longest], keyed) for part in parts for at in range(0, len(part), longest)
    ]


def _segment(start: int, positions: np.ndarray, keyed: Sequence[np.ndarray]) -> Segment:
    first, last = int(positions[0]), int(positions[-1])
    codes = [along[positions] for along in keyed]
    is_uniform = all((along == along[0]).all() for along in codes)
    keying = b"".join((along[:1] if is_uniform else along).tobytes() for along in codes)
    if last - first + 1 > len(positions):
        return Segment(positions, positions + start, len(positions), is_uniform, keying)
    return Segment(slice(first, last + 1), slice(start + first, start + last + 1), len(positions), is_uniform, keying)
